"""The solver's picture of the curvature: a positive definite matrix that is cheap to solve with."""

from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray
from scipy import linalg

from rds_spark.core.matrix.blocks import Floats

Block: TypeAlias = tuple[NDArray[np.intp], Floats]
"""Some coordinates, and the dense matrix of their curvature."""
Secant: TypeAlias = tuple[Floats, Floats]
"""A move, and the change of the gradient along it."""


class Metric:
    """Dense blocks on some coordinates and a diagonal on the rest, bent by BFGS to agree with secants."""

    def __init__(self, diagonal: Floats, blocks: Sequence[Block], secants: Sequence[Secant] = ()) -> None:
        self.diagonal, self.blocks = diagonal, blocks
        self._factored: tuple[NDArray[np.bool_], Floats | float, list[Any]] | None = None
        # The compact form of Byrd, Nocedal and Schnabel: base - wings' middle^-1 wings.
        count = len(secants)
        self._wings = np.empty((2 * count, len(diagonal)))
        for at, (move, change) in enumerate(secants):
            self._wings[at], self._wings[count + at] = self._apply_base(move), change
        products = np.array([self._wings @ move for move, _ in secants]).reshape(count, 2 * count)
        earlier = np.tril(products[:, count:], -1)
        along = np.diag(np.diag(products[:, count:]))
        self._middle = np.block([[products[:, :count], earlier], [earlier.T, -along]])

    def apply(self, vector: Floats) -> Floats:
        """Return the matrix times `vector`."""
        product = self._apply_base(vector)
        if len(self._wings):
            product -= _solve_small(self._middle, self._wings @ vector) @ self._wings
        return product

    def solve(self, vector: Floats, free: NDArray[np.bool_], shift: Floats | float = 0.0) -> Floats:
        """Solve with the matrix plus diag(shift), cut down to the `free` coordinates. The others get zero."""
        solution = self.solve_base(vector, free, shift)
        if len(self._wings):
            bent = self.solve_base(self._wings, free, shift)
            solution += _solve_small(self._middle - bent @ self._wings.T, bent @ vector) @ bent
        return solution

    def solve_base(self, vectors: Floats, free: NDArray[np.bool_], shift: Floats | float = 0.0) -> Floats:
        """Like `solve` without the secants, for a vector or for each row of a matrix."""
        solutions = vectors * (free / (self.diagonal + shift))
        for places, factor in self._factors(free, shift):
            solutions[..., places] = linalg.cho_solve(factor, vectors[..., places].T, check_finite=False).T
        return solutions

    def _apply_base(self, vector: Floats) -> Floats:
        product = self.diagonal * vector
        for places, matrix in self.blocks:
            product[places] = matrix @ vector[places]
        return product

    def _factors(self, free: NDArray[np.bool_], shift: Floats | float) -> list[Any]:
        known = self._factored
        if known is None or not (np.array_equal(known[0], free) and np.array_equal(known[1], shift)):
            factors = []
            for places, matrix in self.blocks:
                kept = free[places]
                if kept.any():
                    cut = matrix.copy() if kept.all() else matrix[np.ix_(kept, kept)]
                    cut[np.diag_indices_from(cut)] += np.broadcast_to(shift, free.shape)[places[kept]]
                    factors.append((places[kept], _cholesky(cut)))
            known = self._factored = free.copy(), shift, factors
        return known[2]


def _cholesky(matrix: Floats) -> Any:
    while True:
        try:
            return linalg.cho_factor(matrix.T, lower=True)
        except linalg.LinAlgError:  # Rounding left it slightly indefinite.
            lowest = linalg.eigvalsh(matrix, np.diag(np.diag(matrix)), subset_by_index=(0, 0))[0]
            matrix[np.diag_indices_from(matrix)] *= 1 + 2 * abs(lowest) + 1e-12


def _solve_small(matrix: Floats, vector: Floats) -> Any:
    try:
        return np.linalg.solve(matrix, vector)
    except np.linalg.LinAlgError:
        return np.linalg.lstsq(matrix, vector, rcond=None)[0]
