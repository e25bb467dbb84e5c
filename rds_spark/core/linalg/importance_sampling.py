"""Poisson sampling: inclusion probabilities min(1, c * score) that sum to a given sample size."""

import math
from collections.abc import Callable

import numpy as np

from rds_spark.core.arrays import Floats
from rds_spark.core.blocks import Block
from rds_spark.core.passes import Passes
from rds_spark.core.summary import Additive
from rds_spark.errors import DataError

_BINS = 1 << 14  # by a double's exponent and three more bits, so a bin spans at most an eighth


def sampling_rate(rows: Passes, score: Callable[[Block], Floats], size: int) -> float:
    """Return the c for which min(1, c * score) sums to `size`, or infinity if all rows fit: one pass."""
    shared = rows.share(score)
    found = rows.fold(lambda _: _Histogram(shared.get()), size=16 * _BINS)
    if not np.isfinite(found.sums.sum()):
        raise DataError("The squared norms of the rows lie outside the range of a double. Rescale them.")
    counts, sums = found.counts[found.sums > 0], found.sums[found.sums > 0]
    if found.counts.sum() <= size:
        return math.inf
    if counts.sum() <= size:  # Every row is certain, except those that score zero.
        return float(2 * counts[0] / sums[0]) if len(counts) else 1.0
    # For every threshold, sum(p) <= (rows above it) + c * (scores below it). Take the largest c that fits.
    certain = counts.sum() - np.cumsum(counts)
    return float(np.max((size - certain) / np.cumsum(sums)))


def probabilities(scores: Floats, rate: float) -> Floats:
    return np.ones(len(scores)) if math.isinf(rate) else np.minimum(rate * scores, 1.0)


class _Histogram(Additive):
    def __init__(self, score: Callable[[Block], Floats]) -> None:
        self._score = score
        self.counts, self.sums = np.zeros(_BINS, np.int64), np.zeros(_BINS)

    def update(self, block: Block) -> None:
        scores = np.abs(self._score(block))
        bins = scores.view(np.int64) >> 49
        self.counts += np.bincount(bins, minlength=_BINS)
        self.sums += np.bincount(bins, scores, _BINS)
