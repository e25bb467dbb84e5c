"""Exact sums by group."""

import numpy as np
import pyarrow as pa
from numpy import uint64 as u64

from rds_spark.core.arrays import Longs, Words
from rds_spark.core.buffers import bitmap, run_sums, validity, values
from rds_spark.core.jit import kernel
from rds_spark.errors import LimitError


def sum_groups(numbers: pa.Array, offsets: Longs) -> pa.Array:
    """Sum each run of doubles, or of 128-bit decimals. As in SQL, a run without a number gives null."""
    valid = validity(numbers)
    is_empty = (np.diff(offsets) if valid is None else run_sums(valid, offsets)) == 0
    if valid is not None:
        numbers = numbers.fill_null(pa.scalar(0, numbers.type))
    if pa.types.is_floating(numbers.type):
        with np.errstate(all="ignore"):
            return pa.array(run_sums(values(numbers, np.float64), offsets, np.float64), mask=is_empty)
    sums = np.zeros(2 * len(is_empty), u64)
    if not _add_wide(values(numbers, u64), offsets, sums):
        raise LimitError("A sum has more than 38 digits. Cast the column to double.")
    return pa.Array.from_buffers(numbers.type, len(is_empty), [bitmap(~is_empty), pa.py_buffer(sums)])


@kernel
def _add_wide(words: Words, offsets: Longs, sums: Words) -> bool:
    """Add 128-bit integers, and return False if a sum overflows."""
    overflow = u64(0)
    for group in range(len(offsets) - 1):
        low, high = u64(0), u64(0)
        for row in range(offsets[group], offsets[group + 1]):
            low += words[2 * row]
            after = high + words[2 * row + 1] + u64(low < words[2 * row])
            overflow |= (after ^ high) & (after ^ words[2 * row + 1])
            high = after
        sums[2 * group], sums[2 * group + 1] = low, high
    return overflow >> u64(63) == 0
