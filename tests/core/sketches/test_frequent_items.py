import collections
import datetime as dt
import functools
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pytest

import rds_spark as rds
from rds_spark.core.sketches.frequent_items import top_items


@pytest.mark.parametrize("seed", range(8))
@pytest.mark.parametrize("order", ["shuffled", "heavy first", "heavy last"])
def test_no_heavy_key_is_missed_and_every_count_is_bounded(seed, order):
    rng = np.random.default_rng(seed)
    keys = rng.zipf(1.2, 30_000)
    keys = {"shuffled": keys, "heavy first": np.sort(keys), "heavy last": np.sort(keys)[::-1]}[order]
    weights = rng.integers(0, 10 ** rng.integers(1, 9), len(keys))
    parts = []
    for rows in np.array_split(np.arange(len(keys)), 1 + 3 * seed):
        parts.append(rds.FrequentItems(0.01))
        parts[-1].update(keys[rows], weights[rows])
    frequent = rds.from_bytes(functools.reduce(rds.FrequentItems.merge, parts).to_bytes())
    exact, found = collections.Counter(), dict(frequent.top())
    for key, weight in zip(keys.tolist(), weights.tolist(), strict=True):
        exact[key] += weight
    assert frequent.error_bound < 0.01 * frequent.total == 0.01 * weights.sum()
    assert all(key in found for key, count in exact.items() if count > frequent.error_bound)
    assert all(count.lower <= exact[key] <= count.upper for key, count in found.items())
    assert len(found) <= 100


@pytest.mark.parametrize(
    "key",
    [
        -(2**63),
        0.1,
        Decimal("-12300.5"),
        "東京",
        "",
        b"\xff",
        False,
        dt.date(1969, 1, 2),
        dt.datetime(1969, 1, 2, 3, 4, 5, 6),
        dt.datetime(2020, 1, 2, tzinfo=dt.timezone.utc),
        ("JFK", None, 7, Decimal(100)),
    ],
)
def test_items_come_back_as_they_went_in(key):
    frequent = rds.FrequentItems()
    frequent.update([key, None, key])
    assert frequent.top() == [(key, (2, 2, 2))]


def test_the_callers_array_may_be_reused():
    frequent, keys = rds.FrequentItems(), np.zeros(3, np.int64)
    frequent.update(keys)
    keys[:] = 9
    assert frequent.top() == [(0, (3, 3, 3))]


def test_a_column_of_top_items_has_the_type_that_is_asked_for():
    def top(keys, item_type):
        sketch = rds.FrequentItems()
        sketch.update(keys)
        return top_items(sketch._header, sketch._slices, 1, item_type)[0][0]["item"].as_py()

    assert (top([300], pa.int32()), top([300], pa.string())) == (300, "300")
    assert top([(1, None)], pa.struct([("a", pa.int64()), ("b", pa.date32())])) == {"a": 1, "b": None}
    with pytest.raises(rds.IncompatibleError, match=r"long keys .* date keys"):
        top([300], pa.date32())
    with pytest.raises(rds.DataError, match="wider"):
        top([300], pa.int8())
