"""Keys hashed as Apache DataSketches hashes them: MurmurHash3 x64-128 with seed 9001."""

import numpy as np
import pyarrow as pa
from numpy import uint64 as u64

from rds_spark.core.arrays import Bytes, Longs, Words
from rds_spark.core.buffers import Slices, frozen, long_array, validity
from rds_spark.core.intrinsics import load8, load64, popcount, rotate_left
from rds_spark.core.jit import kernel
from rds_spark.core.keys import Keys, canonical

HASHED_TYPES = (("long",), ("double",), ("string",), ("binary",))
"""The key types that DataSketches knows. Any other key enters as a long, its `Keys.hashed`."""
SLOT_BITS = 26
_SEED = u64(9001)
_C1 = u64(0x87C37B91114253D5)
_C2 = u64(0x4CF5AD432745937F)


def theta_hashes(keys: Keys) -> pa.Array:
    """Return the 63 high bits of each hash's first word."""
    return _hashed(keys, False)


def coupons(keys: Keys) -> pa.Array:
    """Return for HLL 26 bits of the first word, under 1 + the leading zeros of the second."""
    return _hashed(keys, True)


def _hashed(keys: Keys, as_coupon: bool) -> pa.Array:
    """A null key gives null, and so does an empty string, which DataSketches skips."""
    column = keys.columns[0] if keys.type in HASHED_TYPES else keys.hashed()
    if pa.types.is_dictionary(column.type):
        if 0 < len(column.dictionary) <= len(column):
            return _hashed(Keys.of(column.dictionary), as_coupon).take(column.indices)
        column = column.dictionary_decode()
    words, valid = canonical(column), validity(column)
    if not isinstance(words, Slices):
        return long_array(_hash_words(frozen(words), as_coupon), valid)
    if not (is_filled := words.lengths > 0).all():
        valid = is_filled if valid is None else valid & is_filled
    return long_array(_hash_slices(*words, as_coupon), valid)


@kernel(forceinline=True)
def _scramble(word: u64, first: u64, bits: int, second: u64) -> u64:
    return rotate_left(word * first, bits) * second


@kernel
def _fmix(word: u64) -> u64:
    word = (word ^ (word >> u64(33))) * u64(0xFF51AFD7ED558CCD)
    word = (word ^ (word >> u64(33))) * u64(0xC4CEB9FE1A85EC53)
    return word ^ (word >> u64(33))


@kernel
def _finish(a: u64, b: u64, low: u64, high: u64, length: int, as_coupon: bool) -> u64:
    """Absorb the last 0 to 15 bytes, `low` and `high`, and finalize."""
    a ^= _scramble(low, _C1, 31, _C2) ^ u64(length)
    b ^= _scramble(high, _C2, 33, _C1) ^ u64(length)
    a += b
    a, b = _fmix(a), _fmix(a + b)
    a += b
    if not as_coupon:
        return a >> u64(1)
    b = (a + b) | u64(2)  # at most 62 leading zeros
    for bits in range(6):
        b |= b >> u64(1 << bits)
    return (u64(65 - popcount(b)) << u64(SLOT_BITS)) | (a & u64((1 << SLOT_BITS) - 1))


@kernel
def _hash_words(words: Words, as_coupon: bool) -> Words:
    hashes = np.empty(len(words), u64)
    for row in range(len(words)):
        hashes[row] = _finish(_SEED, _SEED, words[row], u64(0), 8, as_coupon)
    return hashes


@kernel(forceinline=True)
def _last_word(data: Bytes, at: int, size: int) -> u64:
    """Read up to eight of `size` bytes."""
    if size <= 0:
        return u64(0)
    if at + 8 <= len(data):
        return load64(data, at) & (~u64(0) >> u64(64 - 8 * min(size, 8)))
    word = u64(0)
    for place in range(size):
        word |= load8(data, at + place) << u64(8 * place)
    return word


@kernel
def _hash_slices(data: Bytes, starts: Longs, ends: Longs, as_coupon: bool) -> Words:
    hashes = np.empty(len(starts), u64)
    for row in range(len(starts)):
        at, end, a, b = starts[row], ends[row], _SEED, _SEED
        while at + 16 <= end:
            a = (rotate_left(a ^ _scramble(load64(data, at), _C1, 31, _C2), 27) + b) * u64(5) + u64(
                0x52DCE729
            )
            b = rotate_left(b ^ _scramble(load64(data, at + 8), _C2, 33, _C1), 31)
            b = (b + a) * u64(5) + u64(0x38495AB5)
            at += 16
        low, high = _last_word(data, at, end - at), _last_word(data, at + 8, end - at - 8)
        hashes[row] = _finish(a, b, low, high, end - starts[row], as_coupon)
    return hashes
