import numpy as np
import pytest
from scipy import stats

import rds_spark as rds

FAILURE = 1e-6


@pytest.mark.parametrize(("eps", "delta"), [(0.01, 0.3), (0.01, 0.01), (0.05, 0.001)])
def test_the_bound_holds_on_its_worst_case_over_many_seeds(eps, delta):
    """Every key is just too heavy to collide with, which is where Markov's inequality is nearly tight."""
    keys, absent, seeds = np.arange(int(1 / eps) - 1), -1 - np.arange(40), 500
    too_high = 0
    for seed in range(seeds):
        counts = rds.CountMinSketch(eps, delta, seed=seed)
        counts.update(keys + 1000 * seed, weights=10)
        assert (counts.estimate(keys + 1000 * seed) >= 10).all()
        too_high += (counts.estimate(absent) > eps * 10 * len(keys)).sum()
    assert too_high <= stats.binom.isf(FAILURE, seeds * len(absent), delta)


def test_counters_have_64_bits_and_never_wrap():
    counts = rds.CountMinSketch()
    counts.update(["a", "a", None, "b"], weights=[2**32 - 1, 1, 5, None])
    assert rds.from_bytes(counts.to_bytes()).estimate(["a", "b", None]).tolist() == [2**32, 0, 0]
    counts.update(["a"], weights=[2**62])
    with pytest.raises(rds.LimitError, match="weights add up"):
        counts.merge(counts)
    with pytest.raises(rds.LimitError, match="weights add up"):
        counts.update(["x", "y", "z"], weights=2**62)
    assert counts.total == 2**62 + 2**32


@pytest.mark.parametrize(
    ("weights", "message"),
    [
        ([1, -3], r"negative \(-3\)"),
        ([1, 0.5], "whole"),
        ([1, np.nan], "whole"),
        (["1", "2"], "whole"),
        ([1], "2 keys"),
    ],
)
def test_bad_weights_are_refused_before_anything_is_counted(weights, message):
    counts = rds.CountMinSketch()
    with pytest.raises(rds.RdsError, match=message):
        counts.update(["a", "b"], weights)
    assert counts == rds.CountMinSketch()


def test_join_size_is_never_too_low_and_within_its_bound():
    rng, misses, seeds = np.random.default_rng(0), 0, 200
    for seed in range(seeds):
        left, right = rng.zipf(1.3, (2, 3000)) % 500
        a, b = rds.CountMinSketch(0.01, seed=seed), rds.CountMinSketch(0.01, seed=seed)
        a.update(left)
        b.update(right)
        size, exact = a.inner_product(b), np.bincount(left, minlength=500) @ np.bincount(right, minlength=500)
        assert size.upper >= exact
        misses += size.lower > exact
    assert misses <= stats.binom.isf(FAILURE, seeds, 0.01)


def test_subtraction_undoes_a_merge_and_refuses_foreign_rows():
    a, b = rds.CountMinSketch(), rds.CountMinSketch()
    a.update(np.arange(1000))
    b.update(np.arange(500, 2000))
    assert a.merge(b).subtract(b).to_bytes() == a.to_bytes()
    assert a.subtract(a).to_bytes() == rds.CountMinSketch().to_bytes()
    with pytest.raises(rds.DataError, match="never added"):
        a.subtract(b)


def test_a_table_past_the_limit_is_refused():
    with pytest.raises(rds.LimitError, match="1 GiB"):
        rds.CountMinSketch(1e-9)
