"""One language's vocabulary, rows and metadata as a plain value, and its serialization as tensors."""

import reprlib
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from ..errors import InputError
from ..immutable import Array
from ..tokenization.vocabulary import Vocabulary
from .matrices import DenseRows, QuantizedRows, Rows, StoredRows, materialize_rows
from .tensors import TensorFile

_VERSION_1_RELEASE = "0.1"  # the release of the presets' text tables in version 1 of the saved format


class EmbeddingMetadata(msgspec.Struct, frozen=True, kw_only=True):
    """The provenance and the properties of an embedding table.

    Attributes:
        name: The table's name in model cards.
        terms: The license terms of its sources.
        is_conditioned: Whether it is already centered and whitened, so that training skips those steps.
        is_ranked: Whether its words are known to be sorted by frequency.
        space: An identifier that tables in the same vector space share, or None if the space is unknown.
        release: The release of the presets that it comes from, if any.
        caption_words: The words that training added from a user's captions, or None if they were not recorded.
    """

    name: str = "given as an array"
    terms: tuple[str, ...] = ()
    is_conditioned: bool = False
    is_ranked: bool = False
    space: str | None = None
    release: str | None = None
    caption_words: tuple[str, ...] | None = None


@dataclass(frozen=True)
class WordTable:
    vocabulary: Vocabulary
    rows: Rows
    origin: EmbeddingMetadata

    def truncate(self, limit: int | None) -> WordTable:
        """Return the table of the `limit` most frequent words."""
        if limit is None or limit >= len(self.rows):
            return self
        return WordTable(self.vocabulary.truncate(limit), materialize_rows(self.rows, limit), self.origin)


def serialize_rows(rows: Rows) -> dict[str, Array]:
    if isinstance(rows, QuantizedRows):
        return {"codes": rows.codes, "levels": rows.levels}
    return {"vectors": np.asarray(rows.to_array(), np.float32)}


def _has_tensor(tensors: dict[str, Array], name: str, dtype: str, ndim: int) -> bool:
    return name in tensors and (str(tensors[name].dtype), tensors[name].ndim) == (dtype, ndim)


def deserialize_rows(tensors: dict[str, Array], path: Path) -> StoredRows:
    """Wrap the rows in `tensors`. Only dtypes and shapes are checked, so mapped tensors are not read."""
    if _has_tensor(tensors, "vectors", "float32", 2):
        return DenseRows(tensors["vectors"])
    is_quantized = _has_tensor(tensors, "codes", "uint8", 2) and _has_tensor(tensors, "levels", "float32", 1)
    if is_quantized and len(tensors["levels"]) == 16:
        return QuantizedRows(tensors["codes"], tensors["levels"])
    raise InputError(f"{path} is not a word table: it has no float matrix `vectors`, nor `codes` with 16 `levels`.")


def serialize_table(table: WordTable) -> tuple[dict[str, Array], Any]:
    """Return the tensors and the metadata of a table's file."""
    vocabulary = table.vocabulary
    tensors = {"words": np.frombuffer("\n".join(vocabulary.words).encode(), np.uint8), **serialize_rows(table.rows)}
    if vocabulary.lemmas is not None:
        tensors["lemmas"] = vocabulary.lemmas.astype("int32")
    if vocabulary.zipfs is not None:
        tensors["zipfs"] = vocabulary.zipfs.astype("float16")
    if vocabulary.listed_mask is not None:
        tensors["listed"] = vocabulary.listed_mask.astype("uint8")
    origin = msgspec.to_builtins(table.origin)
    if table.origin.caption_words is None:  # the metadata is hashed, and a preset's table must keep its file name
        del origin["caption_words"]
    return tensors, {"language": vocabulary.language, "origin": origin}


def _parse_metadata(metadata: dict[str, Any]) -> EmbeddingMetadata:
    if "origin" in metadata:
        return msgspec.convert(metadata["origin"], EmbeddingMetadata)
    # Version 1 had top-level keys, of which `conditioned` implied all properties of a distilled table.
    is_distilled = bool(metadata.get("conditioned"))
    release = _VERSION_1_RELEASE if is_distilled and not metadata.get("own_space") else None
    return EmbeddingMetadata(
        name=str(metadata.get("name", EmbeddingMetadata().name)),
        terms=tuple(metadata.get("terms", ())),
        is_conditioned=is_distilled,
        is_ranked=is_distilled,
        space=release and f"presets {release}",
        release=release,
    )


def deserialize_table(tensors: dict[str, Array], metadata: Any, path: Path, language: str | None = None) -> WordTable:
    """Invert `serialize_table`. `path` is for error messages, and `language` overrides the saved one."""
    rows = deserialize_rows(tensors, path)
    try:
        if "lemmas" in tensors and not _has_tensor(tensors, "lemmas", "int32", 1):
            raise ValueError("`lemmas` is not a vector of int32 row indices")
        words = tensors["words"].tobytes().decode().split("\n")
        if len(words) != len(rows):
            raise ValueError(f"it has {len(words)} words for {len(rows)} vectors")
        columns = tensors.get("lemmas"), tensors.get("zipfs"), tensors["listed"] > 0 if "listed" in tensors else None
        vocabulary = Vocabulary(words, language or metadata["language"], *columns)
        return WordTable(vocabulary, rows, _parse_metadata(metadata))
    except (ValueError, TypeError, KeyError, msgspec.ValidationError) as error:
        raise InputError(f"{path} is damaged: {error}") from None


def read_table_file(path: Path, language: str | None = None) -> WordTable:
    """Read an exported table, also after another program has cast its floats or dropped its metadata."""
    file = TensorFile(path)
    if file.header.get("words", {}).get("dtype") != "U8":
        raise InputError(
            f"{path} is a valid safetensors file, but not a word table. Expected: a uint8 tensor `words`, as `export` "
            f"writes it. Received: {reprlib.repr(list(file.header))}. Pass the words and their matrix to `WordVectors`."
        )
    tensors, metadata = file.copy_tensors(), file.metadata
    for name in {"vectors", "levels"} & tensors.keys():
        if tensors[name].dtype.kind == "f":
            tensors[name] = tensors[name].astype(np.float32, copy=False)
    if not isinstance(metadata, dict):
        metadata = {"name": path.name}
    return deserialize_table(tensors, {"language": "en"} | metadata, path, language)
