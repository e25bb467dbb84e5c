"""The means of the features and the label, as an unevaluated sum of two doubles."""

from dataclasses import dataclass

import numpy as np

from rds_spark.core.arrays import Floats
from rds_spark.core.blocks import Matrix, is_sparse


@dataclass(frozen=True)
class Centre:
    """The weighted mean of [x, y] is `origin` + `offset`. Both are zero unless the rows are `centred`."""

    centred: bool
    rows: int
    weight: float
    origin: Floats
    offset: Floats
    total: float
    """The label's weighted sum of squares about its centre."""

    @property
    def mean(self) -> Floats:
        """The mean of the features."""
        return self.origin[:-1] + self.offset[:-1]

    def intercept(self, coefficients: Floats) -> float:
        """Return the best intercept for these coefficients."""
        signed = np.append(-coefficients, 1.0)
        return float(self.origin @ signed + self.offset @ signed)


def centred_product(mean: Floats, matrix: Floats, x: Matrix) -> Floats:
    """Return ``(x - mean) @ matrix``, and keep a sparse `x` sparse."""
    return x @ matrix - mean @ matrix if is_sparse(x) else (x - mean) @ matrix
