"""Read vector files: locate the table in a path, an archive or a Hub repository, and detect its format."""

import bz2
import gzip
import io
import lzma
import os
import re
import tempfile
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import ExitStack
from itertools import chain
from pathlib import Path
from typing import IO, Any

import msgspec
import numpy as np

from .. import hub, limits
from ..arguments import check_integer
from ..errors import InputError
from ..files import StrPath
from ..hardware import split_range
from ..progress import logger
from ..tokenization.vocabulary import Vocabulary, check_word_lengths
from .keyed_vectors import WordVectors
from .matrices import BLOCK_ROWS, DenseRows
from .parsing import FASTTEXT_SIGNATURE, Block, parse_vectors, read_fasttext
from .tables import EmbeddingMetadata, WordTable, read_table_file

_CHUNK_BYTES = 4 << 20  # read and parsed at once
_ZIP_SIGNATURE = b"PK\x03\x04"
_SAFETENSORS_SIGNATURE = re.compile(rb".{5}\0\0\0\{", re.DOTALL)  # a 64-bit header size, then JSON
_DECOMPRESSORS: dict[bytes, Any] = {rb"\x1f\x8b": gzip.open, rb"BZh\d1AY&SY": bz2.open, rb"\xfd7zXZ\0": lzma.open}
_ARCHIVE_ERRORS = (EOFError, OSError, zlib.error, lzma.LZMAError, zipfile.BadZipFile)  # bz2 raises a plain OSError


def _is_table_member(member: zipfile.ZipInfo) -> bool:
    base_name = member.filename.rpartition("/")[2].lower()
    return bool(base_name) and not base_name.startswith((".", "readme", "licen"))


def _select_member(archive: zipfile.ZipFile, name: str) -> zipfile.ZipInfo:
    """Return the member `name`, or without a name the only member that can be a table."""
    tables = list(filter(_is_table_member, archive.infolist()))
    matches = [member for member in archive.infolist() if member.filename == name] if name else tables
    if len(matches) != 1:
        names = ", ".join(member.filename for member in tables) or "nothing"
        raise InputError(f"select one table by adding ::NAME to the path. The archive contains: {names}.")
    if matches[0].flag_bits & 1:
        raise InputError("the archive is encrypted.")
    if matches[0].file_size > limits.VECTOR_UNPACKED_BYTES:
        raise InputError(f"it decompresses to more than the limit of {limits.VECTOR_UNPACKED_BYTES >> 30} GB.")
    return matches[0]


def _check_decompressed_size(size: int, compressed_size: int) -> None:
    if size > min(limits.VECTOR_UNPACKED_BYTES, max(compressed_size * limits.COMPRESSION_RATIO, 64 << 20)):
        raise InputError(
            f"it decompresses to more than the limit of {limits.VECTOR_UNPACKED_BYTES >> 30} GB, "
            f"or of {limits.COMPRESSION_RATIO} times its size."
        )


def _read_chunks(file: io.BufferedReader, member_name: str) -> Iterator[bytes]:
    """Yield the decompressed bytes of a plain, compressed or zip file."""
    with ExitStack() as stack:
        stream: IO[bytes] = file
        prefix, size = file.peek(10), 0
        if prefix.startswith(_ZIP_SIGNATURE):
            archive = stack.enter_context(zipfile.ZipFile(file))
            stream = stack.enter_context(archive.open(_select_member(archive, member_name)))
        for signature, open_compressed in _DECOMPRESSORS.items():
            if re.match(signature, prefix):
                stream = stack.enter_context(open_compressed(file))
        while chunk := stream.read(_CHUNK_BYTES):
            size += len(chunk)
            if stream is not file:
                _check_decompressed_size(size, file.tell())
            yield chunk


def _read_stream(file: io.BufferedReader, member_name: str, limit: int | None) -> Block:
    if FASTTEXT_SIGNATURE.match(file.peek(32)):
        return read_fasttext(Path(file.name), limit)
    chunks = _read_chunks(file, member_name)
    first_chunk = next(chunks, b"")
    if not FASTTEXT_SIGNATURE.match(first_chunk):
        return parse_vectors(chain([first_chunk], chunks), limit)
    with tempfile.TemporaryDirectory() as directory:  # `read_fasttext` needs a file to memory-map
        with (path := Path(directory) / "model.bin").open("wb") as decompressed_file:
            decompressed_file.writelines(chain([first_chunk], chunks))
        return read_fasttext(path, limit)


