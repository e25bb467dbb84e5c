"""Choosing how much curvature to gather, and turning what was gathered into a metric."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.linalg import lapack

from rds_spark.core.arrays import Floats
from rds_spark.core.optim.basis import ResidualBasis
from rds_spark.core.optim.hessian_approximation import DenseBlock, FactoredBlock
from rds_spark.core.optim.objective import Objective
from rds_spark.core.optim.subsampled_hessian import HessianPlan, SubsampledHessian

FULL_SIZE = 2100  # up to this many parameters, the metric is one dense matrix
_HEAD_ENTRIES = 1 << 20  # beyond, this many numbers go to the most frequent features
_DRAWS_PER_PARAMETER = 30  # a round divides the gap by about this much, at the least
_FREE_PRODUCTS = 3e7  # a pass affords these, and one more for each entry that it reads
_BLAS_SPEEDUP = 10
_DAMPING = 1e-11  # of each diagonal entry: collinear features get a finite, nearly least-norm answer


def choose_head(objective: Objective, sample: Any) -> NDArray[np.intp]:
    """Return the features of a wide problem that get a dense matrix."""
    count = min(objective.features, int((_HEAD_ENTRIES / objective.outputs) ** 0.5))
    if sample is None:
        return np.arange(0)
    frequency = np.bincount(sample.nonzero()[1], minlength=objective.features)
    seen = np.flatnonzero(frequency > 1)
    return np.sort(seen[np.argsort(-frequency[seen], kind="stable")[:count]])


def plan_curvature(
    objective: Objective, head: NDArray[np.intp] | None, basis: ResidualBasis | None, effort: float
) -> HessianPlan:
    """Draw enough rows for a good step, and more while that adds little to the cost of the pass."""
    covered: Any = slice(None) if head is None else head
    variance, per_row = objective.variance[covered], objective.entries / objective.rows + 1
    side = objective.size if head is None else len(head) + 1
    grams = objective.outputs * (1 if head is not None else (objective.outputs + 1) / 2)
    products = grams * min(per_row**2, (len(variance) + 1) ** 2 / _BLAS_SPEEDUP) / 2
    affordable = (_FREE_PRODUCTS + per_row * objective.rows) / products
    fraction = effort * max(affordable, _DRAWS_PER_PARAMETER * side) / objective.rows
    precision = np.divide(1.0, variance, np.zeros(len(variance)), where=variance > 0)
    return HessianPlan(
        objective.features,
        objective.outputs,
        head,
        1.0 if fraction > 0.6 else fraction,
        objective.offset[covered],
        precision,
        basis,
    )


class Preconditioner:
    """The Hessian of the objective without its L1 term: a `diagonal`, overridden by dense `blocks`."""

    def __init__(self, objective: Objective, plan: HessianPlan, found: SubsampledHessian | None) -> None:
        outputs = objective.outputs
        scales = np.repeat(np.append(objective.variance, 1.0), outputs)
        self.diagonal = scales.copy()
        parts: list[tuple[NDArray[np.intp], Floats]] = []
        if found is not None and plan.head is None:
            parts = [(np.arange(objective.size), centred(found.matrices[0], plan, outputs))]
        elif found is not None and plan.head is not None:
            second_moments = np.append(objective.variance + objective.offset**2, 1.0)
            central = scales / np.repeat(np.where(second_moments > 0, second_moments, 1.0), outputs)
            self.diagonal = found.diagonal.ravel() * central / objective.weight
            places = np.append(plan.head, objective.features) * outputs
            parts = [(places + at, centred(it, plan, 1)) for at, it in enumerate(found.matrices)]
        for places, matrix in parts:
            matrix /= objective.weight
            self.diagonal[places] = np.diag(matrix)
            if plan.basis is not None:
                scales[places.reshape(len(plan.offset) + 1, -1)[plan.basis.weak]] = 1.0
        level = float(self.diagonal[-outputs:].mean()) or 1.0
        least = float(scales.min(where=scales > 0, initial=1.0))
        damping = _DAMPING * (np.abs(self.diagonal) + level * np.maximum(scales, least))
        damped, ridge = np.maximum(self.diagonal, 0.0) + damping, objective.pack(objective.l2, 0.0)
        self.diagonal = damped + ridge
        self.is_finite = all(np.isfinite(it).all() for it in (damped, *(matrix for _, matrix in parts)))
        self.blocks: list[DenseBlock] = []
        for places, matrix in parts if self.is_finite else ():
            np.fill_diagonal(matrix, (self.diagonal if plan.basis is None else damped)[places])
            block = DenseBlock(places, matrix)
            if plan.basis is not None:
                root = block.factor(np.ones(len(places), bool), np.zeros(len(places)))
                root = plan.basis.restore(root, len(places) // (len(plan.offset) + 1))
                block = FactoredBlock(places, np.vstack([root, np.diag(np.sqrt(ridge[places]))]))
                self.diagonal[places] = (block.matrix**2).sum(axis=0)
            self.blocks.append(block)


def rank_of(objective: Objective, plan: HessianPlan, found: SubsampledHessian) -> int:
    """Return the numerical rank of the drawn rows' features, with the intercept's column if there is one."""
    outputs = objective.outputs
    matrix = centred(found.matrices[0][::outputs, ::outputs], plan, 1)
    kept = np.append(objective.variance > 0, objective.intercept) & (np.diag(matrix) > 0)
    if not kept.any():
        return 0
    spreads = np.sqrt(np.diag(matrix)[kept])
    return int(lapack.dpstrf(matrix[np.ix_(kept, kept)] / np.outer(spreads, spreads), tol=_DAMPING)[2])


def centred(matrix: Floats, plan: HessianPlan, outputs: int) -> Floats:
    """Return the Hessian for features that have lost their mean."""
    offset = plan.offset.copy()
    if plan.basis is not None:
        offset[plan.basis.weak] = 0.0
    hessian = matrix.reshape(len(offset) + 1, outputs, len(offset) + 1, outputs).copy()
    hessian[:-1] -= offset[:, None, None, None] * hessian[-1]
    hessian[:, :, :-1] -= offset[:, None] * hessian[:, :, -1:]
    return hessian.reshape(matrix.shape)
