"""Leverage scores, the diagonal of the hat matrix: h_i = 1 / n + |(x_i - mean) B|^2, with B'HB = I."""

import math
from dataclasses import dataclass

import numpy as np
from scipy.linalg import blas

from rds_spark.core.arrays import Floats
from rds_spark.core.blocks import Block, Matrix, is_sparse, squared_row_norms
from rds_spark.core.linalg import factoring
from rds_spark.core.linalg.centre import Centre
from rds_spark.core.linalg.factor import from_rows
from rds_spark.core.linalg.factoring import Problem

_EXACT_TOLERANCE = 1e-9
_WAY_OUT = "Reduce them first, with project or pca"
_MOST_ROWS = 1e12  # for the union bound, since the sketch is sized before the rows are counted
_TILE_ENTRIES = 1 << 16


@dataclass(frozen=True)
class Leverage:
    """The function from rows to their scores at unit weight. `correction` removes a sketch's bias."""

    centre: Centre
    basis: Floats
    is_triangular: bool
    correction: float = 1.0

    def __call__(self, x: Matrix) -> Floats:
        return np.minimum(self.per_weight(x), 1.0)

    def per_weight(self, x: Matrix) -> Floats:
        """Return what a row's weight multiplies to give its score."""
        step = max(_TILE_ENTRIES // max(x.shape[1], 1), 512)
        norms = [squared_row_norms(self._whiten(piece.x)) for piece in Block(x).pieces(step)]
        return self.correction * np.concatenate(norms) + self.centre.centred / self.centre.weight

    def _whiten(self, x: Matrix) -> Floats:
        if is_sparse(x):
            return x @ self.basis - self.centre.mean @ self.basis
        centred = np.subtract(x, self.centre.origin[:-1], order="C")
        centred -= self.centre.offset[:-1]
        if self.is_triangular and self.basis.size:
            return blas.dtrmm(1.0, self.basis.T, centred.T, lower=True, overwrite_b=True).T
        return centred @ self.basis


def exact_leverage(problem: Problem) -> Leverage:
    factoring.require_square_fits(problem.rows.width, _WAY_OUT)
    factor, centre = factoring.factor_exactly(problem, _EXACT_TOLERANCE)
    return Leverage(centre, np.ascontiguousarray(factor.basis), factor.is_triangular)


def sketched_leverage(problem: Problem, eps: float, delta: float, kind: str, seed: int) -> Leverage:
    """Return scores that are all within 1 +- eps, with probability 1 - delta: one pass.

    Under a Gaussian sketch of m rows, a true score over its estimate is chi-squared(m - rank + 1) / m.
    A sparse sketch behaves alike if 1 / nonzeros, the effect of a collision of two rows, is well below eps.
    """
    width = problem.rows.width
    factoring.require_square_fits(width, _WAY_OUT)
    slack = eps / 2 if problem.l2 else eps  # Under a ridge the correction is only good to width / size.
    low = 1 / (1 + slack)
    freedom = 2 * math.log(2 * _MOST_ROWS / delta) / (low - 1 - math.log(low))
    size = math.ceil(max(width + freedom, width / slack if problem.l2 else 2 * width))
    nonzeros = max(8, math.ceil(3 / eps))
    sketch, centre = factoring.sketched(problem, size, kind, seed, nonzeros=nonzeros, labelled=False)
    factor = from_rows(sketch, centre, problem.ridge(centre))
    correction = 1 - max(factor.hat_trace(problem.ridge(centre)) - 1, 0) / size
    return Leverage(centre, np.ascontiguousarray(factor.basis), factor.is_triangular, correction)
