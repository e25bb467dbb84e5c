"""The compiled loops of the KLL sketch.

A payload is words of 8 bytes: n, the least and the greatest value, the number of levels, the size of each,
and then each level's ascending items. An item of level h stands for 2^h values.
"""

import numpy as np
from numpy import uint64 as u64

from rds_spark.core.arrays import Bytes, Floats, Longs, Mask
from rds_spark.core.hashing import mix
from rds_spark.core.intrinsics import copy_bytes, load16, load32, load64, signed, store16, store32, store64
from rds_spark.core.jit import kernel

SIZES = 32  # where the sizes of the levels start
MAX_LEVELS = 63
MIN_WIDTH = 8
FAMILY = 15
GUESS, FLOATS, INTEGERS, UNCLEAR, DAMAGED = range(5)
_EMPTY, _SINGLE = 1, 4
_OFFSETS = 20  # where a cell's offsets of the levels start


@kernel
def _item(data: Bytes, at: int) -> float:
    return u64(load64(data, at)).view(np.float64)


@kernel
def _word(data: Bytes, at: int) -> int:
    return signed(load64(data, at))


@kernel
def _width(k: int, depth: int) -> int:
    """Return the capacity of the level `depth` below the top: k (2/3)^depth, rounded, and at least 8."""
    return MIN_WIDTH if depth > 24 else max(MIN_WIDTH, ((2 * k << depth) // 3**depth + 1) >> 1)


@kernel
def _capacity(k: int, levels: int) -> int:
    total = 0
    for depth in range(levels):
        total += _width(k, depth)
    return total


@kernel
def sort_short_runs(numbers: Floats, starts: Longs, ends: Longs) -> None:
    for run in range(len(starts)):
        for done in range(starts[run] + 1, ends[run]):
            number, at = numbers[done], done
            while at > starts[run] and numbers[at - 1] > number:
                numbers[at] = numbers[at - 1]
                at -= 1
            numbers[at] = number


@kernel
def are_valid(data: Bytes, starts: Longs, ends: Longs) -> Mask:
    valid = np.empty(len(starts), np.bool_)
    for row in range(len(starts)):
        start, end = starts[row], ends[row]
        levels = _word(data, start + 24) if end - start > SIZES else 0
        at, left = start + SIZES + 8 * levels, _word(data, start) if levels else 0
        is_valid = 0 < levels <= MAX_LEVELS and at < end
        for level in range(levels * is_valid):
            size, previous = _word(data, start + SIZES + 8 * level), _item(data, start + 8)
            if not 0 <= size <= min((end - at) // 8, left >> level) or (level == levels - 1 and not size):
                is_valid = False
                break
            for _ in range(size):
                is_valid &= previous <= _item(data, at)
                previous, at = _item(data, at), at + 8
            is_valid &= previous <= _item(data, start + 16)
            left -= size << level
        valid[row] = start == end or (is_valid and at == end and left == 0)
    return valid


@kernel
def _merge(left: Floats, right: Floats, out: Floats) -> int:
    a, b = 0, 0
    while a < len(left) and b < len(right):
        x, y = left[u64(a)], right[u64(b)]
        out[u64(a + b)] = min(x, y)
        a, b = a + (x <= y), b + (x > y)
    for rest in range(a, len(left)):
        out[u64(rest + b)] = left[u64(rest)]
    for rest in range(b, len(right)):
        out[u64(len(left) + rest)] = right[u64(rest)]
    return len(left) + len(right)


@kernel
def _absorb(k: int, n: int, ours: Floats, sizes: Longs, theirs: Floats, others: Longs, room: Floats) -> None:
    """Merge level by level into `ours`. While the items outnumber the capacity, compact each full level.

    Compacting promotes every other item. The coin that picks them is a hash of n and of the level.
    """
    levels, total = 1, 0
    for level in range(MAX_LEVELS):
        total += sizes[level] + others[level]
        levels = level + 1 if sizes[level] + others[level] else levels
    both, carried, result = room[0], room[1], room[2]
    a, b, carry, written, level, capacity = 0, 0, 0, 0, 0, _capacity(k, levels)
    while level < levels:
        held = _merge(ours[a : a + sizes[level]], theirs[b : b + others[level]], both)
        size = _merge(both[:held], carried[:carry], result[written:])
        a, b, carry = a + sizes[level], b + others[level], 0
        if total > capacity and size >= _width(k, levels - 1 - level):
            middle = np.float64(result[written + size // 2]).view(np.uint64)
            coin = signed(mix(mix(middle + u64(level)) + u64(n)) >> u64(63))
            odd = size % 2
            carry, total, size = size // 2, total - size // 2, odd
            for number in range(carry):
                carried[u64(number)] = result[u64(written + odd + coin + 2 * number)]
            if level == levels - 1:
                capacity, levels = capacity + _width(k, levels), levels + 1
        sizes[level], written, level = size, written + size, level + 1
    for number in range(written):
        ours[number] = result[number]


@kernel
def fold_groups(
    k: int,
    numbers: Floats,
    row_offsets: Longs,
    data: Bytes,
    starts: Longs,
    ends: Longs,
    payload_offsets: Longs,
    room: Floats,
    out: Floats,
) -> Longs:
    """Write each group's sketch of its payloads and its sorted run. `room` is five rows of scratch."""
    offsets, words = np.zeros(len(row_offsets), np.int64), out.view(np.int64)
    sizes, others = np.zeros(MAX_LEVELS + 1, np.int64), np.zeros(MAX_LEVELS + 1, np.int64)
    ours, loaded = room[3], room[4]
    for group in range(len(row_offsets) - 1):
        n, least, greatest, last = 0, np.inf, -np.inf, payload_offsets[group + 1]
        sizes[:] = 0
        for stored in range(payload_offsets[group], last + 1):  # the stored sketches, and then the run
            others[:] = 0
            if stored < last and ends[stored] > starts[stored]:
                start, levels = starts[stored], _word(data, starts[stored] + 24)
                items = start + SIZES + 8 * levels
                copy_bytes(others, 0, data, start + SIZES, 8 * levels)
                copy_bytes(loaded, 0, data, items, ends[stored] - items)
                theirs, n = loaded, n + _word(data, start)
                least, greatest = min(least, _item(data, start + 8)), max(greatest, _item(data, start + 16))
            elif stored == last and row_offsets[group + 1] > row_offsets[group]:
                theirs = numbers[row_offsets[group] : row_offsets[group + 1]]
                others[0], n = len(theirs), n + len(theirs)
                least, greatest = min(least, theirs[0]), max(greatest, theirs[-1])
            else:
                continue
            _absorb(k, n, ours, sizes, theirs, others, room)
        at, levels, held = offsets[group] // 8, 0, 0
        for level in range(MAX_LEVELS):
            levels, held = level + 1 if sizes[level] else levels, held + sizes[level]
        if n:
            words[at], out[at + 1], out[at + 2], words[at + 3] = n, least, greatest, levels
            copy_bytes(out, at + 4, sizes, 0, 8 * levels)
            copy_bytes(out, at + 4 + levels, ours, 0, 8 * held)
            at += 4 + levels + held
        offsets[group + 1] = 8 * at
    return offsets


@kernel
def _sorted_view(data: Bytes, start: int, items: Floats, weights: Longs) -> int:
    """Merge the levels, from the back, into ascending items with their cumulative weights."""
    levels, count = _word(data, start + 24), 0
    at = start + SIZES + 8 * levels
    for level in range(levels):
        size = _word(data, start + SIZES + 8 * level)
        a = count - 1
        for b in range(size - 1, -1, -1):
            item = _item(data, at + 8 * b)
            while a >= 0 and items[a] > item:
                items[a + b + 1], weights[a + b + 1] = items[a], weights[a]
                a -= 1
            items[a + b + 1], weights[a + b + 1] = item, 1 << level
        count, at = count + size, at + 8 * size
    for number in range(1, count):
        weights[number] += weights[number - 1]
    return count


@kernel
def look_up(data: Bytes, starts: Longs, ends: Longs, asked: Floats, by_rank: bool) -> Floats:
    """Return the weight up to each asked value; or, `by_rank`, the least value with that weight up to it."""
    answers, room = np.empty(asked.shape), 0
    for row in range(len(starts)):
        room = max(room, (ends[row] - starts[row]) // 8)
    items, weights, count, viewed = np.empty(room), np.empty(room, np.int64), 0, -1
    for row in range(len(starts)):
        start = starts[row]
        if start < ends[row] and start != viewed:
            count, viewed = _sorted_view(data, start, items, weights), start
        for column in range(asked.shape[1]):
            x, low, high = asked[row, column], 0, count
            while low < high:
                middle = (low + high) // 2
                is_before = weights[middle] < x if by_rank else items[middle] <= x
                low, high = (middle + 1, high) if is_before else (low, middle)
            if start == ends[row] or x != x:
                answer = np.nan
            elif not by_rank:
                answer = max(weights[low - 1] if low else 0, 1 if x >= _item(data, start + 8) else 0)
                answer = min(answer, weights[count - 1] - (x < _item(data, start + 16)))
            elif x >= weights[count - 1]:
                answer = _item(data, start + 16)
            else:
                answer = _item(data, start + 8) if x <= 1 else items[low]
            answers[row, column] = answer
    return answers


@kernel
def _cell_item(data: Bytes, at: int, width: int, as_integer: bool) -> float:
    if width == 8:
        return float(_word(data, at)) if as_integer else _item(data, at)
    bits = np.uint32(load32(data, at))
    return float(np.int32(bits)) if as_integer else float(bits.view(np.float32))


@kernel
def _are_between_extremes(data: Bytes, start: int, end: int, width: int, as_integer: bool) -> bool:
    """The first two items are the least and the greatest, unless one is alone."""
    least = _cell_item(data, start, width, as_integer)
    greatest = _cell_item(data, min(start + width, end - width), width, as_integer)
    are_between = True
    for at in range(start, end, width):
        are_between &= least <= _cell_item(data, at, width, as_integer) <= greatest
    return are_between


@kernel
def _guess(data: Bytes, start: int, end: int, width: int) -> int:
    """Tell floats from integers. Two negative items are in order as only one of these.

    Otherwise only the magnitudes tell. Small integers are subnormal as floats, and ordinary doubles are longs
    from 4e18 to 5.2e18. Ordinary floats of four bytes are ints around 1e9, which are as common.
    """
    if not _are_between_extremes(data, start, end, width, False):
        return INTEGERS
    if not _are_between_extremes(data, start, end, width, True):
        return FLOATS
    smallest, largest = np.inf, 0.0
    for at in range(start, end, width):
        size = abs(_cell_item(data, at, width, False))
        if 0 < size < np.inf:
            smallest, largest = min(smallest, size), max(largest, size)
    if largest == 0:
        return FLOATS
    if largest < (2.0**-1022 if width == 8 else 2.0**-126):
        return INTEGERS
    is_near_2_62 = 2 - 1e-6 < smallest < largest < 2 + 1e-6  # the long 2^62 is the double 2
    is_ordinary = width == 8 and smallest >= 2.0**-128 and largest <= 2.0**128 and not is_near_2_62
    return FLOATS if is_ordinary else UNCLEAR


@kernel
def read_cells(
    data: Bytes, starts: Longs, ends: Longs, item_type: int, out: Floats
) -> tuple[Longs, Longs, Longs]:
    """Return each cell's k and type of items, and the offsets of the payloads, with level 0 unsorted."""
    ks, types = np.zeros(len(starts), np.int64), np.zeros(len(starts), np.int64)
    offsets, words = np.zeros(len(starts) + 1, np.int64), out.view(np.int64)
    for row in range(len(starts)):
        start, end, at = starts[row], ends[row], offsets[row] // 8
        types[row], offsets[row + 1] = DAMAGED, offsets[row]
        if end - start < 8 or data[start + 2] != FAMILY or data[start + 6] != MIN_WIDTH:
            continue
        k, form = signed(load16(data, start + 4)), signed(load16(data, start))
        flags = data[start + 3] & (_EMPTY | _SINGLE)
        ks[row], levels, held, body = k, 1, 1, start + 8
        if form == 0x0102 and flags == _EMPTY and end == body:
            types[row] = FLOATS
            continue
        if form == 0x0105 and flags == 0 and end - start > _OFFSETS:
            ks[row], levels = min(k, signed(load16(data, start + 16))), signed(data[start + 18])
            body = start + _OFFSETS + 4 * levels
            if not 0 < levels <= MAX_LEVELS or body > end:
                continue
            held = _capacity(k, levels) - signed(load32(data, start + _OFFSETS))
            count = held + 2
        elif form == 0x0202 and flags == _SINGLE:
            count = 1
        else:
            continue
        if held < 1 or (end - body != 4 * count and end - body != 8 * count):
            continue
        width = (end - body) // count
        types[row] = item_type or (FLOATS if data[start + 7] else _guess(data, body, end, width))
        words[at], words[at + 3], top = 1 if count == 1 else _word(data, start + 8), levels, held
        for level in range(levels - 1, -1, -1):
            place = start + _OFFSETS
            bottom = signed(load32(data, place + 4 * level)) - signed(load32(data, place)) if level else 0
            words[at + 4 + level], top = top - bottom, bottom
        for number in range(held + 2):
            item = _cell_item(data, body + width * number * (count > 1), width, types[row] == INTEGERS)
            out[at + number + (1 if number < 2 else 2 + levels)] = item
        if 0 <= words[at + 4] <= held:
            offsets[row + 1] = 8 * (at + 4 + levels + held)
        else:
            types[row] = DAMAGED
    return ks, types, offsets


@kernel
def write_cells(k: int, data: Bytes, starts: Longs, ends: Longs, out: Bytes) -> Longs:
    """Write compact sketches of doubles. The spare byte 7 marks those that `_guess` takes for no doubles."""
    offsets = np.zeros(len(starts) + 1, np.int64)
    for row in range(len(starts)):
        start, end, at = starts[row], ends[row], offsets[row]
        n = _word(data, start) if end > start else 0
        form = 0x0105 if n > 1 else 0x0202 | _SINGLE << 24 if n else 0x0102 | _EMPTY << 24
        store64(out, at, form | FAMILY << 16 | k << 32 | MIN_WIDTH << 48)
        if n < 2:
            copy_bytes(out, at + 8, data, start + 8, 8 * n)
            offsets[row + 1] = at + 8 + 8 * n
            out[at + 7] = n > 0 and _guess(out, at + 8, at + 16, 8) != FLOATS
            continue
        levels = _word(data, start + 24)
        items, body = start + SIZES + 8 * levels, at + _OFFSETS + 4 * levels
        store64(out, at + 8, n)
        store16(out, at + 16, k)
        store16(out, at + 18, levels)
        offset = _capacity(k, levels) - (end - items) // 8  # the items end where a full sketch would
        for level in range(levels):
            store32(out, at + _OFFSETS + 4 * level, offset)
            offset += _word(data, start + SIZES + 8 * level)
        copy_bytes(out, body, data, start + 8, 16)
        copy_bytes(out, body + 16, data, items, end - items)
        offsets[row + 1] = body + 16 + end - items
        out[at + 7] = _guess(out, body, offsets[row + 1], 8) != FLOATS
    return offsets
