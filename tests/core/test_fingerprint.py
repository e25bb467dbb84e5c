"""The checksum by which two passes are known to have read the same rows."""

import datetime
from decimal import Decimal

import pyarrow as pa
import pytest

from rds_spark.core.fingerprint import fingerprint

COLUMNS = [
    pa.array([1.5, -1.5, 0.0, None]),
    pa.array([1, 2, 0, None], pa.int16()),
    pa.array([True, False, None]),
    pa.array(["a", "b", "", None]),
    pa.array([b"a", b"a\0", b"", None], pa.large_binary()),
    pa.array([Decimal(1), Decimal(2**64 + 1), Decimal(0), None]),
    pa.array([datetime.date(2024, 1, 1), datetime.date(1970, 1, 1), None]),
    pa.array([[1.0, 2.0], [2.0, 1.0], [-1.0, -2.0], [0.0], [None], [], None]),
    pa.array([["a", "b"], ["ab"], ["ab", ""], None], pa.large_list(pa.string())),
    pa.array([{"a": 1, "b": [2]}, {"a": 2, "b": [1]}, {"a": None, "b": None}, None]),
    pa.array([[("a", 1)], [("a", 2)], [], None], pa.map_(pa.string(), pa.int32())),
]


def of(*columns):
    return fingerprint(pa.RecordBatch.from_arrays(list(columns), [str(at) for at in range(len(columns))]))


@pytest.mark.parametrize("column", COLUMNS, ids=lambda it: str(it.type))
def test_values_matter_and_neither_order_nor_batches_do(column):
    singles = [of(column[at : at + 1]) for at in range(len(column))]
    assert len(set(singles)) == len(column)
    assert sum(singles) % 2**64 == of(column) == of(column[::-1])


def test_values_paired_otherwise_are_other_rows():
    x = pa.array([1.0, 2.0])
    assert of(x, x) != of(x, x[::-1])
