"""A least-squares answer, and the statistics that follow from its factor."""

import math
from dataclasses import dataclass

import numpy as np

from rds_spark.core.arrays import Floats
from rds_spark.core.linalg.centre import Centre
from rds_spark.core.linalg.factor import Factor


@dataclass(frozen=True)
class Solution:
    method: str
    coefficients: Floats
    intercept: float
    squares: float
    """The weighted sum of squared residuals."""
    centre: Centre
    condition: float
    converged: bool = True
    rank: int | None = None
    freedom: float | None = None
    """The degrees of freedom behind the errors."""
    errors: Floats | None = None
    """The standard error of each coefficient, and last of the intercept."""
    sketch_errors: Floats | None = None
    sketch_rows: int | None = None


def influence(factor: Factor, centre: Centre) -> Floats:
    """Return how the coefficients, and last the intercept, answer to each whitened direction."""
    return np.vstack([factor.basis, -centre.mean @ factor.basis])


def unit_variances(factor: Factor, centre: Centre, ridge: float) -> Floats:
    """Return the diagonal of inv(H) X'X inv(H), and last its like for the intercept. NaN if undetermined."""
    parts = (factor.basis, -centre.mean[None] @ factor.basis)
    variances = np.concatenate([np.einsum("ij,ij->i", part, part) for part in parts])
    if ridge:
        inverse = influence(factor, centre) @ factor.basis.T
        variances = np.maximum(variances - ridge * np.einsum("ij,ij->i", inverse, inverse), 0.0)
    variances[np.append(factor.aliased, factor.aliases_intercept(centre))] = np.nan
    return variances


def noise_variances(
    unit: Floats, factor: Factor, centre: Centre, ridge: float, squares: float
) -> tuple[Floats, float]:
    """Return the variances that noise in the labels causes, and the residual degrees of freedom."""
    freedom = centre.rows - centre.centred - factor.freedom(ridge)
    of_mean = np.append(np.zeros(len(unit) - 1), centre.centred / centre.weight)
    return (unit + of_mean) * (squares / freedom if freedom > 1e-6 else math.nan), freedom
