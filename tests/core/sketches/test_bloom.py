import re
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pytest
from scipy import stats

import rds_spark as rds
from rds_spark.core.sketches.bloom import BloomLayout
from rds_spark.core.sketches.layout import Additions

FAILURE = 1e-6


def full(capacity, fpp, seed=0):
    bloom = rds.BloomFilter(capacity, fpp, seed=seed)
    bloom.update(np.arange(capacity))
    return bloom


@pytest.mark.parametrize(
    ("capacity", "fpp", "probes"),
    [(10**5, 0.3, 10**5), (20_000_000, 0.01, 10**6), (10**6, 1e-4, 10**7), (10**6, 1e-6, 6 * 10**7)],
)
def test_the_measured_rate_meets_fpp_and_is_the_reported_one(capacity, fpp, probes):
    bloom = full(capacity, fpp)
    assert bloom.contains(np.arange(capacity)).all()
    step = min(probes, 10**6)
    found = sum(int(bloom.contains(-1 - np.arange(at, at + step)).sum()) for at in range(0, probes, step))
    low, high = stats.binom.interval(1 - FAILURE, probes, bloom.false_positive_rate)
    assert low <= found <= high
    assert fpp / 2 < bloom.false_positive_rate <= fpp


@pytest.mark.parametrize(
    ("capacity", "fpp"), [(1, 0.01), (50, 0.01), (3000, 0.01), (200, 1e-6), (10**4, 1e-9)]
)
def test_small_filters_meet_fpp_over_many_seeds(capacity, fpp):
    rates = np.array([full(capacity, fpp, seed).false_positive_rate for seed in range(200)])
    # Sized three deviations above the mean, so by Cantelli's inequality at most one in ten is over.
    assert (rates > fpp).sum() <= stats.binom.isf(FAILURE, len(rates), 0.1)
    assert rates.mean() <= fpp


@pytest.mark.parametrize("keys", [1400, 100_000])
def test_overfilling_names_a_capacity_that_works_and_loses_no_key(keys):
    bloom = rds.BloomFilter(1000)
    with pytest.raises(rds.LimitError, match="capacity=") as refusal:
        bloom.update(np.arange(keys))
    assert bloom.contains(np.arange(keys)).all()
    assert keys <= int(re.search(r"capacity=(\d+)", str(refusal.value))[1]) <= 1.3 * keys


def test_a_merge_or_many_small_updates_overfill_too_but_repeats_do_not():
    a, b = full(1000, 0.01), rds.BloomFilter(1000)
    for _ in range(5):
        a.update(np.arange(1000))
    b.update(np.arange(1000, 2000))
    with pytest.raises(rds.LimitError, match="capacity="):
        a.merge(b)
    with pytest.raises(rds.LimitError, match="capacity="):
        list(map(a.update, range(1000, 1500)))


def test_all_of_2_to_the_33_bits_are_reachable_and_more_are_refused():
    largest = BloomLayout(seed=0, capacity=8 * 10**8, fpp=0.01, blocks=2**24, rounds=1)
    hashes = pa.array(np.random.default_rng(0).integers(-(2**63), 2**63, 10**5))
    words, masks = largest.cell_updates(Additions.of(hashes))
    assert stats.kstest(words[:, 0] / 2**27, "uniform").pvalue > FAILURE
    assert np.bitwise_or.reduce(masks[words > 2**27 - 2**21]) == 2**64 - 1
    with pytest.raises(rds.LimitError, match="1 GiB"):
        rds.BloomFilter(10**9)


def test_probes_follow_values_not_declared_types():
    bloom = rds.BloomFilter(10)
    bloom.update(pa.array([Decimal("1.5")], pa.decimal128(10, 1)))
    assert bloom.contains(pa.array([Decimal("1.50"), None], pa.decimal128(20, 2))).tolist() == [True, False]
    with pytest.raises(rds.IncompatibleError, match=r"decimal keys .* string keys"):
        bloom.contains(["1.5"])


@pytest.mark.parametrize("arguments", [(0,), (1.5,), ("9",), (9, 0), (9, 1), (9, float("nan")), (9, 1e-12)])
def test_bad_parameters_are_refused(arguments):
    with pytest.raises(rds.ParameterError):
        rds.BloomFilter(*arguments)
