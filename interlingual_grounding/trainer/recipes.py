"""The hyperparameters of training, and the validated arguments of a run."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields, replace
from typing import Annotated, Any, Literal

import msgspec

from ..data import DataSettings
from ..errors import InputError
from ..files import StrPath
from ..images import DEFAULT_ENCODER
from ..pretrained import Config, GroundedVectors
from ..pretrained.config import NonNegative, convert_numpy_scalar, select_arguments
from ..vectors import WordVectors

PositiveInteger = Annotated[int, msgspec.Meta(ge=1)]
VectorSource = StrPath | WordVectors


@dataclass(frozen=True)
class Recipe:
    """The hyperparameters of a run. The defaults are the recipe `contrastive`.

    Args:
        name: The recipe's name on the model card. It has no other effect.
        encoder: The caption encoder: a gated "mean" of the words, or an "lstm". `train` sets "own" for a Keras layer.
        objective: A caption must identify its image in the batch ("contrastive"), or predict its features ("mse").
        grounded_width: The alignment's output dimension. None keeps it square.
        identity_start: Centre the tables, and initialize the alignment to the identity instead of randomly.
        whitening: How far that initialization whitens the tables, from 0 to 1. Distilled tables are already
            conditioned, and are not whitened.
        concepts: The norm of the visual part of a word with a visualness of 1. The text part's is about 1. With 0, the
            model has no visual part.
        pull: The weight of the L2 penalty on the alignment's distance from its initial value.
        encoder_pull: The same for an encoder that starts as the sum of its words' visual embeddings. It preserves the
            objects that the training images do not show.
        look_pull: The same for the visual embeddings. With a higher value, one needs more images to move as far.
        look_speed: The learning-rate multiplier of a visual embedding whose word describes many images.
        look_evidence: The image count at which a visual embedding has half that rate, and four times the penalty.
        temperature: Raising it softens the contrastive loss, so that the hardest negatives count for less.
        cross_lingual: The weight of the contrastive loss between an image's captions in different languages.
        compose: Compose a caption's unknown words from subwords, instead of skipping them.
        phrases: Join a caption's words where the table has them as a phrase.
        add_words: Add the captions' frequent unknown words to the tables.
        english_vocabulary: Train on only this many of the most frequent English caption words. None takes all.
        other_vocabulary: The same limit for every other language.
        learning_rate: NAdam's learning rate.
        decay: Decay the learning rate linearly to 0 over the last two thirds of the run.
        batch_size: The number of images in a step. Every image has a caption in every language.
        epochs: The maximum number of passes over the captions.
        min_steps: A small dataset gets more epochs, up to this many steps, unless `epochs` is given.
        patience: Stop after this many epochs without an improvement of the validation loss.
        least_gain: For `patience`, the smallest relative decrease that counts as an improvement.
        slack: A later epoch replaces the best one if its loss is at most this fraction higher, and is lower than the
            base model's.
        freeze_alignment: Keep the alignment at its initial value.
        shuffle_images: As a control, permute the images and the visual embeddings. The last epoch is saved.
        default_image_encoder: The image encoder, unless `image_encoder` or the base model names one.

    >>> Recipe(concepts=1).concepts
    1.0
    """

    name: str = "contrastive"
    encoder: Literal["mean", "lstm", "own"] = "mean"
    objective: Literal["contrastive", "mse"] = "contrastive"
    grounded_width: PositiveInteger | None = None
    identity_start: bool = True
    whitening: Annotated[float, msgspec.Meta(ge=0, le=1)] = 1.0
    concepts: NonNegative = 1.3
    pull: NonNegative = 50.0
    encoder_pull: NonNegative = 40.0
    look_pull: NonNegative = 5.0
    look_speed: NonNegative = 4.0
    look_evidence: PositiveInteger = 10
    temperature: Annotated[float, msgspec.Meta(ge=0.025, le=1e9)] = 0.05  # below that, the loss underflows
    cross_lingual: NonNegative = 0.5
    compose: bool = True
    phrases: bool = True
    add_words: bool = True
    english_vocabulary: PositiveInteger | None = None
    other_vocabulary: PositiveInteger | None = None
    learning_rate: Annotated[float, msgspec.Meta(gt=0, le=1e9)] = 0.002
    decay: bool = True
    batch_size: PositiveInteger = 256
    epochs: PositiveInteger = 2
    min_steps: Annotated[int, msgspec.Meta(ge=0)] = 200
    patience: PositiveInteger = 5
    least_gain: Annotated[float, msgspec.Meta(ge=0, lt=1)] = 0.003
    slack: NonNegative = 0.0
    freeze_alignment: bool = False
    shuffle_images: bool = False
    default_image_encoder: str = DEFAULT_ENCODER

    def __post_init__(self) -> None:
        for field in fields(self):
            # The conversion also gives 1 and 1.0 the same run fingerprint.
            object.__setattr__(self, field.name, validate_setting(field.name, getattr(self, field.name), field.type))
        if self.identity_start and self.grounded_width is not None:
            raise InputError("With `identity_start` the alignment is square, so `grounded_width` must be None.")

    def __setstate__(self, state: dict[str, Any]) -> None:
        # In a pickle of release 0.4, the name implies the image encoder.
        vars(self).update(vars(RECIPES.get(state["name"], RECIPES["contrastive"])) | state)


def validate_setting(name: str, value: Any, expected_type: Any) -> Any:
    """Convert `value` to `expected_type`, or raise an `InputError` that names the setting."""
    try:
        return msgspec.convert(convert_numpy_scalar(value), expected_type)
    except msgspec.ValidationError as error:
        raise InputError(f"The setting {name} cannot be {value!r}. {error}.") from None


RECIPES = {
    "contrastive": Recipe(),
    "paper": Recipe(
        name="paper",
        encoder="lstm",
        objective="mse",
        grounded_width=1024,
        identity_start=False,
        whitening=0,
        concepts=0,
        pull=0,
        encoder_pull=0,
        cross_lingual=0,
        compose=False,
        phrases=False,
        add_words=False,
        english_vocabulary=10_000,
        other_vocabulary=30_000,
        learning_rate=0.001,
        decay=False,
        epochs=20,
        min_steps=0,
        least_gain=0,
        default_image_encoder="inception_v3",
    ),
}


def _create_fine_tuning_recipe(base: Config) -> Recipe:
    """Return the base's settings, with a lower learning rate and stronger penalties, so that it forgets little."""
    if base.objective == "mse":
        recipe = replace(RECIPES["paper"], learning_rate=0.0001, pull=1.0)
    else:
        recipe = replace(RECIPES["contrastive"], learning_rate=0.0003, epochs=4)
        # The few words with many images move fast and far, and the rest hardly. The validation loss stops falling once
        # a word in a new sense retrieves its images, which is before it has reached its synonyms: hence the slack.
        if base.visual_weight:
            recipe = replace(recipe, encoder_pull=200, look_pull=2, look_speed=80, look_evidence=50, slack=0.02)
    settings = select_arguments(msgspec.structs.asdict(base), Recipe)
    return replace(recipe, **{name: value for name, value in settings.items() if not name.endswith("pull")})


