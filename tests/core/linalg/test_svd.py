"""Truncated SVD and the eigensolver, against NumPy and SciPy."""

import numpy as np
import pytest
from scipy import sparse
from scipy.sparse.linalg import LinearOperator, svds

from rds_spark.core.linalg.factoring import Problem
from rds_spark.core.linalg.krylov import largest_eigenpairs, require_room
from rds_spark.core.linalg.subspace_embeddings import EMBEDDINGS
from rds_spark.core.linalg.svd import exact_svd, krylov_svd
from rds_spark.errors import LimitError

from .support import (
    FORMS,
    LocalRows,
    uneven,
)


def spectrum(rows, method, count, centred=True, kind="gaussian"):
    if method == "exact":
        return exact_svd(Problem(rows, centred), count)
    return krylov_svd(Problem(rows, centred), count, kind, 0, 1e-9, 100)


@pytest.mark.parametrize("method", ["exact", "krylov"])
@pytest.mark.parametrize("centred", [True, False])
@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("width", [8, 120])
def test_spectra_match_numpy_with_stable_signs(width, form, centred, method):
    x = uneven(2, width) * 0.9 ** np.arange(width) + 0.5
    _, values, components = np.linalg.svd(x - centred * x.mean(axis=0), full_matrices=False)
    components *= np.sign(components[np.arange(width), np.abs(components).argmax(axis=1)])[:, None]
    found = spectrum(LocalRows(form(x)), method, 5, centred)
    assert found.values == pytest.approx(values[:5], rel=1e-10)
    assert np.allclose(found.components, components[:5], atol=1e-7)
    assert found.total == pytest.approx(values @ values)


def test_small_singular_values_survive_beside_a_huge_one():
    x = uneven(3, 40) + 1e8
    expected = np.linalg.svd(x, compute_uv=False)[:3]
    assert spectrum(LocalRows(x), "exact", 3, centred=False).values == pytest.approx(expected, rel=1e-7)


@pytest.mark.parametrize("method", ["exact", "krylov"])
@pytest.mark.parametrize("rank", [0, 2])
def test_more_components_than_the_rank_are_orthonormal(rank, method):
    found = spectrum(LocalRows(uneven(4, rank) @ uneven(5, 60)[:rank]), method, 4)
    assert np.allclose(found.components @ found.components.T, np.eye(4))
    assert (found.values > 1e-7 * found.values[0]).sum() == rank
    assert found.residual <= 1e-9


@pytest.mark.parametrize("kind", EMBEDDINGS)
def test_pca_of_70_000_sparse_columns_is_centred(kind):
    random = np.random.default_rng(6)
    columns = (70_000 * random.random((3000, 8)) ** 6).astype(int).ravel()
    x = sparse.csr_matrix((np.full(24_000, 3.0), (np.repeat(np.arange(3000), 8), columns)), (3000, 70_000))
    mean = np.asarray(x.mean(axis=0))[0]
    centred = LinearOperator(
        x.shape, lambda v: x @ v.ravel() - mean @ v.ravel(), lambda u: x.T @ u.ravel() - mean * u.sum()
    )
    found = krylov_svd(Problem(LocalRows(x), True), 3, kind, 0, 1e-4, 20)
    assert found.values == pytest.approx(svds(centred, 3, return_singular_vectors=False)[::-1], rel=1e-6)
    assert found.residual <= 1e-4


@pytest.mark.parametrize("steps", [3, 300])
def test_the_eigensolver_restarts_and_reports_its_true_residual(steps):
    diagonal = np.linspace(1, -2, 800)[:, None]
    start = np.random.default_rng(7).normal(size=(800, 6))
    found = largest_eigenpairs(lambda block: diagonal * block, start, 3, tolerance=1e-8, max_steps=steps)
    misses = np.linalg.norm(diagonal * found.vectors - found.vectors * found.values, axis=0)
    assert found.residual == pytest.approx((misses / np.abs(found.values)).max(), rel=1e-4)
    assert (found.values == pytest.approx(diagonal[:3, 0], rel=1e-12)) == (steps == 300)


def test_a_basis_too_large_for_the_driver_is_refused():
    with pytest.raises(LimitError, match="Lower k"):
        require_room(10**7, 100)


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("spread", [1e5, 1e8, 1e11])
def test_iteration_finds_small_components_beside_a_timestamp(spread, form):
    x = uneven(8, 200) * 0.9 ** np.arange(200)
    x[:, 0] = spread * (17 + np.random.default_rng(9).random(2000))
    found = krylov_svd(Problem(LocalRows(form(x)), True), 4, "gaussian", 0, 1e-4, 100)
    assert found.values == pytest.approx(np.linalg.svd(x - x.mean(axis=0), compute_uv=False)[:4], rel=1e-4)
    assert np.allclose(found.components @ found.components.T, np.eye(4))
    assert found.residual <= 1e-4


def test_the_residual_of_an_exact_spectrum_bounds_its_error():
    left, right = (np.linalg.qr(uneven(seed, 8)[:rows])[0] for seed, rows in ((0, 2000), (1, 8)))
    values = np.geomspace(1, 1e-11, 8)
    found = spectrum(LocalRows(left * values @ right), "exact", 8, centred=False)
    assert np.abs(found.values**2 / values**2 - 1).max() <= found.residual < 1e-3


@pytest.mark.parametrize("method", ["exact", "krylov"])
@pytest.mark.parametrize(("first", "signs"), [(-0.30756, [-1, 1]), (-0.30766, [1, -1])], ids=["near", "tie"])
def test_the_largest_entry_of_a_component_is_positive(first, signs, method):
    x = np.outer(np.random.default_rng(0).normal(size=50), [first, 0.30766, 0.1])
    (component,) = spectrum(LocalRows(x), method, 1, centred=True).components
    assert np.sign(component[:2]).tolist() == signs
    assert component[np.abs(component).argmax()] > 0
