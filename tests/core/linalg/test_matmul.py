"""Exact and sampled products, against NumPy."""

import numpy as np
import pytest

from rds_spark.core.linalg.matmul import multiply

from .support import (
    FORMS,
    LocalRows,
    assert_mean,
    inclusion_probabilities,
    most_failures,
    uneven,
)


@pytest.mark.parametrize("left", FORMS)
@pytest.mark.parametrize("right", FORMS)
@pytest.mark.parametrize("samples", [None, 2000])
def test_a_product_of_all_rows_is_exact(left, right, samples):
    a, b = uneven(0, 4), uneven(1, 3)
    found = multiply(LocalRows(left(a), partner=right(b)), (4, 3), samples, 0)
    assert found.value == pytest.approx(a.T @ b)
    assert found.error_bound(0.001) == 0


def test_a_sampled_product_is_unbiased_and_within_its_bounds():
    a, b = uneven(0, 4), uneven(1, 3)
    products = [multiply(LocalRows(a, partner=b, partitions=2), (4, 3), 200, seed) for seed in range(300)]
    errors = np.array([np.linalg.norm(it.value - a.T @ b) for it in products])
    norms = np.linalg.norm(a, axis=1) * np.linalg.norm(b, axis=1)
    variance = np.sum(norms**2 * (1 / inclusion_probabilities(norms + 1e-300, 200) - 1))
    assert_mean([it.value for it in products], a.T @ b, variance**0.5)
    assert_mean(errors**2, variance, 2**0.5 * variance)
    assert products[0].variance == pytest.approx(variance, rel=0.03)
    assert np.mean([it.rows for it in products]) == pytest.approx(200, rel=0.03)
    assert products[0].variance <= np.sum(a**2) * np.sum(b**2) / 200
    for delta in (0.01, 0.1):
        assert (errors > products[0].error_bound(delta)).sum() <= most_failures(300, delta)
        log = np.log(2 / delta)  # Bernstein's bound, where no term is longer than sum(norms) / 200
        assert products[0].error_bound(delta) <= (2 * variance * log) ** 0.5 + 2 * log * norms.sum() / 600
