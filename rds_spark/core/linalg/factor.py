"""Rank, conditioning and an inverse square root of H = X'X + ridge, from a summary of the centred rows."""

import dataclasses
import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy import linalg
from scipy.linalg import blas, lapack

from rds_spark.core.arrays import Floats, Mask
from rds_spark.core.blocks import EPSILON
from rds_spark.core.linalg.centre import Centre
from rds_spark.core.linalg.gram import Products
from rds_spark.core.linalg.tsqr import stack
from rds_spark.core.randomness import Purpose, normals, stream

_RANK_TOLERANCE = 1e-13  # a column this close to the span of the others, relative to its spread, is in it
_GRAM_PIVOT = 1e-11  # a Gram matrix cannot tell a squared distance below this from zero
_EXACT_NORM_WIDTH = 128
_UNIT_RATIO = 1e4


@dataclass(frozen=True)
class Factor:
    basis: Floats
    """B, with B'HB = I. It has a row for each feature, and as many columns as the rank."""
    solution: Floats
    objective: float
    """The squared residual norm of `solution`, plus its penalty."""
    scale: Floats
    """The square root of H's diagonal."""
    condition: float
    """Of the independent columns, each divided by its scale."""
    error: float
    """About how far rounding has left B'HB from the identity."""
    kept: NDArray[np.intp]
    dependent: NDArray[np.intp]
    relations: Floats
    """Scaled, the `dependent` columns are the `kept` ones times this. Other columns are constant."""

    @property
    def rank(self) -> int:
        return len(self.kept)

    @property
    def is_triangular(self) -> bool:
        return np.array_equal(self.kept, np.arange(len(self.scale)))

    @property
    def aliased(self) -> Mask:
        """Which coefficients the rows do not determine."""
        aliased = np.ones(len(self.scale), bool)
        aliased[self.kept] = (np.abs(self.relations) > self._doubt).any(axis=1)
        return aliased

    @property
    def _doubt(self) -> float:
        return max(1e-8, 10 * self.error)

    def aliases_intercept(self, centre: Centre) -> bool:
        """Say whether some dependent columns add up to a constant, as all indicators of a category do."""
        relations = np.where(np.abs(self.relations) > self._doubt, self.relations, 0.0)
        own, kept = (centre.mean[at] / self.scale[at] for at in (self.dependent, self.kept))
        size = np.abs(own) + np.abs(kept) @ np.abs(relations) + centre.weight**-0.5
        return bool((np.abs(own - kept @ relations) > self._doubt * size).any())

    def solve(self, gradient: Floats) -> Floats:
        return self.basis @ (gradient @ self.basis)

    def freedom(self, ridge: float) -> float:
        """Return the trace of the hat matrix: the rank, less what a ridge takes from it."""
        return (
            max(self.rank - ridge * float(np.einsum("ij,ij", self.basis, self.basis)), 0.0)
            if ridge
            else self.rank
        )

    def null_probe(self) -> Floats:
        """Return a random one of the directions in which the rows are thought not to vary."""
        mixture = _random(len(self.dependent))
        probe = np.zeros(len(self.scale))
        probe[self.dependent] = mixture / self.scale[self.dependent]
        probe[self.kept] = -self.relations @ mixture / self.scale[self.kept]
        return probe

    def shortest(self) -> "Factor":
        """Return the factor whose solutions have the least norm among those that predict alike.

        The norm is in the data's own units, but units too far apart are drawn together: they magnify errors.
        """
        if not self.relations.size:
            return self
        order = np.append(self.kept, self.dependent)
        scale = self.scale[order]
        ratio = np.clip(1e-6 / self.error, 1.0, _UNIT_RATIO)
        units = np.minimum(scale, scale[self.aliased[order]].min() * ratio)
        units = np.maximum(units, units.max() / ratio)[:, None]
        lengths = np.column_stack([self.basis, self.solution])[order] * (scale[:, None] / units)
        if len(self.dependent) <= self.rank:
            null = np.linalg.qr(np.vstack([-self.relations, np.eye(len(self.dependent))]) / units)[0]
            lengths -= null @ (null.T @ lengths)
        else:
            span = np.linalg.qr(np.vstack([np.eye(self.rank), self.relations.T]) * units)[0]
            lengths = span @ (span.T @ lengths)
        both = np.zeros((len(self.scale), self.rank + 1))
        both[order] = lengths * (units / scale[:, None])
        error = self.error * float(units.max() / units.min())
        return dataclasses.replace(self, basis=both[:, :-1].copy(), solution=both[:, -1].copy(), error=error)


def noise_floor(scale: Floats, centre: Centre) -> Floats:
    """Return for each column the distance below which rounding, ours or the data's own, may be the cause."""
    return _RANK_TOLERANCE * scale + 4 * EPSILON * math.sqrt(centre.weight) * np.abs(centre.mean)


