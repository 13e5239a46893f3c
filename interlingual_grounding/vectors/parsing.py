"""Parsers of vector files: GloVe and word2vec as streams of blocks, and fastText's `.bin` memory-mapped."""

import codecs
import mmap
import os
import re
import struct
from collections import Counter
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import chain, takewhile
from pathlib import Path

import numpy as np

from .. import limits
from ..errors import InputError
from ..hardware import split_range
from ..immutable import Array

Block = tuple[list[str], Array]  # words and their vectors

_HEADER = re.compile(rb"\s*(\d{1,12})[ \t]+(\d{1,12})[ \t\r]*\n")
_NUMBER = re.compile(rb"[-+]?(\d+[.,]?\d*|\.\d+)([eE][-+]?\d+)?|[-+]?(nan|inf)", re.IGNORECASE)
_FRACTION = re.compile(rb"[-+]?\d*\.\d+([eE][-+]?\d+)?")
_CONTROL_BYTE = re.compile(rb"[\x00-\x08\x0e-\x1f]")
_MAX_WORKERS = 8  # threads that parse text

_FASTTEXT_MAGIC = b"\xba\x16\x4f\x2f"
# Files from before 2017 have no magic number. They start with int32 arguments: `dim` first, later `loss` and `model`.
FASTTEXT_SIGNATURE = re.compile(_FASTTEXT_MAGIC + rb"|..\0\0.{20}[\1-\4]\0\0\0[\1-\3]\0\0\0", re.DOTALL)
_SUPERVISED_MODEL = 3
_END_OF_SENTENCE = b"</s>"  # has no n-grams, except in files without a version
_FNV_OFFSET, _FNV_PRIME = 2166136261, np.uint32(16777619)
_NGRAM_BLOCK_SIZE = 2048  # words whose n-gram rows are gathered at once


def _infer_dim(first_chunk: bytes) -> int:
    """Return the most common count of trailing numbers in the first lines: a word may be, or end in, a number."""
    lines = [line.split() for line in first_chunk.split(b"\n", 20)[:20] if line.strip()]
    counts = Counter(sum(1 for _ in takewhile(_NUMBER.fullmatch, reversed(fields[1:]))) for fields in lines)
    counts.pop(0, None)
    if not counts:
        raise InputError("line 1 is not a word followed by numbers, so this is no GloVe, word2vec or fastText file.")
    first_fields = [fields[0] for fields in lines]
    if all(map(_NUMBER.fullmatch, first_fields)) and any(map(_FRACTION.fullmatch, first_fields[:3])):
        raise InputError("its lines have numbers but no words, as in the projector format. Export it as word2vec.")
    return counts.most_common(1)[0][0]


def _decode_word(word: bytes) -> str:
    """Decode UTF-8 strictly, except for a last character that the word2vec tool truncated."""
    if re.fullmatch(rb"[\0-\x7f]{0,30}[\xdf-\xff]", word):  # a short word such as café, in a Windows code page
        return word.decode()
    codecs.getincrementaldecoder("utf-8")().decode(word)
    return word.decode(errors="replace")


def _parse_regular_lines(data: bytes, dim: int) -> Block:
    """Parse lines that all have the same number of single spaces, quickly. Any other input raises a `ValueError`."""
    import pyarrow as pa
    from pyarrow import csv

    column_types = {"word": pa.string()} | {str(column): pa.float32() for column in range(dim)}
    if data[: data.find(b"\n")].rstrip(b"\r").endswith(b" "):  # word2vec and fastText write a trailing space
        column_types["end"] = pa.null()
    [batch] = csv.read_csv(
        pa.py_buffer(data),
        csv.ReadOptions(column_names=list(column_types), use_threads=False, block_size=len(data) + 1),
        csv.ParseOptions(delimiter=" ", quote_char=False),
        csv.ConvertOptions(column_types=column_types, null_values=[""]),
    ).to_batches()
    vectors = np.asarray(batch.select(range(1, dim + 1)).to_tensor(null_to_nan=True))
    words = batch.column(0).to_pylist()
    if not np.isfinite(vectors).all() or not all(words):
        raise ValueError("a word is empty, or a value is not finite")
    return words, vectors


