"""The model before its first step: its text tables, its visual embeddings, and the weights that are not random."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, replace

import msgspec
import numpy as np

from ..data import CaptionSet, Dataset
from ..errors import InputError
from ..files import StrPath
from ..immutable import Array
from ..pretrained import Config, GroundedVectors, load
from ..pretrained.config import get_layer_arrays, select_arguments
from ..pretrained.visual_embeddings import VisualEmbeddings, create_summing_encoder
from ..tokenization import normalize_words
from ..tokenization.vocabulary import Vocabulary
from ..vectors import WordVectors, read_vectors
from ..vectors.linalg import FREQUENT_WORD_COUNT, compute_norms, fit_whitening, pad_embeddings
from ..vectors.matrices import DenseRows
from ..vectors.prealignment import find_image_word_pairs, prealign
from .recipes import Recipe, TrainingArguments, VectorSource

_AXES_IMAGE_ENCODER = "siglip2_base"  # the visual axes lie in its feature space
_MAX_PENALTY_IMAGES = 10_000  # more images of the same scenes add no evidence about the objects that they lack


@dataclass(frozen=True)
class InitialState:
    """The fields of `GroundedVectors` before training. `weights` has only those that do not start randomly."""

    text: Mapping[str, WordVectors]
    centres: Mapping[str, Array]
    looks: Mapping[str, VisualEmbeddings]
    visual_axes: Array | None
    feature_axes: Array | None  # the visual axes, if the dataset's features lie in their space
    text_dim: int  # of the alignment's input
    grounded_dim: int  # of the alignment's output
    weights: Mapping[str, Array]  # by their names in the saved format
    regularized_languages: tuple[str, ...]  # their encoders already map to the image space, and get an L2 penalty
    config: Config
    license_terms: tuple[str, ...]

    @property
    def visual_dim(self) -> int:
        return len(self.visual_axes) if self.visual_axes is not None and self.config.visual_weight else 0


def load_default_preset() -> GroundedVectors:
    """Load the default of `train`'s `initial_embeddings`."""
    return load()


def open_table(source: VectorSource, language: str, limit: int | None) -> WordVectors:
    """Return the first `limit` words of a file or of `WordVectors`, as a table of `language`."""
    if not isinstance(source, WordVectors):
        return read_vectors(source, language=language, limit=limit)
    if source.language == language and limit is None:
        return source
    return WordVectors(source.words[:limit], source.get_rows(slice(limit)), language, source.origin)


def load_text_table(language: str, arguments: TrainingArguments) -> WordVectors:
    """Return a language's text vectors from `base`, from `vectors`, or else from `initial_embeddings`."""
    base, sources = arguments.base, arguments.vectors
    if base is not None and language in base:
        if language in sources:
            raise InputError(f"The base model already has {language} vectors. `vectors` can only add a language.")
        return base.text[language]
    if language in sources:
        return open_table(sources[language], language, arguments.vector_limit)
    # The user's tables may lie in another space than the default, so a missing one is not filled in silently.
    others = [*(base.text.values() if base else ()), *(open_table(source, key, 1) for key, source in sources.items())]
    default = arguments.initial_embeddings.text.get(language)
    if default is None or any(table.origin.space != default.origin.space for table in others):
        raise InputError(f"There are no text vectors for {language!r}. Give a file in `vectors`; `distill` makes one.")
    return default


def prealign_tables(tables: dict[str, WordVectors], images: CaptionSet, method: StrPath) -> dict[str, WordVectors]:
    """Rotate every table onto the first. `method` is "identical", "images" or a dictionary file."""
    (pivot, target), *others = tables.items()
    aligned = {pivot: target}
    for language, table in others:
        if method == "images":
            aligned[language] = prealign(table, target, find_image_word_pairs(images, table, target))
        else:
            dictionary = None if method == "identical" else os.fspath(method).replace("{language}", language)
            aligned[language] = prealign(table, target, dictionary)
    return aligned


def _match_visual_embeddings(words: list[str], source: Vocabulary, embeddings: VisualEmbeddings) -> VisualEmbeddings:
    """Look up the teacher's embeddings for another table's `words`. A word that `source` lacks gets the zero row.

    The deltas from the presets' captions are not taken, because they were trained together with the presets' encoders.
    """
    if words == source.words:
        return VisualEmbeddings(
            embeddings.initial_vectors, embeddings.initial_visualness, embeddings.visual_row_indices
        )
    # Calling `find_row` on millions of words would take a minute, and most are absent.
    candidates = zip(
        words, map(source.rows_by_normal_form.__contains__, normalize_words(words, source.language)), strict=True
    )
    word_rows = np.array([source.find_row(word) if is_candidate else -1 for word, is_candidate in candidates])
    used_rows, indices = np.unique(embeddings.visual_row_indices[word_rows[word_rows >= 0]], return_inverse=True)
    visual_row_indices = np.zeros(len(words), np.int32)
    visual_row_indices[word_rows >= 0] = indices + 1
    directions = DenseRows(np.pad(embeddings.initial_vectors[used_rows], [(1, 0), (0, 0)]))
    return VisualEmbeddings(directions, np.pad(embeddings.initial_visualness[used_rows], (1, 0)), visual_row_indices)


