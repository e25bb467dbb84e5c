"""One pass: the exact objective and gradient at a few points at once."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from rds_spark.core.arrays import Floats
from rds_spark.core.blocks import Block
from rds_spark.core.optim.examples import Examples, Preprocessor, add_gradients, margins_of
from rds_spark.core.optim.losses import TOTALS, Loss, Smoothing
from rds_spark.core.optim.objective import Objective
from rds_spark.core.optim.subsampled_hessian import HessianPlan, SubsampledHessian
from rds_spark.core.passes import Passes
from rds_spark.core.summary import TransientState

_NUDGE = 1e-3


class Rider(Protocol):
    """More work on the same rows, done while they are at hand."""

    def add(self, rows: Examples) -> None: ...
    def merge(self, other: Any) -> Any: ...


@dataclass(frozen=True, eq=False)
class Iterate:
    """A point, measured on all rows. If anything overflowed, both objectives are infinite."""

    point: Floats
    objective: float
    smoothed: float  # the objective with the loss's corner rounded off
    smoothing_gap: float
    mistakes: int
    scale: float  # the objective without what wild labels add to it: the yardstick of a gap
    gradient: Floats  # of the rounded objective without its L1 term


@dataclass(frozen=True, eq=False)
class OracleResult:
    points: list[Iterate]
    curvature: SubsampledHessian | None  # at the first point
    rider: Any
    pull: Floats | None  # the part of the first point's gradient that grows as the corner narrows


def evaluate(
    table: Passes,
    objective: Objective,
    points: Sequence[Floats],
    corner: Smoothing,
    plan: HessianPlan | None,
    seed: tuple[int, ...],
    rider: Callable[[int], Rider] | None = None,
    rider_size: int = 0,
    with_pull: bool = False,
) -> OracleResult:
    """Measure `points` in one pass. `rider` makes a partition's rider, which returns `rider_size` bytes."""
    preprocessor, loss, outputs = objective.preprocessor, objective.loss, objective.outputs
    with np.errstate(all="ignore"):
        models = np.hstack([to_workers(point, objective.offset) for point in points])

        def zero(partition: int) -> _LossSums:
            curvature = None if plan is None else SubsampledHessian(plan, (*seed, partition))
            passenger = rider(partition) if rider else None
            return _LossSums(preprocessor, loss, corner, models, outputs, with_pull, curvature, passenger)

        sums = table.fold(zero, size=models.nbytes + (plan.size if plan else 0) + rider_size)
        measured = []
        for at, point in enumerate(points):
            value, rounded, slack, _, capped = (sums.totals[:, at] / objective.weight).tolist()
            columns = sums.gradients[:, at * outputs : (at + 1) * outputs]
            gradient = from_workers(columns, objective.offset) / objective.weight
            if objective.l2:
                gradient[:-outputs] += objective.l2 * point[:-outputs]
            penalty = objective.penalty(point)
            value, rounded = value + penalty, rounded + penalty
            if not math.isfinite(value + rounded + float(gradient.sum())):
                value = rounded = math.inf
            mistakes = int(sums.totals[3, at])
            measured.append(Iterate(point, value, rounded, slack, mistakes, capped + penalty, gradient))
        pull = (
            from_workers(sums.gradients[:, -1:], objective.offset) / objective.weight if with_pull else None
        )
    return OracleResult(measured, sums.curvature, sums.rider, pull)


def to_workers(point: Floats, offset: Floats) -> Floats:
    """Return a point as a matrix of coefficients and intercepts, for features whose mean is `offset`."""
    model = point.reshape(len(offset) + 1, -1).copy()
    model[-1] -= offset @ model[:-1]
    return model


def from_workers(gradient: Floats, offset: Floats) -> Floats:
    """Return the gradient of a point, given that of its `to_workers` matrix."""
    centred = gradient.copy()
    centred[:-1] -= offset[:, None] * gradient[-1]
    return centred.ravel()


class _LossSums(TransientState):
    def __init__(
        self,
        preprocessor: Preprocessor,
        loss: Loss,
        corner: Smoothing,
        models: Floats,
        outputs: int,
        with_pull: bool,
        curvature: SubsampledHessian | None,
        rider: Rider | None,
    ) -> None:
        self._preprocessor, self._loss, self._corner, self._models = preprocessor, loss, corner, models
        self._outputs, self.curvature, self.rider = outputs, curvature, rider
        self._with_pull, self.totals = with_pull, np.zeros((TOTALS, models.shape[1] // outputs))
        self.gradients = np.zeros((len(models), models.shape[1] + with_pull))

    def update(self, block: Block) -> None:
        rows = self._preprocessor.examples(block)
        with np.errstate(all="ignore"):  # A point that overflows is rejected by the driver.
            margins = margins_of(rows.x, self._models).reshape(len(block), -1, self._outputs)
            totals, slopes, curvatures = self._loss.score(margins, rows.y, rows.weights, self._corner)
            self.totals += totals
            if self._with_pull:
                narrower = self._corner._replace(width=self._corner.width / (1 + _NUDGE))
                nudged = self._loss.score(margins[:, :1], rows.y, rows.weights, narrower)[1]
                slopes = np.hstack([slopes, (nudged - slopes[:, :1]) / _NUDGE])
            add_gradients(self.gradients, rows.x, slopes.reshape(len(block), -1))
            if self.curvature is not None:
                self.curvature.add(rows, margins[:, 0], curvatures)
            if self.rider is not None:
                self.rider.add(rows)

    def merge(self, other: "_LossSums") -> "_LossSums":
        with np.errstate(all="ignore"):
            self.totals, self.gradients = self.totals + other.totals, self.gradients + other.gradients
            if self.curvature is not None and other.curvature is not None:
                self.curvature = self.curvature.merge(other.curvature)
            if self.rider is not None:
                self.rider = self.rider.merge(other.rider)
        return self
