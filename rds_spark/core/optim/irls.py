"""Standard errors of logistic and Poisson fits, by iteratively reweighted least squares (IRLS).

A Newton step is the least-squares fit of margin - slope / curvature, with each row weighted by its curvature.
That fit's Hessian and scores are the likelihood's, so its sandwich covariances are too.
"""

import dataclasses
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from rds_spark.core.arrays import Floats
from rds_spark.core.blocks import Block
from rds_spark.core.linalg import factoring
from rds_spark.core.linalg.centre import Centre
from rds_spark.core.optim.losses import Loss
from rds_spark.core.optim.objective import Objective
from rds_spark.core.optim.preprocessor import class_indices
from rds_spark.core.regression import sandwich
from rds_spark.core.regression.robust import FACTOR_TOLERANCE
from rds_spark.core.regression.sandwich import ErrorOptions
from rds_spark.core.regression.shuffling import Mapped, MappedRows, ShuffledPasses
from rds_spark.core.regression.solution import Solution, unit_variances
from rds_spark.core.summary import Additive, Summaries

_SETTLED = 1e-4  # convergence is quadratic, so errors that a step changed by this are right to its square
_MAX_STEPS = 30


def with_errors(
    rows: ShuffledPasses,
    objective: Objective,
    coefficients: Floats,
    intercept: float,
    options: ErrorOptions,
    *,
    polish: bool,
) -> tuple[Solution, float]:
    """Return the solution with its errors, and its objective.

    An objective within 1e-6 of the least leaves the errors uncertain by 1e-3. So to `polish`, it takes
    Newton steps until they settle, and halves a step that raises the objective.
    """
    model = _Linearized(objective.loss, objective.preprocessor.classes, coefficients, intercept)
    best, least, errors = model, math.inf, None
    for _ in range(_MAX_STEPS):
        tried = _WorkingRows(rows, model)
        step = _newton_step(tried, objective)
        value = tried.loss / objective.weight + objective.l2 / 2 * float(
            model.coefficients @ model.coefficients
        )
        if value > least * (1 + 1e-10) + objective.resolution:
            model = model.at(
                (model.coefficients + best.coefficients) / 2, (model.intercept + best.intercept) / 2
            )
            continue
        assert step.errors is not None
        is_settled = errors is not None and not (np.abs(step.errors - errors) > _SETTLED * errors).any()
        found, working, best, least, errors = step, tried, model, value, step.errors
        if is_settled or not polish:
            break
        model = model.at(step.coefficients, step.intercept)
    return sandwich.with_errors(found, working, options), least


def _newton_step(rows: "_WorkingRows", objective: Objective) -> Solution:
    """Return the next model, with the errors sqrt(diag(inv(H))): these likelihoods have no free variance."""
    problem = _FixedRidge(rows, objective.intercept, objective.l2 * objective.weight)
    factor, centre = factoring.factor_exactly(problem, FACTOR_TOLERANCE)
    factor = factor.minimum_norm()
    variances = unit_variances(factor, centre, problem.l2)
    variances[-1] += centre.centred / centre.weight
    found = Solution("direct", factor.solution, centre.intercept(factor.solution), 0.0, centre)
    return dataclasses.replace(found, errors=np.sqrt(variances), factor=factor, ridge=problem.l2, noise=1.0)


class _FixedRidge(factoring.Problem):
    """`l2` is the ridge itself, since the rows' weights here are not those of the objective's mean."""

    def ridge(self, centre: Centre) -> float:
        return self.l2


@dataclass(frozen=True)
class _Linearized:
    loss: Loss
    classes: list[Any] | None
    coefficients: Floats
    intercept: float

    def at(self, coefficients: Floats, intercept: float) -> "_Linearized":
        return dataclasses.replace(self, coefficients=coefficients, intercept=intercept)

    def score(self, block: Block) -> tuple[Floats, float, Floats, Floats]:
        """Return the margins, the total loss, and the weighted slopes and curvatures."""
        y = block.y if self.classes is None else class_indices(block.label, self.classes)
        margins = block.x @ self.coefficients + self.intercept
        weights = np.ones(len(y)) if block.weights is None else block.weights
        totals, slopes, curvatures = self.loss.score(margins[:, None, None], y, weights)
        return margins, float(totals[0, 0]), slopes.ravel(), curvatures.ravel()

    def __call__(self, block: Block) -> Block:
        margins, _, slopes, curvatures = self.score(block)
        curvatures = np.maximum(curvatures, 1e-12 * np.abs(slopes) + 1e-100)  # so that the label is finite
        return dataclasses.replace(block, label=pa.array(margins - slopes / curvatures), weights=curvatures)


class _WorkingRows(MappedRows):
    """The least-squares rows at a model. A fold also measures the model's total `loss`."""

    def __init__(self, rows: ShuffledPasses, model: _Linearized) -> None:
        super().__init__(rows, rows, model)
        self._model, self.loss = model, math.nan

    def fold(self, zero: Callable[[int], Any], *, size: int) -> Any:
        model = self._model
        both = self._rows.fold(lambda it: Summaries([Mapped(model, zero(it)), _TotalLoss(model)]), size=size)
        self.loss = both[1].total
        return both[0].summary


class _TotalLoss(Additive):
    def __init__(self, model: _Linearized) -> None:
        self._model, self.total = model, 0.0

    def update(self, block: Block) -> None:
        self.total += self._model.score(block)[1]
