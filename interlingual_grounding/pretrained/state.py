"""A model's arrays and config as a validated, read-only value, with lazy mappings that keep loading fast."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, fields
from functools import cached_property, partial
from pathlib import Path
from typing import Any, Self, cast

import numpy as np

from ..errors import InputError
from ..immutable import Array, ReadOnlyDict, freeze_array, freeze_arrays
from ..tokenization import normalize_words
from ..tokenization.tokenizer import FOREIGN_ROW_STRIDE, ForeignVocabulary, Tokenizer
from ..vectors import WordVectors
from ..vectors.matrices import DenseRows, JoinedRows, Rows
from .config import Config, validate_config
from .provenance import Provenance
from .visual_embeddings import VisualEmbeddings


class _UnknownLanguageError(InputError, KeyError):
    __str__ = ValueError.__str__


class ByLanguage[T](Mapping[str, T]):
    """A mapping from language codes to values that `create_value` creates on first access."""

    def __init__(self, languages: Iterable[str], create_value: Callable[[str], T]) -> None:
        self._languages, self._create_value = tuple(languages), create_value
        self._values: dict[str, T] = {}

    def __getitem__(self, language: str) -> T:
        if isinstance(language, str) and language in self._values:
            return self._values[language]
        key = language.replace("-", "_") if isinstance(language, str) else language
        if key not in self._languages:
            raise _UnknownLanguageError(f"The model has no language {language!r}. It has: {', '.join(self)}.")
        if key not in self._values:
            self._values[key] = self._create_value(key)
        return self._values[key]

    def __contains__(self, language: object) -> bool:
        return language in self._languages

    def __iter__(self) -> Iterator[str]:
        return iter(self._languages)

    def __len__(self) -> int:
        return len(self._languages)

    def __reduce__(self) -> tuple[Any, ...]:
        return dict, (dict(self),)


class LazyMapping[T](Mapping[str, T]):
    """A mapping whose keys and values are all fetched on first access."""

    def __init__(self, fetch: Callable[[], Mapping[str, T]]) -> None:
        self._fetch = fetch

    @cached_property
    def _content(self) -> Mapping[str, T]:
        return self._fetch()

    def __getitem__(self, key: str) -> T:
        return self._content[key]

    def __iter__(self) -> Iterator[str]:
        return iter(self._content)

    def __len__(self) -> int:
        return len(self._content)

    def __reduce__(self) -> tuple[Any, ...]:
        return dict, (dict(self),)


def link_tables(
    languages: Iterable[str], create_table: Callable[[str], WordVectors], text: Mapping[str, WordVectors] | None = None
) -> ByLanguage[WordVectors]:
    """Create one table for each language on demand, linked so that a word that one lacks is found in the others.

    Args:
        languages: The model's languages.
        create_table: Creates a language's table.
        text: The model's text tables, whose tokenizers the new tables share. None creates tokenizers, and leaves
            the results of `create_table` unchanged.
    """

    def list_foreign(language: str) -> Iterator[ForeignVocabulary]:
        space = tables[language].origin.space, tables[language].vector_size
        for number, (other_language, table) in enumerate(tables.items() if space[0] else (), 1):
            if other_language != language and (table.origin.space, table.vector_size) == space:
                caption_forms = frozenset(normalize_words(table.origin.caption_words or (), language))
                yield ForeignVocabulary(number * FOREIGN_ROW_STRIDE, table.tokenizer, caption_forms)

    def create_linked_table(language: str) -> WordVectors:
        table = create_table(language) if text else WordVectors.from_table(create_table(language).table)
        table.tokenizer = (
            text[language].tokenizer if text else Tokenizer(table.vocabulary, partial(list_foreign, language))
        )
        table.linked_tables = tables
        return table

    tables = ByLanguage(languages, create_linked_table)
    return tables


def link_rows(text: Mapping[str, WordVectors], create_rows: Callable[[str], Rows]) -> ByLanguage[WordVectors]:
    """Create linked tables that have the words and tokenizers of `text`, and the vectors `create_rows(language)`."""
    return link_tables(text, lambda language: WordVectors(text[language].vocabulary, create_rows(language)), text)


def _freeze_weights(weights: Mapping[str, Any]) -> Mapping[str, Array]:
    return weights if isinstance(weights, LazyMapping) else freeze_arrays(weights)


_CONVERTERS: dict[str, Callable[[Any], Any]] = {
    "text": lambda tables: link_tables(
        tables, (tables if isinstance(tables, ByLanguage) else dict(tables)).__getitem__
    ),
    "alignment": lambda matrix: freeze_array(np.asarray(matrix, np.float32)),
    "centres": _freeze_weights,
    "encoders": _freeze_weights,
    "config": validate_config,
    "looks": lambda mapping: mapping if isinstance(mapping, ByLanguage) else ReadOnlyDict(mapping),
    "visual_axes": lambda axes: None if axes is None else freeze_array(axes),
}


@dataclass(eq=False, repr=False)
class ModelState:
    """The fields of `GroundedVectors`, which documents them and adds the public methods."""

    text: Mapping[str, WordVectors]
    alignment: Array
    centres: Mapping[str, Array] = field(default_factory=dict)
    encoders: Mapping[str, Array] = field(default_factory=dict)
    config: Config = field(default_factory=Config)
    looks: Mapping[str, VisualEmbeddings] = field(default_factory=dict)
    visual_axes: Array | None = None
    info: Provenance = field(default_factory=Provenance)
    custom_image_encoder: Any = None

    # Where the model was loaded from or last saved, which may contain a card that the user edited. It is never saved.
    source_directory = cast(Path | None, None)
    # By language, the user's encoder layers that `train` or `load_model` was given. They are never saved.
    custom_encoders = cast(Mapping[str, Any], ReadOnlyDict[str, Any]())

    def __setattr__(self, name: str, value: Any) -> None:
        """Validate a field and make it read-only. Values that were derived from the old field are discarded."""
        if name in _CONVERTERS:
            value = _CONVERTERS[name](value)
            for cached_name in [key for key in vars(self) if isinstance(getattr(type(self), key, 0), cached_property)]:
                del vars(self)[cached_name]
        super().__setattr__(name, value)

    def __post_init__(self) -> None:
        if not self.centres:
            self.centres = {key: np.zeros(table.vector_size, np.float32) for key, table in self.text.items()}
        if self.looks and (set(self.looks) != set(self.text) or self.visual_axes is None):
            raise InputError("A model with visual vectors needs `looks` for every language, and `visual_axes`.")
        if self.config.visual_weight and not self.looks:
            raise InputError("`config.visual_weight` is not 0, but the model has no visual vectors.")
        if not isinstance(self.encoders, LazyMapping) and bool(self.encoders) != (self.config.encoder is not None):
            raise InputError("Caption encoders need both `encoders` and a `Config` with their `encoder` type.")

    def get_arguments(self) -> dict[str, Any]:
        """Return the model's fields.

        Returns:
            The keyword arguments that construct an equal model.
        """
        return {model_field.name: getattr(self, model_field.name) for model_field in fields(ModelState)}

    def __copy__(self) -> Self:
        duplicate = object.__new__(type(self))
        vars(duplicate).update(vars(self))
        return duplicate

    def __setstate__(self, arguments: dict[str, Any]) -> None:
        """Restore a pickle of release 0.4."""
        ModelState.__init__(self, **arguments)

    @cached_property
    def sentence_encoders(self) -> dict[tuple[str, str], Any]:
        """The `SentenceEncoder` of each language and output space that has been used."""
        return {}

    @cached_property
    def image_labelers(self) -> dict[str, Any]:
        """The `ImageLabeler` of each language whose vocabulary has been used as labels."""
        return {}

    @property
    def languages(self) -> tuple[str, ...]:
        """The language codes."""
        return tuple(self.text)

    @property
    def image_encoder(self) -> str | None:
        """The network whose features the caption encoders predict."""
        return self.config.image_encoder

    @property
    def license_terms(self) -> list[str]:
        """The license terms of all of the model's sources."""
        table_terms = [term for table in self.text.values() for term in table.origin.terms]
        return list(dict.fromkeys([*self.info.get("terms", ()), *table_terms]))

    @property
    def visual_width(self) -> int:
        """The dimension of a grounded vector's visual part, or 0."""
        return len(self.visual_axes) if self.visual_axes is not None and self.config.visual_weight else 0


