"""How many blocks a Bloom filter needs.

A key picks one block of eight words, and sets `rounds` random bits in each word. Blocks are unevenly loaded,
so the textbook formula undersizes such a filter. Here the rate is computed from the load's distribution.
"""

import functools
import math

import numpy as np

from rds_spark.core.arrays import Floats

WORDS_PER_BLOCK = 8
MAX_ROUNDS = 4
_MAX_LOAD = 512  # keys in a block, on average; by then every bit is set
_MARGIN = 0.95  # room for the sampling noise of a measured rate
_DEVIATIONS = 3  # one filter's rate varies about the mean, most of all in a small filter


@functools.lru_cache(maxsize=256)
def geometry(capacity: int, fpp: float) -> tuple[int, int]:
    """Return the fewest blocks that meet `fpp` at `capacity` keys, and the rounds to use with them."""
    most_useful = min(MAX_ROUNDS, math.ceil(-math.log2(fpp) / WORDS_PER_BLOCK))
    return min((_fewest_blocks(capacity, fpp, rounds), rounds) for rounds in range(1, most_useful + 1))


def _fewest_blocks(capacity: int, fpp: float, rounds: int) -> int:
    too_few, enough = capacity // _MAX_LOAD, capacity * 2**20
    while enough - too_few > 1:
        blocks = max(math.isqrt(too_few * enough), too_few + 1)
        if _high_rate(capacity, blocks, rounds) <= _MARGIN * fpp:
            enough = blocks
        else:
            too_few = blocks
    return enough


def _high_rate(capacity: int, blocks: int, rounds: int) -> float:
    """Return the rate's mean plus `_DEVIATIONS` standard deviations, for Poisson block loads."""
    load = capacity / blocks
    keys = np.arange(1, 2 * _MAX_LOAD)
    poisson = np.exp(np.cumsum(np.log(load / keys)) - load)
    mean, mean_square = _block_moments(rounds)[:, 1:] @ poisson
    return mean + _DEVIATIONS * math.sqrt(max(mean_square - mean**2, 0) / blocks)


@functools.cache
def _block_moments(rounds: int) -> Floats:
    """Return the first two moments of a block's false-positive rate, for each number of keys in it."""
    fill = np.arange(65) / 64
    one_bit = np.diag(fill) + np.diag(1 - fill[:-1], -1)  # Markov chain on a word's number of set bits
    one_key = np.linalg.matrix_power(one_bit, rounds)
    chances = np.zeros((2 * _MAX_LOAD, 65))
    chances[0, 0] = 1
    for keys in range(1, len(chances)):
        chances[keys] = one_key @ chances[keys - 1]
    return np.stack([chances @ fill**rounds, chances @ fill ** (2 * rounds)]) ** WORDS_PER_BLOCK
