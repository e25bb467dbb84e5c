"""Each probabilistic guarantee at a failure probability of 0.1, with one independent trial a seed.

The inputs bring each bound near its worst case, so failures must also be seen: a test that saw none could not
tell a bound that holds from one that is far off.
"""

import numpy as np
import pytest
from scipy import stats

import rds_spark as rds

DELTA, EPS, SEEDS = 0.1, 0.01, 2000
MOST_FAILURES = stats.binom.isf(1e-6, SEEDS, DELTA)
HEAVY_KEYS = 99  # of equal weight, so that one collision in a row is an error above EPS * total


def filled(sketch, start, stop):
    sketch.update(np.arange(start, stop))
    return sketch


def bloom_false_positive(seed, first):
    return first - 1 in filled(rds.BloomFilter(20_000, DELTA, seed=seed), first, first + 20_000)


def count_min_overestimate(seed, first):
    counts = filled(rds.CountMinSketch(EPS, DELTA, seed=seed), first, first + HEAVY_KEYS)
    return counts.estimate([first - 1])[0] > EPS * HEAVY_KEYS


def join_size_overestimate(seed, first):
    left = filled(rds.CountMinSketch(EPS, DELTA, seed=seed), first, first + HEAVY_KEYS)
    size = left.inner_product(filled(rds.CountMinSketch(EPS, DELTA, seed=seed), first - 1, first))
    assert (size.lower > 0) == (size.value > EPS * HEAVY_KEYS)  # the join is empty
    return size.lower > 0


def distinct_count_miss(seed, first):
    count = filled(rds.MinHash(64, seed=seed), first, first + 3000).distinct_count(confidence=1 - DELTA)
    return not count.lower <= 3000 <= count.upper


def hll_miss(seed, first):
    count = filled(rds.HyperLogLog(6), first, first + 3000).distinct_count(confidence=1 - DELTA)
    return not count.lower <= 3000 <= count.upper


def jaccard_miss(seed, first):
    a, b = (filled(rds.MinHash(128, seed=seed), at, at + 2000) for at in (first, first + 1000))
    share = a.jaccard(b, confidence=1 - DELTA)
    return not share.lower <= 1 / 3 <= share.upper


@pytest.mark.parametrize(
    "fails",
    [
        bloom_false_positive,
        count_min_overestimate,
        join_size_overestimate,
        distinct_count_miss,
        hll_miss,
        jaccard_miss,
    ],
)
def test_a_guarantee_fails_at_most_as_often_as_it_may(fails):
    failures = sum(fails(seed, 10**6 * seed) for seed in range(SEEDS))
    assert SEEDS * DELTA / 4 < failures <= MOST_FAILURES
