"""Products, projections and spectra, without Spark."""

import numpy as np
import pytest
from scipy import sparse, stats
from scipy.sparse.linalg import LinearOperator, svds
from scipy.spatial.distance import pdist

from rds_spark.core.linalg.factoring import Problem
from rds_spark.core.linalg.krylov import largest_eigenpairs, require_room
from rds_spark.core.linalg.matmul import multiply
from rds_spark.core.linalg.projections import FourierFeatures, Projection, projection_dim
from rds_spark.core.linalg.subspace_embeddings import EMBEDDINGS
from rds_spark.core.linalg.svd import exact_svd, krylov_svd
from rds_spark.errors import LimitError

FALSE_ALARM = 1e-6
FORMS = [np.asarray, sparse.csr_matrix]


def assert_mean(draws, expected):
    draws = np.asarray(draws)
    reach = stats.norm.isf(FALSE_ALARM / draws[0].size) * draws.std(axis=0) / len(draws) ** 0.5
    assert (np.abs(draws.mean(axis=0) - expected) <= reach + 1e-12).all()


def uneven(seed, width):
    random = np.random.default_rng(seed)
    return (
        random.normal(size=(2000, width))
        * random.lognormal(size=(2000, 1))
        * (random.random((2000, width)) < 0.7)
    )


@pytest.mark.parametrize("left", FORMS)
@pytest.mark.parametrize("right", FORMS)
@pytest.mark.parametrize("samples", [None, 2000])
def test_a_product_of_all_rows_is_exact(local, left, right, samples):
    a, b = uneven(0, 4), uneven(1, 3)
    found = multiply(local(left(a), partner=right(b)), (4, 3), samples, 0)
    assert found.value == pytest.approx(a.T @ b)
    assert found.error_bound(0.001) == 0


def test_a_sampled_product_is_unbiased_and_within_its_bounds(local):
    a, b = uneven(0, 4), uneven(1, 3)
    products = [multiply(local(a, partner=b, partitions=2), (4, 3), 200, seed) for seed in range(300)]
    errors = np.array([np.linalg.norm(it.value - a.T @ b) for it in products])
    assert_mean([it.value for it in products], a.T @ b)
    assert_mean(errors**2, products[0].variance)
    assert np.mean([it.rows for it in products]) == pytest.approx(200, rel=0.03)
    assert products[0].variance <= np.sum(a**2) * np.sum(b**2) / 200
    assert (errors > products[0].error_bound(0.01)).sum() <= stats.binom.isf(FALSE_ALARM, 300, 0.01)


@pytest.mark.parametrize("kind", EMBEDDINGS)
@pytest.mark.parametrize("dim", [1, 7, 300])
def test_a_projected_unit_vector_has_mean_squared_norm_one(kind, dim):
    units = np.array([np.eye(20)[3], np.full(20, 20**-0.5)])
    assert_mean([np.sum(Projection.draw(kind, 20, dim, seed)(units) ** 2, axis=1) for seed in range(400)], 1)


@pytest.mark.parametrize("kind", EMBEDDINGS)
def test_a_projection_keeps_every_distance_whatever_the_form(kind):
    x = np.vstack([np.eye(50, 1500), np.random.default_rng(0).normal(size=(50, 1500))])
    dim, failures = projection_dim(100, eps=0.5), 0
    for seed in range(10):
        project = Projection.draw(kind, 1500, dim, seed)
        failures += np.abs(pdist(project(x), "sqeuclidean") / pdist(x, "sqeuclidean") - 1).max() > 0.5
    assert failures <= stats.binom.isf(FALSE_ALARM, 10, 0.001)
    assert np.allclose(project(sparse.csr_matrix(x[40:60])), project(x)[40:60])


@pytest.mark.parametrize(
    ("kind", "expected"),
    [
        ("gaussian", [-286.689644359, 1770.78815614]),
        ("sparse", [-1245.92214845, -28.2842712475]),
        ("srht", [636.396103068, -987.121066536]),
    ],
)
def test_a_seed_gives_the_same_projection_in_every_release(kind, expected):
    assert Projection.draw(kind, 300, 2, 7)(np.arange(300.0)[None])[0] == pytest.approx(expected, rel=1e-9)


