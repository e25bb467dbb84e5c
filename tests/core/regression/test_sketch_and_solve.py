"""The guarantees and the standard errors of sketched and sampled least squares, over many seeds."""

import numpy as np
import pytest
from scipy import stats

from rds_spark.core.linalg.factoring import Problem
from rds_spark.core.linalg.subspace_embeddings import EMBEDDINGS
from rds_spark.core.regression import direct, sketch_and_solve

from ..linalg.support import (
    FALSE_ALARM,
    LocalRows,
    matrix,
    most_failures,
)

SOLVERS = [(sketch_and_solve.by_sketch, kind) for kind in EMBEDDINGS] + [
    (sketch_and_solve.by_sample, "sparse")
]


def closed_form(x, y, weights, l2=0.0):
    """Return the coefficients, and last the intercept."""
    a = np.column_stack([x, np.ones(len(x))])
    penalty = np.diag([l2 * weights.sum()] * x.shape[1] + [0])
    return np.linalg.solve(a.T @ (a * weights[:, None]) + penalty, a.T @ (weights * y))


def assert_covers(hits, confidence):
    """Each column is a run of independent trials."""
    low, high = stats.binom.interval(1 - FALSE_ALARM, len(hits), confidence)
    assert low <= np.sum(hits, axis=0).min() <= np.sum(hits, axis=0).max() <= high


@pytest.mark.parametrize(("solver", "kind"), SOLVERS)
@pytest.mark.parametrize("shape", ["even", "coherent", "repeated"])
@pytest.mark.parametrize(("delta", "seeds"), [(0.001, 60), (0.1, 200)])
def test_the_residual_is_within_one_plus_eps(delta, seeds, shape, solver, kind):
    x, y = matrix(shape)
    best = np.linalg.lstsq(np.column_stack([x, np.ones(len(x))]), y, rcond=None)[1][0] ** 0.5
    fits = [solver(Problem(LocalRows(x, y), True), 0.1, delta, kind, seed) for seed in range(seeds)]
    ratios = np.array([np.linalg.norm(y - x @ it.coefficients - it.intercept) for it in fits]) / best
    assert (ratios > 1.1).sum() <= most_failures(seeds, delta)
    assert np.mean([it.squares**0.5 for it in fits]) / best == pytest.approx(ratios.mean(), rel=0.1)


@pytest.mark.parametrize(("solver", "kind"), SOLVERS)
def test_an_exact_fit_far_from_zero_is_found_exactly(solver, kind):
    steps = np.arange(1000.0)
    x = np.column_stack([1.7e9 + steps, np.full(1000, 7.0)])
    found = solver(Problem(LocalRows(x, 2 * steps), True), 0.1, 0.001, kind, 0)
    assert (found.rank, found.coefficients.tolist()) == (2, pytest.approx([2, 0], abs=1e-12))


@pytest.mark.parametrize(
    ("solver", "l2"),
    [(sketch_and_solve.by_sketch, 0), (sketch_and_solve.by_sketch, 1), (sketch_and_solve.by_sample, 0)],
)
def test_sketch_errors_cover_the_exact_fit(solver, l2):
    x, y = matrix("even", rows=3000, width=3)
    x, weights = x + 2, np.random.default_rng(1).random(3000)
    exact = closed_form(x, y, weights, l2)
    hits = []
    for seed in range(400):
        found = solver(Problem(LocalRows(x, y, weights, partitions=1), True, l2), 0.1, 0.001, "sparse", seed)
        errors = np.append(found.coefficients, found.intercept) - exact
        hits.append(np.abs(errors) <= stats.t.ppf(0.9, found.freedom) * found.sketch_errors)
    assert_covers(hits, 0.8)


@pytest.mark.parametrize("method", ["direct", "sketch"])
def test_standard_errors_cover_the_truth(method):
    random, hits = np.random.default_rng(2), []
    x, weights, truth = random.normal(size=(200, 3)) + 1, random.random(200) + 0.2, np.array([1, -2, 0, 5])
    for seed in range(600):
        y = x @ truth[:3] + truth[3] + random.normal(size=200) / np.sqrt(weights)
        problem = Problem(LocalRows(x, y, weights, partitions=1), True)
        if method == "direct":
            found = direct.direct(problem, 100)
        else:
            found = sketch_and_solve.by_sketch(problem, 0.1, 0.001, "sparse", seed)
        errors = np.append(found.coefficients, found.intercept) - truth
        hits.append(np.abs(errors) <= stats.t.ppf(0.9, found.freedom) * found.errors)
    assert_covers(hits, 0.8)
