"""The compiled loops of the Misra-Gries summary.

A payload is the total weight and the slack, then, in the order of their hashes, entries of a count, a length
and an item. An item's true count is at least its entry's (zero without one), and at most `slack` more.
"""

import numpy as np
from numpy import uint64 as u64

from rds_spark.core.arrays import Bytes, Ints, Longs
from rds_spark.core.hashing import hash_bytes
from rds_spark.core.intrinsics import copy_bytes, load32, load64, signed, store32, store64
from rds_spark.core.jit import kernel
from rds_spark.core.sorting import sort_in_place

OPENING, ENTRY = 16, 12


@kernel
def index_entries(data: Bytes, starts: Longs, ends: Longs, k: int) -> tuple[Longs, Longs, Longs]:
    """Return where entries start, the offsets of each payload's among them, and (total, slack) pairs.

    A payload that is not valid gets a total of -1.
    """
    room = 0
    for row in range(len(starts)):
        room += min((ends[row] - starts[row]) // ENTRY, k)
    places, offsets = np.empty(room, np.int64), np.zeros(len(starts) + 1, np.int64)
    openings, used = np.zeros((len(starts), 2), np.int64), 0
    for row in range(len(starts)):
        at, end = starts[row], ends[row]
        if end - at >= OPENING:
            total, slack = signed(load64(data, at)), signed(load64(data, at + 8))
            at, left = at + OPENING, total
            while at + ENTRY <= end and used - offsets[row] < k and 0 < signed(load64(data, at)) <= left:
                places[used] = at
                used += 1
                left -= signed(load64(data, at))
                at += ENTRY + signed(load32(data, at + 8))
            openings[row, 0] = total if total > 0 and 0 <= slack <= left // (k + 1) else -1
            openings[row, 1] = slack
        if at != end:
            openings[row, 0] = -1
        offsets[row + 1] = used
    return places[:used], offsets, openings


@kernel(inline="always")
def _slot_of(slots: Ints, mask: int, hashes: Longs, key: int) -> int:
    """Linear probing. A slot holds its entry's number plus one."""
    slot = key & mask
    while slots[slot] and hashes[slots[slot] - 1] != key:
        slot = (slot + 1) & mask
    return slot


@kernel
def _exceeding(counts: Longs, level: int) -> int:
    found = 0
    for count in counts:
        found += count > level
    return found


@kernel
def _purge(
    slots: Ints, mask: int, hashes: Longs, counts: Longs, sources: Longs, used: int, k: int
) -> tuple[int, int]:
    """Subtract the (k + 1)-th largest count from all. Return how many stay positive, and that count."""
    low, cut = 0, 1
    while _exceeding(counts[:used], cut) > k:
        low, cut = cut, 2 * cut
    while cut - low > 1:
        middle = low + (cut - low) // 2
        low, cut = (middle, cut) if _exceeding(counts[:used], middle) > k else (low, middle)
    kept = 0
    for entry in range(used):
        hashes[kept], counts[kept], sources[kept] = hashes[entry], counts[entry] - cut, sources[entry]
        kept += counts[kept] > 0
    slots[: mask + 1] = 0
    for entry in range(kept):
        slots[_slot_of(slots, mask, hashes, hashes[entry])] = entry + 1
    return kept, cut


@kernel
def fold_groups(
    k: int,
    items: Bytes,
    item_offsets: Longs,
    weights: Longs,
    row_offsets: Longs,
    data: Bytes,
    places: Longs,
    place_offsets: Longs,
    openings: Longs,
    out: Bytes,
) -> Longs:
    """Write each group's summary. `place_offsets` and `openings` are those of each group's stored entries."""
    groups, room = len(row_offsets) - 1, 1
    for group in range(groups):
        rows = row_offsets[group + 1] - row_offsets[group]
        room = max(room, min(rows + place_offsets[group + 1] - place_offsets[group], 2 * k + 1))
    hashes, counts, sources = np.empty(room, np.int64), np.empty(room, np.int64), np.empty(room, np.int64)
    slots, offsets = np.zeros(8 * room, np.int32), np.zeros(groups + 1, np.int64)
    for group in range(groups):
        stored, first_row = place_offsets[group + 1] - place_offsets[group], row_offsets[group]
        offered, mask = stored + row_offsets[group + 1] - first_row, 3
        while mask < 4 * min(offered, room) - 1:
            mask = 2 * mask + 1
        total, slack, used = openings[group, 0], openings[group, 1], 0
        for number in range(offered):
            if number < stored:  # a source is a row, or the complement of a stored entry's place
                at = places[place_offsets[group] + number]
                source, weight = ~at, signed(load64(data, at))
                hashed = hash_bytes(data, at + ENTRY, at + ENTRY + signed(load32(data, at + 8)))
            else:
                source = first_row + number - stored
                weight = weights[source] if len(weights) else 1
                hashed = hash_bytes(items, item_offsets[source], item_offsets[source + 1])
                total += weight
            key = signed(hashed >> u64(1))
            slot = _slot_of(slots, mask, hashes, key)
            if slots[slot]:
                counts[slots[slot] - 1] += weight
            else:
                hashes[used], counts[used], sources[used] = key, weight, source
                used += 1
                slots[slot] = used
            if used > (k if number == offered - 1 else 2 * k):
                used, cut = _purge(slots, mask, hashes, counts, sources, used, k)
                slack += cut
        at = offsets[group]
        if total:
            store64(out, at, total)
            store64(out, at + 8, slack)
            at += OPENING
        in_order = hashes[:used].copy()
        sort_in_place(in_order)
        for key in in_order:
            entry = slots[_slot_of(slots, mask, hashes, key)] - 1
            source = sources[entry]
            if source < 0:
                size = signed(load32(data, ~source + 8))
                copy_bytes(out, at + ENTRY, data, ~source + ENTRY, size)
            else:
                size = item_offsets[source + 1] - item_offsets[source]
                copy_bytes(out, at + ENTRY, items, item_offsets[source], size)
            store64(out, at, counts[entry])
            store32(out, at + 8, size)
            at += ENTRY + size
        slots[: mask + 1] = 0
        offsets[group + 1] = at
    return offsets
