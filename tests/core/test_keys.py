import datetime as dt
import struct
from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import xxhash
from hypothesis import given, settings
from hypothesis import strategies as st

import rds_spark as rds
from rds_spark.core.keys import as_keys
from rds_spark.core.sketches.items import decode_item, encode_items

seeded = settings(derandomize=True, deadline=None, max_examples=60, database=None)


def hashes(keys):
    return [None if x is None else x % 2**64 for x in as_keys(keys).hashed().to_pylist()]


def reference(data):
    return xxhash.xxh64_intdigest(data, 42)


def test_bytes_of_every_length_hash_as_the_reference_does():
    keys = [bytes(range(7, 7 + size)) for size in range(130)]
    assert hashes(keys) == [reference(key) for key in keys]


@seeded
@given(st.lists(st.integers(-(2**63), 2**63 - 1), min_size=1))
def test_longs_hash_as_the_reference_does(keys):
    assert hashes(keys) == [reference(struct.pack("<q", key)) for key in keys]


@pytest.mark.parametrize(
    "form",
    [
        lambda keys: pa.array(keys),
        lambda keys: pa.array([None, *keys, None])[1:-1],
        lambda keys: pa.chunked_array([pa.array(keys)[:1], pa.array(keys)[1:]]),
        lambda keys: pa.array(keys).dictionary_encode(),
        lambda keys: pd.Series(keys, dtype=object),
        lambda keys: pd.Series(keys, dtype=object).astype("category"),
        lambda keys: np.array(keys, object),
        lambda keys: (key for key in keys),
        lambda keys: [(key,) for key in keys],
    ],
)
@pytest.mark.parametrize("keys", [[5, None, 2**53 + 1, 5], ["a", None, "", "a"]])
def test_the_container_does_not_matter(form, keys):
    assert hashes(form(keys)) == hashes(keys)


@pytest.mark.parametrize("last", [None, -1, 2**63 - 1, 0.5, "", "東京" * 10**6], ids=lambda x: repr(x)[:9])
def test_a_long_list_reads_as_arrow_would_read_it(last):
    keys = [*(map(str, range(20_000)) if isinstance(last, str) else range(-5, 20_000)), last]
    for listed in (keys, [*keys, None]):
        assert hashes(listed) == hashes(pa.array(listed))
    with pytest.raises(rds.DataError):
        as_keys([*keys, 2**64])


def test_widths_and_units_do_not_matter():
    assert hashes(np.array([7], np.uint8)) == hashes(np.array([7, 0], np.int32)[::2]) == hashes([7])
    assert hashes(np.array([1.5, -0.0, -np.nan], np.float32)) == hashes([1.5, 0.0, float("nan")])
    moment = dt.datetime(1969, 5, 6, 7, 8, 9)
    assert hashes(np.array([moment], "M8[ns]")) == hashes(np.array([moment], "M8[s]")) == hashes([moment])
    noon = dt.datetime(2020, 1, 1, 12, tzinfo=dt.timezone.utc)
    assert hashes([noon]) == hashes([noon.astimezone(dt.timezone(dt.timedelta(hours=9)))])


@seeded
@given(st.integers(-(10**28) + 1, 10**28 - 1), st.integers(0, 10), st.integers(0, 10))
def test_a_decimal_is_its_value_whatever_its_scale(digits, scale, extra):
    value = Decimal(f"{digits}E-{scale}")
    narrow, wide = (pa.array([value], pa.decimal128(38, x)) for x in (scale, scale + extra))
    assert hashes(narrow) == hashes(wide) != hashes([Decimal(f"{digits + 1}E-{scale}")])
    assert decode_item(encode_items(as_keys(wide))[0].as_py(), ("decimal",)) == value


def test_parts_of_a_key_keep_their_places():
    keys = [(None, "a"), ("a", None), ("a", "a"), ("", "aa"), ("aa", ""), (None, None)]
    assert len(set(hashes(keys)) - {None}) == len(keys)
    assert hashes(pd.DataFrame(keys)) == hashes(keys)
    assert hashes([("a", "b"), None])[1] is None


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ([1, "a"], "one type"),
        ([2**64], "fit in a long"),
        (np.array([2**63], np.uint64), "do not fit"),
        ({"a": 5}, "mapping"),
        ([[1, 2]], "cannot be of type list"),
        ([(1, 2), (1,)], "tuple of 2"),
        (np.zeros((2, 2)), "1-dimensional"),
    ],
)
def test_what_is_no_key_is_refused(keys, message):
    with pytest.raises(rds.RdsError, match=message):
        rds.MinHash().update(keys)