def _is_npz(file: io.BufferedReader) -> bool:
    is_zip = file.peek(4).startswith(_ZIP_SIGNATURE)
    return is_zip and {"words.npy", "vectors.npy"} <= set(zipfile.ZipFile(file.name).namelist())


def _read_npz(path: Path, language: str | None) -> WordTable:
    try:
        with np.load(path, allow_pickle=False) as archive:
            _check_decompressed_size(sum(member.file_size for member in archive.zip.infolist()), path.stat().st_size)
            words, matrix = np.asarray(archive["words"]), np.asarray(archive["vectors"], np.float32)
            metadata = msgspec.json.decode(str(archive["about"])) if "about" in archive else {}
        has_valid_shapes = matrix.ndim == 2 and words.shape == matrix.shape[:1]
        if words.dtype.kind != "U" or not has_valid_shapes or not np.isfinite(matrix).all():
            raise ValueError("`words` must be strings, and `vectors` must have one finite row per word")
        origin = msgspec.convert(metadata.get("origin", {"name": path.name}), EmbeddingMetadata)
    except (ValueError, MemoryError, msgspec.MsgspecError) as error:
        raise InputError(f"its arrays are invalid: {error}") from None
    return WordTable(Vocabulary(words.tolist(), language or metadata.get("language", "en")), DenseRows(matrix), origin)


def _remove_duplicates(block: Block, table_name: str) -> Block:
    words, vectors = block
    if len(set(words)) == len(words):
        return block
    first_rows: dict[str, int] = {}
    for row, word in enumerate(words):
        first_rows.setdefault(word, row)
    logger.warning(f"{table_name}: {len(words) - len(first_rows):,} repeated words keep their first vector.")
    retained_rows = np.fromiter(first_rows.values(), np.intp)
    for rows in split_range(len(retained_rows), BLOCK_ROWS):  # in place: a copy would double the peak memory
        vectors[rows] = vectors[retained_rows[rows]]
    return list(first_rows), vectors[: len(retained_rows)]


def read_vectors(
    source: StrPath, *, language: str | None = None, limit: int | None = None, revision: str | None = None
) -> WordVectors:
    """Read GloVe text, word2vec text or binary, fastText `.vec` or `.bin`, or an exported `.safetensors` or `.npz`.

    The format is detected from the content, also inside gzip, bzip2, xz or zip.

    Args:
        source: A path or `hf://[datasets/]owner/repo[@revision]/file`. Add `::name` for one table in a zip of several.
        language: The language code, which selects the normalization. By default that of the file, or else English.
        limit: The maximum number of words to read.
        revision: A branch, tag or commit on the Hub.

    Returns:
        The words and their vectors.
    """
    check_integer(limit, "limit")
    address, _, member_name = os.fspath(source).partition("::")
    path = hub.resolve_path(address, revision)
    with path.open("rb") as file:
        if _SAFETENSORS_SIGNATURE.match(file.peek(9)):
            return WordVectors.from_table(read_table_file(path, language).truncate(limit))
        try:
            if _is_npz(file):
                return WordVectors.from_table(_read_npz(path, language).truncate(limit))
            words, vectors = _read_stream(file, member_name, limit)
            check_word_lengths(words)
        except InputError as error:
            raise InputError(f"{source}: {error}") from None
        except _ARCHIVE_ERRORS as error:
            raise InputError(f"{source}: the archive is damaged or truncated ({error}).") from None
    # Models and cards are published, so the metadata contains only the base name of a local file.
    name = os.fspath(source) if address.startswith("hf://") else member_name or path.name
    words, vectors = _remove_duplicates((words, vectors), name)
    return WordVectors(words, DenseRows(vectors), language or "en", EmbeddingMetadata(name=name))