def _load_visual_embeddings(
    tables: Mapping[str, WordVectors], arguments: TrainingArguments
) -> tuple[dict[str, VisualEmbeddings], Array | None, list[str]]:
    """Return every language's visual embeddings, their axes, and their licence terms."""
    base, source = arguments.base, arguments.initial_embeddings
    model = source if base is None else base
    if (base is None and not arguments.recipe.concepts) or not model.looks or model.visual_axes is None:
        return {}, None, []
    has_same_axes = source.visual_axes is not None and np.array_equal(source.visual_axes, model.visual_axes)
    embeddings, license_terms = dict(base.looks if base else {}), list[str]()
    for language, table in tables.items():
        if language in embeddings:
            continue
        if has_same_axes and (parent := language.partition("_")[0]) in source.looks:
            vocabulary = source.text[parent].vocabulary
            embeddings[language] = _match_visual_embeddings(table.words, vocabulary, source.looks[parent])
            license_terms += source.text[parent].origin.terms
        else:  # all words share one zero row
            zero_row = DenseRows(np.zeros((1, len(model.visual_axes)), np.float32))
            embeddings[language] = VisualEmbeddings(zero_row, np.zeros(1, np.float32), np.zeros(len(table), np.int32))
    return embeddings, model.visual_axes, license_terms


def _compute_centre(table: WordVectors, recipe: Recipe) -> Array:
    if not recipe.identity_start or table.origin.is_conditioned:
        return np.zeros(table.vector_size, np.float32)
    return np.asarray(table.get_rows(slice(FREQUENT_WORD_COUNT)).mean(0))


def _fit_alignment(tables: Mapping[str, WordVectors], centres: Mapping[str, Array], whitening: float) -> Array:
    """Return the matrix that whitens the tables, and gives their frequent words a mean norm of 1."""
    text_dim = max(table.vector_size for table in tables.values())
    blocks = [table.get_rows(slice(FREQUENT_WORD_COUNT)) - centres[language] for language, table in tables.items()]
    frequent_rows = np.concatenate([pad_embeddings(block, text_dim) for block in blocks])
    is_conditioned = all(table.origin.is_conditioned for table in tables.values())
    matrix = fit_whitening(frequent_rows, 0 if is_conditioned else whitening)
    return np.asarray(matrix / compute_norms(frequent_rows @ matrix).mean())


def _check_base(base: GroundedVectors, data: Dataset, tables: Mapping[str, WordVectors]) -> None:
    expected_dim, feature_dim = len(base.encoders["image_mean"]), data.train.store.shape[1]
    if (data.image_encoder, feature_dim) != (base.image_encoder, expected_dim):
        raise InputError(
            f"The base model predicts {expected_dim} features from {base.image_encoder}, but the dataset has "
            f"{feature_dim} from {data.image_encoder}. If they are equal, set `image_encoder` to the former."
        )
    for language, table in tables.items():
        if table.vector_size > len(base.alignment):
            raise InputError(f"The {language} vectors are wider than the base's {len(base.alignment)}. Use `prealign`.")


def create_initial_state(
    tables: Mapping[str, WordVectors], data: Dataset, arguments: TrainingArguments
) -> InitialState:
    recipe, base = arguments.recipe, arguments.base
    centres = {language: _compute_centre(table, recipe) for language, table in tables.items()}
    looks, axes, license_terms = _load_visual_embeddings(tables, arguments)
    weights, regularized = {"image_mean": data.train.mean_features}, list[str]()
    text_dim = max(table.vector_size for table in tables.values())
    grounded_dim = recipe.grounded_width or text_dim
    if base is not None:
        _check_base(base, data, tables)
        centres |= base.centres
        weights, (text_dim, grounded_dim) = get_layer_arrays(base), base.alignment.shape
        regularized += base.languages if base.config.encoder_pull else ()
        license_terms = [*base.info.get("terms", ()), *license_terms]
    elif arguments.alignment is not None:
        from ..modeling.embeddings import build_custom_alignment

        _, grounded_dim = build_custom_alignment(arguments.alignment, text_dim)
    elif recipe.identity_start:
        weights["alignment"] = _fit_alignment(tables, centres, recipe.whitening)

    feature_space = data.image_encoder, data.train.store.shape[1]
    feature_axes = axes if axes is not None and feature_space == (_AXES_IMAGE_ENCODER, axes.shape[1]) else None
    if feature_axes is not None and recipe.concepts and recipe.objective == "contrastive":
        for language in tables:
            is_new_mean = arguments.get_encoder(language) == "mean" and (base is None or language not in base)
            if is_new_mean and looks[language].initial_visualness.any():
                weights |= create_summing_encoder(language, grounded_dim, feature_axes)
                regularized.append(language)

    config = msgspec.structs.replace(
        Config() if base is None else base.config,
        **select_arguments(vars(recipe), Config)
        | {
            "image_encoder": data.image_encoder,
            "visual_weight": recipe.concepts if looks else 0.0,
            # The recipe's weights are relative to the sum of the loss over the images, and the model's to its mean.
            "encoder_pull": recipe.encoder_pull / min(len(data.train), _MAX_PENALTY_IMAGES) if regularized else 0.0,
            "look_pull": recipe.look_pull / len(data.train) if looks else 0.0,
        },
    )
    terms = (*license_terms, *(term for table in tables.values() for term in table.origin.terms))
    dims = text_dim, grounded_dim
    return InitialState(tables, centres, looks, axes, feature_axes, *dims, weights, tuple(regularized), config, terms)


def shuffle_visual_embeddings(embeddings: VisualEmbeddings, rng: np.random.Generator) -> VisualEmbeddings:
    """Create the control, in which every lemma keeps its visualness and gets the direction of another."""
    permutation = rng.permutation(len(embeddings.initial_vectors)).astype(np.int32)
    visualness = np.empty_like(embeddings.initial_visualness)
    visualness[permutation] = embeddings.initial_visualness
    visual_row_indices = permutation[embeddings.visual_row_indices]
    return replace(embeddings, initial_visualness=visualness, visual_row_indices=visual_row_indices)
