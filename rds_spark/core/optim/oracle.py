"""The first-order oracle: the exact objective and gradient at several points, in one pass."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from rds_spark.core.arrays import Floats
from rds_spark.core.blocks import Block
from rds_spark.core.optim.examples import Examples, add_gradients, margins_of
from rds_spark.core.optim.losses import TOTALS, Loss, Smoothing
from rds_spark.core.optim.objective import from_workers, to_workers
from rds_spark.core.optim.preprocessor import Preprocessor
from rds_spark.core.optim.problem import OptimizationProblem
from rds_spark.core.optim.subsampled_hessian import HessianPlan, SubsampledHessian
from rds_spark.core.passes import Passes
from rds_spark.core.summary import Summary, TransientState

_FINITE_DIFFERENCE = 1e-3  # relative to mu


@dataclass(frozen=True, eq=False)
class Iterate:
    """A point, evaluated on all rows. If anything overflowed, both objectives are infinite."""

    point: Floats
    objective: float
    smoothed: float  # the objective with the smoothed loss
    smoothing_gap: float
    mistakes: int
    scale: float  # the objective with losses truncated at `Loss.cap`; tolerances are relative to this
    gradient: Floats  # of the smoothed objective without its L1 term


class OracleResult(NamedTuple):
    iterates: list[Iterate]
    hessian: SubsampledHessian | None  # at the first point
    mu_derivative: Floats | None  # of the first point's gradient, with respect to -log(mu)
    summary: Any


class Oracle:
    """Solvers adapt `mu` and `damping`, which are those of `Smoothing`."""

    def __init__(self, table: Passes, problem: OptimizationProblem) -> None:
        self._table, self._problem, self.mu = table, problem, problem.mu
        self.damping = 0.2 if problem.is_wide and problem.objective.loss.has_kink else 0.05

    @property
    def smoothing(self) -> Smoothing:
        # Damping the flat side steadies a wide problem, but on a row with an outlier it would stall the fit.
        flat = float(self._problem.is_wide and not self._problem.objective.extent.any())
        return Smoothing(self.mu, self.damping, flat)

    def evaluate(
        self,
        points: Sequence[Floats],
        plan: HessianPlan | None,
        summary: Callable[[int], Summary[Examples]] | None = None,
        summary_size: int = 0,
        *,
        with_mu_derivative: bool = False,
    ) -> OracleResult:
        """Make one pass. Given a `plan` it also samples the Hessian, and given `summary` also folds that."""
        objective, smoothing, seed = (
            self._problem.objective,
            self.smoothing,
            (self._problem.seed, self._table.passes),
        )
        preprocessor, loss, outputs = objective.preprocessor, objective.loss, objective.outputs
        with np.errstate(all="ignore"):
            models = np.hstack([to_workers(point, objective.offset) for point in points])

            def zero(partition: int) -> _LossSums:
                totals = np.zeros((TOTALS, models.shape[1] // outputs))
                gradients = np.zeros((len(models), models.shape[1] + with_mu_derivative))
                hessian = None if plan is None else SubsampledHessian(plan, (*seed, partition))
                extra = None if summary is None else summary(partition)
                return _LossSums(preprocessor, loss, smoothing, models, totals, gradients, hessian, extra)

            sums = self._table.fold(zero, size=models.nbytes + (plan.size if plan else 0) + summary_size)
            iterates = []
            for at, point in enumerate(points):
                value, smoothed, gap, _, capped = (sums.totals[:, at] / objective.weight).tolist()
                columns = sums.gradients[:, at * outputs : (at + 1) * outputs]
                gradient = from_workers(columns, objective.offset) / objective.weight
                if objective.l2:
                    gradient[:-outputs] += objective.l2 * point[:-outputs]
                penalty, mistakes = objective.penalty(point), int(sums.totals[3, at])
                value, smoothed = value + penalty, smoothed + penalty
                if not math.isfinite(value + smoothed + float(gradient.sum())):
                    value = smoothed = math.inf
                iterates.append(Iterate(point, value, smoothed, gap, mistakes, capped + penalty, gradient))
            derivative = None
            if with_mu_derivative:
                derivative = from_workers(sums.gradients[:, -1:], objective.offset) / objective.weight
        return OracleResult(iterates, sums.hessian, derivative, sums.summary)


@dataclass
class _LossSums(TransientState):
    _preprocessor: Preprocessor
    _loss: Loss
    _smoothing: Smoothing
    _models: Floats
    totals: Floats
    gradients: Floats  # a column for each of `_models`, and perhaps one more for the derivative by mu
    hessian: SubsampledHessian | None
    summary: Any

    def update(self, block: Block) -> None:
        rows = self._preprocessor.examples(block)
        with np.errstate(all="ignore"):  # A point that overflows is rejected by the driver.
            margins = margins_of(rows.x, self._models).reshape(len(block), self.totals.shape[1], -1)
            totals, slopes, curvatures = self._loss.score(margins, rows.y, rows.weights, self._smoothing)
            self.totals += totals
            if self.gradients.shape != self._models.shape:
                narrower = self._smoothing._replace(mu=self._smoothing.mu / (1 + _FINITE_DIFFERENCE))
                shifted = self._loss.score(margins[:, :1], rows.y, rows.weights, narrower)[1]
                slopes = np.hstack([slopes, (shifted - slopes[:, :1]) / _FINITE_DIFFERENCE])
            add_gradients(self.gradients, rows.x, slopes.reshape(len(block), -1))
            if self.hessian is not None:
                self.hessian.add(rows, margins[:, 0], curvatures)
            if self.summary is not None:
                self.summary.update(rows)

    def merge(self, other: "_LossSums") -> "_LossSums":
        with np.errstate(all="ignore"):
            self.totals, self.gradients = self.totals + other.totals, self.gradients + other.gradients
            if self.hessian is not None and other.hessian is not None:
                self.hessian = self.hessian.merge(other.hessian)
            if self.summary is not None:
                self.summary = self.summary.merge(other.summary)
        return self
