"""A MinHash built by Spark's ``theta_sketch_agg``.

Both keep the k smallest distinct hashes, but theta hashes its keys itself. MurmurHash3 is one to one on 16
bytes, so for each of our ranks there is a key that hashes to it: theta is given those keys.
"""

import numpy as np
import pyarrow as pa
from numpy import uint64 as u64

from rds_spark.core.arrays import Words
from rds_spark.core.buffers import Slices, binary_array, slices, validity, values
from rds_spark.core.hashing import mix
from rds_spark.core.jit import kernel
from rds_spark.core.keys import KeyType
from rds_spark.core.sketches.column import seal_column
from rds_spark.core.sketches.layout import Header
from rds_spark.core.sketches.minhash import MinHashLayout
from rds_spark.core.sketches.theta import MIN_LG_K, ThetaLayout

_SEED = u64(9001)
# The inverses, modulo 2^64, of MurmurHash3's multipliers.
_C1, _C2, _F1, _F2, _FIFTH = (
    u64(pow(factor, -1, 2**64))
    for factor in (0x87C37B91114253D5, 0x4CF5AD432745937F, 0xFF51AFD7ED558CCD, 0xC4CEB9FE1A85EC53, 5)
)


def carrying_lg_k(layout: MinHashLayout) -> int:
    return max((layout.k - 1).bit_length(), MIN_LG_K)


def preimages(layout: MinHashLayout, hashes: pa.Array) -> pa.Array:
    """Return for each key's hash the 16 bytes whose theta hash is its rank plus one, since theta skips 0."""
    words = _invert(values(hashes.cast(pa.int64()), u64), layout.salt)
    return binary_array(words.view(np.uint8), 16 * np.arange(len(hashes) + 1), validity(hashes)).cast(
        pa.binary()
    )


def minhash_cells(layout: MinHashLayout, thetas: pa.Array, key_type: KeyType) -> pa.Array:
    """Convert theta sketches of `preimages`."""
    _, (data, starts, ends) = ThetaLayout.read(Slices.packed(*slices(thetas)))
    ranks = Slices.of((data.view(np.int64) - 1).view(np.uint8), starts, ends)
    return seal_column(Header(layout, key_type), layout.fitted(ranks))


@kernel(inline="always")
def _right(word: u64, bits: int) -> u64:
    return (word >> u64(bits)) | (word << u64(64 - bits))


@kernel
def _invert(hashes: Words, salt: u64) -> Words:
    """Run MurmurHash3 x64-128 backwards, from the state in which the second word finalizes to 0."""
    keys = np.empty(2 * len(hashes), u64)
    for row in range(len(hashes)):
        word = ((mix(hashes[row] ^ salt) >> u64(2)) + u64(1)) << u64(1)
        word = (word ^ (word >> u64(33))) * _F2
        word = (word ^ (word >> u64(33))) * _F1
        word ^= word >> u64(33)
        a, b = (word + word) ^ u64(16), (u64(0) - word) ^ u64(16)
        low = _right((a - u64(0x52DCE729)) * _FIFTH - _SEED, 27) ^ _SEED
        high = _right((b - u64(0x38495AB5)) * _FIFTH - a, 31) ^ _SEED
        keys[2 * row], keys[2 * row + 1] = _right(low * _C2, 31) * _C1, _right(high * _C1, 33) * _C2
    return keys
