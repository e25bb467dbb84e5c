"""The compiled loops of Count-Min.

Rows hash as those of Spark's ``count_min_sketch`` do, so that over the keys' hashes the JVM builds the
same table, and no row has to reach Python.
"""

import functools

import numpy as np
from numpy import uint64 as u64
from numpy.typing import NDArray

from rds_spark.core.arrays import Bytes, Longs, Words
from rds_spark.core.jit import kernel
from rds_spark.core.sketches.cell_table_kernels import entry, form

_LOW_31 = u64(2**31 - 1)
_TILE = 8192  # keys that go through one row of the table before the next, while that row is in cache


@functools.lru_cache(maxsize=256)
def multipliers(seed: int, depth: int) -> Words:
    """Return the first draws of ``new java.util.Random((int) seed).nextInt(Integer.MAX_VALUE)``."""
    state = (seed - 2**32 * (seed >= 2**31)) ^ 0x5DEECE66D
    drawn: list[int] = []
    while len(drawn) < depth:
        state = (state * 0x5DEECE66D + 11) % 2**48
        if state >> 17 < 2**31 - 1:
            drawn.append(state >> 17)
    return np.array(drawn, u64)


@kernel
def _place(hashes: Words, multiplier: u64, width: int, row: int, indexes: NDArray[np.uint32]) -> None:
    """Find each key's cell in one row. The modulo is by a precomputed reciprocal, exact below 2^31."""
    shift = u64(31)
    while 1 << (np.int64(shift) - 31) < width:
        shift += u64(1)
    inverse = ((u64(1) << shift) + u64(width - 1)) // u64(width)
    for key in range(len(hashes)):
        product = hashes[key] * multiplier
        folded = (product + (product >> u64(32))) & _LOW_31
        indexes[key] = u64(row * width) + folded - ((folded * inverse) >> shift) * u64(width)


@kernel
def insert(table: Words, hashes: Words, weights: Longs, factors: Words) -> None:
    indexes = np.empty(_TILE, np.uint32)
    for start in range(0, len(hashes), _TILE):
        tile = hashes[start : start + _TILE]
        for row in range(len(factors)):
            _place(tile, factors[row], len(table) // len(factors), row, indexes)
            if len(weights):
                for key in range(len(tile)):
                    table[indexes[key]] += u64(weights[start + key])
            else:
                for key in range(len(tile)):
                    table[indexes[key]] += u64(1)


@kernel
def positions(hashes: Words, factors: Words, width: int) -> NDArray[np.uint32]:
    """Return each key's cell in each row, as depth x keys."""
    indexes = np.empty((len(factors), len(hashes)), np.uint32)
    for row in range(len(factors)):
        _place(hashes, factors[row], width, row, indexes[row])
    return indexes


@kernel
def totals(data: Bytes, starts: Longs, ends: Longs, width: int, depth: int) -> Longs:
    """Return each payload's total weight, which is the sum of any row; -1 if rows differ or overflow."""
    result = np.zeros(len(starts), np.int64)
    for stored in range(len(starts)):
        cell_width, count, is_dense = form(data, starts[stored], ends[stored], width * depth)
        number = 0
        for row in range(depth):
            total, seen = u64(0), u64(0)
            while number < count:
                index, value = entry(data, starts[stored], cell_width, count, is_dense, number)
                if index >= (row + 1) * width:
                    break
                total += value
                seen |= value | total
                number += 1
            if seen >> u64(63) or (row and np.int64(total) != result[stored]):
                result[stored] = -1
                break
            result[stored] = total
    return result
