"""Exact confidence intervals for counts, which keep their coverage when the count is small or zero."""

from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from rds_spark.core.arrays import Floats

Bounded: TypeAlias = tuple[Floats, Floats, Floats]
"""Values, lower bounds and upper bounds."""


def poisson_interval(counts: NDArray[Any], confidence: float) -> tuple[Floats, Floats]:
    """Bound the mean behind each count (Garwood). For a binomial count it is conservative."""
    from scipy.special import gammainccinv, gammaincinv

    tail = (1 - confidence) / 2
    distinct, places = np.unique(counts, return_inverse=True)
    lower = np.where(distinct > 0, gammaincinv(np.maximum(distinct, 1), tail), 0.0)
    return lower[places], gammainccinv(distinct + 1, tail)[places]


def binomial_interval(hits: NDArray[Any], trials: NDArray[Any], confidence: float) -> tuple[Floats, Floats]:
    """Bound a binomial proportion (Clopper and Pearson). With no trials the interval is [0, 1]."""
    from scipy.special import betaincinv

    tail, misses = (1 - confidence) / 2, trials - hits
    lower = np.where(hits > 0, betaincinv(np.maximum(hits, 1), misses + 1, tail), 0.0)
    upper = np.where(misses > 0, 1 - betaincinv(np.maximum(misses, 1), hits + 1, tail), 1.0)
    return lower, upper
