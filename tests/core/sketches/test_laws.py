"""The laws that every sketch obeys."""

import pickle

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import rds_spark as rds
from rds_spark.core.buffers import offsets_of
from rds_spark.core.keys import as_keys
from rds_spark.core.sketches.column import build_groups, contains, merge_groups
from rds_spark.core.sketches.layout import Additions, Header

seeded = settings(derandomize=True, deadline=None, max_examples=40, database=None)
key_lists = st.lists(st.one_of(st.none(), st.integers(0, 150)), max_size=80)

# Frequent items obey the laws to the byte while they are exact; test_frequent_items.py covers the rest.
KINDS = {
    "bloom": lambda **options: rds.BloomFilter(300, 1e-4, **options),
    "count_min": lambda **options: rds.CountMinSketch(0.05, **options),
    "minhash": lambda **options: rds.MinHash(16, **options),
    "frequent": lambda: rds.FrequentItems(0.005),
    "theta": lambda: rds.Theta(4),
    "hll": lambda: rds.HyperLogLog(8),
}
every_kind = pytest.mark.parametrize("make", KINDS.values(), ids=KINDS)


def of(make, keys):
    sketch = make()
    sketch.update(keys)
    return sketch


@every_kind
@seeded
@given(key_lists, key_lists, key_lists)
def test_merge_is_a_commutative_monoid_that_equals_adding_all_keys(make, x, y, z):
    a, b, c = (of(make, keys) for keys in (x, y, z))
    before = a.to_bytes()
    expected = of(make, z[::-1] + x + y).to_bytes()
    assert a.merge(b).merge(c).to_bytes() == a.merge(b.merge(c)).to_bytes() == expected
    assert c.merge(b).merge(a).to_bytes() == expected
    assert a.merge(make()).to_bytes() == make().merge(a).to_bytes() == a.to_bytes() == before


@every_kind
@seeded
@given(key_lists, key_lists)
def test_a_stored_sketch_goes_on_as_the_original_would(make, x, y):
    for restored in (rds.from_bytes(of(make, x).to_bytes()), pickle.loads(pickle.dumps(of(make, x)))):
        restored.update(y)
        assert restored == of(make, x + y)


@pytest.mark.parametrize(
    "make",
    [*KINDS.values(), lambda: rds.BloomFilter(100_000), rds.CountMinSketch, rds.MinHash],
    ids=[*KINDS, "large bloom", "large count_min", "large minhash"],
)
def test_many_groups_at_once_equal_each_on_its_own(make):
    rng, layout = np.random.default_rng(0), make().layout
    distinct = 150 if layout.max_bytes < 20_000 else 30_000
    groups = [rng.integers(0, distinct, size) for size in (0, 1, 30_000, 3, 0, 700, 9000, 40)]
    encoded, offsets = (
        layout.encode(as_keys(np.concatenate(groups))),
        offsets_of(np.array(list(map(len, groups)))),
    )
    none = pa.array([], pa.binary()), offsets_of(np.zeros(len(groups), np.int64))
    built = build_groups(Header(layout, ("long",)), Additions.of(encoded, offsets=offsets), *none, final=True)
    assert built.to_pylist() == [of(make, keys).to_bytes() for keys in groups]
    pairs = merge_groups(built, offsets_of(np.full(4, 2)), final=True)
    assert pairs.to_pylist() == [
        of(make, np.concatenate(groups[at : at + 2])).to_bytes() for at in (0, 2, 4, 6)
    ]


@every_kind
def test_a_long_update_equals_its_parts(make):
    keys = [None if i % 1000 == 0 else i // 1000 for i in range(140_000)]
    assert of(make, pa.array(keys)) == of(make, keys[:60_000]).merge(of(make, keys[60_000:120_000])).merge(
        of(make, keys[120_000:])
    )


def test_groups_may_hold_different_kinds_but_one_group_may_not():
    stored = [of(KINDS["bloom"], [1]).to_bytes(), None, of(KINDS["minhash"], ["a"]).to_bytes()]
    assert merge_groups(pa.array(stored), offsets_of(np.ones(3, np.int64)), final=True).to_pylist() == stored
    with pytest.raises(rds.IncompatibleError, match="Bloom filter with a MinHash"):
        merge_groups(pa.array(stored), offsets_of(np.array([3])), final=True)


@pytest.mark.parametrize("kind", ["bloom", "count_min", "minhash"])
def test_only_equal_seeds_merge(kind):
    make = KINDS[kind]
    with pytest.raises(rds.IncompatibleError, match=r"seeds \(1 and 2\)"):
        make(seed=1).merge(make(seed=2))
    assert of(lambda: make(seed=7), [1]).merge(make(seed=7)) == of(lambda: make(seed=7), [1])


@every_kind
def test_key_types_never_mix_and_a_refused_update_changes_nothing(make):
    longs = of(make, [1])
    with pytest.raises(rds.IncompatibleError, match=r"long keys .* string keys"):
        longs.merge(of(make, ["1"]))
    with pytest.raises(rds.IncompatibleError, match=r"long keys .* double keys"):
        longs.update([1.0])
    assert longs == of(make, [1])


@every_kind
def test_a_sketch_shows_itself_and_keeps_its_keys_text(make):
    sketch = of(make, ["<script>"])
    for shown in (repr(sketch), sketch._repr_html_()):
        assert all(word in shown for word in (type(sketch).__name__, "parameters", "size", "fill", "bound"))
    assert f"{len(sketch.to_bytes())} bytes" in repr(sketch)
    assert "<script>" not in sketch._repr_html_()


@pytest.mark.parametrize(
    "new",
    [
        lambda: rds.BloomFilter(999),
        lambda: rds.CountMinSketch(0.01),
        lambda: rds.MinHash(16),
        lambda: rds.Theta(4),
        lambda: rds.HyperLogLog(8),
        lambda: rds.FrequentItems(0.1),
    ],
)
def test_a_sketch_contains_those_of_its_parts_alone(new):
    def of(keys):
        sketch = new()
        sketch.update(keys)
        return sketch.to_bytes()

    part, others = [*range(100)] + [7] * 100, [*range(100, 400)]
    assert contains(of(others + part), of(part))
    assert contains(of(part), of([]))
    assert not contains(of(others), of(part))
    assert not contains(of(["a"] * 500), of(part))
    assert not contains(None, of(part))
    assert not contains(of([]), of(part))
    assert contains(of(part), of(part + part)) == (
        not isinstance(new(), rds.CountMinSketch | rds.FrequentItems)
    )
