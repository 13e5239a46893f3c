"""One language's visual embeddings, and the deltas that training adds to them."""

from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from ..errors import InputError
from ..immutable import Array, freeze_array
from ..vectors.linalg import compute_norms, l2_normalize
from ..vectors.matrices import DenseRows, PatchedRows, ProjectedRows, Rows, SharedRows, StoredRows


@dataclass(frozen=True, eq=False)
class VisualEmbeddings:
    """Unit vectors on the model's visual axes, with a visualness (imageability) from 0 to 1. One row per lemma.

    Training stores deltas separately from the teacher's initial rows, so that models can share those. A delta is added
    to `vector * visualness`. The direction of the sum is the new vector, and its norm, capped at 1, the new visualness.
    """

    initial_vectors: StoredRows
    initial_visualness: Array
    visual_row_indices: Array  # the row of every word
    delta_rows: Array = field(default_factory=lambda: np.empty(0, np.int32))  # the rows that have deltas, ascending
    deltas: StoredRows | None = None

    def __post_init__(self) -> None:
        for name in ("initial_visualness", "visual_row_indices", "delta_rows"):
            object.__setattr__(self, name, freeze_array(getattr(self, name)))
        row_count, dim = self.initial_vectors.shape
        delta_shape = (0, dim) if self.deltas is None else self.deltas.shape
        if self.initial_visualness.shape != (row_count,) or delta_shape != (len(self.delta_rows), dim):
            raise InputError("The visual vectors, their visualness and their deltas have inconsistent shapes.")
        for indices in (self.visual_row_indices, self.delta_rows):
            if indices.ndim != 1 or indices.dtype.kind != "i" or ((indices < 0) | (indices >= row_count)).any():
                raise InputError(f"The indices of visual vectors must be integers from 0 to {row_count - 1}.")
        if (np.diff(self.delta_rows) <= 0).any():
            raise InputError("The indices of the changed visual vectors must be ascending.")

    @cached_property
    def _directions_and_visualness(self) -> tuple[Rows, Array]:
        visualness = self.initial_visualness.astype(np.float32)
        if self.deltas is None or not len(self.delta_rows):
            return self.initial_vectors, freeze_array(visualness)
        updated_vectors = (
            self.initial_vectors[self.delta_rows] * visualness[self.delta_rows, None] + self.deltas.to_array()
        )
        visualness[self.delta_rows] = np.minimum(compute_norms(updated_vectors), 1)
        return PatchedRows(self.initial_vectors, self.delta_rows, l2_normalize(updated_vectors)), freeze_array(
            visualness
        )

    @property
    def directions(self) -> Rows:
        """The unit vectors, with the deltas applied."""
        return self._directions_and_visualness[0]

    @property
    def visualness(self) -> Array:
        """The visualness of every row, with the deltas applied."""
        return self._directions_and_visualness[1]

    def get_word_rows(self, weight: float) -> Rows:
        """Return `weight * visualness * direction`, with one row per word."""
        indices = self.visual_row_indices
        return SharedRows(self.directions, indices, np.float32(weight) * self.visualness[indices])

    def project_to_image_space(self, axes: Array) -> Rows:
        """Return one unit vector in the image feature space per word, or zeros for a word without a direction."""
        norms = np.sqrt(ProjectedRows(self.directions, axes).compute_squared_norms())
        scales = np.divide(1, norms, out=np.zeros_like(norms), where=norms > 0)[self.visual_row_indices]
        return ProjectedRows(SharedRows(self.directions, self.visual_row_indices, scales), axes)


def create_summing_encoder(language: str, text_dim: int, axes: Array) -> dict[str, Array]:
    """Create a mean encoder that ignores the `text_dim` text columns, and maps the visual part to the image space."""
    kernel = np.pad(axes.astype(np.float32), [(text_dim, 0), (0, 0)])
    gate, bias = np.zeros((len(kernel), 1)), np.zeros(kernel.shape[1])
    return {f"{language}.gate": gate, f"{language}.kernel": kernel, f"{language}.bias": bias}


def find_sorted_indices(sorted_values: Array, values: Array) -> Array:
    """Return the indices of `values` in the ascending `sorted_values`, with -1 for an absent one."""
    return np.where(np.isin(values, sorted_values), np.searchsorted(sorted_values, values), -1)


def apply_deltas(embeddings: VisualEmbeddings, rows: Array, deltas: Array) -> VisualEmbeddings:
    """Return `embeddings` with `deltas` added to `rows`, on top of the deltas of earlier training."""
    is_nonzero = deltas.any(axis=1)
    rows, deltas = rows[is_nonzero], deltas[is_nonzero]
    if not len(rows):
        return embeddings
    changed_rows = np.union1d(embeddings.delta_rows, rows).astype(np.int32)
    total_deltas = np.zeros((len(changed_rows), deltas.shape[1]), np.float32)
    if embeddings.deltas is not None:
        total_deltas[np.searchsorted(changed_rows, embeddings.delta_rows)] = embeddings.deltas.to_array()
    current_vectors = embeddings.directions[rows] * embeddings.visualness[rows, None]
    initial_vectors = embeddings.initial_vectors[rows] * embeddings.initial_visualness[rows, None].astype(np.float32)
    total_deltas[np.searchsorted(changed_rows, rows)] = current_vectors - initial_vectors + deltas
    return replace(embeddings, delta_rows=changed_rows, deltas=DenseRows(total_deltas))
