"""Export vectors to other programs' formats, in blocks."""

import gzip
import io
import os
import re
import textwrap
import zipfile
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
import orjson

from ..arguments import check_integer
from ..errors import InputError
from ..files import StrPath, write_output
from ..hardware import split_range
from ..immutable import Array
from ..progress import logger
from ..spreadsheets import WORKBOOK_SUFFIXES, write_csv
from ..tokenization import generate_spellings, normalize_word
from ..tokenization.vocabulary import Vocabulary, check_word_lengths
from .matrices import BLOCK_ROWS
from .tables import WordTable, serialize_table
from .tensors import save_tensors

_MAX_TERMS_CHARACTERS = 400  # in the message after an export; the presets' terms are much longer
_GENSIM_FORMATS = ("word2vec", "word2vec-binary", "glove")
FORMATS = (*_GENSIM_FORMATS, "numpy", "csv", "projector", "safetensors")
_FORMAT_BY_SUFFIX = {
    ".bin": "word2vec-binary",
    ".npz": "numpy",
    ".csv": "csv",
    ".tsv": "projector",
    ".safetensors": "safetensors",
}
SPELLINGS = ("exact", "typed", "lower")
_TYPED_WORD_COUNT = 10_000  # every additional spelling is another row, and a duplicate among a word's neighbors
_INVALID_IN_KEY = re.compile(r"[ \t\r\v\f]|^$")
# TensorBoard splits labels at tabs, and skips a label of only whitespace, which would shift the later ones.
_INVALID_IN_LABEL = re.compile(r"[\t\r]|^[\s\ufeff]*$")
_PROJECTOR_ROW = re.compile(rb"[-+.e\d\t]+\n")
_MAX_NPZ_CHARACTERS = 1 << 26  # 256 MB of padded words; more is allowed up to the size of the vectors


def _list_spellings(vocabulary: Vocabulary, spellings: str) -> tuple[list[str], Array]:
    """Return the keys to export, and the rows that `vocabulary.find_row` gives for them."""
    if spellings not in SPELLINGS:
        raise InputError(f"`spellings` must be one of {', '.join(SPELLINGS)}. Received: {spellings!r}.")
    words, language = vocabulary.words, vocabulary.language

    def to_lowercase(word: str) -> str:
        return list(generate_spellings(word, language))[-1]

    if spellings == "exact":
        return words, np.arange(len(words))
    keys = list(map(to_lowercase, words) if spellings == "lower" else words)
    if spellings == "typed":  # the additional keys come last, so that `limit` or `restrict_vocab` can exclude them
        for word in words[:_TYPED_WORD_COUNT]:
            keys += word[:1].upper() + word[1:], to_lowercase(word), normalize_word(word, language)
    row_by_key = {key: row for key in keys if key and (row := vocabulary.find_row(key)) is not None}
    return list(row_by_key), np.fromiter(row_by_key.values(), np.intp)


def _escape_words(pattern: re.Pattern[str], words: list[str]) -> list[str]:
    """Replace matches of `pattern` by `_`. A word that then equals another gets a numeric suffix."""
    invalid_rows = [row for row, word in enumerate(words) if pattern.search(word)]
    if not invalid_rows:
        return words
    used_words, escaped_words, collisions = set(words), list(words), []
    for row in invalid_rows:
        escaped_word = stem = pattern.sub("_", words[row])
        suffix = 1
        while escaped_word in used_words:
            suffix += 1
            escaped_word = f"{stem}_{suffix}"
        used_words.add(escaped_word)
        escaped_words[row] = escaped_word
        if suffix > 1:
            collisions.append(f"{words[row]!r} is {escaped_word!r}")
    details = f" To keep them distinct, {', '.join(collisions[:5])}{' and others' if collisions[5:] else ''}."
    logger.info(f"Replaced whitespace by _ in {len(invalid_rows):,} words.{details if collisions else ''}")
    return escaped_words


def _format_vectors(vectors: Array, separator: bytes) -> list[bytes]:
    """Format every vector as the shortest decimals that parse to the same float32 values."""
    lines = [orjson.dumps(vector, option=orjson.OPT_SERIALIZE_NUMPY)[1:-1] for vector in np.ascontiguousarray(vectors)]
    translation = bytes.maketrans(b",", separator)
    return [line.translate(translation) for line in lines]


def _iterate_blocks(table: WordTable, words: list[str], rows: Array) -> Iterator[tuple[list[str], Array]]:
    return ((words[block], table.rows[rows[block]]) for block in split_range(len(words), BLOCK_ROWS))


def _write_lines(file: Any, table: WordTable, words: list[str], rows: Array, format: str) -> None:
    dim, separator = table.rows.shape[1], {"csv": b",", "projector": b"\t"}.get(format, b" ")
    if format == "csv":
        file.write(",".join(["word", *(f"d{column + 1}" for column in range(dim))]).encode() + b"\n")
    elif format.startswith("word2vec"):
        file.write(f"{len(words)} {dim}\n".encode())
    for keys, vectors in _iterate_blocks(table, words, rows):
        lines = map(np.ndarray.tobytes, vectors) if format == "word2vec-binary" else _format_vectors(vectors, separator)
        if format == "csv":
            write_csv(buffer := io.StringIO(), ([key] for key in keys))
            keys = buffer.getvalue().split("\n")[:-1]
        if format != "projector":
            lines = [separator.join((key.encode(), line)) for key, line in zip(keys, lines, strict=True)]
        file.write(b"\n".join([*lines, b""]))


