"""Ranked word lists: neighbors by cosine, and translations by CSLS."""

from collections.abc import Callable, Iterable, Sequence

import numpy as np

from ..arguments import check_integer
from ..hardware import split_range
from ..immutable import Array
from ..tokenization.vocabulary import Vocabulary
from .linalg import l2_normalize
from .search import Index, NormalizedRows, find_nearest

Ranking = list[tuple[str, float]]
_COMMON_ZIPF = 3.2  # a lemma this frequent is a neighbor of any word; "pear" has 3.6
_MAX_ZIPF_GAP = 0.7  # a rarer one only of a word that is at most five times as frequent
_CSLS_NEIGHBORS = 10  # hubness is the mean cosine of this many
_CSLS_CANDIDATES = 100  # by default, CSLS reranks this many nearest targets
# The source words near a query give lower bounds on its candidates' hubness. A few queries can afford tighter bounds.
_MIN_BOUND_NEIGHBORS, _MAX_BOUND_NEIGHBORS = 50, 450
_MIN_BATCH_SIZE = 128  # with fewer queries, a search spends more time on reading the table than on products
# These are subtracted from a translation's cosine.
_RARITY_PENALTY = 0.09  # per factor of ten by which it is rarer than the query, or than a common word
_INFLECTION_PENALTY = 0.035  # for an inflected translation of a lemma
_UNLISTED_PENALTY = 0.07  # for a word that no dictionary has, which may lie near the query by chance
_RARE_FORM_PENALTY = 0.05  # per factor of ten by which a form has less than a tenth of its lemma's frequency
_TRANSLATION_CANDIDATES = 150  # the nearest words by cosine, among which CSLS selects the first translations
_CANDIDATES_PER_RESULT = 10  # a lemma's other inflections use up candidates
_STABLE_TRANSLATIONS = 10  # this many first translations are independent of `topn`


def _build_ranking(
    vocabulary: Vocabulary, rows: Array, scores: Array, excluded_rows: Iterable[int], topn: int, forms: bool
) -> Ranking:
    """List the first `topn` rows that are not excluded. Without `forms`, list only the first row of a lemma."""
    get_group: Callable[[int], int] = int if forms else vocabulary.get_lemma_row
    seen_groups = set(map(get_group, excluded_rows))
    ranking: Ranking = []
    for row, score in zip(rows.tolist(), scores.tolist(), strict=True):
        if len(ranking) == topn:
            break
        if (group := get_group(row)) not in seen_groups:
            seen_groups.add(group)
            ranking.append((vocabulary.words[row], score))
    return ranking


def rank_by_scores(vocabulary: Vocabulary, scores: Array, excluded_rows: set[int], topn: int) -> Ranking:
    """List the `topn` words with the highest `scores`, except for `excluded_rows`."""
    check_integer(topn, "topn", minimum=0)
    rows = np.argsort(-scores, kind="stable")[: topn + len(excluded_rows)]
    return _build_ranking(vocabulary, rows, scores[rows], excluded_rows, topn, forms=True)


def find_neighbors(
    index: Index,
    vocabulary: Vocabulary,
    queries: Array,
    excluded_rows: Sequence[set[int]],
    topn: int,
    row_limit: int | None = None,
    forms: bool = True,
    filter_rows: Callable[[int, Array], Array] | None = None,
) -> list[Ranking]:
    """List every query's `topn` nearest words by cosine, except for its `excluded_rows`.

    `filter_rows` takes a query's index and candidate rows, and returns the mask of those that may be listed.
    """
    check_integer(topn, "topn", minimum=0)
    rankings: list[Ranking] = [[] for _ in queries]
    drops_candidates = filter_rows is not None or not forms
    k = 6 * topn + 20 if drops_candidates else topn + max(map(len, excluded_rows), default=0)
    pending = np.arange(len(queries))
    while len(pending):
        results = index.search_nearest(queries[pending], k, row_limit)
        for query_index, rows, scores in zip(pending.tolist(), *results, strict=True):
            mask = filter_rows(query_index, rows) if filter_rows else slice(None)
            ranking = _build_ranking(vocabulary, rows[mask], scores[mask], excluded_rows[query_index], topn, forms)
            rankings[query_index] = ranking
        if k >= min(row_limit or len(index), len(index)):
            break
        pending, k = np.flatnonzero([len(ranking) < topn for ranking in rankings]), 4 * k
    return rankings


