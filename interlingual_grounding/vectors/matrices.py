"""Matrices with one row per word: dense, quantized, or computed lazily from other matrices."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from ..hardware import split_range
from ..immutable import Array, freeze_array

BLOCK_ROWS = 1024  # rows that are decoded at once when iterating over a matrix
_GATHER_BLOCK_ROWS = 256  # the intermediate arrays for this many rows fit in the CPU cache
_FACTOR_ROWS = 96  # of a triangular matrix, per product; fewer skip more zeros, but multiply less efficiently
_LEVEL_COUNT = 16  # of a 4-bit code


class Rows(ABC):
    """A read-only matrix. Indexing with row indices or a slice gives float32 vectors; the rest are optimizations."""

    @property
    @abstractmethod
    def shape(self) -> tuple[int, ...]: ...

    @abstractmethod
    def __getitem__(self, indices: Any) -> Array: ...

    def __len__(self) -> int:
        return self.shape[0]

    def iterate_blocks(self) -> Iterator[tuple[slice, Array]]:
        """Yield consecutive slices of `BLOCK_ROWS` rows, with their vectors."""
        return ((block, self[block]) for block in split_range(len(self), BLOCK_ROWS))

    def gather_rows(self, indices: Array) -> Array:
        """Return `self[indices]` without allocating large intermediate arrays."""
        vectors = np.empty((len(indices), self.shape[1]), np.float32)
        for block in split_range(len(indices), _GATHER_BLOCK_ROWS):
            vectors[block] = self[indices[block]]
        return vectors

    def to_array(self) -> Array:
        return self.gather_rows(np.arange(len(self)))

    def compute_squared_norms(self) -> Array:
        return np.concatenate([np.einsum("ij,ij->i", vectors, vectors) for _, vectors in self.iterate_blocks()])

    def compute_products(self, queries: Array, block: slice) -> Array:
        """Return the dot products of `queries` with the rows in `block`, as a new array of shape (queries, rows)."""
        return queries @ self[block].T

    def compute_error_bound(self, query: Array) -> Array | float:
        """Return the maximum error of `compute_products` for one query, as a scalar or with one value per row."""
        return 0.0

    def get_unprojected_rows(self) -> Rows:
        """Return the rows without their projections. Their products with `fold_queries(queries)` are unchanged."""
        return self

    def fold_queries(self, queries: Array) -> Array:
        """Apply to `queries` the transposed projections that `get_unprojected_rows` omits."""
        return queries

    def get_operands(self) -> dict[str, Rows]:
        """Return the matrices that this one is computed from, by field name."""
        return {name: value for name, value in vars(self).items() if isinstance(value, Rows)}


@dataclass(frozen=True, eq=False)
class DenseRows(Rows):
    values: Array

    def __post_init__(self) -> None:
        object.__setattr__(self, "values", freeze_array(self.values))

    @property
    def shape(self) -> tuple[int, ...]:
        return self.values.shape

    def __getitem__(self, indices: Any) -> Array:
        return self.values[indices]

    def to_array(self) -> Array:
        return self.values

    def extend_with(self, vectors: Array) -> DenseRows:
        return DenseRows(np.concatenate([self.values, vectors], dtype=np.float32))


@dataclass(frozen=True, eq=False)
class QuantizedRows(Rows):
    """4-bit `codes` that index 16 shared `levels`. A byte contains two codes, low nibble first."""

    codes: Array
    levels: Array

    @classmethod
    def fit(cls, vectors: Array) -> QuantizedRows:
        """Quantize with Lloyd's algorithm. `vectors` needs an even number of columns, with similar variances."""
        sample = vectors[:: max(1, len(vectors) // 4000)].ravel()
        levels = np.quantile(sample, (np.arange(_LEVEL_COUNT) + 0.5) / _LEVEL_COUNT)
        for _ in range(100):
            codes = np.searchsorted((levels[1:] + levels[:-1]) / 2, sample)
            counts = np.bincount(codes, minlength=_LEVEL_COUNT)
            levels = np.where(counts, np.bincount(codes, sample, _LEVEL_COUNT) / np.maximum(counts, 1), levels)
        return cls(np.empty((0, vectors.shape[1] // 2), np.uint8), levels.astype(np.float32)).extend_with(vectors)

    def extend_with(self, vectors: Array) -> QuantizedRows:
        codes = np.searchsorted((self.levels[1:] + self.levels[:-1]) / 2, vectors).astype(np.uint8)
        return QuantizedRows(np.concatenate([self.codes, codes[:, 0::2] | codes[:, 1::2] << 4]), self.levels)

    @property
    def shape(self) -> tuple[int, ...]:
        return len(self.codes), 2 * self.codes.shape[1]

    @cached_property
    def _lookup_table(self) -> Array:
        return build_lookup_table(self.levels)

    def __getitem__(self, indices: Any) -> Array:
        return self._lookup_table.take(self.codes[indices], mode="wrap").view(np.float32)


def build_lookup_table(levels: Array) -> Array:
    """Pack the two levels of every possible byte into one item, so that a single lookup decodes both codes."""
    byte = np.arange(256)
    return np.stack([levels[byte & 15], levels[byte >> 4]], axis=1).view(f"u{2 * levels.itemsize}").ravel()


StoredRows = DenseRows | QuantizedRows


def materialize_rows(rows: Rows, limit: int | None = None) -> StoredRows:
    """Return the first `limit` rows in the most compact form that is lossless."""
    if isinstance(rows, QuantizedRows):
        return replace(rows, codes=rows.codes[:limit])
    return DenseRows(rows.to_array() if limit is None else rows[:limit])


@dataclass(frozen=True, eq=False)
class CenteredRows(Rows):
    """`base - center`."""

    base: Rows
    center: Array

    @property
    def shape(self) -> tuple[int, ...]:
        return self.base.shape

    def __getitem__(self, indices: Any) -> Array:
        return self.base[indices] - self.center


@dataclass(frozen=True, eq=False)
class ProjectedRows(Rows):
    """`(base - center) @ matrix`. A search applies `matrix` to its queries, so the product is never stored."""

    base: Rows
    matrix: Array
    center: Array | None = None

    @property
    def shape(self) -> tuple[int, ...]:
        return len(self.base), self.matrix.shape[1]

    def __getitem__(self, indices: Any) -> Array:
        vectors = self.get_unprojected_rows()[indices]
        projected_vectors = vectors.reshape(-1, vectors.shape[-1]) @ self.matrix
        return projected_vectors.reshape(*vectors.shape[:-1], self.shape[1])

    def compute_squared_norms(self) -> Array:
        """Use the triangular factor of `matrix`, which gives the same norms, and skip most of its zeros."""
        factor, norms = (
            np.linalg.qr(self.matrix.T.astype(np.float64), "r").astype(np.float32),
            np.zeros(len(self), np.float32),
        )
        parts = [(rows.start, factor[rows, rows.start :].T.copy()) for rows in split_range(len(factor), _FACTOR_ROWS)]
        for block, vectors in self.get_unprojected_rows().iterate_blocks():
            for start, part in parts:
                products = vectors[:, start:] @ part
                norms[block] += np.einsum("ij,ij->i", products, products)
        return norms

    def compute_products(self, queries: Array, block: slice) -> Array:
        queries = self.fold_queries(queries)
        products = self.base.compute_products(queries, block)
        if self.center is not None:
            products -= (queries @ self.center)[:, None]
        return products

    def compute_error_bound(self, query: Array) -> Array | float:
        return self.base.compute_error_bound(self.fold_queries(query))

    def get_unprojected_rows(self) -> Rows:
        return self.base if self.center is None else CenteredRows(self.base, self.center)

    def fold_queries(self, queries: Array) -> Array:
        return queries @ self.matrix.T


@dataclass(frozen=True, eq=False)
class PatchedRows(Rows):
    """`base`, with the rows at the ascending `patched_indices` replaced by `values`."""

    base: Rows
    patched_indices: Array
    values: Array

    @property
    def shape(self) -> tuple[int, ...]:
        return self.base.shape

    @cached_property
    def _value_indices(self) -> Array:
        """The index into `values` of every row, or -1."""
        value_indices = np.full(len(self), -1, np.int32)
        value_indices[self.patched_indices] = np.arange(len(self.patched_indices))
        return value_indices

    def __getitem__(self, indices: Any) -> Array:
        value_indices = self._value_indices[indices]
        if not value_indices.ndim:  # for a single row, masking would dominate the time
            return self.base[indices] if value_indices < 0 else self.values[value_indices]
        vectors, is_patched = np.array(self.base[indices]), value_indices >= 0
        vectors[is_patched] = self.values[value_indices[is_patched]]
        return vectors

    def compute_products(self, queries: Array, block: slice) -> Array:
        start, stop, _ = block.indices(len(self))
        patches = slice(*np.searchsorted(self.patched_indices, [start, stop]))
        products = self.base.compute_products(queries, block)
        products[:, self.patched_indices[patches] - start] = queries @ self.values[patches].T
        return products

    def compute_error_bound(self, query: Array) -> Array | float:
        return self.base.compute_error_bound(query)


@dataclass(frozen=True, eq=False)
class SharedRows(Rows):
    """`base[base_indices] * scales`, so that several words can share a row."""

    base: Rows
    base_indices: Array
    scales: Array

    @property
    def shape(self) -> tuple[int, ...]:
        return len(self.base_indices), self.base.shape[1]

    def __getitem__(self, indices: Any) -> Array:
        return self.base[self.base_indices[indices]] * self.scales[indices][..., None]

    def compute_squared_norms(self) -> Array:
        return self.base.compute_squared_norms()[self.base_indices] * self.scales**2

    def compute_products(self, queries: Array, block: slice) -> Array:
        base_indices = self.base_indices[block]
        if len(queries) * len(self.base) > 64 * len(base_indices):  # gather the rows or their products: the cheaper
            return super().compute_products(queries, block)
        return self.base.compute_products(queries, slice(None)).take(base_indices, axis=1) * self.scales[block]

    def compute_error_bound(self, query: Array) -> Array | float:
        return np.float32(np.max(self.base.compute_error_bound(query))) * np.abs(self.scales)


@dataclass(frozen=True, eq=False)
class JoinedRows(Rows):
    """`left` and `right`, concatenated along the columns."""

    left: Rows
    right: Rows

    @property
    def shape(self) -> tuple[int, ...]:
        return len(self.left), self.left.shape[1] + self.right.shape[1]

    def __getitem__(self, indices: Any) -> Array:
        return np.concatenate([self.left[indices], self.right[indices]], axis=-1)

    def _split_queries(self, queries: Array) -> tuple[Array, Array]:
        return queries[..., : self.left.shape[1]], queries[..., self.left.shape[1] :]

    def compute_squared_norms(self) -> Array:
        return self.left.compute_squared_norms() + self.right.compute_squared_norms()

    def compute_products(self, queries: Array, block: slice) -> Array:
        left, right = self._split_queries(queries)
        products = self.left.compute_products(left, block)
        products += self.right.compute_products(right, block)
        return products

    def compute_error_bound(self, query: Array) -> Array | float:
        left, right = self._split_queries(query)
        return self.left.compute_error_bound(left) + self.right.compute_error_bound(right)

    def get_unprojected_rows(self) -> Rows:
        return JoinedRows(self.left.get_unprojected_rows(), self.right.get_unprojected_rows())

    def fold_queries(self, queries: Array) -> Array:
        left, right = self._split_queries(queries)
        return np.concatenate([self.left.fold_queries(left), self.right.fold_queries(right)], axis=-1)
