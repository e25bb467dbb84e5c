"""Rank-revealing factorization of H = X'X + ridge I for centred X, by pivoted Cholesky or pivoted QR."""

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
from rds_spark.core.linalg.gram import CrossProducts
from rds_spark.core.linalg.tsqr import stack
from rds_spark.core.randomness import Purpose, normals, stream

_RANK_TOLERANCE = 1e-13  # a column this close to the span of the others, relative to its spread, is in it
_GRAM_PIVOT = 1e-11  # a Gram matrix cannot tell a squared distance below this from zero
_EXACT_NORM_WIDTH = 128
_UNIT_RATIO = 1e4


@dataclass(frozen=True)
class Factor:
    basis: Floats
    """B with B'HB = I, of shape (features, rank). At full rank it is the inverse of R."""
    solution: Floats
    """The least-squares coefficients."""
    objective: float
    """The squared residual norm of `solution`, plus its penalty."""
    scale: Floats
    """The square root of H's diagonal."""
    condition: float
    """The condition number of the independent columns, each divided by its scale."""
    error: float
    """An estimate of |B'HB - I|, the rounding error."""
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
        aliased[self.kept] = (np.abs(self.relations) > self._relation_noise).any(axis=1)
        return aliased

    @property
    def _relation_noise(self) -> float:
        return max(1e-8, 10 * self.error)

    def aliases_intercept(self, centre: Centre) -> bool:
        """Say whether some dependent columns add up to a constant, as all indicators of a category do."""
        relations = np.where(np.abs(self.relations) > self._relation_noise, self.relations, 0.0)
        own, kept = (centre.mean[at] / self.scale[at] for at in (self.dependent, self.kept))
        size = np.abs(own) + np.abs(kept) @ np.abs(relations) + centre.weight**-0.5
        return bool((np.abs(own - kept @ relations) > self._relation_noise * size).any())

    def solve(self, gradient: Floats) -> Floats:
        """Return inv(H) @ gradient."""
        return self.basis @ (gradient @ self.basis)

    def hat_trace(self, ridge: float) -> float:
        """Return the effective degrees of freedom, rank - ridge * trace(inv(H))."""
        shrinkage = ridge * float(np.einsum("ij,ij", self.basis, self.basis)) if ridge else 0
        return max(self.rank - shrinkage, 0)

    def null_probe(self) -> Floats:
        """Return a random vector of the suspected null space."""
        mixture = _random(len(self.dependent))
        probe = np.zeros(len(self.scale))
        probe[self.dependent] = mixture / self.scale[self.dependent]
        probe[self.kept] = -self.relations @ mixture / self.scale[self.kept]
        return probe

    def minimum_norm(self) -> "Factor":
        """Project the null space out of the basis and the solution.

        The norm is in the data's units, clipped to a ratio of `_UNIT_RATIO`: the ratio multiplies the error.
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
    """Return each column's rank tolerance: a share of its scale, plus the rounding of its stored values."""
    return _RANK_TOLERANCE * scale + 4 * EPSILON * math.sqrt(centre.weight) * np.abs(centre.mean)


def from_gram(products: CrossProducts, centre: Centre, ridge: float) -> Factor | None:
    """Factor by Cholesky. The rank found is a lower bound. None if centring cancelled over 8 digits."""
    squares = products.upper.diagonal()[:-1] + ridge
    if (squares < 1e-8 * products.uncentred[:-1]).any():
        return None
    scale = np.sqrt(squares)
    varying = np.flatnonzero(scale > noise_floor(scale, centre))

    def scaled() -> Floats:
        gram = products.upper[:-1, :-1]
        gram = gram if len(varying) == len(scale) else gram[np.ix_(varying, varying)]
        gram = np.divide(gram, scale[varying], order="F")
        gram /= scale[varying, None]
        np.fill_diagonal(gram, 1.0)
        return gram

    order, rank, upper = varying, len(varying), np.zeros((0, 0))
    if len(varying):
        upper, failed = lapack.dpotrf(scaled(), overwrite_a=True)
        if failed or upper.diagonal().min() ** 2 < _GRAM_PIVOT:
            upper, pivots, rank, _ = lapack.dpstrf(scaled(), tol=_GRAM_PIVOT, overwrite_a=True)
            order, upper = varying[pivots - 1], np.triu(upper[:rank])
    qty = _solve_upper(upper[:, :rank], (products.upper[:-1, -1][order] / scale[order])[:rank], "T")
    objective = max(float(products.upper[-1, -1] - qty @ qty), 0.0)
    factor, inverse_norm = _assemble(upper, qty, objective, scale, order)
    cancelled = (products.uncentred[:-1][varying] / squares[varying]).max(initial=1.0)
    error = EPSILON * (factor.condition**2 + cancelled * math.sqrt(rank) * inverse_norm**2)
    return dataclasses.replace(factor, error=error)


