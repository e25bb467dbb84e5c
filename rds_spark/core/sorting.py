"""Sorting inside kernels. Numba's own sort takes seconds to compile, and allocates on every call."""

import numpy as np

from rds_spark.core.arrays import Ints, Longs
from rds_spark.core.jit import kernel


@kernel
def sort_in_place(numbers: Longs) -> None:
    """Bucket sort, then insertion sort, of non-negative numbers: linear for uniform ones, such as hashes."""
    count = len(numbers)
    if count > 24:
        union, shift = 0, 0
        for number in numbers:
            union |= number
        while union >> shift >= 2 * count:
            shift += 1
        ends = np.zeros((union >> shift) + 2, np.int64)
        unsorted = numbers.copy()
        for number in unsorted:
            ends[(number >> shift) + 1] += 1
        for bucket in range(1, len(ends)):
            ends[bucket] += ends[bucket - 1]
        for number in unsorted:
            numbers[ends[number >> shift]] = number
            ends[number >> shift] += 1
    for done in range(1, count):
        number, at = numbers[done], done
        while at and numbers[at - 1] > number:
            numbers[at] = numbers[at - 1]
            at -= 1
        numbers[at] = number


def order_by_code(codes: Ints, offsets: Longs) -> Ints:
    """Counting sort: the stable order that puts the rows with code c at ``offsets[c]:offsets[c + 1]``."""
    order = np.empty(len(codes), np.int32)
    _deal(codes, offsets.copy(), order)
    return order


@kernel
def _deal(codes: Ints, next_place: Longs, order: Ints) -> None:
    for row in range(len(codes)):
        order[next_place[codes[row]]] = row
        next_place[codes[row]] += 1
