"""A register-blocked Bloom filter with precomputed masks: a probe is simple enough for a SQL expression.

`BloomFilter` is smaller, but its probe multiplies with wraparound, which ANSI SQL refuses.
"""

import functools

import numpy as np
import pyarrow as pa

from rds_spark.core.arrays import Longs, Words
from rds_spark.core.buffers import values
from rds_spark.core.jit import kernel

MASK_BITS = 12  # a hash's lowest bits choose its mask, and the others its word
BYTES_PER_KEY = 2  # for about 0.5% false positives
_BITS_PER_MASK = 6


class RegisterBlockedBloom:
    """A summary of the hashes in a batch's first column. A probe passes if word & mask == mask."""

    def __init__(self, words: int) -> None:
        self.words = np.zeros(words, np.int64)

    def update(self, batch: pa.RecordBatch) -> None:
        _insert(self.words, masks(), values(batch.column(0), np.uint64))

    def merge(self, other: "RegisterBlockedBloom") -> "RegisterBlockedBloom":
        self.words = self.words | other.words
        return self


@functools.cache
def masks() -> Longs:
    """Return the same masks in every process: `RandomState` keeps its stream from version to version."""
    positions = np.random.RandomState(0).rand(1 << MASK_BITS, 64).argsort()[:, :_BITS_PER_MASK]
    return np.bitwise_or.reduce(np.int64(1) << positions, axis=1)


@kernel
def _insert(words: Longs, masks: Longs, hashes: Words) -> None:
    for value in hashes:
        mask = masks[np.int64(value) & (len(masks) - 1)]
        words[np.int64(value >> np.uint64(MASK_BITS)) % len(words)] |= mask
