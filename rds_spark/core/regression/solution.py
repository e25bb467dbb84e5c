"""A least-squares solution, and its classical standard errors."""

import dataclasses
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
    converged: bool = True
    condition: float = 1.0
    rank: int | None = None
    freedom: float | None = None
    """The degrees of freedom of the t statistics."""
    errors: Floats | None = None
    """The standard error of each coefficient, and last of the intercept."""
    sketch_errors: Floats | None = None
    sketch_rows: int | None = None
    factor: Factor | None = None
    ridge: float = 0.0
    noise: float | None = None
    """s^2, the variance of the noise in a row of unit weight."""
    covariance: Floats | None = None
    """Of the coefficients, and last of the prediction at the features' mean. None unless it is computed."""
    absorbed: int = 0
    """The degrees of freedom that fixed effects take."""
    clusters: tuple[int, ...] = ()
    """How many clusters each clustering has."""

    def with_errors(
        self, factor: Factor, ridge: float, unit: Floats, added: Floats | float = 0.0
    ) -> "Solution":
        """Add the factor's statistics, and the errors sqrt(s^2 unit + added) for s^2 = squares / freedom."""
        centre = self.centre
        freedom = centre.rows - centre.centred - factor.hat_trace(ridge) - self.absorbed
        noise = self.squares / freedom if freedom > 1e-6 else math.nan
        of_mean = np.append(np.zeros(len(unit) - 1), centre.centred / centre.weight)
        return dataclasses.replace(
            self,
            condition=factor.condition,
            rank=factor.rank + centre.centred,
            freedom=freedom,
            errors=np.sqrt((unit + of_mean) * noise + added),
            factor=factor,
            ridge=ridge,
            noise=noise,
        )

    def with_covariance(self) -> "Solution":
        """Add s^2 inv(H) X'X inv(H), scaled to `errors`, which may include those of a sketch."""
        if self.covariance is not None or self.factor is None or self.errors is None or self.noise is None:
            return self
        inverse = self.factor.basis @ self.factor.basis.T
        covariance = np.zeros((len(self.errors), len(self.errors)))
        covariance[:-1, :-1] = inverse - self.ridge * (inverse @ inverse) if self.ridge else inverse
        covariance[-1, -1] = self.centre.centred / self.centre.weight
        covariance *= self.noise
        with np.errstate(all="ignore"):
            ratios = np.append(self.errors[:-1] / np.sqrt(covariance.diagonal()[:-1]), 1.0)
        ratios[~np.isfinite(ratios)] = 1.0
        return dataclasses.replace(self, covariance=covariance * ratios * ratios[:, None])


def rounding_scale(coefficients: Floats, scale: Floats, squares: float) -> float:
    """Return |diag(scale) w| + |r|, to which the rounding error of the fitted values is proportional."""
    return float(np.linalg.norm(coefficients * scale)) + math.sqrt(squares)


def influence(factor: Factor, centre: Centre) -> Floats:
    """Return the map from whitened coordinates to the coefficients, and last the intercept."""
    return np.vstack([factor.basis, -centre.mean @ factor.basis])


def unit_variances(factor: Factor, centre: Centre, ridge: float, sketch_rows: float = math.inf) -> Floats:
    """Return the variances under unit noise, diag(inv(H) X'X inv(H)), then the intercept's. NaN if aliased.

    The inverse of a sketched H is too large by the inverse-Wishart factor m / (m - rank - 1).
    """
    parts = (factor.basis, -centre.mean[None] @ factor.basis)
    variances = np.concatenate([np.einsum("ij,ij->i", part, part) for part in parts])
    if ridge:
        inverse = influence(factor, centre) @ factor.basis.T
        variances = np.maximum(variances - ridge * np.einsum("ij,ij->i", inverse, inverse), 0.0)
    variances[np.append(factor.aliased, factor.aliases_intercept(centre))] = np.nan
    return variances * (1 - (factor.hat_trace(ridge) + 1) / sketch_rows)