def from_qr(triangle: Floats, centre: Centre, ridge: float) -> Factor:
    """Factor from the R of the centred [x, y], with column pivoting unless its rank is clearly full."""
    width = len(triangle) - 1
    if ridge:
        triangle = stack(triangle, np.diag(np.append(np.full(width, math.sqrt(ridge)), 0.0)), triangular=True)
    upper, qty, objective = triangle[:-1, :-1], triangle[:-1, -1], float(triangle[-1, -1] ** 2)
    scale = np.linalg.norm(upper, axis=0)
    floor = noise_floor(scale, centre)
    if (np.abs(upper.diagonal()) > floor).all():
        factor, _ = _assemble(upper / scale, qty, objective, scale, np.arange(width))
        if np.linalg.norm(factor.basis * floor[:, None]) < 1:
            return factor

    varying = np.flatnonzero(scale > floor)
    if not len(varying):
        return _assemble(np.zeros((0, 0)), qty[:0], objective + float(qty @ qty), scale, varying)[0]
    rotation, upper, pivots = linalg.qr(upper[:, varying] / floor[varying], pivoting=True, check_finite=False)
    order, qty, rank = varying[pivots], qty @ rotation, int((np.abs(upper.diagonal()) > 1).sum())
    upper *= floor[order] / scale[order]
    objective += float(qty[rank:] @ qty[rank:])
    factor, inverse_norm = _assemble(upper[:rank], qty[:rank], objective, scale, order)
    truncation = np.abs(upper[rank:]).max(initial=0) * inverse_norm
    return dataclasses.replace(factor, error=factor.error + truncation)


def from_rows(rows: Floats, centre: Centre, ridge: float) -> Factor:
    """Factor centred rows [x, y] that are in memory, by Cholesky where that is safe and saves time."""
    width = rows.shape[1]
    if width > _EXACT_NORM_WIDTH:
        gram = blas.dsyrk(1.0, rows.T)
        factor = from_gram(CrossProducts(gram, gram.diagonal()), centre, ridge)
        if factor and factor.error < 1e-10 and not len(factor.dependent):
            return factor
    triangle = np.zeros((width, width))
    triangle[: len(rows)] = np.linalg.qr(rows, mode="r")
    return from_qr(triangle, centre, ridge)


def _assemble(
    upper: Floats, qty: Floats, objective: float, scale: Floats, order: NDArray[np.intp]
) -> tuple[Factor, float]:
    """Return the factor for the R of the scaled columns `order`, and the norm of R's inverse.

    `qty` is Q'y. `upper` may be overwritten.
    """
    rank = len(upper)
    kept, square = order[:rank], upper[:, :rank]
    solution = np.zeros(len(scale))
    solution[kept] = _solve_upper(square, qty) / scale[kept]
    norm, relations = _spectral_norm(square), _solve_upper(square, upper[:, rank:])
    basis = inverse = lapack.dtrtri(square, overwrite_c=True)[0] if rank else square
    inverse_norm = _spectral_norm(inverse)
    inverse /= scale[kept, None]
    if not np.array_equal(kept, np.arange(len(scale))):
        basis = np.zeros((len(scale), rank), order="F")
        basis[kept] = inverse
    condition = max(norm * inverse_norm, 1.0)
    error = EPSILON * (condition + math.sqrt(rank) * inverse_norm)
    factor = Factor(basis, solution, float(objective), scale, condition, error, kept, order[rank:], relations)
    return factor, inverse_norm


def _solve_upper(upper: Floats, right: Floats, trans: str = "N") -> Floats:
    return linalg.solve_triangular(upper, right, trans, check_finite=False) if right.size else right


def _spectral_norm(matrix: Floats) -> float:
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
