import math

import numpy as np
import pytest
from scipy import stats

from rds_spark.core.population import from_collisions, from_overlap

TRIALS = 100
MOST_MISSES = stats.binom.isf(1e-6, TRIALS, 0.1)


@pytest.mark.parametrize(("size", "draws"), [(10**9, 20_000), (10**5, 3000), (500, 500), (50, 300), (1, 4)])
def test_collision_intervals_cover(size, draws):
    rng = np.random.default_rng(0)
    found = [from_collisions(draws, len(np.unique(rng.integers(0, size, draws))), 0.9) for _ in range(TRIALS)]
    assert sum(not each.lower <= size <= each.upper for each in found) <= MOST_MISSES
    assert all(each.lower <= each.value <= each.upper for each in found)


@pytest.mark.parametrize(("size", "first", "second"), [(10**6, 2000, 1000), (1000, 900, 950), (300, 300, 5)])
def test_overlap_intervals_cover(size, first, second):
    overlaps = np.random.default_rng(0).hypergeometric(first, size - first, second, TRIALS)
    found = [from_overlap(first, second, int(both), 0.9) for both in overlaps]
    assert sum(not each.lower <= size <= each.upper for each in found) <= MOST_MISSES


def test_without_a_collision_only_the_birthday_bound_is_known():
    value, lower, upper = from_collisions(1000, 1000, 0.9)
    assert value == upper == math.inf
    assert lower == pytest.approx(math.comb(1000, 2) / -math.log(0.05), rel=0.01)
