"""Linear algebra that whitening, distillation and alignment share."""

import numpy as np

from ..hardware import split_range
from ..immutable import Array

# Means and covariances are estimated from this many words, because the long tail of a table is mostly noise.
FREQUENT_WORD_COUNT = 30_000
_PAIR_BLOCK_SIZE = 128  # the rows of this many pairs stay in the processor's cache


def compute_norms(rows: Array) -> Array:
    """Compute L2 norms along the last axis. A zero vector gets 1, so that its cosine with any vector is 0."""
    norms: Array = np.sqrt(np.einsum("...i,...i->...", rows, rows))
    return norms + (norms == 0)


def l2_normalize(rows: Array) -> Array:
    return rows / compute_norms(rows)[..., None]


def compute_paired_cosines(left: Array, left_indices: Array, right: Array, right_indices: Array) -> Array:
    """Compute the cosines of `left[left_indices]` and `right[right_indices]`, without gathering all pairs at once."""
    cosines = np.empty(len(left_indices), np.float32)
    for block in split_range(len(cosines), _PAIR_BLOCK_SIZE):
        cosines[block] = np.einsum("ij,ij->i", left[left_indices[block]], right[right_indices[block]])
    return cosines / compute_norms(left)[left_indices] / compute_norms(right)[right_indices]


def pad_embeddings(embeddings: Array, target_dim: int) -> Array:
    """Zero-pad the last axis to `target_dim`, so that tables of different dimensions can share an alignment."""
    return np.pad(embeddings, [(0, 0)] * (embeddings.ndim - 1) + [(0, target_dim - embeddings.shape[-1])])


def compute_principal_axes(rows: Array) -> tuple[Array, Array]:
    """Return the second moments along the principal axes in descending order, and the axes as columns."""
    moments, axes = np.linalg.eigh((rows.T @ rows).astype(np.float64) / len(rows))
    return np.maximum(moments[::-1], 0).astype(np.float32), axes[:, ::-1].astype(np.float32)


def fit_whitening(centered_rows: Array, strength: float = 1.0) -> Array:
    """Fit the symmetric (ZCA) whitening matrix. A `strength` of 0 gives the identity, and 1 whitens fully."""
    moments, axes = compute_principal_axes(centered_rows)
    return axes * np.maximum(moments, 1e-4 * moments[0] + 1e-30) ** (-strength / 2) @ axes.T


def fit_ridge(inputs: Array, targets: Array, penalty: float) -> Array:
    """Fit a ridge regression. `penalty` is relative to the mean eigenvalue, so it is independent of scale."""
    gram = (inputs.T @ inputs).astype(np.float64)
    gram += penalty * (np.trace(gram) or 1) / len(gram) * np.eye(len(gram))  # a single centered row has trace 0
    return np.linalg.solve(gram, inputs.T @ targets).astype(np.float32)


def predict_by_ridge(inputs: Array, targets: Array, penalty: float, queries: Array) -> Array:
    """Fit a ridge regression with an intercept, and apply it to `queries`."""
    input_mean, target_mean = inputs.mean(0), targets.mean(0)
    weights = fit_ridge(inputs - input_mean, targets - target_mean, penalty)
    return np.asarray(queries @ weights - input_mean @ weights + target_mean)


def fit_procrustes(source: Array, target: Array) -> Array:
    """Fit the orthogonal matrix that maps the rows of `source` closest to the paired rows of `target`."""
    left, _, right = np.linalg.svd(source.T @ target, full_matrices=False)
    return left @ right


def create_random_rotation(dim: int, seed: int = 0) -> Array:
    return np.linalg.qr(np.random.default_rng(seed).normal(size=(dim, dim)))[0].astype(np.float32)
