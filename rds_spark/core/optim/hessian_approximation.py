"""The solver's picture of the curvature: a positive definite matrix that is cheap to solve with."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray
from scipy import linalg
from scipy.linalg import blas

from rds_spark.core.arrays import Floats, Mask

CurvaturePair: TypeAlias = tuple[Floats, Floats]
"""A move, and the change of the gradient along it, scaled so that their product is 1."""


@dataclass(frozen=True, eq=False)
class DenseBlock:
    """Some coordinates, and the dense matrix of their curvature."""

    places: NDArray[np.intp]
    matrix: Floats

    def apply(self, vector: Floats) -> Floats:
        return self.matrix @ vector

    def factor(self, kept: Mask, shift: Floats) -> Floats:
        """Return the upper Cholesky factor of the `kept` part plus diag(shift)."""
        cut = self.matrix.copy() if kept.all() else self.matrix[np.ix_(kept, kept)]
        cut[np.diag_indices_from(cut)] += shift
        while True:
            try:
                return linalg.cholesky(cut.T, check_finite=False)
            except linalg.LinAlgError:  # Rounding left it slightly indefinite.
                lowest = linalg.eigvalsh(cut, np.diag(np.diag(cut)), subset_by_index=(0, 0))[0]
                cut[np.diag_indices_from(cut)] *= 1 + 2 * abs(lowest) + 1e-12


class FactoredBlock(DenseBlock):
    """The curvature is matrix' matrix, which is too ill-conditioned to be formed."""

    def apply(self, vector: Floats) -> Floats:
        return (self.matrix @ vector) @ self.matrix

    def factor(self, kept: Mask, shift: Floats) -> Floats:
        stacked = np.vstack([self.matrix[:, kept], np.diag(np.sqrt(shift))[shift > 0]])
        return np.asarray(np.linalg.qr(stacked, mode="r"))


class HessianApproximation:
    """Dense blocks on some coordinates and a diagonal on the rest, bent by BFGS to agree with secants."""

    def __init__(
        self, diagonal: Floats, blocks: Sequence[DenseBlock], secants: Sequence[CurvaturePair] = ()
    ) -> None:
        self.diagonal, self.blocks, self._secants = diagonal, blocks, list(secants)
        self._factored: tuple[Mask, Floats | float, list[Any]] | None = None

    def apply(self, vector: Floats) -> Floats:
        """Return the matrix times `vector`."""
        product = self._apply_base(vector)
        if self._secants:
            wings, middle = self._compact
            product -= _solve_small(middle, wings @ vector) @ wings
        return product

    def solve(self, vector: Floats, free: Mask, shift: Floats | float = 0.0) -> Floats:
        """Solve with the matrix plus diag(shift), cut down to the `free` coordinates. The others get zero."""
        solution = self.solve_base(vector, free, shift)
        if self._secants:
            wings, middle = self._compact
            bent = self.solve_base(wings, free, shift)
            solution += _solve_small(middle - bent @ wings.T, bent @ vector) @ bent
        return solution

    def solve_whole(self, vector: Floats, movable: Mask) -> Floats:
        """Like `solve` if no secant has moved another coordinate, and far cheaper: two-loop L-BFGS."""
        rest, shares = vector.copy(), []
        for move, change in reversed(self._secants):
            shares.append(move @ rest)
            rest = blas.daxpy(change, rest, a=-shares[-1])
        solution = self.solve_base(rest, movable)
        for move, change in self._secants:
            solution = blas.daxpy(move, solution, a=shares.pop() - change @ solution)
        return solution

    @functools.cached_property
    def _compact(self) -> tuple[Floats, Floats]:
        """The form of Byrd, Nocedal and Schnabel: the matrix is base - wings' middle^-1 wings."""
        count = len(self._secants)
        wings = np.empty((2 * count, len(self.diagonal)))
        for at, (move, change) in enumerate(self._secants):
            wings[at], wings[count + at] = self._apply_base(move), change
        products = np.array([move for move, _ in self._secants]) @ wings.T
        earlier = np.tril(products[:, count:], -1)
        return wings, np.block([[products[:, :count], earlier], [earlier.T, -np.eye(count)]])

    def solve_base(self, vectors: Floats, free: Mask, shift: Floats | float = 0.0) -> Floats:
        """Like `solve` without the secants, for a vector or for each row of a matrix."""
        solutions = vectors * (free / (self.diagonal + shift))
        for places, factor in self._factors(free, shift):
            solutions[..., places] = linalg.cho_solve(
                (factor, False), vectors[..., places].T, check_finite=False
            ).T
        return solutions

    def _apply_base(self, vector: Floats) -> Floats:
        product = self.diagonal * vector
        for block in self.blocks:
            product[block.places] = block.apply(vector[block.places])
        return product

    def _factors(self, free: Mask, shift: Floats | float) -> list[Any]:
        known = self._factored
        if known is None or not (np.array_equal(known[0], free) and np.array_equal(known[1], shift)):
            factors, shifts = [], np.broadcast_to(shift, free.shape)
            for block in self.blocks:
                if (kept := free[block.places]).any():
                    factors.append((block.places[kept], block.factor(kept, shifts[block.places[kept]])))
            known = self._factored = free.copy(), shift, factors
        return known[2]


def _solve_small(matrix: Floats, vector: Floats) -> Any:
    try:
        return np.linalg.solve(matrix, vector)
    except np.linalg.LinAlgError:
        return np.linalg.lstsq(matrix, vector, rcond=None)[0]
