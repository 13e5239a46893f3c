"""Statistics with bootstrap replicates.

A statistic is an array of length `1 + RESAMPLE_COUNT`: the point estimate, and then one replicate per resample. The
resamples depend only on the item count, so the replicates of two models on one set are paired, and can be subtracted
or averaged. The cost of the replicates is bounded for any item count.
"""

import functools

import numpy as np

from ..immutable import Array

RESAMPLE_COUNT = 1000
MAX_GROUP_COUNT = 10_000  # sums over more items resample this many random groups, which preserves the variance
MAX_RANKED_ITEMS = 4000  # the subsample size for Spearman's replicates; it exceeds every published similarity set
_BLOCK_CELLS = 2_000_000  # items times resamples that are ranked at once, which bounds the memory


@functools.lru_cache(maxsize=2)
def get_resample_counts(item_count: int) -> Array:
    """Return how often each item is drawn, with shape `(item_count, 1 + RESAMPLE_COUNT)` and ones in column 0."""
    rng = np.random.default_rng(item_count)
    counts = np.ones((1 + RESAMPLE_COUNT, item_count), np.uint8)
    for row in counts[1:]:
        row[:] = np.bincount(rng.integers(item_count, size=item_count), minlength=item_count)
    return np.ascontiguousarray(counts.T)


def _bootstrap_sum(values: Array) -> Array:
    """Return the sum of `values`, followed by their sum in every resample."""
    if len(values) > MAX_GROUP_COUNT:
        groups = np.random.default_rng(len(values)).permutation(len(values)) % MAX_GROUP_COUNT
        values = np.bincount(groups, values)
    return np.asarray(np.einsum("i,ij->j", values.astype(np.float64), get_resample_counts(len(values))))


def bootstrap_ratio(hits: Array, totals: Array | None = None) -> Array:
    """Bootstrap `sum(hits) / sum(totals)`, where both have one value per item. `totals` defaults to ones."""
    with np.errstate(invalid="ignore"):
        return _bootstrap_sum(hits) / _bootstrap_sum(np.ones(len(hits)) if totals is None else totals)


def _compute_centered_ranks(values: Array, counts: Array) -> Array:
    """Compute twice the centered mid-ranks for each column of `counts`, with one sort for all columns."""
    order = np.argsort(values)
    cumulative_counts = np.zeros((len(values) + 1, counts.shape[1]), counts.dtype)
    np.cumsum(counts[order], axis=0, out=cumulative_counts[1:])
    sorted_values, positions = values[order], np.argsort(order)
    tie_starts = sorted_values.searchsorted(sorted_values, "left")[positions]
    tie_ends = sorted_values.searchsorted(sorted_values, "right")[positions]
    return np.asarray(cumulative_counts[tie_starts] + cumulative_counts[tie_ends] - cumulative_counts[-1])


def _compute_spearman(first: Array, second: Array, counts: Array) -> Array:
    """Compute Spearman's correlation for each column `j` of `counts`, in which item `i` occurs `counts[i, j]` times."""
    x, y = _compute_centered_ranks(first, counts), _compute_centered_ranks(second, counts)

    def sum_products(left: Array, right: Array) -> Array:
        return np.asarray(np.einsum("ij,ij,ij->j", counts, left, right), np.float64)

    with np.errstate(invalid="ignore", divide="ignore"):
        return np.asarray(sum_products(x, y) / np.sqrt(sum_products(x, x) * sum_products(y, y)))


def bootstrap_spearman(first: Array, second: Array) -> Array:
    """Bootstrap Spearman's correlation, which is NaN where it is undefined.

    The point estimate uses all n items. The replicates rank a random subsample of m <= `MAX_RANKED_ITEMS` items, and
    their deviations are scaled by sqrt(m / n), as the standard error is. For m = n this is the ordinary bootstrap.
    """
    if not len(first):
        return np.full(1 + RESAMPLE_COUNT, np.nan)
    sample = np.sort(np.random.default_rng(len(first)).permutation(len(first))[:MAX_RANKED_ITEMS])
    counts = get_resample_counts(len(sample))
    blocks = (block.astype(np.float32) for block in np.array_split(counts, 1 + counts.size // _BLOCK_CELLS, axis=1))
    values = np.concatenate([_compute_spearman(first[sample], second[sample], block) for block in blocks])
    deviations = np.append(0, values[1:] - values[0]) * np.sqrt(len(sample) / len(first))
    return np.asarray(np.clip(_compute_spearman(first, second, np.ones((len(first), 1))) + deviations, -1, 1))


def summarize_as_percentages(statistic: Array | None) -> tuple[float | None, float | None, float | None]:
    """Return the point estimate and the bounds of its 95% percentile interval, times 100."""
    if statistic is None or np.isnan(statistic[0]):
        return None, None, None
    low, high = np.nanpercentile(statistic, [2.5, 97.5])
    return round(100 * float(statistic[0]), 4), round(100 * float(low), 4), round(100 * float(high), 4)
