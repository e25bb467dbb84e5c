"""Grouping arrays of integers: dense codes, counting sort, and runs."""

from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from rds_spark.core.arrays import Ints, Longs, Mask
from rds_spark.core.buffers import frozen, offsets_of, values
from rds_spark.core.sorting import order_by_code


def factorize(numbers: Longs) -> tuple[Longs, Ints]:
    """As ``np.unique(numbers, return_inverse=True)``, by hashing: only the distinct numbers are sorted."""
    encoded = pa.array(np.ascontiguousarray(numbers)).dictionary_encode()
    distinct = values(encoded.dictionary, np.int64)
    order, places = np.argsort(distinct), np.empty(len(distinct), np.int32)
    places[order] = np.arange(len(distinct), dtype=np.int32)
    return distinct[order], places[values(encoded.indices, np.int32)]


def grouped(codes: Ints, count: int) -> tuple[Ints, Longs]:
    """Counting sort: return the stable order by code, and the count + 1 bounds of the codes in it."""
    bounds = offsets_of(np.bincount(codes, minlength=count))
    return order_by_code(frozen(codes), bounds), bounds


def run_starts(numbers: NDArray[Any]) -> Mask:
    """Mark each number that differs from the one before it."""
    starts = np.ones(len(numbers), np.bool_)
    starts[1:] = numbers[1:] != numbers[:-1]
    return starts
