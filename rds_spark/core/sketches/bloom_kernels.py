"""The compiled loops of the split-block Bloom filter. A key touches one cache line."""

import numpy as np
from numpy import uint64 as u64
from numpy.typing import NDArray

from rds_spark.core.arrays import Bytes, Floats, Longs, Mask, Words
from rds_spark.core.hashing import GOLDEN_GAMMA, mix
from rds_spark.core.intrinsics import or_bit_in_8_words, popcount, prefetch
from rds_spark.core.jit import kernel
from rds_spark.core.sketches.cell_table_kernels import entry, form

_TILE = 1024
_AHEAD = 32  # the prefetch distance, in keys


@kernel(forceinline=True)
def _bit(bits: u64, word: int) -> u64:
    return u64(1) << ((bits >> u64(6 * word)) & u64(63))


@kernel
def _place(hashes: Words, salt: u64, blocks: int, firsts: Words, bits: Words) -> None:
    """For each key, find its block's first word, and for each round eight 6-bit positions, one a word."""
    for row in range(len(hashes)):
        firsts[row] = mix(hashes[row] ^ salt)
    for turn in range(len(bits)):
        step = u64(turn + 1) * GOLDEN_GAMMA
        for row in range(len(hashes)):
            bits[turn, row] = mix(firsts[row] + step)
    for row in range(len(hashes)):
        firsts[row] = (((firsts[row] >> u64(32)) * u64(blocks)) >> u64(32)) << u64(3)


def insert_or_probe(table: Words, hashes: Words, salt: u64, rounds: int, found: Mask) -> None:
    """Set the keys' bits or, if `found` is not empty, say there whether each key's bits are all set."""
    firsts, bits = np.zeros(_TILE + _AHEAD, u64), np.empty((rounds, _TILE + _AHEAD), u64)
    if len(found):
        _probe(table, hashes, salt, firsts, bits, found)
    else:
        _insert(table, hashes, salt, firsts, bits)


@kernel
def _insert(table: Words, hashes: Words, salt: u64, firsts: Words, bits: Words) -> None:
    for start in range(0, len(hashes), _TILE):
        _place(hashes[start : start + _TILE + _AHEAD], salt, len(table) // 8, firsts, bits)
        for turn in range(len(bits)):
            for row in range(min(_TILE, len(hashes) - start)):
                prefetch(table, firsts[u64(row + _AHEAD)])
                or_bit_in_8_words(table, firsts[row], bits[turn, row])


@kernel
def _probe(table: Words, hashes: Words, salt: u64, firsts: Words, bits: Words, found: Mask) -> None:
    for start in range(0, len(hashes), _TILE):
        _place(hashes[start : start + _TILE + _AHEAD], salt, len(table) // 8, firsts, bits)
        for row in range(min(_TILE, len(hashes) - start)):
            prefetch(table, firsts[u64(row + _AHEAD)])
            missing = u64(0)
            for turn in range(len(bits)):
                for word in range(8):
                    missing |= _bit(bits[turn, row], word) & ~table[firsts[row] + u64(word)]
            found[start + row] = missing == 0


@kernel
def cell_updates(hashes: Words, salt: u64, blocks: int, rounds: int) -> tuple[NDArray[np.uint32], Words]:
    firsts, bits = np.empty(len(hashes), u64), np.empty((rounds, len(hashes)), u64)
    _place(hashes, salt, blocks, firsts, bits)
    indexes, masks = np.empty((len(hashes), 8), np.uint32), np.zeros((len(hashes), 8), u64)
    for row in range(len(hashes)):
        for word in range(8):
            indexes[row, word] = firsts[row] + u64(word)
            for turn in range(rounds):
                masks[row, word] |= _bit(bits[turn, row], word)
    return indexes, masks


def occupancy(data: Bytes, starts: Longs, ends: Longs, blocks: int, rounds: int) -> tuple[Floats, Longs]:
    """Return each payload's false-positive rate, the mean of prod(ones / 64) ** rounds, and its set bits."""
    rates, set_bits = np.zeros(len(starts)), np.zeros(len(starts), np.int64)
    _count_ones(data, starts, ends, blocks, rounds, rates, set_bits)
    return rates, set_bits


@kernel
def _count_ones(
    data: Bytes, starts: Longs, ends: Longs, blocks: int, rounds: int, rates: Floats, set_bits: Longs
) -> None:
    for row in range(len(starts)):
        width, count, is_dense = form(data, starts[row], ends[row], 8 * blocks)
        rate, total = 0.0, 0
        # A key sets bits in all eight words, so a sparse payload has whole blocks.
        for first in range(0, count - 7, 8):
            product = 1
            for number in range(first, first + 8):
                ones = popcount(entry(data, starts[row], width, count, is_dense, number)[1])
                total += ones
                product *= ones
            chance = 1.0
            for _ in range(rounds):
                chance *= product / 64.0**8
            rate += chance
        rates[row], set_bits[row] = rate / blocks, total
