"""The payload of a table of 64-bit cells: a width byte, then every cell or only those that are not zero.

The stored form is the smallest: the narrowest width that holds the largest cell, and sparse (ascending
32-bit indexes, then values) while that is shorter than dense. The length tells the two apart.
"""

import numpy as np
from numpy import uint64 as u64
from numpy.typing import NDArray

from rds_spark.core.arrays import Bytes, Longs, Words
from rds_spark.core.intrinsics import load8, load16, load32, load64, signed, store8, store16, store32, store64
from rds_spark.core.jit import kernel
from rds_spark.core.sorting import sort_in_place


@kernel(inline="always")
def form(data: Bytes, start: int, end: int, cells: int) -> tuple[int, int, bool]:
    """Return a payload's cell width, its number of entries, and whether it is dense."""
    if end == start:
        return 1, 0, False
    width = int(data[start])
    is_dense = end - start - 1 == cells * width
    return width, cells if is_dense else (end - start - 1) // (4 + width), is_dense


@kernel(inline="always")
def _load(data: Bytes, at: int, width: int) -> u64:
    if width == 8:
        return load64(data, at)
    if width == 1:
        return load8(data, at)
    return load16(data, at) if width == 2 else load32(data, at)


@kernel(inline="always")
def entry(data: Bytes, start: int, width: int, count: int, is_dense: bool, number: int) -> tuple[int, u64]:
    """Return the index and the value of a payload's entry."""
    index = number if is_dense else signed(load32(data, start + 1 + 4 * number))
    return index, _load(data, start + 1 + (0 if is_dense else 4 * count) + width * number, width)


@kernel
def are_valid(data: Bytes, starts: Longs, ends: Longs, cells: int) -> bool:
    for row in range(len(starts)):
        start, size = starts[row], ends[row] - starts[row]
        width, count, is_dense = form(data, start, ends[row], cells)
        if width not in (1, 2, 4, 8):
            return False
        if size and not is_dense:
            if count == 0 or size != 1 + count * (4 + width):
                return False
            previous = -1
            for number in range(count):
                index = signed(load32(data, start + 1 + 4 * number))
                if not previous < index < cells:
                    return False
                previous = index
    return True


@kernel
def absorb(table: Words, data: Bytes, start: int, end: int, adds: bool) -> None:
    """Add a payload to the table, or else OR it in."""
    width, count, is_dense = form(data, start, end, len(table))
    if is_dense and width == 8 and not adds:  # a loop of its own, which LLVM vectorizes
        for index in range(count):
            table[index] |= load64(data, start + 1 + 8 * index)
        return
    for number in range(count):
        index, value = entry(data, start, width, count, is_dense, number)
        table[index] = table[index] + value if adds else table[index] | value


@kernel
def smallest_form(union_of_values: u64, count: int, cells: int) -> tuple[int, bool]:
    """Return the width, and whether dense is no longer than sparse."""
    width = 1
    while width < 8 and union_of_values >> u64(8 * width):
        width *= 2
    return width, count * (4 + width) >= cells * width


@kernel
def write(out: Bytes, at: int, table: Words, indexes: Longs) -> int:
    """Write the payload of a table whose nonzero cells are at the ascending `indexes`. Return its end."""
    count, union = len(indexes), u64(0)
    if count == 0:
        return at
    for index in indexes:
        union |= table[index]
    width, is_dense = smallest_form(union, count, len(table))
    out[at] = width
    at += 1
    if not is_dense:
        for index in indexes:
            store32(out, at, index)
            at += 4
    for number in range(len(table) if is_dense else count):
        value = table[number if is_dense else indexes[number]]
        if width == 8:
            store64(out, at, value)
        elif width == 1:
            store8(out, at, value)
        elif width == 2:
            store16(out, at, value)
        else:
            store32(out, at, value)
        at += width
    return at


@kernel
def fold_small_groups(
    table: Words,
    adds: bool,
    indexes: NDArray[np.uint32],
    values: Words,
    row_offsets: Longs,
    data: Bytes,
    starts: Longs,
    ends: Longs,
    payload_offsets: Longs,
    touched: Longs,
    out: Bytes,
) -> Longs:
    """Write each group's payload in time linear in its entries. `table` is a sparse accumulator."""
    offsets = np.zeros(len(row_offsets), np.int64)
    for group in range(len(row_offsets) - 1):
        used = 0
        for row in range(row_offsets[group], row_offsets[group + 1]):
            for part in range(indexes.shape[1]):
                used = _touch(table, adds, touched, used, signed(indexes[row, part]), values[row, part])
        for stored in range(payload_offsets[group], payload_offsets[group + 1]):
            width, count, is_dense = form(data, starts[stored], ends[stored], len(table))
            for number in range(count):
                index, value = entry(data, starts[stored], width, count, is_dense, number)
                used = _touch(table, adds, touched, used, index, value)
        sort_in_place(touched[:used])
        offsets[group + 1] = write(out, offsets[group], table, touched[:used])
        for index in touched[:used]:
            table[index] = 0
    return offsets


@kernel(inline="always")
def _touch(table: Words, adds: bool, touched: Longs, used: int, index: int, value: u64) -> int:
    before = table[index]
    table[index] = before + value if adds else before | value
    touched[used] = index
    return used + (before == 0 and value != 0)


@kernel
def look_up(data: Bytes, starts: Longs, ends: Longs, cells: int, indexes: NDArray[np.uint32]) -> Words:
    """Return the cells at each row's indexes, from that row's payload."""
    found = np.zeros(indexes.shape, u64)
    for row in range(len(starts)):
        width, count, is_dense = form(data, starts[row], ends[row], cells)
        for part in range(indexes.shape[1]):
            wanted = signed(indexes[row, part])
            low, high = (wanted, wanted + 1) if is_dense else (0, count)
            while low < high:
                middle = (low + high) // 2
                index, value = entry(data, starts[row], width, count, is_dense, middle)
                if index == wanted:
                    found[row, part] = value
                    break
                low, high = (middle + 1, high) if index < wanted else (low, middle)
    return found
