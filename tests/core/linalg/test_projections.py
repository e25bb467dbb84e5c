"""Random draws, embeddings, projections and Fourier features."""

import numpy as np
import pytest
from scipy import sparse, stats
from scipy.spatial.distance import pdist

from rds_spark.core.linalg.projections import FourierFeatures, Projection, projection_dim
from rds_spark.core.linalg.subspace_embeddings import EMBEDDINGS
from rds_spark.core.randomness import Purpose, normals, stream, uniforms

from .support import (
    FALSE_ALARM,
    assert_mean,
    most_failures,
)


def test_draws_follow_their_distributions_and_their_positions():
    key = stream(0, Purpose.PROBE)
    assert stats.kstest(uniforms(key, 0, 50_000), "uniform").pvalue > FALSE_ALARM
    assert stats.kstest(normals(key, 0, 10_000, 5).ravel(), "norm").pvalue > FALSE_ALARM
    assert np.array_equal(normals(key, 0, 9, 3)[4:], normals(key, 4, 5, 3))


@pytest.mark.parametrize("kind", EMBEDDINGS)
def test_an_embedding_is_one_matrix_however_it_is_applied(kind):
    embedding = EMBEDDINGS[kind](20, stream(0, Purpose.PROBE))
    rows = sparse.random(600, 7, 0.3, "csr", random_state=0)
    for form in (rows, rows.toarray()):
        out = np.zeros((20, 7))
        embedding.add(out, form[:256], 0)
        embedding.add(out, form[256:], 256)
        assert out == pytest.approx(embedding.transposed(600).T @ rows)


@pytest.mark.parametrize("kind", EMBEDDINGS)
@pytest.mark.parametrize("dim", [1, 7, 300])
def test_a_projected_unit_vector_has_mean_squared_norm_one(kind, dim):
    units = np.array([np.eye(20)[3], np.full(20, 20**-0.5)])
    assert_mean(
        [np.sum(Projection.draw(kind, 20, dim, seed)(units) ** 2, axis=1) for seed in range(400)],
        1,
        (2 / dim) ** 0.5,
    )


@pytest.mark.parametrize("kind", EMBEDDINGS)
@pytest.mark.parametrize(("delta", "seeds"), [(0.001, 10), (0.1, 60)])
def test_a_projection_keeps_every_distance_whatever_the_form(delta, seeds, kind):
    x = np.vstack([np.eye(50, 1500), np.random.default_rng(0).normal(size=(50, 1500))])
    dim, distances, failures = projection_dim(100, eps=0.5, delta=delta), pdist(x, "sqeuclidean"), 0
    for seed in range(seeds):
        project = Projection.draw(kind, 1500, dim, seed)
        failures += np.abs(pdist(project(x), "sqeuclidean") / distances - 1).max() > 0.5
    assert failures <= most_failures(seeds, delta)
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
    assert_mean([it @ it.T for it in lifted], np.exp(-0.2 * np.sum((x[:, None] - x) ** 2, axis=2)), dim**-0.5)
