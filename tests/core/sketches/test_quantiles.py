import datetime
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pytest
from scipy import stats

import rds_spark as rds
from rds_spark.core.buffers import offsets_of, one_run
from rds_spark.core.keys import as_keys
from rds_spark.core.sketches.column import build_groups, contains, merge_groups
from rds_spark.core.sketches.layout import Additions, Header

SHARES = np.arange(1, 20) / 20


def of(values, k=200):
    sketch = rds.Quantiles(k)
    sketch.update(values)
    return sketch


def cells_of(values, sizes, k):
    layout, none = rds.Quantiles(k).layout, offsets_of(np.zeros(len(sizes), int))
    additions = Additions.of(layout.encode(as_keys(values)), offsets=offsets_of(np.array(sizes)))
    return build_groups(Header(layout, ()), additions, pa.array([], pa.binary()), none, final=True)


def test_up_to_k_values_every_answer_is_exact():
    sketch = of(range(100, 0, -1))
    assert sketch.quantile([at / 100 for at in range(1, 101)]) == [(at, at, at) for at in range(1, 101)]
    assert sketch.rank([0, 1, 7.5, 100, np.inf]) == [(it, it, it) for it in (0, 0.01, 0.07, 1, 1)]


def test_numbers_of_any_type_mix_and_nan_is_skipped():
    sketch = of(pa.array([1, None], pa.int8()))
    for values in ([Decimal("0.3"), None], np.array([np.nan, -np.inf], np.float32), [None], [2**60 + 1]):
        sketch.update(values)
    assert [it.value for it in sketch.quantile([0.25, 0.5, 0.75, 1])] == [-np.inf, 0.3, 1, 2**60]
    assert np.isnan(of([np.nan]).quantile(0.5)).all()


def test_the_callers_array_is_neither_sorted_nor_kept():
    values = np.array([3.0, 1.0, 2.0])
    sketch = of(values)
    assert values.tolist() == [3, 1, 2]
    values[:] = 9
    assert sketch.quantile(0).value == 1


@pytest.mark.parametrize(
    ("wrong", "message"),
    [
        (lambda: of(["1"]), "string, but quantiles need numbers"),
        (lambda: of([datetime.date(2024, 1, 1)]), "unix_date"),
        (lambda: of([1]).quantile(50), "between 0 and 1, not 50"),
        (lambda: of([1]).rank("a"), "x must be a number"),
        (lambda: rds.Quantiles(7), "from 8 to 65,535"),
    ],
)
def test_bad_input_is_refused(wrong, message):
    with pytest.raises(rds.ParameterError, match=message):
        wrong()


@pytest.mark.parametrize("piece", [1, 37, 6000], ids=["one by one", "in pieces", "at once"])
@pytest.mark.parametrize("is_sorted", [False, True], ids=["shuffled", "sorted"])
def test_bounds_fail_at_most_as_often_as_they_may(piece, is_sorted):
    trials, size, failures, worst = 60, 5994, 0, 0
    for seed in range(trials):
        values = np.random.default_rng(seed).lognormal(size=size)
        ordered = np.sort(values)
        sizes = np.diff([*range(0, size, piece), size])
        cells = cells_of(ordered if is_sorted else values, sizes, 32)
        sketch = rds.from_bytes(merge_groups(cells, one_run(len(cells)), final=True)[0].as_py())
        assert (sketch.total, *sketch.quantile([0, 1])) == (size, (ordered[0],) * 3, (ordered[-1],) * 3)
        at = (seed + 1) * size // (trials + 1)
        rank = sketch.rank(ordered[at - 1], confidence=0.9)
        quantile = sketch.quantile(at / size, confidence=0.9)
        failures += not (
            rank.lower <= at / size <= rank.upper and quantile.lower <= ordered[at - 1] <= quantile.upper
        )
        worst = max(worst, abs(rank.value - at / size))
    assert failures <= stats.binom.isf(1e-6, trials, 0.1)
    assert worst > sketch.layout.rank_error(0.9) / 10


def test_many_groups_at_once_equal_each_on_its_own():
    sizes = [0, 1, 9000, 3, 0, 201, 24, 25]
    values = np.random.default_rng(0).normal(size=sum(sizes))
    expected = [of(part).to_bytes() for part in np.split(values, np.cumsum(sizes)[:-1])]
    assert cells_of(values, sizes, 200).to_pylist() == expected


def test_different_k_merge_at_the_smaller():
    merged = of(np.arange(50_000), 2000).merge(of(np.arange(50_000, 100_000), 50))
    assert (merged.k, merged.total) == (50, 100_000)
    assert len(merged.to_bytes()) < 8 * (3 * 50 + 100)
    for share, found in zip(SHARES, merged.quantile(SHARES), strict=True):
        assert found.lower < share * 100_000 < found.upper


def test_a_sketch_contains_those_of_its_parts_alone():
    values = np.random.default_rng(0).normal(size=30_000)
    part = of(values[:20_000]).to_bytes()
    assert contains(of(values).to_bytes(), part)
    assert contains(of(values[19_999::-1]).to_bytes(), part)
    assert not contains(of(values[:19_999]).to_bytes(), part)
    assert not contains(of([-9, *values[:20_000] + 1]).to_bytes(), part)
    assert not contains(of([1, 3, 3]).to_bytes(), of([1, 2, 3]).to_bytes())
