"""Telling columns that nearly agree from those that agree exactly.

The Hessian looks singular for both. But the gradient is orthogonal to a true null vector, to rounding, and
not to one that a real difference hides behind. A QR of those columns, on all rows, then finds the difference.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import linalg
from scipy.linalg import lapack

from rds_spark.core.arrays import Floats
from rds_spark.core.blocks import EPSILON, Block
from rds_spark.core.features.moments import Moments
from rds_spark.core.linalg.tsqr import Tsqr
from rds_spark.core.optim.basis import ResidualBasis, basis_of
from rds_spark.core.optim.examples import Preprocessor
from rds_spark.core.optim.oracle import Iterate
from rds_spark.core.optim.preconditioner import centred
from rds_spark.core.optim.problem import OptimizationProblem
from rds_spark.core.optim.subsampled_hessian import HessianPlan, SubsampledHessian
from rds_spark.core.passes import Passes
from rds_spark.core.summary import TransientState

_SINGULAR = 1e-9  # a pivot of the correlation matrix; the Hessian's damping takes over soon below this
_NOISE = 100 * EPSILON


class NullSpace:
    """The numerical null vectors of a Hessian over the features that it covers, by pivoted Cholesky."""

    def __init__(self, problem: OptimizationProblem, plan: HessianPlan, found: SubsampledHessian) -> None:
        objective = problem.objective
        self._objective, self._offset = objective, plan.offset
        self._covered = np.arange(objective.features) if plan.head is None else plan.head
        self._magnitude = np.sqrt(objective.variance + objective.mean**2)[self._covered]
        step = objective.outputs if plan.head is None else 1
        hessian = centred(found.matrices[0][::step, ::step], plan, 1) / objective.weight
        self._curvature = float(hessian[-1, -1])
        is_varying = (objective.variance[self._covered] > 0) & (np.diag(hessian)[:-1] > 0)
        kept = np.flatnonzero(np.append(is_varying, objective.intercept and self._curvature > 0))
        spreads = np.sqrt(np.diag(hessian)[kept])
        vectors, self._condition = np.zeros((len(hessian), 0)), 1.0
        if len(kept) > 1:
            correlation = hessian[np.ix_(kept, kept)] / np.outer(spreads, spreads)
            upper, order, rank, _ = lapack.dpstrf(correlation, tol=_SINGULAR)
            explained = linalg.solve_triangular(upper[:rank, :rank], upper[:rank, rank:], check_finite=False)
            vectors = np.zeros((len(hessian), len(kept) - rank))
            vectors[kept[order - 1]] = np.vstack([-explained, np.eye(len(kept) - rank)])
            vectors[kept] /= spreads[:, None]
            self._condition = float(upper[rank - 1, rank - 1]) ** -2
        self._vectors, self._level = vectors[:-1], vectors[-1]
        self._in_basis = np.arange(0) if plan.basis is None else plan.basis.columns
        if plan.basis is not None:
            weak = self._vectors[plan.basis.weak]
            self._vectors[plan.basis.weak] = 0.0
            self._vectors[plan.basis.columns] += plan.basis.forward @ weak
        parts = np.abs(self._vectors) * np.sqrt(objective.variance[self._covered])[:, None]
        self._longest, self._sizes = parts.max(axis=0, initial=0), self._magnitude @ np.abs(self._vectors)
        self._support = parts > 1e-6 * self._longest
        # Indicators cannot differ by little. If they seem to, the Hessian's draw has missed a rare level.
        self._is_measured = ~self._support[~problem.is_indicator[self._covered]].any(axis=0)

    def sloping(self, at: Iterate) -> NDArray[np.intp]:
        """Return the null vectors along which the loss slopes, of those that have not been measured."""
        objective = self._objective
        if self._is_measured.all():
            return np.arange(0)
        gradient = at.gradient - objective.pack(objective.l2, 0.0) * at.point
        gradient = gradient.reshape(-1, objective.outputs)
        spread, own = np.sqrt(objective.variance[self._covered])[:, None], gradient[self._covered]
        slopes = np.abs(self._vectors.T @ own + np.outer(self._level, gradient[-1])).max(axis=1)
        # Rounding enters through the gradient's sums, and through the null vectors themselves.
        steepest = np.abs(np.divide(own, spread, np.zeros(own.shape), where=spread > 0)).max()
        noise = np.sqrt(2 * self._curvature * at.objective) + self._condition * steepest
        return np.flatnonzero((slopes > _NOISE * noise * self._sizes) & ~self._is_measured)

    def measure_basis(self, table: Passes, vectors: NDArray[np.intp]) -> ResidualBasis | None:
        """Return a basis that resolves these null vectors and the earlier ones, in two passes.

        The first spares the QR where a vector is null only on the rows that were drawn.
        """
        objective, self._is_measured[vectors] = self._objective, True
        intercept, count = objective.intercept, len(vectors)
        images = self._fold(
            table, self._covered, self._vectors[:, vectors], lambda: Moments(count), 16 * count
        )
        squares = images.variance + (not intercept) * images.mean**2
        vectors = vectors[squares < 10 * _SINGULAR * self._longest[vectors] ** 2]
        if not len(vectors):
            return None
        columns = np.union1d(self._in_basis, np.flatnonzero(self._support[:, vectors].any(axis=1)))
        self._in_basis, width = columns, len(columns)
        summary = self._fold(
            table,
            self._covered[columns],
            None,
            lambda: Tsqr(width, centred=intercept),
            Tsqr.bytes_for(width),
        )
        root = summary.r_factor()[:-1, :-1] / objective.weight**0.5
        return basis_of(root, columns, self._offset, self._magnitude)

    def _fold(
        self,
        table: Passes,
        features: NDArray[np.intp],
        right: Floats | None,
        zero: Callable[[], Any],
        size: int,
    ) -> Any:
        preprocessor = self._objective.preprocessor
        return table.fold(lambda _: _Selected(preprocessor, features, right, zero()), size=size).summary


class _Selected(TransientState):
    """A summary of some features, or of their product with `right`."""

    def __init__(
        self, preprocessor: Preprocessor, features: NDArray[np.intp], right: Floats | None, summary: Any
    ) -> None:
        self._preprocessor, self._features, self._right, self.summary = preprocessor, features, right, summary

    def update(self, block: Block) -> None:
        x = self._preprocessor.shifted(self._preprocessor.narrowed(block.x))[:, self._features]
        self.summary.update(Block(x if self._right is None else x @ self._right, None, block.weights))

    def merge(self, other: "_Selected") -> "_Selected":
        self.summary = self.summary.merge(other.summary)
        return self
