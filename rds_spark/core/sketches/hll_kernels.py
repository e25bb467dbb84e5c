"""The compiled loops of HyperLogLog.

A sparse payload is the ascending coupons, u32. A dense one has an odd length: lg_k as u8, DataSketches'
historic inverse probability (HIP) estimate as f64 or else zero, and a byte for each register.
"""

import numpy as np
from numpy import uint64 as u64

from rds_spark.core.arrays import Bytes, Floats, Longs, Mask, Words
from rds_spark.core.intrinsics import load8, load16, load32, load64, signed, store32, store64
from rds_spark.core.jit import kernel
from rds_spark.core.sketches.minhash_kernels import enter
from rds_spark.core.sketches.murmur import SLOT_BITS
from rds_spark.core.sorting import sort_in_place

DENSE = 9  # the bytes before the registers
PREAMBLE = 40
LIST, SET, ARRAY = 0, 1, 2
HLL_4, HLL_6, HLL_8 = 0, 1, 2
_SLOTS = (1 << SLOT_BITS) - 1
_IN_TABLE = 15  # a register of HLL_4 whose value is in the table of exceptions


@kernel
def are_valid(data: Bytes, starts: Longs, ends: Longs, lg_ks: Longs, limits: Longs) -> Mask:
    valid = np.empty(len(starts), np.bool_)
    for row in range(len(starts)):
        start, size = starts[row], ends[row] - starts[row]
        if size % 2:
            is_valid, bits = size == DENSE + (1 << lg_ks[row]) and data[start] == lg_ks[row], 0
            for at in range(start + DENSE, ends[row]):
                bits |= data[at]
            is_valid = is_valid and 0 < bits < 64 and 0 <= signed(load64(data, start + 1)) < 0x43F << 52
        else:
            is_valid, previous = size % 4 == 0 and size <= 4 * limits[row], _SLOTS
            for at in range(start, ends[row] - 3, 4):
                is_valid &= previous < signed(load32(data, at))
                previous = signed(load32(data, at))
        valid[row] = is_valid
    return valid


@kernel(forceinline=True)
def _offer(registers: Bytes, mask: int, coupon: int) -> None:
    slot = u64(coupon & mask)
    registers[slot] = max(registers[slot], np.uint8(coupon >> SLOT_BITS))


@kernel
def fold_groups(
    lg_k: int,
    limit: int,
    coupons: Words,
    row_offsets: Longs,
    data: Bytes,
    starts: Longs,
    ends: Longs,
    payload_offsets: Longs,
    entries: Longs,
    out: Bytes,
) -> Longs:
    """Write each group's coupons, or past `limit` of them its registers. `entries` bounds its input."""
    k, room = 1 << lg_k, 2
    for offered in entries:
        room = max(room, min(offered, limit) + 2)
    kept, slots = np.empty(room, np.int64), np.zeros(8 * room, np.int64)
    offsets = np.zeros(len(row_offsets), np.int64)
    for group in range(len(entries)):
        mask = 3
        while mask < 4 * min(entries[group], room) - 1:
            mask = 2 * mask + 1
        first, last, place = payload_offsets[group], payload_offsets[group + 1], offsets[group]
        added = coupons[row_offsets[group] : row_offsets[group + 1]]
        count, is_dense, sources, history = 0, False, len(added), u64(0)
        for stored in range(first, last):
            size = ends[stored] - starts[stored]
            is_dense, sources = is_dense or size % 2 == 1, sources + (size > 0)
            at = starts[stored]
            while at < ends[stored] and not is_dense:
                count = enter(slots, mask, kept, count, signed(load32(data, at)))
                is_dense, at = count > limit, at + 4
        at = 0
        while at < len(added) and not is_dense:
            count = enter(slots, mask, kept, count, signed(added[at]))
            is_dense, at = count > limit, at + 1
        slots[: mask + 1] = 0
        if not is_dense:
            sort_in_place(kept[:count])
            for number in range(count):
                store32(out, place + 4 * number, kept[number])
            offsets[group + 1] = place + 4 * count
            continue
        registers = out[place + DENSE : place + DENSE + k]
        registers[:] = 0
        for stored in range(first, last):
            size = ends[stored] - starts[stored]
            if size % 2:  # a larger array folds onto a smaller one, since a slot is the hash's low bits
                for begin in range(starts[stored] + DENSE, ends[stored], k):
                    theirs = data[begin : begin + k]
                    for slot in range(k):
                        registers[slot] = max(registers[slot], theirs[slot])
                if sources == 1 and size == DENSE + k:
                    history = load64(data, starts[stored] + 1)
            else:
                for at in range(starts[stored], ends[stored], 4):
                    _offer(registers, k - 1, signed(load32(data, at)))
        for coupon in added:
            _offer(registers, k - 1, signed(coupon))
        out[place] = lg_k
        store64(out, place + 1, history)
        offsets[group + 1] = place + DENSE + k
    return offsets


@kernel
def register_sums(data: Bytes, starts: Longs, ends: Longs) -> Floats:
    """Return for each dense payload the sums of 2^-register, below 32 and from 32, and the zero registers."""
    sums, counts = np.zeros((3, len(starts))), np.zeros(256, np.int64)
    for row in range(len(starts)):
        if (ends[row] - starts[row]) % 2:
            counts[:] = 0
            for value in data[starts[row] + DENSE : ends[row]]:
                counts[value] += 1
            for power in range(64):
                sums[power >> 5, row] += counts[power] / float(u64(1) << u64(power))
            sums[2, row] = counts[0]
    return sums


@kernel
def read_bodies(
    data: Bytes, starts: Longs, ends: Longs, counts: Longs, histories: Words, out: Bytes, offsets: Longs
) -> Mask:
    """Write the payloads of cells of the right length. Say which hold `counts` coupons or exceptions."""
    sound = np.empty(len(starts), np.bool_)
    for row in range(len(starts)):
        start, end, place, found = starts[row], ends[row], offsets[row], 0
        k, mode, kind = 1 << data[start + 3], data[start + 7] & 3, data[start + 7] >> 2
        if mode != ARRAY:
            kept = np.zeros(counts[row] + 1, np.int64)
            for at in range(start + 4 * data[start], end, 4):
                kept[min(found, counts[row])] = load32(data, at)
                found += load32(data, at) != 0
            sort_in_place(kept[: counts[row]])
            for number in range(counts[row]):
                store32(out, place + 4 * number, kept[number])
            sound[row] = found == counts[row]
            continue
        out[place], body = data[start + 3], start + PREAMBLE
        store64(out, place + 1, histories[row])
        registers, missing = out[place + DENSE : place + DENSE + k], 0
        if kind == HLL_8:
            for slot in range(k):
                registers[slot] = data[body + slot]
        elif kind == HLL_6:
            for slot in range(k):
                registers[slot] = signed(load16(data, body + (6 * slot >> 3))) >> (6 * slot & 7) & 63
        else:
            for slot in range(k):
                nibble = signed(load8(data, body + (slot >> 1))) >> 4 * (slot & 1) & 15
                registers[slot] = min(nibble + data[start + 6], 255) if nibble < _IN_TABLE else 0
                missing += nibble == _IN_TABLE
            for at in range(body + k // 2, end, 4):
                _offer(registers, k - 1, signed(load32(data, at)))
                found += load32(data, at) != 0
        sound[row] = found == counts[row] == missing
    return sound