def resolve_recipe(recipe: str | Recipe | None, base: Config | None, overrides: Mapping[str, Any]) -> Recipe:
    """Apply `overrides` to `recipe`. For None, use the default, or the fine-tuning recipe of the config `base`."""
    if recipe is None:
        recipe = RECIPES["contrastive"] if base is None else _create_fine_tuning_recipe(base)
    elif not isinstance(recipe, Recipe):
        if recipe not in RECIPES:
            raise InputError(f"Unknown recipe {recipe!r}. Choose from: {', '.join(RECIPES)}.")
        recipe = RECIPES[recipe]
    if unknown := [name for name in overrides if name not in vars(recipe)]:
        raise InputError(f"Unknown setting {unknown[0]!r}. A recipe has: {', '.join(list(vars(recipe))[1:])}.")
    if "epochs" in overrides:  # an explicit number of epochs is exact
        recipe = replace(recipe, min_steps=0)
    if base is None:
        return replace(recipe, **overrides)
    recipe = replace(recipe, **{"concepts": base.visual_weight, **overrides})
    if (base.encoder, base.objective) != (recipe.encoder, recipe.objective):
        raise InputError(f"The base model's encoder and objective cannot change from {base.encoder}, {base.objective}.")
    if bool(base.visual_weight) != bool(recipe.concepts):
        raise InputError("Fine-tuning can change the weight `concepts`, but cannot add or remove the visual part.")
    return recipe


@dataclass(frozen=True, kw_only=True)
class TrainingArguments:
    """The validated arguments of `train`. `encoder` is None if the recipe names a built-in one."""

    data: DataSettings
    recipe: Recipe
    seed: int
    vectors: Mapping[str, VectorSource]
    vector_limit: int | None
    prealign: StrPath | None
    base: GroundedVectors | None
    base_name: str | None
    initial_embeddings: GroundedVectors
    precision: str
    encoder: Any
    alignment: Any
    loss: Any
    optimizer: Any
    callbacks: Sequence[Any]

    def get_encoder(self, language: str) -> Any:
        """Return the name or the layer of a language's encoder, or None if only the base model has it."""
        if self.recipe.encoder != "own":
            return self.recipe.encoder
        return self.encoder.get(language) if isinstance(self.encoder, Mapping) else self.encoder
