"""The probabilistic promises of sketches, samples and leverage scores, over many seeds."""

import numpy as np
import pytest
from scipy import sparse, stats

from rds_spark.core.blocks import squared_row_norms
from rds_spark.core.linalg.factoring import Problem
from rds_spark.core.linalg.importance_sampling import probabilities, sampling_rate
from rds_spark.core.linalg.leverage import exact_leverage, sketched_leverage
from rds_spark.core.linalg.subspace_embeddings import EMBEDDINGS
from rds_spark.core.randomness import BernoulliSampler, Purpose, normals, stream, uniforms
from rds_spark.core.regression import direct, sketch_and_solve

FALSE_ALARM = 1e-6
SOLVERS = [(sketch_and_solve.by_sketch, kind) for kind in EMBEDDINGS] + [
    (sketch_and_solve.by_sample, "sparse")
]


def most_failures(trials, chance):
    return stats.binom.isf(FALSE_ALARM, trials, chance)


def assert_covers(hits, confidence):
    """Each column is a run of independent trials."""
    low, high = stats.binom.interval(1 - FALSE_ALARM, len(hits), confidence)
    assert low <= np.sum(hits, axis=0).min() <= np.sum(hits, axis=0).max() <= high


def matrix(shape, rows=2000, width=6):
    random = np.random.default_rng(0)
    x, noise = random.normal(size=(rows, width)), random.normal(size=rows)
    if shape == "coherent":
        x[:width] = 1e4 * np.eye(width)
        noise[width] = 300
    if shape == "repeated":
        x, noise = np.tile(x[:10], (rows // 10, 1)), np.tile(noise[:10], rows // 10)
    return x, x @ np.arange(width) + noise


def hat(x, l2=0.0):
    centred = np.vstack([x - x.mean(axis=0), np.sqrt(l2 * len(x)) * np.eye(x.shape[1])])
    left, values, _ = np.linalg.svd(centred, full_matrices=False)
    return squared_row_norms(left[: len(x), values > 1e-12 * values[0]]) + 1 / len(x)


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


@pytest.mark.parametrize(("solver", "kind"), SOLVERS)
@pytest.mark.parametrize("shape", ["even", "coherent", "repeated"])
def test_the_residual_is_within_one_plus_eps(local, shape, solver, kind):
    x, y = matrix(shape)
    best = direct.direct(Problem(local(x, y), True), 100).squares ** 0.5
    fits = [solver(Problem(local(x, y), True), 0.1, 0.001, kind, seed) for seed in range(60)]
    ratios = np.array([np.linalg.norm(y - x @ it.coefficients - it.intercept) for it in fits]) / best
    assert (ratios > 1.1).sum() <= most_failures(60, 0.001)
    assert np.mean([it.squares**0.5 for it in fits]) / best == pytest.approx(ratios.mean(), rel=0.1)


@pytest.mark.parametrize(("solver", "kind"), SOLVERS)
def test_an_exact_fit_far_from_zero_is_found_exactly(local, solver, kind):
    steps = np.arange(1000.0)
    x = np.column_stack([1.7e9 + steps, np.full(1000, 7.0)])
    found = solver(Problem(local(x, 2 * steps), True), 0.1, 0.001, kind, 0)
    assert (found.rank, found.coefficients.tolist()) == (2, pytest.approx([2, 0], abs=1e-12))


@pytest.mark.parametrize(
    ("solver", "l2"),
    [(sketch_and_solve.by_sketch, 0), (sketch_and_solve.by_sketch, 1), (sketch_and_solve.by_sample, 0)],
)
def test_sketch_errors_cover_the_exact_fit(local, solver, l2):
    x, y = matrix("even", rows=3000, width=3)
    x, weights = x + 2, np.random.default_rng(1).random(3000)
    exact = direct.direct(Problem(local(x, y, weights), True, l2), 100)
    hits = []
    for seed in range(400):
        found = solver(Problem(local(x, y, weights, partitions=1), True, l2), 0.1, 0.001, "sparse", seed)
        errors = np.append(found.coefficients - exact.coefficients, found.intercept - exact.intercept)
        hits.append(np.abs(errors) <= stats.t.ppf(0.9, found.freedom) * found.sketch_errors)
    assert_covers(hits, 0.8)


@pytest.mark.parametrize("method", ["direct", "sketch"])
def test_standard_errors_cover_the_truth(local, method):
    random, hits = np.random.default_rng(2), []
    x, weights, truth = random.normal(size=(200, 3)) + 1, random.random(200) + 0.2, np.array([1, -2, 0, 5])
    for seed in range(600):
        y = x @ truth[:3] + truth[3] + random.normal(size=200) / np.sqrt(weights)
        problem = Problem(local(x, y, weights, partitions=1), True)
        if method == "direct":
            found = direct.direct(problem, 100)
        else:
            found = sketch_and_solve.by_sketch(problem, 0.1, 0.001, "sparse", seed)
        errors = np.append(found.coefficients, found.intercept) - truth
        hits.append(np.abs(errors) <= stats.t.ppf(0.9, found.freedom) * found.errors)
    assert_covers(hits, 0.8)


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_matrix])
@pytest.mark.parametrize("l2", [0.0, 0.5])
@pytest.mark.parametrize("width", [6, 50])
def test_exact_leverage_is_the_diagonal_of_the_hat_matrix(local, width, l2, form):
    x, _ = matrix("coherent", 500, width)
    x[:, 1], x[:, 2] = 2 * x[:, 0], np.arange(500) == 77
    scores = exact_leverage(Problem(local(form(x)), True, l2))(form(x))
    assert scores == pytest.approx(hat(x, l2), rel=1e-6)
    assert l2 or scores[77] == pytest.approx(1)


