"""Theta, HLL and KLL against the datasketches package: the same bytes, every form of theirs, and damage."""

import contextlib
import datetime
import tracemalloc
from functools import partial

import datasketches as ds
import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import rds_spark as rds
from rds_spark.core.buffers import offsets_of, one_run
from rds_spark.core.keys import as_keys, hash_keys
from rds_spark.core.sketches.column import NOTHING, adopt_cells, contains, merge_groups

SIZES = [0, 1, 2, 7, 8, 24, 25, 300, 20_000]
KEYS = {
    "long": [0, -1, 2**63 - 1, -(2**63), *range(5, 90)],
    "double": [0.0, -0.0, float("nan"), float("inf"), 5e-324, 1.5],
    "string": ["", "é€😀", *("abcdefghijklmnopqrstuvwxyz0123456789"[:size] for size in range(37))],
}


def ours(sketch, keys):
    sketch.update(keys)
    return sketch


def theirs(sketch, keys):
    for key in keys:
        sketch.update(key)
    return sketch


def union(*cells):
    return merge_groups(pa.array(cells, pa.binary()), one_run(len(cells)), final=True)[0].as_py()


@pytest.mark.parametrize("keys", KEYS.values(), ids=KEYS)
def test_keys_hash_as_theirs(keys):
    theta = theirs(ds.update_theta_sketch(), keys).compact().serialize()
    hll = rds.from_bytes(theirs(ds.hll_sketch(12), keys).serialize_compact())
    for array in (pa.array([None, *keys]), pa.array([*keys, None, *keys]).dictionary_encode()):
        assert ours(rds.Theta(), array).to_bytes() == theta
        assert ours(rds.HyperLogLog(), array) == hll


@pytest.mark.parametrize("make", [rds.Theta, rds.HyperLogLog])
def test_other_keys_enter_as_their_xxhash64(make):
    days, names = pa.array([datetime.date(2024, 1, 1), None]), pa.array(["a", "b"])
    assert ours(make(), days) == ours(make(), hash_keys(days)) != make()
    assert ours(make(), pa.table([days, names], ["d", "n"])) == ours(make(), hash_keys(days, names))


@pytest.mark.parametrize("size", SIZES)
def test_theta_is_written_as_theirs_and_read_in_every_form(size):
    update = theirs(ds.update_theta_sketch(), range(size))
    for cell in (update.compact(False).serialize(), update.compact().serialize(compress=True)):
        assert rds.from_bytes(cell).to_bytes() == update.compact().serialize() == union(cell, None, NOTHING)
        assert rds.from_bytes(cell).distinct_count().value == pytest.approx(update.get_estimate(), rel=1e-12)
    update.trim()
    assert ours(rds.Theta(), range(size)).to_bytes() == update.compact().serialize()
    small = ours(rds.Theta(6), range(size))
    assert adopt_cells(small.layout, pa.array([update.compact().serialize(), None])).to_pylist() == [
        small.to_bytes(),
        rds.Theta(6).to_bytes(),
    ]
    assert rds.from_bytes(small.to_bytes()).lg_k == 6
    estimate = ds.compact_theta_sketch.deserialize(small.to_bytes()).get_estimate()
    assert estimate == pytest.approx(small.distinct_count().value, rel=1e-12)


def test_theta_set_expressions_equal_theirs_whatever_their_k():
    a, b = theirs(ds.update_theta_sketch(14), range(60_000)), theirs(ds.update_theta_sketch(), range(50, 900))
    both = ds.theta_intersection()
    both.update(a)
    both.update(b)
    left, right = (rds.from_bytes(it.compact().serialize()) for it in (a, b))
    assert left.intersection(right).to_bytes() == both.get_result().serialize()
    assert left.difference(right).to_bytes() == ds.theta_a_not_b().compute(a, b).serialize()
    assert left.jaccard(right).lower < 850 / 60_000 < left.jaccard(right).upper
    sampled = theirs(ds.update_theta_sketch(12, p=0.001), [1]).compact()
    assert rds.from_bytes(sampled.serialize()).to_bytes() == sampled.serialize()


