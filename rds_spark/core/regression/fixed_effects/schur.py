"""The other effects' normal equations once the groups are eliminated: S a = D'WMz, for S = D'WMD.

S = A - C' inv(T) C is a Schur complement, with A = D'WD, C the weight that each group has in each level, and
T the groups' total weights. A group whose rows all share their levels adds nothing. So a poorly connected
design, which takes many iterations, has a small S, and that is solved on the driver.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy import sparse

from rds_spark.core.arrays import Floats, Longs
from rds_spark.core.blocks import Matrix, with_entries
from rds_spark.core.passes import Passes
from rds_spark.core.regression.fixed_effects.row_block import EffectRows
from rds_spark.core.regression.keyed_sums import summing
from rds_spark.core.regression.shuffling import Parts
from rds_spark.core.summary import Additive

DRIVER_BYTES = 64 << 20
_TOLERANCE = 1e-7  # of a demeaned column's norm. The coefficients' error is its square
_LOCAL_ITERATIONS = 100  # on the driver, for each pass that is allowed


@dataclass(frozen=True)
class SchurPart:
    """One block's share of S, less the diagonal of A."""

    levels: Longs
    between: Matrix
    """A, off its diagonal."""
    cells: Matrix
    """C, in bytes if it holds small counts."""
    totals: Floats

    @property
    def bytes(self) -> int:
        return self.levels.nbytes + self.totals.nbytes + 12 * (self.between.nnz + self.cells.nnz)

    def times(self, vectors: Floats) -> Floats:
        cells = with_entries(self.cells, self.cells.data.astype(np.float64, copy=False))
        return self.between @ vectors - cells.T @ (cells @ vectors / self.totals[:, None])


def eliminate(block: EffectRows) -> tuple[SchurPart, Floats]:
    """Return a block's part, and for each of its levels the diagonals of A and of S."""
    indicators, count = block.indicators(), len(block.levels)
    weights = np.ones(len(block.z)) if block.weights is None else block.weights
    cells, totals = sparse.csr_matrix((0, count)), np.empty(0)
    if block.group_codes is not None:
        cells = summing(block.group_codes, len(block.groups), weights).tocsr() @ indicators
        moves = np.diff(cells.indptr) > len(block.effects)
        cells, totals = cells[moves], np.bincount(block.group_codes, weights)[moves]
        weights = weights * moves[block.group_codes]
    own, between = indicators.T @ weights, sparse.csr_matrix((count, count))
    if len(block.effects) > 1:
        products = indicators.T.tocsr() @ with_entries(indicators, np.repeat(weights, len(block.effects)))
        upper = sparse.triu(products, 1, format="csr")
        between = upper + upper.T
    shared = with_entries(cells, cells.data**2).T @ (1 / totals)
    if block.weights is None and cells.data.max(initial=0) < 256:
        cells = with_entries(cells, cells.data.astype(np.uint8))
    return SchurPart(block.levels, between, cells, totals), np.column_stack([own, own - shared])


@dataclass(frozen=True)
class SchurSystem:
    levels: Longs
    own: Floats
    """The diagonal of A."""
    diagonal: Floats
    right: Floats
    """D'WMz, with a column for each of z's."""
    gram: Floats
    """z'WMz."""
    bytes: int


@dataclass(frozen=True)
class SchurSolution:
    effects: Floats
    """Of each level, on each column of z."""
    gram: Floats | None
    """Of z less all effects. None where that difference has cancelled."""
    converged: bool


def solve(rows: Passes, parts: Parts, system: SchurSystem, noise: Floats, max_passes: int) -> SchurSolution:
    """Solve for each column of z. `noise` is the norm of each one's rounding errors."""
    levels = system.levels

    def in_a_pass(vectors: Floats) -> Floats:
        shared = rows.share((levels, vectors))
        return parts.fold(lambda _: _Product(*shared.get()), size=vectors.nbytes).sums

    if system.bytes > DRIVER_BYTES:
        return _conjugate_gradients(in_a_pass, system, noise, max_passes - rows.passes, rows.report)
    if not system.own.any():
        return SchurSolution(np.zeros(system.right.shape), system.gram, True)
    whole = _assembled(parts.collect(lambda it: it, size=system.bytes), levels)
    return _conjugate_gradients(whole.times, system, noise, _LOCAL_ITERATIONS * max_passes, rows.report)


def _conjugate_gradients(
    times: Callable[[Floats], Floats],
    system: SchurSystem,
    noise: Floats,
    iterations: int,
    report: Callable[[str], None],
) -> SchurSolution:
    """Run CG with Jacobi's preconditioner on each column, until its demeaned form is within `_TOLERANCE`.

    That form's squared error is r' inv(S) r. It is estimated as the preconditioned residual gamma, times the
    solution's own ratio a' diag(S) a / a'Sa, which is large in a poorly connected design.
    """
    diagonal, squares = system.diagonal[:, None], system.gram.diagonal()
    inverse = np.divide(
        1.0, diagonal, out=np.zeros(diagonal.shape), where=diagonal > 1e-12 * system.own[:, None]
    )
    solution, residual = np.zeros(system.right.shape), system.right.copy()
    direction = inverse * residual
    gamma, explained = _dots(residual, direction), np.zeros(len(squares))
    while True:
        size = _dots(diagonal * solution, solution)
        amplification = np.maximum(size / np.where(explained > 0, explained, 1.0), 1.0)
        target = _TOLERANCE**2 * np.maximum(squares - explained, 1e-8 * squares) / amplification
        # S is singular, and CG would diverge on the part of the residual that is rounding.
        at = np.flatnonzero(gamma > np.maximum(target, noise**2 + 1e-28 * size))
        if not len(at) or iterations <= 0:
            break
        report(f"relative error {_TOLERANCE * np.sqrt(gamma[at] / target[at]).max():.0e}")
        step, iterations = direction.take(at, axis=1), iterations - 1
        image = system.own[:, None] * step + times(step)
        alpha = gamma[at] / _dots(step, image)
        solution[:, at] += alpha * step
        explained[at] += alpha * gamma[at]
        residual[:, at] = left = residual[:, at] - alpha * image
        descent = inverse * left
        beta = _dots(left, descent) / gamma[at]
        direction[:, at], gamma[at] = descent + beta * step, beta * gamma[at]
    gram = system.gram - system.right.T @ solution - solution.T @ residual
    has_cancelled = (gram.diagonal() < 1e-3 * np.maximum(squares, size)).any()
    return SchurSolution(solution, None if has_cancelled else gram, not len(at))


def _dots(left: Floats, right: Floats) -> Floats:
    return np.einsum("ij,ij->j", left, right)


def _assembled(parts: list[SchurPart], levels: Longs) -> SchurPart:
    between, cells = sparse.csr_matrix((len(levels), len(levels))), []
    for part in parts:
        placing = summing(np.searchsorted(levels, part.levels).astype(np.int32), len(levels)).T
        between = between + placing.T @ part.between @ placing
        cells.append(part.cells @ placing)
    totals = np.concatenate([part.totals for part in parts])
    return SchurPart(levels, between.tocsr(), sparse.vstack(cells, format="csr"), totals)


class _Product(Additive):
    def __init__(self, levels: Longs, vectors: Floats) -> None:
        self._levels, self._vectors, self.sums = levels, vectors, np.zeros(vectors.shape)

    def update(self, part: SchurPart) -> None:
        places = np.searchsorted(self._levels, part.levels)
        self.sums[places] += part.times(self._vectors.take(places, axis=0))
