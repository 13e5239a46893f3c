"""Detect whether two languages' vectors share a space, and rotate one table into the space of the other."""

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

import numpy as np
from msgspec.structs import replace

from ..errors import InputError
from ..files import StrPath
from ..immutable import Array
from ..progress import logger
from ..tokenization import split_words
from .keyed_vectors import WordVectors
from .linalg import FREQUENT_WORD_COUNT, fit_procrustes, l2_normalize, pad_embeddings
from .neighbors import find_mutual_translations

if TYPE_CHECKING:
    from ..data import CaptionSet

_COMPARED_WORDS = 5000  # the most frequent words of a table, or of the captions
_TEST_QUERIES = 500  # per test of `is_unaligned`
_MIN_WORDS = 200  # with fewer, chance could decide those tests
_MIN_PAIRS = 20  # of identical strings for a test, or of seed pairs for a rotation
_ALIGNED_FRACTION = 0.7  # both tests give 0.5 for unaligned tables
_MIN_IMAGES_PER_WORD, _MIN_DICE = 3, 0.2  # for a pair of words that describe the same images


def is_unaligned(source: WordVectors, target: WordVectors) -> bool:
    """Return whether the tables are large enough to test, and neither of two tests shows a shared space."""
    if min(len(source), len(target)) < _MIN_WORDS:
        return False
    dim = max(source.vector_size, target.vector_size)
    matrices = (pad_embeddings(table.get_rows(slice(_COMPARED_WORDS)), dim) for table in (source, target))
    source_vectors, target_vectors = (l2_normalize(matrix - matrix.mean(0)) for matrix in matrices)

    # In a shared space, a string in both tables, such as a name or a number, is nearer to itself than to other words.
    target_rows = {word: row for row, word in enumerate(target.words[:_COMPARED_WORDS])}
    pairs = [(row, target_rows[word]) for row, word in enumerate(source.words[:_COMPARED_WORDS]) if word in target_rows]
    if len(pairs) >= _MIN_PAIRS:
        source_indices, target_indices = np.array(pairs[:_TEST_QUERIES]).T
        cosines = source_vectors[source_indices] @ target_vectors[target_indices].T
        if np.mean(cosines < cosines.diagonal()[:, None]) > _ALIGNED_FRACTION:
            return False

    # In a shared space, a word has a nearer neighbor than its reflection has. Reflecting keeps every axis's variance.
    queries, signs = source_vectors[:_TEST_QUERIES], np.resize(np.array([1, -1], np.float32), dim)
    best_cosines, chance_cosines = ((vectors @ target_vectors.T).max(1) for vectors in (queries, queries * signs))
    return bool(np.mean(best_cosines > chance_cosines) < _ALIGNED_FRACTION)


def _count_occurrences(images: CaptionSet, table: WordVectors) -> tuple[Array, Any]:
    """Return the rows of the words that describe the most images, and their sparse (words, images) indicator matrix."""
    from scipy.sparse import csr_array

    if table.language not in images.captions:
        raise InputError(f"Pre-aligning by images needs captions in {table.language!r} too.")
    word_sets = (set(split_words(" ".join(texts))) for texts in images.captions[table.language])
    row_sets = [set(map(table.find_row, words)) for words in word_sets]
    entries = ((row, image_index) for image_index, rows in enumerate(row_sets) for row in rows - {None})
    rows, columns = zip(*entries, strict=True)
    matrix = csr_array((np.ones(len(rows), np.float32), (rows, columns)), shape=(len(table), len(images)))
    counts = matrix.sum(1)
    word_count = min(_COMPARED_WORDS, np.count_nonzero(counts >= _MIN_IMAGES_PER_WORD))
    frequent_rows = np.argsort(-counts, kind="stable")[:word_count]
    return frequent_rows, matrix[frequent_rows]


def find_image_word_pairs(images: CaptionSet, source: WordVectors, target: WordVectors) -> list[tuple[str, str]]:
    """Find pairs of words that describe the same images: mutual best matches by the Dice coefficient."""
    source_rows, source_matrix = _count_occurrences(images, source)
    target_rows, target_matrix = _count_occurrences(images, target)
    if not len(source_rows) or not len(target_rows):
        return []
    dice = 2 * (source_matrix @ target_matrix.T).toarray() / (source_matrix.sum(1)[:, None] + target_matrix.sum(1))
    matches = dice.argmax(1)
    mutual_indices = np.flatnonzero((dice.argmax(0)[matches] == np.arange(len(matches))) & (dice.max(1) > _MIN_DICE))
    return [(source.words[source_rows[index]], target.words[target_rows[matches[index]]]) for index in mutual_indices]


def prealign(
    source: WordVectors,
    target: WordVectors,
    dictionary: StrPath | Iterable[tuple[str, str]] | None = None,
    refinements: int = 5,
) -> WordVectors:
    """Rotate `source` into the space of `target`. Its cosines are preserved, unless `target` has fewer dimensions.

    Args:
        source: The table to rotate.
        target: The table that defines the space.
        dictionary: Seed pairs of a source and a target word, or a file of them. By default, identical strings.
        refinements: The maximum number of iterations that replace the pairs by mutual nearest neighbors under CSLS.

    Returns:
        The words of `source` with their rotated vectors.
    """
    if dictionary is None:
        dictionary = ((word, word) for word in source.words[: 2 * FREQUENT_WORD_COUNT])
    elif not isinstance(dictionary, Iterable) or isinstance(dictionary, str):
        from ..spreadsheets.word_lists import read_dictionary

        dictionary = read_dictionary(dictionary, languages=(source.language, target.language))
    row_pairs = [
        (source.find_row(source_word), target.find_row(target_word)) for source_word, target_word in dictionary
    ]
    pairs = np.array([pair for pair in row_pairs if None not in pair], np.intp)
    if (seed_count := len(pairs)) < _MIN_PAIRS:
        raise InputError(
            f"Only {seed_count} seed pairs link {source.language} to {target.language}; {_MIN_PAIRS} are needed. "
            f"Pass a dictionary with the {source.language} words in its first column."
        )
    source_vectors, target_vectors = (table.get_rows(slice(FREQUENT_WORD_COUNT)) for table in (source, target))
    source_mean, target_mean = source_vectors.mean(0), target_vectors.mean(0)

    def fit_rotation(pairs: Array) -> Array:
        return fit_procrustes(
            l2_normalize(source.get_rows(pairs[:, 0]) - source_mean),
            l2_normalize(target.get_rows(pairs[:, 1]) - target_mean),
        )

    rotation = fit_rotation(pairs)
    source_vectors, target_vectors = source_vectors - source_mean, target_vectors - target_mean
    for _ in range(refinements):
        previous_pairs, pairs = pairs, find_mutual_translations(source_vectors @ rotation, target_vectors)
        if np.array_equal(previous_pairs, pairs):
            break
        rotation = fit_rotation(pairs)
    logger.info(
        f"Pre-aligned {source.language} to {target.language}: {seed_count:,} seed pairs, {len(pairs):,} after refining."
    )
    name = f"{source.origin.name}, pre-aligned to {target.language}"
    metadata = replace(source.origin, name=name, space=target.origin.space)
    return WordVectors(source.vocabulary, source.project_rows(rotation).vectors, origin=metadata)
