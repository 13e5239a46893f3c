"""Every type of `Rows` behaves like its array, and every search path is exact."""

import numpy as np
import pytest

from interlingual_grounding.vectors.linalg import l2_normalize
from interlingual_grounding.vectors.matrices import (
    DenseRows,
    JoinedRows,
    PatchedRows,
    ProjectedRows,
    QuantizedRows,
    SharedRows,
)
from interlingual_grounding.vectors.neighbors import Csls
from interlingual_grounding.vectors.search import QUERIES_BEFORE_QUANTIZING, Index, Int8Rows, convert_to_int8


def create_matrices():
    """Return every type of `Rows` with the array that it represents, by name."""
    rng = np.random.default_rng(0)
    shapes = (300, 8), (8, 11), 8, (3, 8)
    values, matrix, center, patches = (rng.normal(size=shape).astype(np.float32) for shape in shapes)
    quantized = QuantizedRows.fit(values)
    indices, scales = rng.integers(300, size=300), rng.random(300, np.float32)
    projected, projected_values = ProjectedRows(quantized, matrix, center), (quantized[:] - center) @ matrix
    patched_values = quantized[:].copy()
    patched_values[[0, 7, 150]] = patches
    patched = PatchedRows(quantized, np.array([0, 7, 150]), patches)
    shared, shared_values = SharedRows(patched, indices, scales), patched_values[indices] * scales[:, None]
    return {
        "dense": (DenseRows(values), values),
        "projected": (projected, projected_values),
        "projected dense": (ProjectedRows(DenseRows(values), matrix, center), (values - center) @ matrix),
        "patched": (patched, patched_values),
        "shared": (shared, shared_values),
        "joined": (JoinedRows(projected, shared), np.hstack([projected_values, shared_values])),
    }


MATRICES = create_matrices()


@pytest.mark.parametrize("name", MATRICES)
def test_indexing_matches_array(name):
    rows, expected = MATRICES[name]
    for indices in (slice(None), slice(5, 20), [7, 299, 0], np.array([[1, 7], [150, 3]])):
        np.testing.assert_allclose(rows[indices], expected[indices], atol=1e-5)


@pytest.mark.parametrize("name", MATRICES)
@pytest.mark.parametrize("query_count", [1, 9, 80])
def test_cosines_match_array(name, query_count):
    rows, values = MATRICES[name]
    queries = l2_normalize(np.random.default_rng(1).normal(size=(query_count, rows.shape[1])).astype(np.float32))
    for block in (slice(None), slice(100, 120)):
        expected = queries @ l2_normalize(values[block]).T
        np.testing.assert_allclose(Index(rows).compute_cosines(queries, block), expected, atol=1e-5)


@pytest.mark.parametrize("name", MATRICES)
@pytest.mark.parametrize("include_dense", [False, True])
def test_int8_products_are_within_tight_error_bound(name, include_dense):
    rows, values = MATRICES[name]
    int8_rows = convert_to_int8(rows, include_dense)
    for query in np.random.default_rng(1).normal(size=(50, rows.shape[1])).astype(np.float32) ** 3:
        errors = np.abs(int8_rows.compute_products(query[None], slice(None))[0] - values @ query)
        bound = int8_rows.compute_error_bound(query)
        assert (errors <= bound + 1e-4).all()
        assert np.max(bound) < 0.03 * np.linalg.norm(query) * np.linalg.norm(values, axis=1).max()


@pytest.mark.parametrize("is_dense", [False, True])
def test_prefilter_discards_no_neighbor(is_dense):
    # In a tight cluster, rounding to int8 changes the order.
    rng = np.random.default_rng(0)
    values = np.float32(rng.choice([-3, 3], 16) + rng.normal(size=(6000, 16)))
    quantized, patched_indices = QuantizedRows.fit(values), np.arange(0, 6000, 7)
    text_rows = DenseRows(values) if is_dense else quantized
    visual_rows = PatchedRows(quantized, patched_indices, values[patched_indices])
    rows = JoinedRows(
        ProjectedRows(text_rows, np.eye(16, dtype=np.float32) + 0.1, values[0] / 9),
        SharedRows(visual_rows, rng.permutation(6000), 2 + values[:, 0] / 99),
    )
    index, vectors = Index(rows), l2_normalize(rows.to_array())
    for query in vectors[: 2 * QUERIES_BEFORE_QUANTIZING]:
        _, cosines = index.search_nearest(query[None], 10)
        np.testing.assert_allclose(cosines[0], np.sort(vectors @ query)[:-11:-1], atol=1e-6)
    assert isinstance(index._prefilter_rows.left.base, Int8Rows)
    assert "_decoded_rows" not in vars(index)


def create_grounded_rows(seed):
    """Create clustered text vectors, joined to visual vectors whose norms range from 0 to far above theirs."""
    rng = np.random.default_rng(seed)
    centroids = np.random.default_rng(9).normal(size=(300, 32))[rng.integers(300, size=6000)]
    text, visual = np.float32(centroids + rng.normal(size=(6000, 32))), np.float32(rng.normal(size=(900, 8)))
    scales = 5 * rng.random(6000, np.float32) ** 3
    text_rows = ProjectedRows(QuantizedRows.fit(text), np.eye(32, dtype=np.float32) + 0.01, text[0] / 9)
    return JoinedRows(text_rows, SharedRows(QuantizedRows.fit(visual), rng.integers(900, size=6000), scales))


@pytest.mark.parametrize("batch_size", [1, 10, 400])
def test_search_of_grounded_rows_is_exact(batch_size):
    rows = create_grounded_rows(0)
    index, vectors = Index(rows), l2_normalize(rows.to_array())
    results = [index.search_nearest(queries, 5) for queries in vectors[:400].reshape(-1, batch_size, 40)]
    indices, cosines = map(np.concatenate, zip(*results, strict=True))
    expected = vectors[:400] @ vectors.T
    np.testing.assert_allclose(cosines, np.sort(expected)[:, :-6:-1], atol=1e-5)
    np.testing.assert_allclose(cosines, np.take_along_axis(expected, indices, 1), atol=1e-5)


def test_csls_of_batch_matches_formula():
    source, target = create_grounded_rows(0), create_grounded_rows(1)
    source_vectors, target_vectors = l2_normalize(source.to_array()), l2_normalize(target.to_array())
    csls = Csls(Index(source), Index(target), source_vectors[:300])
    hubness = np.sort(target_vectors @ source_vectors.T)[:, -10:].mean(1)
    expected = 2 * csls.cosines - hubness[csls.candidates] - csls.cosines[:, :10].mean(1, keepdims=True)
    np.testing.assert_allclose(csls.rank_candidates(3)[1], np.sort(expected)[:, :-4:-1], atol=1e-5)
