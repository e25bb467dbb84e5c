"""The latest Hessian estimate of a fit, and how the next one is to be sampled."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from rds_spark.core.arrays import Floats
from rds_spark.core.optim.collinearity import NullSpace, pivoted_cholesky
from rds_spark.core.optim.hessian_approximation import (
    CurvaturePair,
    DenseBlock,
    FactoredBlock,
    HessianApproximation,
)
from rds_spark.core.optim.objective import Objective
from rds_spark.core.optim.oracle import Iterate
from rds_spark.core.optim.problem import OptimizationProblem
from rds_spark.core.optim.robust_moments import OUTLIER_RATIO
from rds_spark.core.optim.subsampled_hessian import HessianPlan, SubsampledHessian
from rds_spark.core.passes import Passes

_JITTER = 1e-11  # of each diagonal entry: collinear features get a finite, nearly least-norm answer


class HessianState:
    def __init__(self, problem: OptimizationProblem) -> None:
        self.oversampling = 1.0  # multiplies the rows that are drawn
        self.is_stale = False  # whether the estimate is known to miss a direction
        self._problem, self._objective, self._basis = problem, problem.objective, problem.basis
        self._estimates: list[SubsampledHessian] = []  # the first and the latest
        self._base: HessianApproximation | None = None
        self._null_space: NullSpace | None = None

    @property
    def plan(self) -> HessianPlan:
        return HessianPlan.of(self._objective, self._problem.head, self._basis, self.oversampling)

    @property
    def is_known(self) -> bool:
        return self._base is not None

    def approximation(self, pairs: Sequence[CurvaturePair] = ()) -> HessianApproximation:
        base = self._base or _regularized(self._objective, self.plan, None)
        assert base is not None
        return HessianApproximation(base.diagonal, base.blocks, pairs)

    def update(self, estimate: SubsampledHessian | None) -> None:
        """Use `estimate` from now on, unless it overflowed."""
        with np.errstate(all="ignore"):
            base = estimate and _regularized(self._objective, self.plan, estimate)
        if estimate and base:
            self._base, self.is_stale = base, False
            self._null_space = self._null_space or NullSpace(self._problem, self.plan, estimate)
            self._estimates[1:] = [] if self._problem.is_wide else [estimate]

    def refine_basis(self, table: Passes, at: Iterate, *, may_pass: bool) -> None:
        """Find a new basis, if the gradient has a component in the estimate's null space."""
        null_space = self._null_space
        if null_space is None or not len(vectors := null_space.sloping(at)):
            return
        if not may_pass:
            self.is_stale = True
        elif (basis := null_space.measure_basis(table, vectors)) is not None:
            self._basis, self._estimates, self.is_stale = basis, [], True

    def rank(self) -> int | None:
        """Return the numerical rank of the features with the intercept's column, or None if they are wide.

        The first estimate weights the rows most evenly, and the latest may have drawn others.
        """
        objective, rank = self._objective, None
        for estimate in self._estimates:
            matrix = self.plan.centred(estimate.matrices[0][:: objective.outputs, :: objective.outputs])
            kept = np.append(objective.variance > 0, objective.intercept) & (np.diag(matrix) > 0)
            rank = max(
                rank or 0, pivoted_cholesky(matrix[np.ix_(kept, kept)], _JITTER)[2] if kept.any() else 0
            )
            if rank == objective.features + objective.intercept:
                break
        return rank

    def outlier_curvature_ratio(self, move: Floats | None = None, mu: float = 1.0) -> float:
        """Safety factor on the Newton decrement: max(1, max_j H_jj / (30 (h var_j + l2))).

        j ranges over the columns with outliers (given `move`, those it shifts). h is the intercept's
        curvature and var_j a robust variance. Outliers inflate H_jj, so the decrement alone would stop the
        fit early.
        """
        objective, base = self._objective, self._base
        if base is None or objective.loss.traits.form == "quadratic" or not objective.extent.any():
            return 1.0
        columns = objective.extent > 0
        if move is not None:
            unit = mu if objective.loss.has_kink else 1.0
            columns = np.abs(objective.coefficients(move)) * objective.extent > 0.1 * unit
        usual = base.diagonal[-objective.outputs :].mean() * objective.variance + objective.l2
        ratios = np.divide(
            objective.coefficients(base.diagonal), usual, np.zeros(objective.shape), where=columns
        )
        return max(float(ratios.max()) / OUTLIER_RATIO, 1.0)


def _regularized(
    objective: Objective, plan: HessianPlan, found: SubsampledHessian | None
) -> HessianApproximation | None:
    """Return the estimate plus the ridge and a jitter, or None on overflow. Without one, use variances."""
    outputs = objective.outputs
    scales = np.repeat(np.append(objective.variance, 1.0), outputs)
    diagonal = scales.copy()
    parts: list[tuple[NDArray[np.intp], Floats]] = []
    if found is not None and plan.head is None:
        parts = [(np.arange(objective.size), plan.centred(found.matrices[0]))]
    elif found is not None and plan.head is not None:
        second_moments = np.append(objective.variance + objective.offset**2, 1.0)
        central = scales / np.repeat(np.where(second_moments > 0, second_moments, 1.0), outputs)
        diagonal = found.diagonal.ravel() * central / objective.weight
        places = np.append(plan.head, objective.features) * outputs
        parts = [(places + at, plan.centred(it)) for at, it in enumerate(found.matrices)]
    for places, matrix in parts:
        matrix /= objective.weight
        diagonal[places] = np.diag(matrix)
        if plan.basis is not None:
            scales[places.reshape(len(plan.offset) + 1, -1)[plan.basis.weak]] = 1.0
    level = float(diagonal[-outputs:].mean()) or 1.0
    least = float(scales.min(where=scales > 0, initial=1.0))
    jittered = np.maximum(diagonal, 0.0) + _JITTER * (np.abs(diagonal) + level * np.maximum(scales, least))
    if parts and not all(np.isfinite(it).all() for it in (jittered, *(matrix for _, matrix in parts))):
        return None
    ridge = objective.pack(objective.l2, 0.0)
    diagonal, blocks = jittered + ridge, []
    for places, matrix in parts:
        np.fill_diagonal(matrix, (diagonal if plan.basis is None else jittered)[places])
        block = DenseBlock(places, matrix)
        if plan.basis is not None:
            root = block.factor(np.ones(len(places), bool), np.zeros(len(places)))
            root = plan.basis.restore(root, len(places) // (len(plan.offset) + 1))
            block = FactoredBlock(places, np.vstack([root, np.diag(np.sqrt(ridge[places]))]))
            diagonal[places] = (block.matrix**2).sum(axis=0)
        blocks.append(block)
    return HessianApproximation(diagonal, blocks)
