"""The settings that a model's results depend on."""

import inspect
from collections.abc import Callable, Mapping
from typing import Annotated, Any, Literal

import msgspec
import numpy as np

from ..errors import InputError

NonNegative = Annotated[float, msgspec.Meta(ge=0, le=1e9)]


class Config(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """Everything that a model's results depend on, apart from its arrays.

    Attributes:
        encoder: The type of the caption encoders, or None for a model without them. "own" refers to `encoder_layers`.
        objective: An "mse" encoder predicts image features; a "contrastive" one, their direction from the mean image.
        image_encoder: The network, or else the dataset's column, whose features the encoders predict.
        compose: Whether a sentence's unknown words are composed from subwords. Otherwise they are skipped.
        phrases: Whether a sentence's words are joined where the table has them as a phrase.
        visual_weight: The norm of the visual part of a word with a visualness of 1. The text part's is about 1.
        temperature: Raising it softens the contrastive loss, when the Keras model is trained further.
        cross_lingual: The weight of the contrastive loss between captions in different languages.
        pull: The weight of the L2 penalty on the alignment's distance from its initial value.
        encoder_pull: The same for every caption encoder.
        look_pull: The same for the visual embeddings.
        encoder_layers: By language, the Keras config of a user's encoder, or the name of a built-in one.
        alignment_layer: The Keras config of a user's alignment. The model then stores its output for every word.
        loss: The Keras config of the loss that training used instead of the objective's.
        optimizer: The Keras config of the optimizer that training used instead of NAdam.
    """

    encoder: Literal["mean", "lstm", "own"] | None = None
    objective: Literal["contrastive", "mse"] = "contrastive"
    image_encoder: str | None = None
    compose: bool = True
    phrases: bool = False
    visual_weight: NonNegative = 0.0
    temperature: Annotated[float, msgspec.Meta(gt=0, le=1e9)] = 0.05
    cross_lingual: NonNegative = 0.0
    pull: NonNegative = 0.0
    encoder_pull: NonNegative = 0.0
    look_pull: NonNegative = 0.0
    encoder_layers: dict[str, Literal["mean", "lstm"] | dict[str, Any]] | None = None
    alignment_layer: dict[str, Any] | None = None
    loss: dict[str, Any] | None = None
    optimizer: dict[str, Any] | None = None


def convert_numpy_scalar(value: Any) -> Any:
    """Convert a NumPy scalar to its Python equivalent, and return any other value unchanged."""
    return value.item() if isinstance(value, np.generic) else value


def validate_config(config: Config) -> Config:
    """Check the types and ranges of `config`, which msgspec does when it decodes one, but not in the constructor."""
    values = {name: convert_numpy_scalar(value) for name, value in msgspec.structs.asdict(config).items()}
    try:
        return msgspec.convert(values, Config)
    except msgspec.ValidationError as error:
        raise InputError(f"The config is not valid: {error}") from None


def select_arguments(settings: Mapping[str, Any], function: Callable[..., Any]) -> dict[str, Any]:
    """Select the `settings` that `function` takes. `Recipe`, `Config` and the model share a setting by its name."""
    parameters = inspect.signature(function).parameters
    return {name: value for name, value in settings.items() if name in parameters}


def get_layer_arrays(model: Any) -> dict[str, Any]:
    """Return the arrays of a `GroundedVectors` that are weights of Keras layers, as `set_arrays` takes them."""
    arrays = {name: array for name, array in model.encoders.items() if not name.startswith("aligned.")}
    return arrays if model.config.alignment_layer else {"alignment": model.alignment, **arrays}