@pytest.mark.parametrize("lg_k", [4, 8, 12])
@pytest.mark.parametrize("size", SIZES)
def test_hll_is_read_in_every_form_and_theirs_reads_ours(size, lg_k):
    built = ours(rds.HyperLogLog(lg_k), range(size))
    for kind in (ds.HLL_4, ds.HLL_6, ds.HLL_8):
        sketch = theirs(ds.hll_sketch(lg_k, kind), range(size))
        for cell in (sketch.serialize_compact(), sketch.serialize_updatable()):
            read = rds.from_bytes(cell)
            assert read == built
            assert read.distinct_count().value == pytest.approx(sketch.get_estimate(), rel=1e-5)
            assert adopt_cells(built.layout, pa.array([cell]))[0].as_py() == built.to_bytes()
    merged = ds.hll_union(lg_k)
    merged.update(ds.hll_sketch.deserialize(built.to_bytes()))
    merged.update(theirs(ds.hll_sketch(lg_k), range(size // 2, 2 * size)))
    assert rds.from_bytes(merged.get_result().serialize_compact()) == ours(built, range(2 * size))


def test_hll_4_with_exceptions_is_read():
    coupons = rds.HyperLogLog().layout.encode(as_keys(np.arange(500_000))).to_numpy()
    keys = [*np.flatnonzero(coupons >> 26 > 16).tolist(), *range(500)]
    sketch = theirs(ds.hll_sketch(10, ds.HLL_4), keys)
    assert len(sketch.serialize_compact()) > 40 + 512
    for cell in (sketch.serialize_compact(), sketch.serialize_updatable()):
        assert rds.from_bytes(cell) == ours(rds.HyperLogLog(10), keys)


@pytest.mark.parametrize("size", SIZES)
@pytest.mark.parametrize("make", [ds.kll_doubles_sketch, ds.kll_floats_sketch, ds.kll_ints_sketch])
@pytest.mark.parametrize("lowest", [-50, 3])
def test_kll_of_every_type_is_read_and_theirs_reads_ours(make, size, lowest):
    numbers = (np.random.default_rng(size).permutation(size) + lowest).tolist()
    sketch, built = theirs(make(100), numbers), ours(rds.Quantiles(100), numbers)
    back = ds.kll_doubles_sketch.deserialize(built.to_bytes())
    read = (
        partial(rds.Quantiles.from_bytes, items="float") if make is ds.kll_floats_sketch else rds.from_bytes
    )
    for mine, other in ((read(sketch.serialize()), sketch), (built, back)):
        assert (mine.total, mine.k) == (other.n, other.k) == (size, 100)
        if size:
            shares, marks = [0.25, 0.5, 0.75], [lowest - 1, lowest + size // 2, lowest + size]
            assert [it.value for it in mine.quantile(shares)] == [other.get_quantile(q, True) for q in shares]
            assert [it.value for it in mine.rank(marks)] == [other.get_rank(x, True) for x in marks]
            assert [it.value for it in mine.quantile([0, 1])] == [
                other.get_min_value(),
                other.get_max_value(),
            ]
    assert theirs(back, range(3000)).n == rds.from_bytes(back.serialize()).total == size + 3000


def kll_of_longs(numbers):
    """Positive longs are in the order of the doubles that share their bits."""
    return theirs(ds.kll_doubles_sketch(), np.array(numbers, np.int64).view(np.float64).tolist()).serialize()


def test_kll_of_huge_integers_is_refused_until_told():
    ints = [2**29], [1_700_000_000, 1_700_000_500], [1_100_000_000, 1_120_000_000], [5, 2**30], [-(2**30), 7]
    longs = (
        [2**61],
        [2**61, 2**62],
        [2**62, 2**62 + 9],
        [5, 2**62],
        [0, 2**40, 2**62 + 2**55],
        [2**63 - 2**53],
    )
    cells = [theirs(ds.kll_ints_sketch(), it).serialize() for it in ints] + list(map(kll_of_longs, longs))
    for numbers, cell in zip(ints + longs, cells, strict=True):
        with pytest.raises(rds.FormatError, match="items='integer'"):
            rds.from_bytes(cell)
        told = rds.Quantiles.from_bytes(cell, items="integer")
        assert rds.from_bytes(told.to_bytes()) == ours(rds.Quantiles(), numbers)


def test_kll_of_ordinary_doubles_or_with_two_negative_items_opens():
    doubles = [0.0], [2.0], [-1.0, 0.0, 1.0], [1e-30, 1e30], [1.7e18, 1.7e18 + 512], [1.0, np.inf]
    cases = [(ds.kll_doubles_sketch, it) for it in (*doubles, [-2.0, -1e-300, 1e300])]
    cases += (ds.kll_floats_sketch, [-2.0, -1.0, 3.0]), (ds.kll_ints_sketch, [-(2**30), -(2**29), 2**30])
    for make, numbers in cases:
        assert rds.from_bytes(theirs(make(), numbers).serialize()) == ours(rds.Quantiles(), numbers)


def test_kll_items_that_could_be_integers_or_floats_are_never_guessed():
    tiny = [1e-200, 3e-170]
    cell = theirs(ds.kll_doubles_sketch(), tiny).serialize()
    with pytest.raises(rds.FormatError, match="items='integer'"):
        rds.from_bytes(cell)
    assert rds.Quantiles.from_bytes(cell, items="integer").quantile(0).value == float(
        np.array(1e-200).view(int)
    )
    assert rds.Quantiles.from_bytes(cell, items="float") == ours(rds.Quantiles(), tiny)
    for numbers in (tiny, [5e-324], [0.0, 5e-324], [0.0, 1e-300, 1.0], [1e300], [2.0, 2 + 1e-9]):
        stored = ours(rds.Quantiles(), numbers).to_bytes()
        assert rds.from_bytes(stored).quantile(1).value == numbers[-1]
        assert ds.kll_doubles_sketch.deserialize(stored).get_max_value() == numbers[-1]


def test_a_column_may_mix_formats_but_a_group_may_not():
    cells = [
        ours(make(), [1, 2]).to_bytes() for make in (rds.Theta, rds.MinHash, rds.Quantiles, rds.HyperLogLog)
    ]
    assert merge_groups(pa.array(cells), offsets_of(np.ones(4, int)), final=True).to_pylist() == cells
    assert union(NOTHING, cells[1]) == cells[1]
    with pytest.raises(rds.IncompatibleError, match=r"MinHash sketch with a theta .* hash keys differently"):
        union(*cells[:2])
    with pytest.raises(rds.IncompatibleError, match="hash keys differently"):
        rds.Theta().jaccard(rds.MinHash())
    with pytest.raises(rds.FormatError, match="another seed"):
        rds.from_bytes(theirs(ds.update_theta_sketch(seed=1), [1]).compact().serialize())


@pytest.mark.parametrize(
    ("make", "small", "large"),
    [(rds.MinHash, 64, 500), (rds.Theta, 6, 12), (rds.Theta, 12, 13), (rds.HyperLogLog, 6, 11)],
)
@pytest.mark.parametrize("size", [20, 30_000])
def test_different_k_merge_and_compare_at_the_smaller(make, small, large, size):
    a, b, b_small = (ours(make(k), range(at, at + size)) for k, at in ((small, 0), (large, 9), (small, 9)))
    expected = ours(make(small), range(size + 9)).to_bytes()
    assert a.merge(b).to_bytes() == b.merge(a).to_bytes() == union(b.to_bytes(), a.to_bytes()) == expected
    assert b == ours(make(large), range(9, 9 + size))
    assert contains(expected, b.to_bytes())
    if make is not rds.HyperLogLog:
        assert (b.jaccard(a), b.difference(a)) == (b_small.jaccard(a), b_small.difference(a))


def cells_of_every_form():
    for size in (0, 1, 5, 20, 900):
        theta = theirs(ds.update_theta_sketch(5), range(size))
        yield from (theta.compact(False).serialize(), theta.compact().serialize(compress=True))
        for kind in (ds.HLL_4, ds.HLL_6, ds.HLL_8):
            hll = theirs(ds.hll_sketch(8, kind), range(size))
            yield from (hll.serialize_compact(), hll.serialize_updatable())
        yield theirs(ds.kll_ints_sketch(8), range(min(size, 7))).serialize()
        for make in (rds.Theta, rds.HyperLogLog, rds.Quantiles):
            yield ours(make(8), range(size)).to_bytes()


CELLS = list(cells_of_every_form())


def test_a_truncated_cell_is_refused():
    for cell in CELLS:
        for size in {*range(0, min(len(cell), 50), 3), len(cell) - 1, len(cell) - 8}:
            if cell[2] != 15 or size != 12:  # half of one double is one float
                with pytest.raises(rds.FormatError):
                    rds.from_bytes(cell[:size])


@settings(derandomize=True, deadline=None, max_examples=800, database=None)
@given(
    st.sampled_from(CELLS),
    st.lists(st.tuples(st.integers(0, 70), st.integers(0, 255)), min_size=1, max_size=3),
)
def test_damage_is_refused_or_leaves_a_sound_sketch_and_allocates_little(cell, changes):
    rds.from_bytes(cell)  # compiled before memory is traced
    damaged = bytearray(cell)
    for at, value in changes:
        damaged[at % len(cell)] = value
    sketch = None
    tracemalloc.start()
    with contextlib.suppress(rds.FormatError):
        sketch = rds.from_bytes(damaged)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 10 << 20
    if sketch is not None:
        assert rds.from_bytes(sketch.to_bytes()) == sketch
        assert type(sketch).__name__ in repr(sketch.merge(sketch))


def test_keys_that_are_sketches_are_refused_and_other_bytes_are_not():
    for cell in (*CELLS, ours(rds.MinHash(), [1]).to_bytes(), rds.BloomFilter(9).to_bytes()):
        with pytest.raises(rds.ParameterError, match="merge_agg"):
            rds.MinHash().update([None, cell])
    for key in (b"", b"RDS", bytes([2, 1, 7, 12, 0, 0, 0, 0]), bytes([1, 3, 3, *range(13)])):
        assert ours(rds.MinHash(), [key]).distinct_count().value == 1