def _parse_line(line: bytes, dim: int) -> tuple[str, Array]:
    word, *values = line.strip().rsplit(None, dim)
    if len(values) == dim - 1 and (whitespace := re.match(rb"(\s+) ", line)) and _NUMBER.fullmatch(word):
        word, values = whitespace[1], [word, *values]
    if len(values) < dim:
        raise ValueError(f"{len(values)} numbers where the other lines have {dim}. Is the file truncated?")
    if len(word_fields := word.split()) > 1 and _FRACTION.fullmatch(word_fields[-1]):
        raise ValueError(f"more than the {dim} numbers that the other lines have.")
    if b"\r" in word:
        raise ValueError("it contains a bare carriage return. Lines must end in LF or CRLF.")
    with np.errstate(over="ignore"):
        vector = np.array([float(value.replace(b",", b".")) for value in values], np.float32)
    if not np.isfinite(vector).all():
        raise ValueError("a value is not a finite number.")
    try:
        return _decode_word(word), vector
    except UnicodeDecodeError:
        raise ValueError("the word is not UTF-8 text. Save the file as UTF-8.") from None


def _parse_lines(data: bytes, dim: int) -> tuple[Block, int, str | None]:
    """Parse up to the first invalid line. Returns the block, the number of valid lines, and that line's error."""
    try:
        return _parse_regular_lines(data, dim), int(np.count_nonzero(np.frombuffer(data, np.uint8) == ord("\n"))), None
    except ValueError:
        entries, line_count, message = [], 0, None
    try:
        for line in data.split(b"\n")[:-1]:
            if line.strip():
                entries.append(_parse_line(line, dim))
            line_count += 1
    except ValueError as error:
        message = str(error)
    vectors = np.array([vector for _, vector in entries]).reshape(-1, dim)
    return ([word for word, _ in entries], vectors), line_count, message


def _align_to_lines(chunks: Iterable[bytes]) -> Iterator[bytes]:
    """Regroup `chunks` so that every chunk ends with a line feed."""
    remainder = b""
    for chunk in chunks:
        end = chunk.rfind(b"\n") + 1
        if max(len(remainder) + chunk.find(b"\n"), len(chunk) - end) > limits.VECTOR_LINE_BYTES:
            raise InputError(f"a line is longer than the limit of {limits.VECTOR_LINE_BYTES:,} bytes.")
        if end:
            yield b"".join([remainder, memoryview(chunk)[:end]])
            remainder = b""
        remainder += chunk[end:]
    if remainder:
        yield remainder + b"\n"


def _parse_text_blocks(chunks: Iterable[bytes], dim: int, line_number: int) -> Iterator[Block]:
    worker_count = min(os.process_cpu_count() or 1, _MAX_WORKERS)
    with ThreadPoolExecutor(worker_count) as pool:
        results = pool.map(partial(_parse_lines, dim=dim), _align_to_lines(chunks), buffersize=worker_count + 1)
        for block, line_count, message in results:
            yield block  # before raising, so that an invalid line past the caller's limit is ignored
            line_number += line_count
            if message:
                raise InputError(f"line {line_number}: {message}")


def _check_no_phrases(words: list[str], vectors: Array) -> None:
    """Detect a phrase in the binary format: its tail is read as floats, and then floats are read as the next word."""
    magnitudes = np.abs(vectors[:, :4])
    is_implausible = (~(magnitudes < 1e15) | ((magnitudes > 0) & (magnitudes < 1e-15))).any(axis=1)
    is_next_garbled = np.array([not word.isprintable() or "\ufffd" in word[:-1] for word in [*words[1:], ""]])
    for row in np.flatnonzero(is_implausible | is_next_garbled):
        tail = vectors[row].tobytes()[:64].decode(errors="replace").split(" ")[0]
        if tail.isprintable() and "\ufffd" not in tail and len(tail) > (0 if is_implausible[row] else 2):
            raise InputError(
                f"{words[row] + ' ' + tail!r} contains a space, which ends a word in word2vec's binary format. "
                "Save the vectors as text, or with _ for spaces."
            )


def _parse_binary_blocks(chunks: Iterable[bytes], dim: int) -> Iterator[Block]:
    vector_bytes, remainder = 4 * dim, b""
    for chunk in chunks:
        data, start, encoded_words, vector_offsets = remainder + chunk, 0, [], []
        find, last_offset = data.find, len(data) - vector_bytes
        # A word may follow a line feed (byte 10), and may itself be a space.
        while start < last_offset and 0 <= (end := find(b" ", start + 1 + (data[start] == 10))) < last_offset:
            encoded_words.append(data[start:end])
            vector_offsets.append(end + 1)
            start = end + 1 + vector_bytes
        remainder = data[start:]
        if len(remainder) > limits.VECTOR_LINE_BYTES:
            raise InputError(f"a word is longer than the limit of {limits.VECTOR_LINE_BYTES:,} bytes.")
        if encoded_words:
            windows = np.lib.stride_tricks.sliding_window_view(np.frombuffer(data, np.uint8), vector_bytes)
            vectors = windows[vector_offsets].view("<f4")
            # The word2vec tool truncates long words in the middle of a character.
            words = [word.lstrip(b"\n").decode(errors="replace").replace("\n", "\ufffd") for word in encoded_words]
            _check_no_phrases(words, vectors)
            if not np.isfinite(vectors).all():
                raise InputError(f"the vector of {words[np.isfinite(vectors).all(1).argmin()]!r} is not finite.")
            yield words, vectors
    if remainder.strip():
        raise InputError("the file is truncated: it ends in the middle of a vector.")