def _write_npz(file: Any, table: WordTable, words: list[str], rows: Array) -> None:
    check_word_lengths(words)
    dim, max_length = table.rows.shape[1], max(map(len, words))
    if len(words) * max_length > max(_MAX_NPZ_CHARACTERS, len(words) * dim):
        raise InputError("NumPy pads every word to the longest, which exceeds the size limit here. Use .safetensors.")
    with zipfile.ZipFile(file, "w") as archive:
        with archive.open("vectors.npy", "w", force_zip64=True) as member:
            header = {"descr": "<f4", "fortran_order": False, "shape": (len(words), dim)}
            np.lib.format.write_array_header_1_0(member, header)
            member.writelines(vectors.tobytes() for _, vectors in _iterate_blocks(table, words, rows))
        with archive.open("about.npy", "w") as member:
            metadata = {"language": table.vocabulary.language, "origin": table.origin}
            np.save(member, msgspec.json.encode(metadata).decode())
        with archive.open("words.npy", "w", force_zip64=True) as member:  # in blocks too, because of the padding
            dtype = f"<U{max_length}"
            np.lib.format.write_array_header_1_0(member, header | {"descr": dtype, "shape": (len(words),)})
            member.writelines(np.array(words[block], dtype).tobytes() for block in split_range(len(words), BLOCK_ROWS))


def _resolve_format(path: Path, format: str | None) -> str:
    suffix = Path(path.name.lower().removesuffix(".gz")).suffix
    if format is None and suffix in (*WORKBOOK_SUFFIXES, ".json", ".npy", ".parquet"):
        raise InputError(
            f"Cannot export {suffix} files. Use the extension .txt, {', '.join(_FORMAT_BY_SUFFIX)}, or pass `format`."
        )
    format = format or _FORMAT_BY_SUFFIX.get(suffix, "word2vec")
    if format not in FORMATS:
        raise InputError(f"`format` must be one of {', '.join(FORMATS)}. Received: {format!r}.")
    if path.suffix.lower() in (".bz2", ".xz", ".zip"):
        raise InputError(f"Cannot write {path.suffix} files. Use the extension .gz for compression.")
    if path.suffix.lower() == ".gz" and format in ("safetensors", "numpy"):
        raise InputError(f"The format {format} cannot be read inside gzip. Remove the extension .gz.")
    return format


def _check_labels_file(labels_path: Path, vectors_path: Path) -> None:
    """Refuse to replace `labels_path`, which the user did not name, unless it belongs to an earlier export."""
    if not os.path.lexists(labels_path):
        return
    open_file = gzip.open if vectors_path.suffix.lower() == ".gz" else open
    with suppress(OSError, EOFError), open_file(vectors_path, "rb") as file:
        is_numeric = [_PROJECTOR_ROW.fullmatch(line) is not None for line in file]
        if is_numeric and all(is_numeric) and len(is_numeric) == labels_path.read_bytes().count(b"\n"):
            return
    raise InputError(f"The projector's labels would replace {labels_path}. Choose another output.")


def write_vectors(
    table: WordTable, path: StrPath, format: str | None, limit: int | None = None, spellings: str | None = None
) -> None:
    """Implement `WordVectors.export`."""
    path, format = Path(path), _resolve_format(Path(path), format)
    check_integer(limit, "limit")
    if format == "safetensors":
        if spellings not in (None, "exact"):
            raise InputError("`spellings` must be 'exact' for safetensors, since words are normalized at lookup.")
        with write_output(path) as temporary_path:
            return save_tensors(temporary_path, *serialize_table(table.truncate(limit)))
    if spellings is None:  # a user's table is converted unchanged, and `limit` is the exact number of rows
        spellings = "typed" if format in _GENSIM_FORMATS and table.origin.release and not limit else "exact"
    words, rows = _list_spellings(table.vocabulary.truncate(limit) if limit else table.vocabulary, spellings)
    is_compressed = path.suffix.lower() == ".gz"
    with ExitStack() as stack:
        if format == "projector":
            labels_path = (path.with_suffix("") if is_compressed else path).with_suffix(".words.tsv").expanduser()
            _check_labels_file(labels_path, path.expanduser())
            logger.info(f"Writing the projector's labels to {labels_path}.")
            labels = "\n".join(_escape_words(_INVALID_IN_LABEL, words)) + "\n"
            stack.enter_context(write_output(labels_path)).write_bytes(labels.encode())
        elif format in _GENSIM_FORMATS:
            words = _escape_words(_INVALID_IN_KEY, words)
        temporary_path = stack.enter_context(write_output(path))
        with gzip.open(temporary_path, "wb", 1) if is_compressed else temporary_path.open("wb") as file:
            if format == "numpy":
                return _write_npz(file, table, words, rows)
            _write_lines(file, table, words, rows, format)
    if table.origin.terms:
        summary = textwrap.shorten(" ".join(table.origin.terms), _MAX_TERMS_CHARACTERS)
        logger.info(f"{path.name} cannot store its license. The terms that `save_pretrained` lists apply: {summary}")
