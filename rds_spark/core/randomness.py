"""Counter-based random numbers: a draw depends on a key and a position, and on no library's version."""

import enum
import math

import numpy as np
from numpy import uint64 as u64

from rds_spark.core.arrays import Floats
from rds_spark.core.hashing import GOLDEN_GAMMA, mix
from rds_spark.core.jit import kernel


class Purpose(enum.IntEnum):
    """The independent streams of one seed. A changed number changes every seeded result."""

    ROW_SKETCH = 1
    ROW_SAMPLE = 2
    PROJECTION = 3
    FREQUENCIES = 4
    PHASES = 5
    PROBE = 6


def stream(seed: int, purpose: Purpose, partition: int = 0) -> u64:
    return u64(draw(u64(draw(u64(seed << 8 | purpose), 0)), partition))


@kernel
def draw(key: u64, position: int) -> u64:
    """Return the output of SplitMix64 at a position."""
    return mix(key + u64(position + 1) * GOLDEN_GAMMA)


@kernel
def uniforms(key: u64, start: int, count: int) -> Floats:
    """Return the numbers in [0, 1) at these positions."""
    numbers = np.empty(count)
    for at in range(count):
        numbers[at] = np.int64(draw(key, start + at) >> u64(11)) * 2.0**-53
    return numbers


@kernel
def normals(key: u64, start: int, count: int, width: int) -> Floats:
    """Return a row of standard normals for each position, by the Box-Muller transform."""
    numbers = np.empty((count, width))
    for row in range(count):
        row_key = draw(key, start + row)
        for at in range(0, width, 2):
            word = draw(row_key, at)
            radius = math.sqrt(-2.0 * math.log((np.int64(word >> u64(32)) + 0.5) * 2.0**-32))
            angle = np.int64(word & u64(0xFFFFFFFF)) * (2.0**-31 * math.pi)
            numbers[row, at] = radius * math.cos(angle)
            if at + 1 < width:
                numbers[row, at + 1] = radius * math.sin(angle)
    return numbers


class BernoulliSampler:
    """Keeps or drops the successive rows of one partition, independently."""

    def __init__(self, seed: int, partition: int) -> None:
        self._key, self._position = stream(seed, Purpose.ROW_SAMPLE, partition), 0

    def keep(self, probabilities: Floats) -> np.ndarray:
        self._position += len(probabilities)
        return uniforms(self._key, self._position - len(probabilities), len(probabilities)) < probabilities
