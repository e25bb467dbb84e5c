"""The held-out error of ridge regressions, from the summaries of the folds alone."""

import copy
import functools
from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np
from scipy.linalg import blas

from rds_spark.core.arrays import Floats
from rds_spark.core.linalg.factor import from_gram, from_qr
from rds_spark.core.linalg.gram import Gram
from rds_spark.core.linalg.tsqr import Tsqr

Triangle: TypeAlias = Gram | Tsqr

_GRAM_ERROR = 1e-5


def held_out_squares(
    folds: Sequence[Triangle], penalties: Sequence[float], standardize: bool
) -> Floats | None:
    """Return each fold's weighted sum of squared errors, under each penalty's fit to the other folds.

    None if the folds are Gram matrices, and these are too ill conditioned.
    """
    squares = np.empty((len(folds), len(penalties)))
    for at, fold in enumerate(folds):
        training = union([*folds[:at], *folds[at + 1 :]])
        scale = np.ones(len(training.sums) - 2)
        if standardize:
            scale = np.sqrt(np.where((spread := variances(training)) > 0, spread, 1.0))
            divide(training, scale)
        if (solutions := _ridge_path(training, penalties)) is None:
            return None
        intercepts = [training.centre().intercept(it) for it in solutions]
        squares[at] = _squared_errors(fold, solutions / scale, np.array(intercepts))
    return squares


def union(folds: Sequence[Triangle]) -> Triangle:
    return functools.reduce(lambda one, two: one.merge(two), map(copy.deepcopy, folds))  # type: ignore[arg-type]


def variances(summary: Triangle) -> Floats:
    """Return the features' weighted variances: zero where that is within rounding."""
    weight = summary.centre().weight
    offsets = (summary.sums[1:-1] / weight) ** 2
    if isinstance(summary, Tsqr):
        found, noise = np.square(summary.upper[1:, 1:-1]).sum(axis=0) / weight, 1e-26
    else:
        found, noise = summary.upper.diagonal()[1:-1] / weight - offsets, 1e-13
    return np.where(found <= noise * offsets, 0.0, found)


def divide(summary: Triangle, scale: Floats) -> None:
    """Make it the summary of the features divided by `scale`."""
    divisors = np.concatenate([[1.0], scale, [1.0]])
    summary.origin, summary.sums = summary.origin / divisors, summary.sums / divisors
    summary.upper /= divisors
    if isinstance(summary, Gram):
        summary.upper /= divisors[:, None]


def _ridge_path(summary: Triangle, penalties: Sequence[float]) -> Floats | None:
    centre, solutions = summary.centre(), []
    factorize: Any
    if isinstance(summary, Tsqr):
        factorize = functools.partial(from_qr, summary.r_factor(), centre)
    else:
        factorize = functools.partial(from_gram, summary.products(), centre)
    for l2 in penalties:
        factor = factorize(l2 * centre.weight)
        if isinstance(summary, Gram) and (factor is None or factor.error > _GRAM_ERROR):
            return None
        solutions.append(factor.minimum_norm().solution)
    return np.array(solutions)


def _squared_errors(fold: Triangle, solutions: Floats, intercepts: Floats) -> Floats:
    """Add the squares of the residuals about their mean, and those of the mean."""
    centre, signed = fold.centre(), np.column_stack([-solutions, np.ones(len(solutions))]).T
    if isinstance(fold, Tsqr):
        squares = np.square(fold.r_factor() @ signed).sum(axis=0)
    else:
        squares = (blas.dsymm(1.0, fold.products().upper, signed) * signed).sum(axis=0).clip(0)
    return squares + centre.weight * (np.array([centre.intercept(it) for it in solutions]) - intercepts) ** 2