def create_neighbor_filter(
    vocabulary: Vocabulary, queries: Sequence[Sequence[str | Array]], forms: bool, rare: bool
) -> Callable[[int, Array], Array] | None:
    """Create the `filter_rows` for queries that each have one or more terms, or None if no row is to be dropped.

    Without `rare`, it drops rare words unless a term is about as rare: they have one sense and are embedded by their
    parts, so "love apple" is nearer to "apple" than "pear" is. Without `forms`, a lemma gets only citation forms.
    """
    filters_frequency = not rare and vocabulary.zipfs is not None
    filters_forms = not forms and vocabulary.lemmas is not None
    if not (filters_frequency or filters_forms):
        return None
    min_zipfs, is_lemma_query = np.full(len(queries), -np.inf), np.zeros(len(queries), bool)
    for index, terms in enumerate(queries):
        words = [term for term in terms if isinstance(term, str)]
        if len(words) == len(terms):  # a vector may stand for any word
            is_lemma_query[index] = filters_forms and vocabulary.are_lemmas(words).all()
            if filters_frequency:  # a composed word has no frequency, and gets common neighbors
                min_zipfs[index] = np.nanmin([_COMMON_ZIPF, *vocabulary.get_lemma_zipfs(words) - _MAX_ZIPF_GAP])

    def filter_rows(index: int, rows: Array) -> Array:
        is_rare = (vocabulary.lemma_zipfs[rows] < min_zipfs[index]) & (rows < vocabulary.first_appended_row)
        is_inflection = is_lemma_query[index] & ~vocabulary.citation_mask[rows]
        return np.asarray(~(is_rare | is_inflection))

    return filter_rows


def _find_repeated_values(values: Array) -> Array:
    """Return the mask of the values that occur earlier in their row."""
    order, mask = np.argsort(values, axis=1, kind="stable"), np.zeros(values.shape, bool)
    np.put_along_axis(mask, order[:, 1:], np.diff(np.take_along_axis(values, order, 1), axis=1) == 0, 1)
    return mask


class Csls:
    """Cross-domain similarity local scaling (Conneau et al. 2018) over every query's nearest targets by cosine.

        csls(x, y) = 2 cos(x, y) - hubness(x) - hubness(y)

    A word's hubness is its mean cosine with its ten nearest words in the other language, which takes one search per
    candidate. So it starts as a lower bound from the query's neighborhood, and is computed exactly only for the
    candidates that can still be in the result.
    """

    def __init__(self, source: Index, target: Index, queries: Array, candidate_count: int = _CSLS_CANDIDATES) -> None:
        self._source, self._target = source, target
        self.candidates, self.cosines = target.search_nearest(queries, candidate_count)
        self.query_hubness = self.cosines[:, :_CSLS_NEIGHBORS].mean(1)
        self._hubness, self._is_exact = np.full(len(target), -1, np.float32), np.zeros(len(target), bool)
        neighbor_count = _MAX_BOUND_NEIGHBORS if len(queries) < _MIN_BATCH_SIZE else _MIN_BOUND_NEIGHBORS
        neighborhoods, _ = source.search_nearest(queries, neighbor_count)
        for block in split_range(len(queries), 16):
            candidates = self.candidates[block]
            cosines = target.compute_grouped_cosines(l2_normalize(source.rows[neighborhoods[block]]), candidates)
            np.maximum.at(self._hubness, candidates, np.sort(cosines)[..., -_CSLS_NEIGHBORS:].mean(-1))

    def rank_candidates(
        self,
        topn: int,
        query_indices: Array | slice = slice(None),
        penalties: Array | int = 0,
        groups: Array | None = None,
    ) -> tuple[Array, Array]:
        """Return the `topn` target rows of the selected queries, best first, and their scores minus `penalties`.

        With `groups`, which has an id for every candidate, all but the best candidate of a group come last.
        """
        candidates = self.candidates[query_indices]
        partial_scores = 2 * self.cosines[query_indices] - self.query_hubness[query_indices, None] - penalties
        while True:
            scores = partial_scores - self._hubness[candidates]
            order = np.argsort(-scores, axis=1, kind="stable")
            if groups is not None:
                is_repeated = _find_repeated_values(np.take_along_axis(groups, order, 1))
                order = np.take_along_axis(order, np.argsort(is_repeated, axis=1, kind="stable"), 1)
            ranked_rows = np.take_along_axis(candidates, order, 1)
            is_exact = self._is_exact[ranked_rows]
            pending_count = np.count_nonzero(~is_exact[:, :topn].all(1))
            if not pending_count:
                return ranked_rows[:, :topn], np.take_along_axis(scores, order[:, :topn], 1)
            # A search reads the whole table for any batch size, so the last queries fill it with further candidates.
            lookahead = _MIN_BATCH_SIZE // pending_count if len(candidates) >= _MIN_BATCH_SIZE else 0
            is_contender = ~is_exact & (is_exact.cumsum(1) < topn)
            is_selected = (np.arange(ranked_rows.shape[1]) < topn) | (is_contender.cumsum(1) <= lookahead)
            self.compute_hubness(ranked_rows[is_contender & is_selected])

    def compute_hubness(self, rows: Array) -> Array:
        """Return the exact hubness of the target `rows`. Results are cached."""
        inexact_rows = np.unique(rows[~self._is_exact[rows]])
        _, cosines = self._source.search_nearest(self._target.rows[inexact_rows], _CSLS_NEIGHBORS)
        self._hubness[inexact_rows], self._is_exact[inexact_rows] = cosines.mean(1), True
        return self._hubness[rows]


