"""MinHash of sets (Broder, 1997), SimHash of vectors (Charikar, 2002), and the keys of their bands."""

import functools

import numpy as np
from numpy import uint32 as u32
from numpy import uint64 as u64
from numpy.typing import NDArray

from rds_spark.core.arrays import Floats, Longs
from rds_spark.core.buffers import frozen
from rds_spark.core.hashing import GOLDEN_GAMMA, mix
from rds_spark.core.jit import kernel
from rds_spark.core.similarity.items import Arrays, Items
from rds_spark.core.similarity.lsh import Banding

_LANES = 32  # a signature is padded to whole vector registers
_POOL = 1 << 18
_PLANE_BYTES = 64 << 20


def minhashes(sets: Items, size: int, seed: int) -> NDArray[u32]:
    """Return `size` minima for each set. P(two sets agree in one) is their Jaccard similarity."""
    return _minhashes(frozen(sets.offsets), frozen(sets.keys), -(-size // _LANES) * _LANES, seed)[:, :size]


def minhash_bands(sets: Items, banding: Banding, seed: int) -> Longs:
    size = -(-banding.bands * banding.per_band // _LANES) * _LANES
    return _band_keys(frozen(minhashes(sets, size, seed)), *banding)


def hyperplane_bands(vectors: Items, banding: Banding, seed: int) -> Longs:
    """Each hash is the sign of a Gaussian projection: the side of a random hyperplane."""
    planes = banding.bands * banding.per_band
    if 0 < 8 * vectors.width * planes <= _PLANE_BYTES:
        projections = vectors.matrix @ _normals(vectors.width, planes, seed)
    else:
        projections = _project(vectors.as_sparse().arrays, _pool(planes, seed), planes)
    return _band_keys(frozen((projections > 0).astype(u32)), *banding)


@kernel
def _minhashes(offsets: Longs, keys: Longs, size: int, seed: int) -> NDArray[u32]:
    """Permutation i is x -> a_i x + b_i modulo 2^32, with a_i odd. It suffices, since keys are hashes."""
    factors, terms = np.empty(size, u32), np.empty(size, u32)
    for at in range(size):
        word = mix(mix(u64(seed)) + u64(at + 1) * GOLDEN_GAMMA)
        factors[at], terms[at] = u32(word | u64(1)), u32(word >> u64(32))
    signatures = np.empty((len(offsets) - 1, size), u32)
    least = np.empty(size, u32)
    for row in range(len(signatures)):
        least[:] = 0xFFFFFFFF
        last = offsets[row + 1] - 1
        for first in range(offsets[row], last + 1, 4):
            a, b = u32(keys[first]), u32(keys[min(first + 1, last)])
            c, d = u32(keys[min(first + 2, last)]), u32(keys[min(first + 3, last)])
            for at in range(size):
                factor, term = factors[at], terms[at]
                one = min(u32(a * factor + term), u32(b * factor + term))
                two = min(u32(c * factor + term), u32(d * factor + term))
                least[at] = min(least[at], min(one, two))
        for at in range(size):
            signatures[row, at] = least[at]
    return signatures


@kernel
def _band_keys(signatures: NDArray[u32], bands: int, per_band: int) -> Longs:
    keys = np.empty((len(signatures), bands), np.int64)
    for row in range(len(signatures)):
        for band in range(bands):
            state = mix(u64(band + 1))
            for at in range(per_band):
                state = (state ^ u64(signatures[row, u64(band * per_band + at)])) * GOLDEN_GAMMA
            keys[row, band] = mix(state)
    return keys


@functools.lru_cache(1)
def _pool(planes: int, seed: int) -> NDArray[np.float32]:
    return frozen(np.random.RandomState(seed).standard_normal((2, _POOL + planes)).astype(np.float32))


@functools.lru_cache(1)
def _normals(width: int, planes: int, seed: int) -> Floats:
    identity = Items(np.arange(width + 1), np.arange(width), np.ones(width))
    return _project(identity.arrays, _pool(planes, seed), planes)


@kernel
def _project(vectors: Arrays, pool: NDArray[np.float32], planes: int) -> Floats:
    """A row of the Gaussian matrix is the sum of two hashed windows of `pool`, so it is never stored."""
    offsets, keys, weights = vectors
    projections = np.zeros((len(offsets) - 1, planes))
    for row in range(len(projections)):
        for entry in range(offsets[row], offsets[row + 1]):
            word, weight = mix(u64(keys[entry] + 1) * GOLDEN_GAMMA), weights[entry]
            one, two = pool[0, word % u64(_POOL) :], pool[1, (word >> u64(32)) % u64(_POOL) :]
            for plane in range(planes):
                projections[row, plane] += weight * (one[plane] + two[plane])
    return projections
