"""A positive definite approximation of the Hessian that is cheap to solve with."""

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
"""A step s and the change y of the gradient along it, scaled so that s'y = 1."""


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
    """The block is R'R for R = `matrix`, and is too ill-conditioned to be formed."""

    def apply(self, vector: Floats) -> Floats:
        return (self.matrix @ vector) @ self.matrix

    def factor(self, kept: Mask, shift: Floats) -> Floats:
        stacked = np.vstack([self.matrix[:, kept], np.diag(np.sqrt(shift))[shift > 0]])
        return np.asarray(np.linalg.qr(stacked, mode="r"))


class HessianApproximation:
    """B0, which is dense blocks on some coordinates and a diagonal on the rest, with L-BFGS updates."""

    def __init__(
        self, diagonal: Floats, blocks: Sequence[DenseBlock], pairs: Sequence[CurvaturePair] = ()
    ) -> None:
        self.diagonal, self.blocks, self._pairs = diagonal, blocks, list(pairs)
        self._factored: tuple[Mask, Floats | float, list[Any]] | None = None

    def apply(self, vector: Floats) -> Floats:
        """Return the matrix times `vector`."""
        product = self._apply_base(vector)
        if self._pairs:
            w, m = self._compact
            product -= _solve_small(m, w @ vector) @ w
        return product

    def solve(self, vector: Floats, free: Mask, shift: Floats | float = 0.0) -> Floats:
        """Solve with B + diag(shift) on the `free` coordinates, by Woodbury's identity. The rest is 0."""
        solution = self.solve_base(vector, free, shift)
        if self._pairs:
            w, m = self._compact
            solved = self.solve_base(w, free, shift)
            solution += _solve_small(m - solved @ w.T, solved @ vector) @ solved
        return solution

    def two_loop(self, vector: Floats, free: Mask) -> Floats:
        """The L-BFGS two-loop recursion: cheaper than `solve`, and equal if the steps lie within `free`."""
        q, alphas = vector.copy(), []
        for s, y in reversed(self._pairs):
            alphas.append(s @ q)
            q = blas.daxpy(y, q, a=-alphas[-1])
        solution = self.solve_base(q, free)
        for s, y in self._pairs:
            solution = blas.daxpy(s, solution, a=alphas.pop() - y @ solution)
        return solution

    @functools.cached_property
    def _compact(self) -> tuple[Floats, Floats]:
        """Return W and M of the compact form B = B0 - W' M^-1 W (Byrd, Nocedal and Schnabel, 1994)."""
        count = len(self._pairs)
        w = np.empty((2 * count, len(self.diagonal)))
        for at, (s, y) in enumerate(self._pairs):
            w[at], w[count + at] = self._apply_base(s), y
        products = np.array([s for s, _ in self._pairs]) @ w.T
        earlier = np.tril(products[:, count:], -1)
        return w, np.block([[products[:, :count], earlier], [earlier.T, -np.eye(count)]])

    def solve_base(self, vectors: Floats, free: Mask, shift: Floats | float = 0.0) -> Floats:
        """Like `solve` with B0, for a vector or for each row of a matrix."""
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