@pytest.mark.parametrize("kind", ["sparse", "srht"])
@pytest.mark.parametrize(("eps", "l2"), [(0.5, 0), (0.1, 0), (0.25, 1.0)])
def test_sketched_leverage_is_within_eps_on_every_row(local, eps, l2, kind):
    x, _ = matrix("coherent", width=20)
    x[:, 1] = 2 * x[:, 0]
    exact = hat(x, l2)
    errors = [
        np.abs(
            sketched_leverage(Problem(local(x, partitions=1), True, l2), eps, 0.001, kind, seed)(x) / exact
            - 1
        ).max()
        for seed in range(20)
    ]
    assert sum(error > eps for error in errors) <= most_failures(20, 0.001)


def test_leverage_sampling_holds_where_uniform_sampling_fails(local):
    x, _ = matrix("coherent", rows=20_000, width=4)
    a, eps, delta = np.linalg.qr(np.column_stack([x, np.ones(len(x))]))[0], 0.5, 0.001
    size = int(3 * 5 * np.log(2 * 5 / delta) / eps**2)
    leverage = exact_leverage(Problem(local(x), True))(x)
    rate = sampling_rate(local(leverage[:, None]), lambda block: block.x[:, 0], size)

    def failures(chances):
        samples = [
            (a / np.sqrt(chances)[:, None])[BernoulliSampler(seed, 0).keep(chances)] for seed in range(50)
        ]
        return sum(np.abs(np.linalg.eigvalsh(it.T @ it) - 1).max() > eps for it in samples)

    assert probabilities(leverage, rate).sum() == pytest.approx(size, rel=0.02)
    assert failures(probabilities(leverage, rate)) <= most_failures(50, delta)
    assert failures(np.full(len(x), size / len(x))) == 50


@pytest.mark.parametrize("nonzero", [0, 10])
def test_rows_that_score_zero_do_not_swell_a_sample(local, nonzero):
    scores = np.append(np.geomspace(1e-9, 1, nonzero), np.zeros(5000))
    rate = sampling_rate(local(scores[:, None]), lambda block: block.x[:, 0], 100)
    assert np.array_equal(probabilities(scores, rate), scores > 0)
