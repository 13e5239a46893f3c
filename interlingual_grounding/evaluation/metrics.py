"""The word-level tasks, each scored over all items and over the covered items.

An item is covered if its words are in the vocabulary, as typed or normalized. Other words are composed if possible.
Otherwise they get the mean vector, or count as a wrong translation.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from .. import limits
from ..errors import InputError
from ..hardware import split_range
from ..immutable import Array
from ..tokenization import normalize_word
from ..vectors import WordVectors
from ..vectors.linalg import compute_paired_cosines, l2_normalize
from ..vectors.neighbors import Csls
from .statistics import bootstrap_ratio, bootstrap_spearman

type Items = Sequence[tuple[Any, ...]]
_CLUSTERING_COUNT = 6  # that `_generate_clusterings` yields
_DISTANCE_BLOCK_ROWS = 256  # bounds the memory of `_compute_distances`


class Measurement(NamedTuple):
    metric: str
    statistic: Array  # over all items: the point estimate, then its bootstrap replicates
    covered_statistic: Array | None
    is_covered: Array  # one flag per item
    is_composed: Array
    candidate_count: int | None = None  # the number of words or images that were searched


def measure_accuracy(
    metric: str, is_correct: Array, is_covered: Array, is_composed: Array, candidate_count: int
) -> Measurement:
    """Measure the fraction of correct items, each of which was a search among `candidate_count` candidates."""
    covered_statistic = bootstrap_ratio(is_correct & is_covered, is_covered)
    return Measurement(metric, bootstrap_ratio(is_correct), covered_statistic, is_covered, is_composed, candidate_count)


def _embed_words(table: WordVectors, words: Sequence[str], compose: bool) -> tuple[Array, Array, Array]:
    """Return the vectors, a mask of the words in the vocabulary, and a mask of the words that are not missing."""
    matches = [table.match(word, compose) for word in words]
    statuses = np.array([match.status for match in matches])
    return table.embed_matches(matches, "mean"), np.isin(statuses, ["found", "normalised"]), statuses != "missing"


class _WordColumn:
    """The words in one column of a set. Each distinct word is embedded once."""

    def __init__(self, table: WordVectors, items: Items, column: int, compose: bool) -> None:
        ids_by_word: dict[str, int] = {}
        self._ids = np.fromiter((ids_by_word.setdefault(item[column], len(ids_by_word)) for item in items), np.int32)
        self._vectors, in_vocabulary, has_vector = _embed_words(table, list(ids_by_word), compose)
        self.in_vocabulary, self.has_vector = in_vocabulary[self._ids], has_vector[self._ids]

    def compute_cosines(self, other: _WordColumn) -> Array:
        # Rounded, so that equal cosines are ties whatever the order of the floating-point operations.
        return compute_paired_cosines(self._vectors, self._ids, other._vectors, other._ids).round(6)


def measure_similarity(first: WordVectors, second: WordVectors, items: Items, compose: bool) -> Iterator[Measurement]:
    """Correlate cosines with ratings. `items` are (word, word, rating)."""
    left, right = _WordColumn(first, items, 0, compose), _WordColumn(second, items, 1, compose)
    cosines, ratings = left.compute_cosines(right), np.fromiter((item[2] for item in items), np.float64)
    is_covered, has_vectors = left.in_vocabulary & right.in_vocabulary, left.has_vector & right.has_vector
    statistic = bootstrap_spearman(cosines, ratings)
    covered_statistic = statistic if is_covered.all() else bootstrap_spearman(cosines[is_covered], ratings[is_covered])
    yield Measurement("spearman", statistic, covered_statistic, is_covered, has_vectors & ~is_covered)


def measure_odd_one_out(table: WordVectors, _: WordVectors, items: Items, compose: bool) -> Iterator[Measurement]:
    """Measure the fraction of human votes for the word outside the most similar pair."""
    a, b, c = (_WordColumn(table, items, column, compose) for column in range(3))
    predictions = np.argmax([b.compute_cosines(c), a.compute_cosines(c), a.compute_cosines(b)], axis=0)
    votes = np.array([item[3:] for item in items])
    hits, totals = votes[np.arange(len(votes)), predictions], votes.sum(1)
    is_covered = a.in_vocabulary & b.in_vocabulary & c.in_vocabulary
    is_composed = a.has_vector & b.has_vector & c.has_vector & ~is_covered
    covered_statistic = bootstrap_ratio(hits * is_covered, totals * is_covered)
    yield Measurement("agreement", bootstrap_ratio(hits, totals), covered_statistic, is_covered, is_composed)


def _compute_distances(vectors: Array) -> Array:
    """Compute SciPy's `pdist` with matrix products, in blocks so that no square matrix is allocated."""
    squared_norms = np.einsum("ij,ij->i", vectors, vectors)
    condensed, offset = np.empty(len(vectors) * (len(vectors) - 1) // 2), 0
    for block in split_range(len(vectors), _DISTANCE_BLOCK_ROWS):
        start = block.start
        squares = squared_norms[block, None] + squared_norms[start:] - 2 * vectors[block] @ vectors[start:].T
        for first_column, distances in enumerate(np.sqrt(np.maximum(squares, 0)), 1):
            end = offset + len(distances) - first_column
            condensed[offset:end], offset = distances[first_column:], end
    return condensed


def _generate_clusterings(vectors: Array, cluster_count: int) -> Iterator[Array]:
    """Yield Ward linkage on unit vectors, average and complete linkage by cosine and by distance, and k-means."""
    from scipy.cluster import hierarchy, vq

    def cut_tree(distances: Array, method: str) -> Array:
        tree = hierarchy.linkage(distances, method)
        tree[:, 2] = np.arange(len(tree))  # so that tied merges still leave exactly `cluster_count` clusters
        return np.asarray(hierarchy.fcluster(tree, cluster_count, "maxclust"))

    # At the word limit a distance matrix takes 1.6 GB, and `linkage` copies it, so only one is kept at a time.
    unit_vectors = l2_normalize(vectors)
    distances = _compute_distances(unit_vectors)
    ward_clusters = cut_tree(distances, "ward")
    yield ward_clusters
    distances **= 2  # twice the cosine distance
    yield from (cut_tree(distances, "average"), cut_tree(distances, "complete"))
    distances = _compute_distances(vectors)
    yield from (cut_tree(distances, "average"), cut_tree(distances, "complete"))
    # Initialized with Ward's clusters, k-means is deterministic.
    centroids = np.stack([unit_vectors[ward_clusters == cluster].mean(0) for cluster in np.unique(ward_clusters)])
    yield vq.vq(unit_vectors, vq.kmeans(unit_vectors, centroids)[0])[0]


def _bootstrap_purities(vectors: Array, labels: Array, mask: Array) -> list[Array | None]:
    """Bootstrap Ward's purity and the best purity of the words in `mask`. The clusters are fixed across resamples."""
    class_names, classes = np.unique(labels[mask], return_inverse=True)
    if len(class_names) < 2:
        return [None, None]
    # Whether a word is in its cluster's majority class, for each clustering.
    hits = np.zeros((_CLUSTERING_COUNT, len(labels)))
    for row, clusters in zip(hits, _generate_clusterings(vectors[mask], len(class_names)), strict=True):
        counts = np.zeros((clusters.max() + 1, len(class_names)), np.int32)
        np.add.at(counts, (clusters, classes), 1)
        row[mask] = counts.argmax(1)[clusters] == classes
    return [bootstrap_ratio(row, mask) for row in (hits[0], max(hits, key=np.sum))]


def measure_categorization(table: WordVectors, _: WordVectors, items: Items, compose: bool) -> Iterator[Measurement]:
    """Cluster the words of `items`, which are (word, category), and measure the clusters' purity."""
    words = [word for word, _ in items]
    labels = np.array([normalize_word(label, table.language) for _, label in items])
    if len(words) > limits.CLUSTERED_WORDS or len(set(labels)) < 2:
        raise InputError(
            f"Clustering requires at least two categories, and at most {limits.CLUSTERED_WORDS:,} words. "
            f"Received: {len(set(labels))} categories and {len(words):,} words."
        )
    vectors, is_covered, has_vector = _embed_words(table, words, compose)
    purities = _bootstrap_purities(vectors, labels, np.ones(len(words), bool))
    covered_purities = purities if is_covered.all() else _bootstrap_purities(vectors, labels, is_covered)
    for metric, purity, covered in zip(("purity", "purity, best of six"), purities, covered_purities, strict=True):
        assert purity is not None
        yield Measurement(metric, purity, covered, is_covered, has_vector & ~is_covered)


def measure_translation(source: WordVectors, target: WordVectors, items: Items, compose: bool) -> Iterator[Measurement]:
    """Measure how often a word's nearest targets contain a translation. `items` are (word, translation)."""
    translations = defaultdict(set)
    for word, translation in items:
        translations[word].add(normalize_word(translation, target.language))
    expected = list(translations.values())
    vectors, in_vocabulary, has_vector = _embed_words(source, list(translations), compose)
    has_target = np.array([any(word in target for word in words) for words in expected])
    queries = np.flatnonzero(has_vector & has_target)
    csls = Csls(source.index, target.index, vectors[queries])

    def find_hits(candidates: Array, item_indices: Array) -> Array:
        hits = np.zeros(len(expected), bool)
        for index, rows in zip(item_indices, candidates.tolist(), strict=True):
            hits[index] = any(normalize_word(target.words[row], target.language) in expected[index] for row in rows)
        return hits

    top_hits = find_hits(csls.rank_candidates(1)[0], queries)
    # Ranks 2 to 5 matter only for a query whose translation is among the candidates, but is not the first.
    is_among_candidates = find_hits(csls.candidates, queries)
    undecided = np.flatnonzero((is_among_candidates & ~top_hits)[queries])
    hits_by_metric = {
        "p@1 csls": top_hits,
        "p@5 csls": top_hits | find_hits(csls.rank_candidates(5, undecided)[0], queries[undecided]),
        "p@1 cosine": find_hits(csls.candidates[:, :1], queries),
        "p@5 cosine": find_hits(csls.candidates[:, :5], queries),
    }
    for metric, hits in hits_by_metric.items():
        yield measure_accuracy(metric, hits, in_vocabulary & has_target, has_vector & ~in_vocabulary, len(target))


WORD_TASKS = {
    "similarity": measure_similarity,
    "odd-one-out": measure_odd_one_out,
    "categorization": measure_categorization,
    "translation": measure_translation,
}
# The main metric of each task, in the order of a report.
MAIN_METRICS = {
    "similarity": "spearman",
    "odd-one-out": "agreement",
    "categorization": "purity",
    "translation": "p@1 csls",
    "naming": "p@1",
    "retrieval": "caption to image r@10",
}
