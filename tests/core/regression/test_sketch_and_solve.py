"""The guarantees and the standard errors of sketched and sampled least squares, over many seeds."""

import numpy as np
import pytest
from scipy import sparse, stats

from rds_spark.core.linalg import factoring
from rds_spark.core.linalg.factoring import Problem
from rds_spark.core.linalg.subspace_embeddings import EMBEDDINGS
from rds_spark.core.regression import direct, sketch_and_solve

from ..linalg.support import (
    FALSE_ALARM,
    FORMS,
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


@pytest.fixture
def by_task(monkeypatch):
    """Sketch narrow rows as wide ones are."""
    monkeypatch.setattr(sketch_and_solve, "_SUMMED_BYTES", 0)
    monkeypatch.setattr(sketch_and_solve, "_LEAST_WIDTH", 0)


def sketch(x, y, weights=None, *, seed=0, l2=0.0, partitions=3, intercept=True):
    rows = LocalRows(x, y, weights, partitions=partitions)
    return sketch_and_solve.by_sketch(Problem(rows, intercept, l2), 0.1, 0.001, "sparse", seed), rows.passes


def uneven_noise_hits(solver, kind):
    """One row in 30 has an indicator, and 20 times the noise. Return whether 80% intervals cover."""
    random, hits = np.random.default_rng(3), []
    is_rare = np.arange(1200) % 30 == 0
    x, truth = np.column_stack([is_rare, random.normal(size=1200) + 1]), np.array([1, -2, 5])
    for seed in range(400):
        y = x @ truth[:2] + truth[2] + random.normal(size=1200) * np.where(is_rare, 20, 1)
        found = solver(Problem(LocalRows(x, y, partitions=1), True), 0.1, 0.001, kind, seed)
        errors = np.append(found.coefficients, found.intercept) - truth
        hits.append(np.abs(errors) <= stats.t.ppf(0.9, found.freedom) * found.errors)
    return np.array(hits)


@pytest.mark.parametrize(("solver", "kind"), SOLVERS)
def test_intervals_cover_when_the_noise_is_uneven(solver, kind):
    hits = uneven_noise_hits(solver, kind)
    assert_covers(hits[:, :1], 0.8)
    assert hits.sum(axis=0).min() >= stats.binom.ppf(FALSE_ALARM, len(hits), 0.8)


@pytest.mark.usefixtures("by_task")
def test_intervals_of_sketches_by_task_cover_when_the_noise_is_uneven():
    assert_covers(uneven_noise_hits(sketch_and_solve.by_sketch, "sparse"), 0.8)


def test_a_count_sketch_gives_the_variances_of_white():
    import statsmodels.api as sm

    random = np.random.default_rng(4)
    x, weights = random.normal(size=(400, 3)) + 2, random.random(400) + 0.5
    y = x.sum(axis=1) + random.normal(size=400) * (x[:, 0] - 2) ** 2
    problem = Problem(LocalRows(x, y, weights), True)
    factor, centre = factoring.factor_exactly(problem, 1e-9)
    summary = factoring.fold_sketch(problem, 1, "sparse", 0, 1 << 20)  # where hardly any rows collide
    counts = np.column_stack([summary.sketched[1:, 0], summary.centred_rows()[1:]])
    peer = sm.WLS(y, sm.add_constant(x, prepend=False), weights).fit(cov_type="HC0")
    assert sketch_and_solve._robust_variances(counts, factor, centre) == pytest.approx(peer.bse**2, rel=1e-2)


@pytest.mark.usefixtures("by_task")
@pytest.mark.parametrize("shape", ["even", "coherent", "repeated", "sorted"])
def test_sketches_by_task_keep_the_guarantee_in_one_pass(shape):
    x, y = matrix(shape)
    if shape == "sorted":
        x, y = x[np.argsort(y)] + 1e9, np.sort(y)
    centred = x - x.mean(axis=0)
    best = np.linalg.lstsq(centred, y - y.mean(), rcond=None)[1][0] ** 0.5
    fits, passes = zip(*(sketch(x, y, seed=seed) for seed in range(60)), strict=True)
    ratios = np.array([np.linalg.norm(y - x @ it.coefficients - it.intercept) for it in fits]) / best
    assert (set(passes), {it.method for it in fits}) == ({1}, {"sketch"})
    assert (ratios > 1.1).sum() <= most_failures(60, 0.001)
    assert np.mean([it.squares**0.5 for it in fits]) / best == pytest.approx(ratios.mean(), rel=0.1)


@pytest.mark.usefixtures("by_task")
@pytest.mark.parametrize(("l2", "intercept"), [(0, True), (1, True), (0, False)])
def test_errors_of_sketches_by_task_cover_when_one_task_has_all_the_noise(l2, intercept):
    random = np.random.default_rng(5)
    x, weights, is_first = random.normal(size=(3000, 3)) + 2, random.random(3000), np.arange(3000) < 1000
    x[:, 0] = (x[:, 0] - 2) * is_first
    y, roots = x.sum(axis=1) + random.normal(size=3000) * is_first, np.sqrt(weights)
    exact = (
        closed_form(x, y, weights, l2)[:3]
        if intercept
        else np.linalg.lstsq(x * roots[:, None], y * roots, rcond=None)[0]
    )
    fits = [sketch(x, y, weights, seed=seed, l2=l2, intercept=intercept)[0] for seed in range(200)]
    hits = [
        np.abs(it.coefficients - exact) <= stats.t.ppf(0.9, it.freedom) * it.sketch_errors[:3] for it in fits
    ]
    assert np.sum(hits, axis=0).min() >= stats.binom.ppf(FALSE_ALARM, 200, 0.8)


@pytest.mark.usefixtures("by_task")
@pytest.mark.parametrize("trouble", ["dependent", "nearly dependent", "exact", "huge", "tiny"])
def test_what_single_precision_cannot_resolve_takes_a_second_pass(trouble):
    x, y = matrix("even")
    if trouble == "exact":
        y = x @ np.arange(6.0)
    elif "dependent" in trouble:
        x[:, 1] = x[:, 0] + 1e-9 * x[:, 1] * (trouble != "dependent")
    else:
        x[:, 1] *= 1e60 if trouble == "huge" else 1e-60
    (found, passes), exact = sketch(x, y), direct.direct(Problem(LocalRows(x, y), True), 100)
    assert (passes, found.rank) == (2, exact.rank)
    assert np.linalg.norm(y - x @ found.coefficients - found.intercept) <= 1.1 * exact.squares**0.5 + 1e-10


@pytest.mark.usefixtures("by_task")
def test_rows_are_sketched_only_where_that_saves_work():
    random = np.random.default_rng(6)
    x = sparse.csr_matrix(random.normal(size=(4000, 100)) * (random.random((4000, 100)) < 0.05))
    y = x @ np.ones(100) + random.normal(size=4000)
    for rows, labels in ((x, y), (x[:900].toarray(), y[:900])):  # short rows, and few rows
        found, _ = sketch(rows, labels)
        exact = closed_form(sparse.csr_matrix(rows).toarray(), labels, np.ones(len(labels)))
        assert (found.method, found.coefficients) == ("direct", pytest.approx(exact[:-1]))


def test_long_sparse_rows_get_the_sketch_of_their_dense_form():
    random = np.random.default_rng(7)
    x = random.normal(size=(20_000, 900)) * (random.random((20_000, 900)) < 0.12)
    y = x @ random.normal(size=900) + random.normal(size=20_000)
    (one, passes), (other, _) = (sketch(form(x), y, partitions=1) for form in FORMS)
    assert (one.method, other.method, passes) == ("sketch", "sketch", 1)
    assert one.coefficients == pytest.approx(other.coefficients, abs=1e-4)
    assert np.linalg.norm(y - x @ one.coefficients - one.intercept) <= 1.1 * (20_000 - 900) ** 0.5
