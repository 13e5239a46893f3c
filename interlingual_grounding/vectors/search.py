"""Exact nearest-neighbor search by cosine: a blocked matrix product, and an 8-bit prefilter for single queries.

A single query is limited by memory bandwidth, and int8 rows need a quarter of it. Their products have a known error
bound, so the prefilter discards only rows that cannot be among the nearest.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numkong
import numpy as np

from ..hardware import process_blocks, split_range
from ..immutable import Array
from .linalg import compute_norms, l2_normalize
from .matrices import BLOCK_ROWS, DenseRows, QuantizedRows, Rows, build_lookup_table

_QUERIES_PER_BLOCK = 1024  # per block of the product
_SCORES_PER_BLOCK = 1 << 21  # per block of the product, so that it fits in the CPU cache
QUERIES_BEFORE_QUANTIZING = 40  # quantizing dense rows costs about as much as this many single queries
_MAX_PREFILTERED_QUERIES = 16  # prefiltering this many is cheaper than decoding 4-bit rows
_MIN_ROWS_PER_NEIGHBOR = 200  # with fewer, the prefilter discards too few rows to be faster
_QUERY_KEY_STRIDE = 4.0  # exceeds the range of cosines, so one sort key orders by query and then by cosine
_MIN_THRESHOLD_GROUPS = 512  # of the first block's scores, whose maxima give the first threshold
_COSINE_TOLERANCE = 1e-5  # the maximum rounding error of a float32 cosine

Scorer = Callable[[slice], Array]  # maps a block of rows to their cosines with fixed queries, as (queries, rows)


def _select_top_k(query_indices: Array, row_indices: Array, scores: Array, k: int) -> tuple[Array, Array]:
    """Select the `k` best entries per query from flat arrays that have at least `k` each. Ties keep their order."""
    order = np.argsort(query_indices * _QUERY_KEY_STRIDE - scores, kind="stable")
    counts = np.bincount(query_indices)
    query_offsets = np.cumsum(counts) - counts
    top_entries = order[query_offsets[:, None] + np.arange(k)]
    return row_indices[top_entries], scores[top_entries]


def _estimate_thresholds(scores: Array, k: int) -> Array:
    """Return a value per query that at least `k` scores exceed. The maxima of strided groups give a high one fast."""
    query_count, row_count = scores.shape
    group_size = max(1, row_count // max(_MIN_THRESHOLD_GROUPS, 8 * k))
    group_count = row_count // group_size
    maxima = scores[:, : group_size * group_count].reshape(query_count, group_size, group_count).max(1)
    return np.nextafter(np.partition(maxima, -k, axis=1)[:, [-k]], -np.inf)


def _scan_rows(compute_scores: Scorer, query_count: int, row_count: int, k: int) -> tuple[Array, Array]:
    """Scan the rows in blocks, keeping scores above the running k-th best: comparing is cheaper than partitioning."""
    entries: list[tuple[Array, Array, Array]] = []
    pending_count = 0
    for block in split_range(row_count, max(_SCORES_PER_BLOCK // query_count, 4 * k)):
        scores = compute_scores(block)
        if block.start == 0:
            thresholds = _estimate_thresholds(scores, k)
        hits = np.flatnonzero(scores > thresholds)
        hit_queries, hit_rows = np.divmod(hits, scores.shape[1])
        entries.append((hit_queries, block.start + hit_rows, scores.ravel()[hits]))
        pending_count += len(hits)
        if pending_count > 2 * k * query_count or block.stop == row_count:  # prune, and raise the thresholds
            query_indices, row_indices, hit_scores = map(np.concatenate, zip(*entries, strict=True))
            top_indices, top_scores = _select_top_k(query_indices, row_indices, hit_scores, k)
            entries = [(np.arange(query_count).repeat(k), top_indices.ravel(), top_scores.ravel())]
            thresholds, pending_count = top_scores[:, -1:], 0
    return top_indices, top_scores


def _concatenate_results(results: list[tuple[Array, Array]]) -> tuple[Array, Array]:
    return np.concatenate([indices for indices, _ in results]), np.concatenate([cosines for _, cosines in results])


def find_nearest(
    index: Index | NormalizedRows, queries: Array, k: int, row_limit: int | None = None
) -> tuple[Array, Array]:
    """Find the `k` nearest of the first `row_limit` rows. Returns their indices and cosines per query, best first."""
    row_count = len(index) if row_limit is None else min(row_limit, len(index))
    k = max(min(k, row_count), 0)
    if not len(queries) or not k:
        return np.empty((len(queries), k), np.intp), np.empty((len(queries), k), np.float32)
    queries = l2_normalize(np.asarray(queries, np.float32))
    batches = [queries[block] for block in split_range(len(queries), _QUERIES_PER_BLOCK)]
    return _concatenate_results([_scan_rows(index.create_scorer(batch), len(batch), row_count, k) for batch in batches])


class NormalizedRows:
    """An array that is L2-normalized once, for `find_nearest`."""

    def __init__(self, vectors: Array) -> None:
        self._vectors = l2_normalize(vectors)

    def __len__(self) -> int:
        return len(self._vectors)

    def create_scorer(self, queries: Array) -> Scorer:
        return lambda block: queries @ self._vectors[block].T


def _scale_to_int8(vectors: Array) -> tuple[Array, Array]:
    """Scale every vector to the range from -127 to 127. Returns the unrounded values and the inverse factors."""
    scales = np.maximum(np.abs(vectors).max(-1), np.float32(1e-30)) / 127
    return vectors / scales[..., None], scales


@dataclass(frozen=True, eq=False)
class Int8Rows(Rows):
    """`exact_rows`, with products that are approximated from `codes * scales`."""

    exact_rows: Rows
    codes: Array
    scales: Any  # one per row, or a scalar
    max_error: float  # the largest distance between a scaled row and its codes
    max_norm: float  # the largest norm of a row of codes

    @classmethod
    def from_dense(cls, rows: DenseRows) -> Int8Rows:
        codes, scales, max_error, max_norm = np.empty(rows.shape, np.int8), np.empty(len(rows), np.float32), 0.0, 0.0
        for block, vectors in rows.iterate_blocks():
            scaled, scales[block] = _scale_to_int8(vectors)
            codes[block] = rounded = np.rint(scaled)
            max_error = max(max_error, float(np.linalg.norm(scaled - rounded, axis=1).max()))
            max_norm = max(max_norm, float(compute_norms(rounded).max()))
        return cls(rows, codes, scales, max_error, max_norm)

    @classmethod
    def from_quantized(cls, rows: QuantizedRows) -> Int8Rows:
        """Convert 4-bit rows. Only their 16 levels are rounded, so this costs no more than decoding them."""
        scaled, scale = _scale_to_int8(rows.levels)
        lookup_table = build_lookup_table(np.rint(scaled).astype(np.int8))
        codes = np.empty(rows.codes.shape, lookup_table.dtype)
        for block in split_range(len(rows), BLOCK_ROWS):
            lookup_table.take(rows.codes[block], mode="wrap", out=codes[block])
        sqrt_dim, level_error = rows.shape[1] ** 0.5, float(np.abs(scaled - np.rint(scaled)).max())
        return cls(rows, codes.view(np.int8), scale, sqrt_dim * level_error, sqrt_dim * 127)

    @property
    def shape(self) -> tuple[int, ...]:
        return self.exact_rows.shape

    def __getitem__(self, indices: Any) -> Array:
        return self.exact_rows[indices]

    def compute_products(self, queries: Array, block: slice) -> Array:
        scaled, query_scales = _scale_to_int8(queries)
        query_codes, codes = np.rint(scaled).astype(np.int8), self.codes[block]
        products = np.empty((len(queries), len(codes)), np.float32)
        if len(queries) == 1:
            numkong.cdist(query_codes, codes, "dot", out=products)
        else:  # this kernel reads the codes once for all queries
            products[:] = np.asarray(numkong.dots_packed(codes, numkong.dots_pack(query_codes, "int8"))).T
        products *= query_scales[:, None] * (self.scales[block] if np.ndim(self.scales) else self.scales)
        return products

    def compute_error_bound(self, query: Array) -> Array | float:
        """Bound the rounding errors of the rows and of the query with the Cauchy-Schwarz inequality."""
        scaled, query_scale = _scale_to_int8(query)
        bound = np.linalg.norm(scaled) * self.max_error + np.linalg.norm(scaled - np.rint(scaled)) * self.max_norm
        return self.scales * (query_scale * bound)


def convert_to_int8(rows: Any, include_dense: bool) -> Rows:
    """Replace the 4-bit matrices in `rows` by `Int8Rows`, and with `include_dense` also the dense ones."""
    if isinstance(rows, QuantizedRows):
        return Int8Rows.from_quantized(rows)
    if isinstance(rows, DenseRows) and include_dense:
        return Int8Rows.from_dense(rows)
    if isinstance(rows, DenseRows | Int8Rows):
        return rows
    return replace(rows, **{name: convert_to_int8(value, include_dense) for name, value in rows.get_operands().items()})


def _contains_dense_rows(rows: Rows) -> bool:
    return isinstance(rows, DenseRows) or any(map(_contains_dense_rows, rows.get_operands().values()))


class Index:
    """The search structures of one matrix, built on first use.

    For batches, 4-bit rows are decoded once. Dense rows are searched in place, since a copy may not fit in memory.
    """

    def __init__(self, rows: Rows) -> None:
        self.rows = rows
        self._unprojected_rows = rows.get_unprojected_rows()
        self._is_dense = _contains_dense_rows(rows)
        squared_norms = rows.compute_squared_norms()
        self._inverse_norms = 1 / np.sqrt(np.where(squared_norms == 0, np.float32(1), squared_norms))
        self._prefilter_rows, self._search_count = rows, 0

    def __len__(self) -> int:
        return len(self.rows)

    def _decode_rows(self, indices: Array | slice, out: Array | None = None) -> Array:
        """Return vectors whose products with unit queries are cosines, once `fold_queries` has projected those."""
        return np.multiply(self._unprojected_rows[indices], self._inverse_norms[indices][..., None], out=out)

    @cached_property
    def _decoded_rows(self) -> Array:
        vectors = np.empty(self._unprojected_rows.shape, np.float32)
        process_blocks(lambda block: self._decode_rows(block, vectors[block]), len(self), BLOCK_ROWS // 2)
        return vectors

    def create_scorer(self, queries: Array) -> Scorer:
        folded_queries = self.rows.fold_queries(queries)

        def compute_scores(block: slice) -> Array:
            if not self._is_dense:
                return folded_queries @ self._decoded_rows[block].T
            if len(folded_queries) > folded_queries.shape[1]:  # the rows are smaller than their products
                return folded_queries @ self._decode_rows(block).T
            scores = self.rows.compute_products(queries, block)
            scores *= self._inverse_norms[block]
            return scores

        return compute_scores

    def compute_cosines(self, queries: Array, block: slice = slice(None)) -> Array:
        """Compute the cosines of unit `queries` with the rows in `block`, of shape (queries, rows)."""
        return self.create_scorer(queries)(block)

    def compute_grouped_cosines(self, queries: Array, indices: Array) -> Array:
        """Compute `(groups, m, n)` cosines of the `(groups, m)` row `indices` with `(groups, n, dim)` unit queries."""
        folded_queries = self.rows.fold_queries(queries.reshape(-1, queries.shape[-1])).reshape(*queries.shape[:2], -1)
        is_decoded = "_decoded_rows" in vars(self)  # a few rows do not justify decoding all
        vectors = self._decoded_rows[indices] if is_decoded else self._decode_rows(indices)
        return vectors @ folded_queries.swapaxes(1, 2)

    def _search_with_prefilter(self, queries: Array, k: int) -> tuple[Array, Array]:
        """Find the `k` nearest rows of unit queries: bound all cosines in int8, then score the candidates."""
        if self._search_count == 0:
            self._prefilter_rows = convert_to_int8(self._prefilter_rows, include_dense=False)
        elif self._search_count == QUERIES_BEFORE_QUANTIZING:
            self._prefilter_rows = convert_to_int8(self._prefilter_rows, include_dense=True)
        self._search_count += 1
        rows, results = self._prefilter_rows, []
        error_bounds = [rows.compute_error_bound(query) for query in queries]
        if not np.any(error_bounds[0]):  # dense rows that are not quantized yet
            return find_nearest(self, queries, k)
        for query, products, bounds in zip(
            queries, rows.compute_products(queries, slice(None)), error_bounds, strict=True
        ):
            lower_bounds = (products - bounds) * self._inverse_norms
            lower_bounds.partition(-k)
            upper_bounds = (products + bounds) * self._inverse_norms
            candidates = np.flatnonzero(upper_bounds >= lower_bounds[-k] - _COSINE_TOLERANCE)
            cosines = self.compute_grouped_cosines(query[None, None], candidates[None]).ravel()
            order = np.argsort(-cosines, kind="stable")[None, :k]
            results.append((candidates[order], cosines[order]))
        return _concatenate_results(results)

    def search_nearest(self, queries: Array, k: int, row_limit: int | None = None) -> tuple[Array, Array]:
        """Return the result of `find_nearest`, through the prefilter if there are few queries."""
        is_small_batch = 0 < len(queries) <= (1 if self._is_dense else _MAX_PREFILTERED_QUERIES)
        is_selective = row_limit is None and 0 < k < len(self) // _MIN_ROWS_PER_NEIGHBOR
        # All cosines of a zero query are equal, so the prefilter would discard nothing.
        if not (is_small_batch and is_selective and queries.any(1).all()):
            return find_nearest(self, queries, k, row_limit)
        return self._search_with_prefilter(l2_normalize(np.asarray(queries, np.float32)), k)
