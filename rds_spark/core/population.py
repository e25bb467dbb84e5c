"""Population size from uniform samples: the collision estimator, and Lincoln-Petersen capture-recapture.

The intervals invert a test. For a supposed size, each count below is distributed as a sum of independent
indicators, so Garwood's Poisson interval is conservative for it, and tightest for the smallest mean. The size
is rejected if that mean lies outside the interval of its observed count.
"""

import math
from collections.abc import Callable, Sequence

import numpy as np

from rds_spark.core.estimate import Estimate
from rds_spark.core.intervals import poisson_interval

_LARGEST = 10**40


def from_collisions(draws: int, distinct: int, confidence: float) -> Estimate:
    """Estimate the size from `draws` with replacement, which showed `distinct` elements.

    >>> print(from_collisions(1000, 990, 0.95))
    49,616 (26,828 to 103,829)
    """

    def repeats(size: int) -> float:
        if size > 1e5 * draws:  # a series, since the closed form would lose its digits
            return draws * (draws - 1) / 2 / size * (1 - (draws - 2) / 3 / size)
        return draws - size + unseen(size)

    def unseen(size: int) -> float:
        return size * math.exp(draws * math.log1p(-1 / size)) if size > 1 else 0.0

    value = _last(lambda size: repeats(size) >= draws - distinct, distinct)
    return _interval(
        value, distinct, lambda n: [(repeats(n), draws - distinct), (unseen(n), n - distinct)], confidence
    )


def from_overlap(first: int, second: int, both: int, confidence: float) -> Estimate:
    """Estimate the size from two independent samples of distinct elements, which have `both` in common."""
    seen = first + second - both

    def counts(size: int) -> list[tuple[float, int]]:
        return [
            (first * second / size, both),
            (first * (size - second) / size, first - both),
            (second * (size - first) / size, second - both),
            ((size - first) * (size - second) / size, size - seen),
        ]

    return _interval(first * second // both if both else math.inf, seen, counts, confidence)


def _interval(
    value: float, least: int, counts: Callable[[int], Sequence[tuple[float, int]]], confidence: float
) -> Estimate:
    """`counts` gives, for a supposed size, pairs of a count's mean and the count as observed."""

    def is_plausible(size: int) -> bool:
        mean, observed = min(counts(size))
        low, high = poisson_interval(np.array([float(observed)]), confidence)
        return bool(low[0] <= mean <= high[0])

    start = int(min(value, _LARGEST))
    lower = min(_last(lambda size: size < start and not is_plausible(size), least - 1) + 1, start)
    return Estimate(float(value), float(lower), _last(is_plausible, start))


def _last(holds: Callable[[int], bool], low: int) -> float:
    """Return the largest size from `low` on that satisfies `holds`, by geometric bisection, or infinity."""
    high = _LARGEST
    if holds(high):
        return math.inf
    while high - low > 1:
        middle = max(math.isqrt(low * high), low + 1)
        low, high = (middle, high) if holds(middle) else (low, middle)
    return float(low)