def find_mutual_translations(source: Array, target: Array) -> Array:
    """Return the `(n, 2)` pairs of row indices that are mutual best matches by CSLS among ten nearest by cosine."""
    targets, target_cosines = find_nearest(NormalizedRows(target), source, _CSLS_NEIGHBORS)
    sources, source_cosines = find_nearest(NormalizedRows(source), target, _CSLS_NEIGHBORS)
    forward = targets[np.arange(len(source)), (2 * target_cosines - source_cosines.mean(1)[targets]).argmax(1)]
    backward = sources[np.arange(len(target)), (2 * source_cosines - target_cosines.mean(1)[sources]).argmax(1)]
    mutual_rows = np.flatnonzero(backward[forward] == np.arange(len(source)))
    return np.stack([mutual_rows, forward[mutual_rows]], axis=1)


def compute_rerank_penalties(words: Sequence[str], source: Vocabulary, target: Vocabulary, candidates: Array) -> Array:
    """Penalize rare, inflected and unlisted translation `candidates`, as far as the vocabularies have that data.

    A frequent word has many senses, so a rare word with just one of them is often nearer than its usual translation.
    """
    source_zipfs = np.fmax(source.get_lemma_zipfs(words), _COMMON_ZIPF)
    penalties = _RARITY_PENALTY * np.fmax(source_zipfs[:, None] - target.lemma_zipfs[candidates], 0)
    penalties += _RARE_FORM_PENALTY * np.fmax(target.lemma_zipfs[candidates] - target.form_zipfs[candidates] - 1, 0)
    is_inflected = source.are_lemmas(words)[:, None] & ~target.citation_mask[candidates]
    penalties[is_inflected] += _INFLECTION_PENALTY
    if target.listed_mask is not None:
        penalties[~target.listed_mask[candidates]] += _UNLISTED_PENALTY
    return penalties


def find_translations(
    source: Index,
    target: Index,
    vocabulary: Vocabulary,
    queries: Array,
    compute_penalties: Callable[[Array], Array],
    topn: int,
    forms: bool,
) -> list[Ranking]:
    """Rank every query's translations by `cos(x, y) - (hubness(y) - hubness(x)) / 2 - compute_penalties(y)`.

    That has the order of CSLS, and the range of a cosine.

    The candidates are a fixed number of nearest words, so the first results are the same for any `topn`. If they give
    fewer than `topn` results, further words follow, with scores no higher than that of the last stable result.
    """
    check_integer(topn, "topn")
    csls = Csls(source, target, queries, _TRANSLATION_CANDIDATES)
    lemma_rows = None if forms else vocabulary.get_lemma_rows(csls.candidates)
    rows, scores = csls.rank_candidates(topn, penalties=2 * compute_penalties(csls.candidates), groups=lemma_rows)
    scores = np.minimum(scores / 2 + csls.query_hubness[:, None], 1)
    rankings = [_build_ranking(vocabulary, rows[i], scores[i], (), topn, forms) for i in range(len(queries))]
    if len(target) <= _TRANSLATION_CANDIDATES or all(len(ranking) == topn for ranking in rankings):
        return rankings

    # Exact CSLS costs one search per word, so the further words are selected by cosine and penalty alone.
    rows, cosines = target.search_nearest(queries, _TRANSLATION_CANDIDATES + _CANDIDATES_PER_RESULT * topn)
    estimates = cosines - compute_penalties(rows)
    for index, ranking in enumerate(rankings):
        order, excluded_rows = np.argsort(-estimates[index], kind="stable"), csls.candidates[index].tolist()
        extension = _build_ranking(
            vocabulary, rows[index, order], estimates[index, order], excluded_rows, topn - len(ranking), forms
        )
        if extension:
            words, word_estimates = zip(*extension, strict=True)
            hubness = csls.compute_hubness(np.array([vocabulary.rows_by_word[word] for word in words]))
            scores = np.array(word_estimates) - (hubness - csls.query_hubness[index]) / 2
            ranking += zip(words, np.minimum(scores, ranking[:_STABLE_TRANSLATIONS][-1][1]).tolist(), strict=True)
            ranking.sort(key=lambda pair: -pair[1])
    return rankings
