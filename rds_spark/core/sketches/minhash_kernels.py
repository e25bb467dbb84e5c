"""The compiled loops of the bottom-k sketch. A payload is a threshold, then the ascending hashes below it.

`top` is the threshold that keeps every hash: 2^62 for MinHash, and 2^63 - 1 for the theta sketch.
"""

import numpy as np
from numpy import uint64 as u64

from rds_spark.core.arrays import Bytes, Longs, Mask, Words
from rds_spark.core.hashing import mix
from rds_spark.core.intrinsics import load64, signed, store64
from rds_spark.core.jit import kernel
from rds_spark.core.sorting import sort_in_place

MINHASH_TOP = 2**62
KEEP_NONE, KEEP_BOTH, KEEP_LEFT = 0, 1, 2


@kernel(forceinline=True)
def _rank(key_hash: u64, salt: u64, top: int) -> int:
    return signed(mix(key_hash ^ salt) >> u64(2) if top == MINHASH_TOP else key_hash)


@kernel(forceinline=True)
def _word(data: Bytes, at: int) -> int:
    return signed(load64(data, at))


@kernel(forceinline=True)
def _threshold(data: Bytes, start: int, end: int, top: int) -> int:
    return _word(data, start) if end > start else top


@kernel
def are_valid(data: Bytes, starts: Longs, ends: Longs, k: int, top: int) -> Mask:
    valid = np.zeros(len(starts), np.bool_)
    for row in range(len(starts)):
        size = ends[row] - starts[row]
        if size % 8 or size > 8 * (k + 1):
            continue
        threshold, previous = _threshold(data, starts[row], ends[row], top), -1
        is_valid = 0 < threshold <= top and (size != 8 or threshold < top)
        for at in range(starts[row] + 8, ends[row], 8):
            is_valid &= previous < _word(data, at) < threshold
            previous = _word(data, at)
        valid[row] = is_valid
    return valid


@kernel
def candidates(hashes: Words, salt: u64, top: int, threshold: int) -> Words:
    """Return the keys' hashes that could still enter a sketch with this threshold."""
    kept, count = np.empty(len(hashes), u64), 0
    for key_hash in hashes:
        kept[count] = key_hash
        count += _rank(key_hash, salt, top) < threshold
    return kept[:count].copy()


@kernel(forceinline=True)
def enter(slots: Longs, mask: int, kept: Longs, count: int, rank: int) -> int:
    """Append `rank` unless the hash set holds it. A slot holds its rank plus one."""
    slot = rank & mask
    while slots[slot]:
        if slots[slot] == rank + 1:
            return count
        slot = (slot + 1) & mask
    slots[slot], kept[count] = rank + 1, rank
    return count + 1


@kernel
def fold_groups(
    k: int,
    salt: u64,
    top: int,
    hashes: Words,
    row_offsets: Longs,
    data: Bytes,
    starts: Longs,
    ends: Longs,
    payload_offsets: Longs,
    entries: Longs,
    out: Bytes,
) -> Longs:
    """Write each group's k smallest hashes, below the next smallest. `entries` bounds each group's input.

    The longest stored sketch is in order already. All else is sorted through a hash set, and merged with it.
    """
    room = 2
    for offered in entries:
        room = max(room, min(offered, 2 * k) + 2)
    kept, slots = np.empty(room, np.int64), np.zeros(8 * room, np.int64)
    offsets = np.zeros(len(row_offsets), np.int64)
    for group in range(len(entries)):
        mask = 3  # a small group uses only the start of the set, which stays in cache
        while mask < 4 * min(entries[group], room) - 1:
            mask = 2 * mask + 1
        first, last = payload_offsets[group], payload_offsets[group + 1]
        threshold, count, longest, base, base_end = top, 0, -1, 0, 0
        for stored in range(first, last):
            threshold = min(threshold, _threshold(data, starts[stored], ends[stored], top))
            if ends[stored] - starts[stored] - 8 > base_end - base:
                longest, base, base_end = stored, starts[stored] + 8, ends[stored]
        for stored in range(first, last + 1):  # the stored sketches, and after them the keys
            is_stored = stored < last
            begin = starts[stored] + 8 if is_stored else row_offsets[group]
            end = ends[stored] * (stored != longest) if is_stored else row_offsets[group + 1]
            for at in range(begin, end, 8 if is_stored else 1):
                rank = _word(data, at) if is_stored else _rank(hashes[at], salt, top)
                if rank < threshold:
                    count = enter(slots, mask, kept, count, rank)
                    if count > 2 * k:
                        sort_in_place(kept[:count])
                        threshold, count = kept[k], 0
                        slots[: mask + 1] = 0
                        for survivor in range(k):
                            count = enter(slots, mask, kept, count, kept[survivor])
                elif is_stored:
                    break
        slots[: mask + 1] = 0
        sort_in_place(kept[:count])
        at, taken, written, kept[count] = offsets[group], 0, 0, top
        while True:
            x, y = _word(data, base) if base < base_end else top, kept[taken]
            if min(x, y) >= threshold or written == k:
                break
            store64(out, at + 8 + 8 * written, min(x, y))
            base, taken, written = base + 8 * (x <= y), taken + (y <= x), written + 1
        offsets[group + 1] = _close(out, at, min(threshold, min(x, y)), top, written)
    return offsets


@kernel(forceinline=True)
def _close(out: Bytes, start: int, threshold: int, top: int, count: int) -> int:
    """Write the threshold before `count` hashes, and return the payload's end."""
    if count == 0 and threshold == top:
        return start
    store64(out, start, threshold)
    return start + 8 + 8 * count


@kernel
def thresholds(data: Bytes, starts: Longs, ends: Longs, top: int) -> Longs:
    result = np.empty(len(starts), np.int64)
    for row in range(len(starts)):
        result[row] = _threshold(data, starts[row], ends[row], top)
    return result


@kernel
def compare(
    left: Bytes,
    left_starts: Longs,
    left_ends: Longs,
    right: Bytes,
    right_starts: Longs,
    right_ends: Longs,
    top: int,
    keep: int,
    out: Bytes,
) -> tuple[Longs, Longs]:
    """Count, below each pair's lower threshold, the hashes only left, in both, and only right.

    Unless `keep` is KEEP_NONE, also write the sketch of those in both, or of those only left.
    """
    counts = np.zeros((3, len(left_starts)), np.int64)
    offsets = np.zeros(len(left_starts) + 1, np.int64)
    for row in range(len(left_starts)):
        a, a_end, b, b_end = left_starts[row], left_ends[row], right_starts[row], right_ends[row]
        threshold = min(_threshold(left, a, a_end, top), _threshold(right, b, b_end, top))
        is_surely_empty = a == a_end or (keep == KEEP_BOTH and b == b_end)
        a, b, written = a + 8, b + 8, 0
        while True:
            x = _word(left, a) if a < a_end else top
            y = _word(right, b) if b < b_end else top
            if min(x, y) >= threshold:
                break
            counts[1 + (x > y) - (x < y), row] += 1
            if (keep == KEEP_BOTH and x == y) or (keep == KEEP_LEFT and x < y):
                store64(out, offsets[row] + 8 + 8 * written, x)
                written += 1
            a, b = a + 8 * (x <= y), b + 8 * (y <= x)
        if keep != KEEP_NONE:
            offsets[row + 1] = _close(out, offsets[row], top if is_surely_empty else threshold, top, written)
    return counts, offsets