def _is_binary(body: bytes, dim: int) -> bool:
    """Return whether the data after a header is raw floats: no decimal numbers, but bytes that text does not have."""
    fields = body.lstrip()[: 64 * dim + 4096].split(b"\n", 1)[0].split()
    if len(fields) > min(dim, 3) and all(map(_NUMBER.fullmatch, fields[-min(dim, 3) :])):
        return False
    values = body[body.find(b" ") + 1 :][: max(4 * dim, 4096)]
    return bool(_CONTROL_BYTE.search(values)) or not values[: 4 * dim].isascii()


def parse_vectors(chunks: Iterator[bytes], limit: int | None) -> Block:
    """Parse the first `limit` words of a GloVe or word2vec file into one array that grows in place."""
    first_chunk = next(chunks, b"").removeprefix(codecs.BOM_UTF8)
    if first_chunk.startswith(b"version https://git-lfs"):
        raise InputError("this is a Git LFS pointer, not the file itself. Run `git lfs pull`.")
    if first_chunk.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        raise InputError("line 1: the file is UTF-16. Save it as UTF-8.")
    if not first_chunk.strip():
        raise InputError("the file is empty.")
    if b"\r" in first_chunk and b"\n" not in first_chunk:  # the line endings of classic Mac OS
        first_chunk, chunks = first_chunk.replace(b"\r", b"\n"), (chunk.replace(b"\r", b"\n") for chunk in chunks)
    if b"\r" in first_chunk[:4096].split(b"\n", 1)[0].rstrip():
        raise InputError("line 1 ends in a bare carriage return, unlike later ones, or is not text.")
    if len(first_chunk.split(b"\n", 1)[0]) > limits.VECTOR_LINE_BYTES:
        raise InputError(f"line 1 is longer than the limit of {limits.VECTOR_LINE_BYTES:,} bytes.")
    header = _HEADER.match(first_chunk)
    body = first_chunk[header.end() :] if header else first_chunk
    declared_count, dim = map(int, header.groups()) if header else (0, _infer_dim(body))
    if not 0 < dim <= limits.EMBEDDING_DIM:
        raise InputError(f"line 1: vectors of {dim:,} dimensions are outside the limit of {limits.EMBEDDING_DIM:,}.")
    if header and _is_binary(body, dim):
        blocks = _parse_binary_blocks(chain([body], chunks), dim)
    else:
        blocks = _parse_text_blocks(chain([body], chunks), dim, 1 + (header[0].count(b"\n") if header else 0))

    words: list[str] = []
    # Untouched pages use no memory, so allocating the declared rows is free even if the header is wrong.
    vectors = np.empty((min(declared_count, limit or declared_count, (1 << 30) // dim), dim), np.float32)
    for block_words, block_vectors in blocks:
        if (end := len(words) + len(block_words)) > len(vectors):
            vectors.resize((end, dim), refcheck=False)  # remaps pages without copying them
        vectors[len(words) : end] = block_vectors
        words += block_words
        if limit and end >= limit:
            return words[:limit], vectors[:limit]
    if len(words) < declared_count or not words:
        raise InputError(
            f"line 1 declares {declared_count:,} words, but only {len(words):,} follow. "
            "The file is truncated. If you shortened it, correct that count."
        )
    return words, vectors[: len(words)]


def _hash_ngrams(
    words: list[bytes], min_length: int, max_length: int, excluded_word: bytes | None
) -> tuple[Array, Array]:
    """Return the word index and the FNV-1a hash of each character n-gram of `<word>`, as fastText computes them."""
    bracketed = [b"" if word == excluded_word else b"<%b>" % word for word in words]
    data = np.frombuffer(b"".join(bracketed) + b"\0", np.int8)  # fastText sign-extends each byte
    is_boundary = data.view(np.uint8) & 0xC0 != 0x80
    byte_counts = np.array([len(word) for word in bracketed])
    offsets = np.flatnonzero(is_boundary[:-1])
    word_indices = np.arange(len(words)).repeat(byte_counts)[offsets]
    word_ends = np.cumsum(byte_counts)[word_indices]
    is_first = offsets == word_ends - byte_counts[word_indices]
    hashes, lengths = np.full(len(offsets), _FNV_OFFSET, np.uint32), np.zeros(len(offsets), np.intp)
    ngram_words, ngram_hashes = [word_indices[:0]], [hashes[:0]]
    # Each iteration extends all n-grams by one byte.
    while len(active := np.flatnonzero((offsets < word_ends) & (lengths < max_length))):
        hashes[active] = (hashes[active] ^ data[offsets[active]].astype(np.uint32)) * _FNV_PRIME
        offsets[active] += 1
        complete = active[is_boundary[offsets[active]]]
        lengths[complete] += 1
        is_bracket = (lengths[complete] == 1) & (is_first[complete] | (offsets[complete] == word_ends[complete]))
        complete = complete[(lengths[complete] >= min_length) & ~is_bracket]
        ngram_words.append(word_indices[complete])
        ngram_hashes.append(hashes[complete])
    return np.concatenate(ngram_words), np.concatenate(ngram_hashes)


def _read_fasttext_model(data: mmap.mmap) -> tuple[list[bytes], Array, int, int]:
    """Return the words, the input matrix, and the minimum and maximum n-gram length."""

    def read_values(layout: str) -> tuple[int, ...]:
        return struct.unpack(layout, data.read(struct.calcsize(layout)))

    version = read_values("<2i")[1] if data[:4] == _FASTTEXT_MAGIC else None
    dim, *_, model, bucket_count, min_length, max_length, _, _ = read_values("<12id")
    entry_count, word_count, _, _ = read_values("<3iq")
    pruned_count = read_values("<q")[0] if version else -1
    entries, offset = [], data.tell()
    for _ in range(entry_count):
        if (end := data.find(b"\0", offset)) < 0:
            raise ValueError("the dictionary is incomplete")
        entries.append(data[offset:end])
        offset = end + 10  # the terminator, an int64 count and an int8 type
    data.seek(offset + 8 * max(pruned_count, 0))
    if version and read_values("<?")[0]:
        raise InputError("this fastText model is quantized (.ftz). Use its unquantized .bin or .vec file.")
    row_count, column_count = read_values("<2q")
    if column_count != dim or not 0 < dim <= limits.EMBEDDING_DIM or row_count != word_count + bucket_count:
        raise ValueError(f"the input matrix has shape ({row_count}, {column_count})")
    if bucket_count == 0 or (version == 11 and model == _SUPERVISED_MODEL):
        max_length = 0
    matrix = np.frombuffer(data, "<f4", row_count * dim, data.tell()).reshape(row_count, dim)
    return entries[:word_count], matrix, min_length, max_length  # the remaining entries are a classifier's labels


def read_fasttext(path: Path, limit: int | None) -> Block:
    """Read the first `limit` words of a `.bin` model. A vector is the mean of the word's row and its n-grams' rows."""
    from scipy.sparse import csr_array

    with path.open("rb") as file:
        data = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
    try:
        words, matrix, min_length, max_length = _read_fasttext_model(data)
    except InputError:
        raise
    except (struct.error, ValueError, OverflowError) as error:
        raise InputError(f"the fastText model is damaged or truncated: {error}.") from None
    word_rows, ngram_rows = matrix[: len(words)], matrix[len(words) :]
    words, excluded_word = words[:limit], _END_OF_SENTENCE if data[:4] == _FASTTEXT_MAGIC else None
    vectors = np.array(word_rows[: len(words)])
    for block in split_range(len(words), _NGRAM_BLOCK_SIZE):
        word_indices, hashes = _hash_ngrams(words[block], min_length, max_length, excluded_word)
        buckets, columns = np.unique(hashes % max(len(ngram_rows), 1), return_inverse=True)
        shape = len(words[block]), len(buckets)
        counts = csr_array((np.ones(len(hashes), np.float32), (word_indices, columns)), shape)
        vectors[block] = (vectors[block] + counts @ ngram_rows[buckets]) / (1 + counts.sum(axis=1)[:, None])
    if not np.isfinite(vectors).all():
        raise InputError("the fastText model contains values that are not finite.")
    return [word.decode(errors="replace") for word in words], vectors