def get_visual_embeddings(model: ModelState, language: str) -> VisualEmbeddings:
    word_count = len(model.text[language])
    if not model.looks:
        raise InputError("This model has no visual vectors. The presets and models of the default recipe have them.")
    if len(model.looks[language].visual_row_indices) != word_count:
        raise InputError(f"The {language} visual vectors do not match the model's {word_count:,} words.")
    return model.looks[language]


def get_visualness_vectors(model: ModelState, language: str) -> WordVectors:
    """Return visualness (imageability) as 1-dimensional vectors, so that `embed` composes it for unknown words."""

    def create_rows(language: str) -> Rows:
        embeddings = get_visual_embeddings(model, language)
        return DenseRows(embeddings.visualness[embeddings.visual_row_indices, None])

    return link_rows(model.text, create_rows)[language]


def build_grounded_rows(model: ModelState, language: str, matrix: Array | None) -> Rows:
    """Build `[(text - center) @ matrix, weight * visualness * visual]`. A `matrix` of None is the identity."""
    text, center = model.text[language], model.centres[language]
    aligned: Rows
    if matrix is not None and model.config.alignment_layer is not None:  # saved as its output for every word
        aligned = DenseRows(model.encoders.get(f"aligned.{text.language}", np.empty((0, 0))))
        if aligned.shape != (len(text), matrix.shape[1]):
            raise InputError(f"The model's custom alignment was not computed for these {language} text vectors.")
    else:
        matrix = np.eye(text.vector_size) if matrix is None else matrix[: text.vector_size]
        aligned = text.project_rows(matrix, center).storage
    if not model.visual_width:
        return aligned
    return JoinedRows(aligned, get_visual_embeddings(model, language).get_word_rows(model.config.visual_weight))
