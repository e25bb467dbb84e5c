"""XXH64, bit for bit as Spark's ``xxhash64`` computes it, and a mixer for seeded streams."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy import uint64 as u64
from numpy.typing import NDArray

from rds_spark.core.arrays import Bytes, Words
from rds_spark.core.intrinsics import load8, load32, load64, rotate_left, signed
from rds_spark.core.jit import kernel

SPARK_SEED = u64(42)
GOLDEN_GAMMA = u64(0x9E3779B97F4A7C15)
MIX_MULTIPLIERS = u64(0xBF58476D1CE4E5B9), u64(0x94D049BB133111EB)
_P1 = u64(0x9E3779B185EBCA87)
_P2 = u64(0xC2B2AE3D27D4EB4F)
_P3 = u64(0x165667B19E3779F9)
_P4 = u64(0x85EBCA77C2B2AE63)
_P5 = u64(0x27D4EB2F165667C5)


@kernel
def mix(word: u64) -> u64:
    """Scramble 64 bits, one to one: SplitMix64's output function.

    ``mix(key + i * GOLDEN_GAMMA)`` for i = 1, 2, ... is a counter-based random stream.
    """
    word = (word ^ (word >> u64(30))) * MIX_MULTIPLIERS[0]
    word = (word ^ (word >> u64(27))) * MIX_MULTIPLIERS[1]
    return word ^ (word >> u64(31))


@kernel
def _round(state: u64, word: u64) -> u64:
    return rotate_left(state + word * _P2, 31) * _P1


@kernel
def _absorb64(state: u64, word: u64) -> u64:
    return rotate_left(state ^ _round(u64(0), word), 27) * _P1 + _P4


@kernel
def _absorb32(state: u64, word: u64) -> u64:
    return rotate_left(state ^ (word * _P1), 23) * _P2 + _P3


@kernel
def _avalanche(state: u64) -> u64:
    state = (state ^ (state >> u64(33))) * _P2
    state = (state ^ (state >> u64(29))) * _P3
    return state ^ (state >> u64(32))


@kernel
def hash_long(word: u64, seed: u64) -> u64:
    return _avalanche(_absorb64(seed + _P5 + u64(8), word))


@kernel(forceinline=True)
def hash_bytes(data: Bytes, start: int, end: int) -> u64:
    at = start
    state = SPARK_SEED + _P5
    if end - start >= 32:
        a, b, c, d = SPARK_SEED + _P1 + _P2, SPARK_SEED + _P2, SPARK_SEED, SPARK_SEED - _P1
        while at + 32 <= end:
            a, b = _round(a, load64(data, at)), _round(b, load64(data, at + 8))
            c, d = _round(c, load64(data, at + 16)), _round(d, load64(data, at + 24))
            at += 32
        state = rotate_left(a, 1) + rotate_left(b, 7) + rotate_left(c, 12) + rotate_left(d, 18)
        for lane in (a, b, c, d):
            state = (state ^ _round(u64(0), lane)) * _P1 + _P4
    state += u64(end - start)
    while at + 8 <= end:
        state = _absorb64(state, load64(data, at))
        at += 8
    if at + 4 <= end:
        state = _absorb32(state, load32(data, at))
        at += 4
    while at < end:
        state = rotate_left(state ^ (load8(data, at) * _P5), 11) * _P1
        at += 1
    return _avalanche(state)


def hash_longs(words: Words) -> Words:
    return _filled(len(words), _hash_longs, words)


def hash_ints(words: NDArray[np.uint32]) -> Words:
    return _filled(len(words), _hash_ints, words)


def hash_slices(data: Bytes, starts: NDArray[Any], ends: NDArray[Any]) -> Words:
    return _filled(len(starts), _hash_slices, data, starts, ends)


def _filled(rows: int, fill: Callable[..., None], *inputs: NDArray[Any]) -> Words:
    hashes = np.empty(rows, u64)
    fill(hashes, *inputs)
    return hashes


@kernel
def _hash_longs(hashes: Words, words: Words) -> None:
    for row in range(len(words)):
        hashes[row] = hash_long(words[row], SPARK_SEED)


@kernel
def _hash_ints(hashes: Words, words: NDArray[np.uint32]) -> None:
    for row in range(len(words)):
        hashes[row] = _avalanche(_absorb32(SPARK_SEED + _P5 + u64(4), u64(words[row])))


@kernel
def _hash_slices(hashes: Words, data: Bytes, starts: NDArray[Any], ends: NDArray[Any]) -> None:
    for row in range(len(starts)):
        hashes[row] = hash_bytes(data, signed(starts[row]), signed(ends[row]))


@kernel
def chain(states: Words, words: Words) -> None:
    """Hash one more long into each state, as ``xxhash64(a, b, ...)`` does for its next argument."""
    for row in range(len(words)):
        states[row] = hash_long(words[row], states[row])
