"""Every loss, penalty and constraint reaches the optimum that SciPy or scikit-learn finds."""

import functools

import numpy as np
import pytest
from scipy import sparse
from sklearn import datasets, linear_model, svm

from rds_spark.core.optim.constraints import Ball, Box, L1Ball, NonNegative, Simplex

from .support import LOSSES, default_tolerance, fit, objective_of, optimum, problem

TOL = 1e-6
SETTINGS = {
    "plain": {},
    "no intercept": {"intercept": False},
    "l2": {"l2": 0.1},
    "l1": {"l1": 0.03},
    "ball": {"constraint": Ball(0.7)},
    "box": {"constraint": Box([-0.2, 0.1, -1, -1, -0.01], 0.3), "l2": 0.01},
    "non-negative": {"constraint": NonNegative(), "l1": 0.01},
    "simplex": {"constraint": Simplex(2.0)},
    "l1 ball": {"constraint": L1Ball(0.8)},
}


@functools.cache
def solved(loss, setting):
    x, y = problem(loss, 80, 5, scales=10)
    options = {"loss": loss, "weights": np.random.default_rng(1).uniform(0.2, 3, 80), **SETTINGS[setting]}
    return x, y, options, optimum(x, y, **options)


@pytest.mark.parametrize("route", ["in memory", "by passes", "wide"])
@pytest.mark.parametrize("setting", SETTINGS)
@pytest.mark.parametrize("loss", LOSSES)
def test_the_optimum_is_reached(loss, setting, route, monkeypatch):
    x, y, options, best = solved(loss, setting)
    if route == "wide":
        monkeypatch.setattr("rds_spark.core.optim.problem.MAX_DENSE", 0)
        monkeypatch.setattr("rds_spark.core.optim.problem._HEAD_ENTRIES", 4)
    model = fit(x, y, sample=None if route == "in memory" else 400, max_passes=1000, partitions=2, **options)
    assert model.status == "converged"
    assert model.objective == pytest.approx(objective_of(model, x, y, **options), rel=1e-10)
    is_precise = route == "in memory" and setting != "ball"  # SLSQP ends a little outside a ball.
    assert model.objective == pytest.approx(
        best, rel=1e-8 if is_precise else 2 * default_tolerance(loss, route)
    )
    if constraint := options.get("constraint"):
        np.testing.assert_allclose(constraint.project(model.coefficients), model.coefficients, atol=1e-12)


@pytest.mark.parametrize("scales", [1, 30, 1000])
@pytest.mark.parametrize("known", [Ball(0.7), Box(-0.1, 0.2), Simplex(), L1Ball(0.8)], ids=repr)
@pytest.mark.parametrize("loss", ["squared", "logistic"])
def test_a_projection_function_gives_the_optimum_in_the_users_units(loss, known, scales):
    x, y = problem(loss, 400, 12, condition=30, scales=scales)
    model = fit(x, y, loss=loss, constraint=lambda w: known.project(w), sample=3000)
    assert model.status == "converged"
    assert model.objective == pytest.approx(fit(x, y, loss=loss, constraint=known).objective, rel=2 * TOL)
    np.testing.assert_allclose(known.project(model.coefficients), model.coefficients, atol=1e-12)


@pytest.mark.parametrize(
    ("options", "peer"),
    [
        (
            {"loss": "logistic", "l2": 0.01},
            linear_model.LogisticRegression(C=0.2, tol=1e-12, solver="newton-cg"),
        ),
        (
            {"loss": "multinomial", "l2": 0.01},
            linear_model.LogisticRegression(C=0.2, tol=1e-12, solver="newton-cg"),
        ),
        ({"loss": "hinge", "l2": 0.01}, svm.SVC(kernel="linear", C=0.2, tol=1e-9)),
        (
            {"loss": "poisson", "l2": 0.01},
            linear_model.PoissonRegressor(alpha=0.01, tol=1e-12, solver="newton-cholesky"),
        ),
        ({"loss": "absolute", "l1": 0.02}, linear_model.QuantileRegressor(alpha=0.01, solver="highs")),
        ({"l1": 0.05, "l2": 0.05}, linear_model.ElasticNet(alpha=0.1, tol=1e-14)),
    ],
    ids=lambda it: it.get("loss", "squared") if isinstance(it, dict) else "",
)
def test_coefficients_equal_those_of_scikit_learn(options, peer):
    x, y = problem(options.get("loss", "squared"), 500, 8)
    model, peer = fit(x, y, **options), peer.fit(x, y)
    np.testing.assert_allclose(model.coefficients, peer.coef_.squeeze(), atol=1e-4)
    np.testing.assert_allclose(model.intercept, np.squeeze(peer.intercept_), atol=1e-4)