def from_products(products: Products, centre: Centre, ridge: float) -> Factor | None:
    """Factor by Cholesky. Dependent columns are only suspected, and None means that nothing can be told."""
    squares = products.upper.diagonal()[:-1] + ridge
    if (squares < 1e-8 * products.before[:-1]).any():
        return None
    scale = np.sqrt(squares)
    live = np.flatnonzero(scale > noise_floor(scale, centre))

    def scaled() -> Floats:
        gram = products.upper[:-1, :-1] if len(live) == len(scale) else products.upper[np.ix_(live, live)]
        gram = np.divide(gram, scale[live], order="F")
        gram /= scale[live, None]
        np.fill_diagonal(gram, 1.0)
        return gram

    order, rank, upper = live, len(live), np.zeros((0, 0))
    if len(live):
        upper, failed = lapack.dpotrf(scaled(), overwrite_a=True)
        if failed or upper.diagonal().min() ** 2 < _GRAM_PIVOT:
            upper, pivots, rank, _ = lapack.dpstrf(scaled(), tol=_GRAM_PIVOT, overwrite_a=True)
            order, upper = live[pivots - 1], np.triu(upper[:rank])
    reached = _divide(upper[:, :rank], (products.upper[:-1, -1][order] / scale[order])[:rank], "T")
    objective = max(float(products.upper[-1, -1] - reached @ reached), 0.0)
    factor, inverse_norm = _assemble(upper, reached, objective, scale, order)
    cancelled = (products.before[:-1][live] / squares[live]).max(initial=1.0)
    error = EPSILON * (factor.condition**2 + cancelled * math.sqrt(rank) * inverse_norm**2)
    return dataclasses.replace(factor, error=error)


def from_triangle(triangle: Floats, centre: Centre, ridge: float) -> Factor:
    """Factor from the R of the centred [x, y], pivoting if its rank is in doubt."""
    width = len(triangle) - 1
    if ridge:
        triangle = stack(triangle, np.diag(np.append(np.full(width, math.sqrt(ridge)), 0.0)), triangular=True)
    upper, reached, objective = triangle[:-1, :-1], triangle[:-1, -1], float(triangle[-1, -1] ** 2)
    scale = np.linalg.norm(upper, axis=0)
    floor = noise_floor(scale, centre)
    if (np.abs(upper.diagonal()) > floor).all():
        factor, _ = _assemble(upper / scale, reached, objective, scale, np.arange(width))
        if np.linalg.norm(factor.basis * floor[:, None]) < 1:
            return factor

    live = np.flatnonzero(scale > floor)
    if not len(live):
        return _assemble(np.zeros((0, 0)), reached[:0], objective + float(reached @ reached), scale, live)[0]
    rotation, upper, pivots = linalg.qr(upper[:, live] / floor[live], pivoting=True, check_finite=False)
    order, reached, rank = live[pivots], reached @ rotation, int((np.abs(upper.diagonal()) > 1).sum())
    upper *= floor[order] / scale[order]
    objective += float(reached[rank:] @ reached[rank:])
    factor, inverse_norm = _assemble(upper[:rank], reached[:rank], objective, scale, order)
    return dataclasses.replace(
        factor, error=factor.error + np.abs(upper[rank:]).max(initial=0) * inverse_norm
    )


def from_rows(rows: Floats, centre: Centre, ridge: float) -> Factor:
    """Factor centred rows [x, y] that are in memory, by Cholesky where that is safe and saves time."""
    width = rows.shape[1]
    if width > _EXACT_NORM_WIDTH:
        gram = blas.dsyrk(1.0, rows.T)
        factor = from_products(Products(gram, gram.diagonal()), centre, ridge)
        if factor and factor.error < 1e-10 and not len(factor.dependent):
            return factor
    triangle = np.zeros((width, width))
    triangle[: len(rows)] = np.linalg.qr(rows, mode="r")
    return from_triangle(triangle, centre, ridge)


def _assemble(
    upper: Floats, reached: Floats, objective: float, scale: Floats, order: NDArray[np.intp]
) -> tuple[Factor, float]:
    """Return the factor for the trapezoid of the scaled columns `order`, and the norm of its inverse.

    `upper` may be overwritten.
    """
    rank = len(upper)
    kept, square = order[:rank], upper[:, :rank]
    solution = np.zeros(len(scale))
    solution[kept] = _divide(square, reached) / scale[kept]
    norm, relations = _norm(square), _divide(square, upper[:, rank:])
    basis = inverse = lapack.dtrtri(square, overwrite_c=True)[0] if rank else square
    inverse_norm = _norm(inverse)
    inverse /= scale[kept, None]
    if not np.array_equal(kept, np.arange(len(scale))):
        basis = np.zeros((len(scale), rank), order="F")
        basis[kept] = inverse
    condition = max(norm * inverse_norm, 1.0)
    error = EPSILON * (condition + math.sqrt(rank) * inverse_norm)
    factor = Factor(basis, solution, float(objective), scale, condition, error, kept, order[rank:], relations)
    return factor, inverse_norm


def _divide(upper: Floats, right: Floats, trans: str = "N") -> Floats:
    return linalg.solve_triangular(upper, right, trans, check_finite=False) if right.size else right


def _norm(matrix: Floats) -> float:
    """Return the largest singular value: for a large matrix, a power iteration's slightly low estimate."""
    if len(matrix) <= _EXACT_NORM_WIDTH:
        return float(linalg.svdvals(matrix, check_finite=False)[0]) if matrix.size else 0.0
    vector = _random(len(matrix))
    for _ in range(8):
        image = matrix @ (vector / np.linalg.norm(vector))
        vector = (image / np.linalg.norm(image)) @ matrix
    return float(np.linalg.norm(vector))


def _random(count: int) -> Floats:
    return normals(stream(0, Purpose.PROBE), 0, 1, count)[0]
