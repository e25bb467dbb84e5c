"""Leverage scores and samples by them, against the hat matrix."""

import numpy as np
import pytest
from scipy import sparse

from rds_spark.core.linalg.factoring import Problem
from rds_spark.core.linalg.importance_sampling import probabilities, sampling_rate
from rds_spark.core.linalg.leverage import exact_leverage, sketched_leverage
from rds_spark.core.randomness import BernoulliSampler

from .support import (
    LocalRows,
    matrix,
    most_failures,
)


def hat(x, l2=0.0):
    centred = np.vstack([x - x.mean(axis=0), np.sqrt(l2 * len(x)) * np.eye(x.shape[1])])
    left, values, _ = np.linalg.svd(centred, full_matrices=False)
    return np.sum(left[: len(x), values > 1e-12 * values[0]] ** 2, axis=1) + 1 / len(x)


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_matrix])
@pytest.mark.parametrize("l2", [0.0, 0.5])
@pytest.mark.parametrize("width", [6, 50])
def test_exact_leverage_is_the_diagonal_of_the_hat_matrix(width, l2, form):
    x, _ = matrix("coherent", 500, width)
    x[:, 1], x[:, 2] = 2 * x[:, 0], np.arange(500) == 77
    scores = exact_leverage(Problem(LocalRows(form(x)), True, l2))(form(x))
    assert scores == pytest.approx(hat(x, l2), rel=1e-6)
    assert l2 or scores[77] == pytest.approx(1)


@pytest.mark.parametrize("kind", ["sparse", "srht"])
@pytest.mark.parametrize(("eps", "l2"), [(0.5, 0), (0.1, 0), (0.25, 1.0)])
@pytest.mark.parametrize(("delta", "seeds"), [(0.001, 20), (0.1, 60)])
def test_sketched_leverage_is_within_eps_on_every_row(delta, seeds, eps, l2, kind):
    x, _ = matrix("coherent", width=20)
    x[:, 1] = 2 * x[:, 0]
    exact, problem = hat(x, l2), Problem(LocalRows(x, partitions=1), True, l2)
    scores = np.array([sketched_leverage(problem, eps, delta, kind, seed)(x) for seed in range(seeds)])
    assert (np.abs(scores / exact - 1).max(axis=1) > eps).sum() <= most_failures(seeds, delta)


@pytest.mark.parametrize(("delta", "seeds"), [(0.001, 50), (0.1, 300)])
def test_leverage_sampling_holds_where_uniform_sampling_fails(delta, seeds):
    x, _ = matrix("coherent", rows=20_000, width=4)
    a, eps = np.linalg.qr(np.column_stack([x, np.ones(len(x))]))[0], 0.5
    size = int(3 * 5 * np.log(2 * 5 / delta) / eps**2)
    leverage = exact_leverage(Problem(LocalRows(x), True))(x)
    rate = sampling_rate(LocalRows(leverage[:, None]), lambda block: block.x[:, 0], size)

    def failures(chances):
        samples = [
            (a / np.sqrt(chances)[:, None])[BernoulliSampler(seed, 0).keep(chances)] for seed in range(seeds)
        ]
        return sum(np.abs(np.linalg.eigvalsh(it.T @ it) - 1).max() > eps for it in samples)

    assert probabilities(leverage, rate).sum() == pytest.approx(size, rel=0.02)
    assert failures(probabilities(leverage, rate)) <= most_failures(seeds, delta)
    assert failures(np.full(len(x), size / len(x))) == seeds


@pytest.mark.parametrize("nonzero", [0, 10])
def test_rows_that_score_zero_do_not_swell_a_sample(nonzero):
    scores = np.append(np.geomspace(1e-9, 1, nonzero), np.zeros(5000))
    rate = sampling_rate(LocalRows(scores[:, None]), lambda block: block.x[:, 0], 100)
    assert np.array_equal(probabilities(scores, rate), scores > 0)