@pytest.mark.parametrize("sample", [None, 5000])
def test_l1_gives_the_exact_zeros_of_the_lasso(sample):
    x, y = problem("squared", 2000, 40, condition=10)
    zeros = linear_model.Lasso(alpha=0.03, tol=1e-14, max_iter=10**5).fit(x, y).coef_ == 0
    assert 10 < zeros.sum() < 35
    np.testing.assert_array_equal(fit(x, y, l1=0.03, sample=sample).coefficients == 0, zeros)


@pytest.mark.parametrize("loss", LOSSES)
def test_weights_count_as_repeated_rows(loss):
    x, y = problem(loss, 200, 4)
    times = np.random.default_rng(0).integers(1, 4, 200)
    weighted = fit(x, y, loss=loss, l2=0.01, weights=times * 1e6)
    repeated = fit(x.repeat(times, axis=0), y.repeat(times), loss=loss, l2=0.01)
    assert weighted.objective == pytest.approx(repeated.objective, rel=1e-8)


@pytest.mark.parametrize(
    ("loss", "penalty"),
    [("logistic", {"l2": 1e-3}), ("logistic", {"l1": 1e-3}), ("multinomial", {"l2": 1e-3})],
)
def test_wide_sparse_rows_reach_the_optimum(loss, penalty):
    random = np.random.default_rng(0)
    columns = (5000 ** random.random(3000 * 12)).astype(int)
    x = sparse.csr_matrix((random.uniform(0.5, 2, len(columns)), columns, np.arange(3001) * 12), (3000, 5000))
    x.sum_duplicates()
    y = np.digitize(
        x @ random.standard_normal(5000) + random.logistic(size=3000), [0] if loss == "logistic" else [-1, 1]
    )
    model = fit(x, y, loss=loss, sample=20_000, **penalty)
    if "l2" in penalty:
        peer = linear_model.LogisticRegression(C=1 / 3, tol=1e-10, solver="newton-cg").fit(x, y)
        peer.coefficients, peer.intercept = peer.coef_.squeeze(), peer.intercept_
        assert model.objective == pytest.approx(objective_of(peer, x, y, loss=loss, **penalty), rel=TOL)
    else:  # The lasso's optimality conditions.
        slopes = x.T @ (1 / (1 + np.exp(-(x @ model.coefficients + model.intercept))) - y) / 3000
        used = model.coefficients != 0
        assert 20 < used.sum() < 500
        assert np.abs(slopes[~used]).max() < 1.01e-3
        np.testing.assert_allclose(slopes[used], -1e-3 * np.sign(model.coefficients[used]), rtol=0.1)
    assert model.status == "converged"
    assert model.passes < 30


def test_a9a(shared_data):
    x, y = datasets.load_svmlight_file(str(shared_data / "a9a.libsvm.gz"))
    model = fit(x, y, loss="logistic", l2=1 / len(y), sample=100_000)
    peer = linear_model.LogisticRegression(solver="newton-cholesky", tol=1e-10).fit(x, y)
    peer.coefficients, peer.intercept = peer.coef_[0], peer.intercept_
    assert model.objective == pytest.approx(
        objective_of(peer, x, y, loss="logistic", l2=1 / len(y)), rel=1e-6
    )
    assert (model.status, model.rank) == (
        "converged",
        np.linalg.matrix_rank(np.c_[x.toarray(), np.ones(len(y))]),
    )
    assert model.passes <= 7
