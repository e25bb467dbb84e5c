"""Near collinearity told from exact collinearity.

The Hessian is numerically singular in both cases. But the gradient is orthogonal to an exact null vector, up
to rounding, and not to a near one. A TSQR of that vector's columns, on all rows, then resolves it.
"""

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
from rds_spark.core.optim.oracle import Iterate
from rds_spark.core.optim.preprocessor import Preprocessor
from rds_spark.core.optim.problem import OptimizationProblem
from rds_spark.core.optim.subsampled_hessian import HessianPlan, SubsampledHessian
from rds_spark.core.passes import Passes
from rds_spark.core.summary import TransientState

_SINGULAR = 1e-9  # a pivot of the correlation matrix; the Hessian's jitter dominates soon below this
_NOISE = 100 * EPSILON


def pivoted_cholesky(matrix: Floats, tolerance: float) -> tuple[Floats, NDArray[np.intp], int]:
    """Return the upper factor, the pivot order and the rank of `matrix`, scaled to a unit diagonal."""
    spreads = np.sqrt(np.diag(matrix))
    upper, order, rank, _ = lapack.dpstrf(matrix / np.outer(spreads, spreads), tol=tolerance)
    return upper, order - 1, int(rank)


class NullSpace:
    """The numerical null vectors of a Hessian over the features that it covers, by pivoted Cholesky."""

    def __init__(self, problem: OptimizationProblem, plan: HessianPlan, found: SubsampledHessian) -> None:
        objective = problem.objective
        self._objective, self._offset = objective, plan.offset
        self._covered = np.arange(objective.features) if plan.head is None else plan.head
        self._magnitude = np.sqrt(objective.variance + objective.mean**2)[self._covered]
        step = objective.outputs if plan.head is None else 1
        hessian = plan.centred(found.matrices[0][::step, ::step]) / objective.weight
        self._curvature = float(hessian[-1, -1])
        is_varying = (objective.variance[self._covered] > 0) & (np.diag(hessian)[:-1] > 0)
        kept = np.flatnonzero(np.append(is_varying, objective.intercept and self._curvature > 0))
        vectors, self._condition = np.zeros((len(hessian), 0)), 1.0
        if len(kept) > 1:
            upper, order, rank = pivoted_cholesky(hessian[np.ix_(kept, kept)], _SINGULAR)
            explained = linalg.solve_triangular(upper[:rank, :rank], upper[:rank, rank:], check_finite=False)
            vectors = np.zeros((len(hessian), len(kept) - rank))
            vectors[kept[order]] = np.vstack([-explained, np.eye(len(kept) - rank)])
            vectors[kept] /= np.sqrt(np.diag(hessian)[kept])[:, None]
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
        # Indicators cannot be nearly collinear. If they seem so, the subsample has missed a rare level.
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

        The first pass rules out the vectors that are null only on the subsample.
        """
        objective, self._is_measured[vectors] = self._objective, True
        intercept, preprocessor, count = objective.intercept, objective.preprocessor, len(vectors)
        covered, right = self._covered, self._vectors[:, vectors]
        images = table.fold(
            lambda _: _Selected(Moments(count), preprocessor, covered, right), size=16 * count
        ).summary
        squares = images.variance + (not intercept) * images.mean**2
        vectors = vectors[squares < 10 * _SINGULAR * self._longest[vectors] ** 2]
        if not len(vectors):
            return None
        columns = np.union1d(self._in_basis, np.flatnonzero(self._support[:, vectors].any(axis=1)))
        self._in_basis, width, features = columns, len(columns), covered[columns]
        summary = table.fold(
            lambda _: _Selected(Tsqr(width, centred=intercept), preprocessor, features),
            size=Tsqr.bytes_for(width),
        ).summary
        root = summary.r_factor()[:-1, :-1] / objective.weight**0.5
        return basis_of(root, columns, self._offset, self._magnitude)


class _Selected(TransientState):
    """A summary of some features, or of their product with `right`."""

    def __init__(
        self,
        summary: Any,
        preprocessor: Preprocessor,
        features: NDArray[np.intp],
        right: Floats | None = None,
    ) -> None:
        self._preprocessor, self._features, self._right, self.summary = preprocessor, features, right, summary

    def update(self, block: Block) -> None:
        x = self._preprocessor.features(block.x)[:, self._features]
        self.summary.update(Block(x if self._right is None else x @ self._right, None, block.weights))

    def merge(self, other: "_Selected") -> "_Selected":
        self.summary = self.summary.merge(other.summary)
        return self