@pytest.mark.parametrize("dim", [1, 5, 64])
def test_fourier_features_are_unbiased_for_the_gaussian_kernel(dim):
    x = np.random.default_rng(0).normal(size=(4, 3))
    lifted = [FourierFeatures.draw(3, dim, 0.2, seed)(x) for seed in range(1000)]
    assert_mean([it @ it.T for it in lifted], np.exp(-0.2 * np.sum((x[:, None] - x) ** 2, axis=2)))


def spectrum(rows, method, count, centred=True, kind="gaussian"):
    if method == "exact":
        return exact_svd(Problem(rows, centred), count)
    return krylov_svd(Problem(rows, centred), count, kind, 0, 1e-9, 100)


@pytest.mark.parametrize("method", ["exact", "krylov"])
@pytest.mark.parametrize("centred", [True, False])
@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("width", [8, 120])
def test_spectra_match_numpy_with_stable_signs(local, width, form, centred, method):
    x = uneven(2, width) * 0.9 ** np.arange(width) + 0.5
    _, values, components = np.linalg.svd(x - centred * x.mean(axis=0), full_matrices=False)
    components *= np.sign(components[np.arange(width), np.abs(components).argmax(axis=1)])[:, None]
    found = spectrum(local(form(x)), method, 5, centred)
    assert found.values == pytest.approx(values[:5], rel=1e-10)
    assert np.allclose(found.components, components[:5], atol=1e-7)
    assert found.total == pytest.approx(values @ values)


def test_small_singular_values_survive_beside_a_huge_one(local):
    x = uneven(3, 40) + 1e8
    expected = np.linalg.svd(x, compute_uv=False)[:3]
    assert spectrum(local(x), "exact", 3, centred=False).values == pytest.approx(expected, rel=1e-7)


@pytest.mark.parametrize("method", ["exact", "krylov"])
@pytest.mark.parametrize("rank", [0, 2])
def test_more_components_than_the_rank_are_orthonormal(local, rank, method):
    found = spectrum(local(uneven(4, rank) @ uneven(5, 60)[:rank]), method, 4)
    assert np.allclose(found.components @ found.components.T, np.eye(4))
    assert (found.values > 1e-7 * found.values[0]).sum() == rank
    assert found.residual <= 1e-9


@pytest.mark.parametrize("kind", EMBEDDINGS)
def test_pca_of_70_000_sparse_columns_is_centred(local, kind):
    random = np.random.default_rng(6)
    columns = (70_000 * random.random((3000, 8)) ** 6).astype(int).ravel()
    x = sparse.csr_matrix((np.full(24_000, 3.0), (np.repeat(np.arange(3000), 8), columns)), (3000, 70_000))
    mean = np.asarray(x.mean(axis=0))[0]
    centred = LinearOperator(
        x.shape, lambda v: x @ v.ravel() - mean @ v.ravel(), lambda u: x.T @ u.ravel() - mean * u.sum()
    )
    found = krylov_svd(Problem(local(x), True), 3, kind, 0, 1e-4, 20)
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
def test_iteration_finds_small_components_beside_a_timestamp(local, spread, form):
    x = uneven(8, 200) * 0.9 ** np.arange(200)
    x[:, 0] = spread * (17 + np.random.default_rng(9).random(2000))
    found = krylov_svd(Problem(local(form(x)), True), 4, "gaussian", 0, 1e-4, 100)
    assert found.values == pytest.approx(np.linalg.svd(x - x.mean(axis=0), compute_uv=False)[:4], rel=1e-4)
    assert np.allclose(found.components @ found.components.T, np.eye(4))
    assert found.residual <= 1e-4


def test_the_residual_of_an_exact_spectrum_bounds_its_error(local):
    left, right = (np.linalg.qr(uneven(seed, 8)[:rows])[0] for seed, rows in ((0, 2000), (1, 8)))
    values = np.geomspace(1, 1e-11, 8)
    found = spectrum(local(left * values @ right), "exact", 8, centred=False)
    assert np.abs(found.values**2 / values**2 - 1).max() <= found.residual < 1e-3


@pytest.mark.parametrize("method", ["exact", "krylov"])
@pytest.mark.parametrize(("first", "signs"), [(-0.30756, [-1, 1]), (-0.30766, [1, -1])], ids=["near", "tie"])
def test_the_largest_entry_of_a_component_is_positive(local, first, signs, method):
    x = np.outer(np.random.default_rng(0).normal(size=50), [first, 0.30766, 0.1])
    (component,) = spectrum(local(x), method, 1, centred=True).components
    assert np.sign(component[:2]).tolist() == signs
    assert component[np.abs(component).argmax()] > 0
