"""The regret of an online learner against the best fixed model in hindsight."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from rds_spark.core.arrays import Floats
from rds_spark.core.optim.online import OnlineGradientDescent
from rds_spark.core.optim.options import SolverOptions
from rds_spark.core.passes import Passes
from rds_spark.errors import DataError, ParameterError

_TOLERANCE = 1e-8


@dataclass(frozen=True, eq=False)
class Regret:
    """A learner's cumulative loss, less that of the best fixed model."""

    value: float
    bound: float
    """The regret bound against that model, given the steps taken and the gradients seen."""
    best_loss: float
    coefficients: Floats
    intercept: Any
    gap: float
    """An estimate of `best_loss` less the true minimum, by which `value` may be too low."""


def regret_of(learner: OnlineGradientDescent, table: Passes) -> Regret:
    """Fit the best fixed model to the rows that were learned, and compare."""
    from rds_spark.core.optim.loop import rounds  # Learning alone needs no SciPy.
    from rds_spark.core.optim.problem import build_problem

    descent = learner.descent
    if descent is None or learner.start is None or not learner.weight:
        raise ParameterError("The learner has seen no rows, so there is no hindsight. Call partial_fit.")
    options = SolverOptions(
        loss=learner.loss.name,
        huber_delta=learner.loss.delta,
        intercept=learner.intercept,
        l2=learner.l2 * descent.steps / learner.weight,
        constraint=learner.constraint,
        tol=None if learner.loss.has_kink else _TOLERANCE,
    )
    problem = build_problem(table, options, learner.classes)
    objective = problem.objective
    if (objective.rows, table.width) != (descent.steps, descent.shape[-1]):
        raise DataError(
            f"The learner took {descent.steps:,} steps on {descent.shape[-1]:,} features, "
            f"not {objective.rows:,} on {table.width:,}. Pass all the rows that it learned."
        )
    last = next(it for it in rounds(table, problem, options) if it.status != "running")
    coefficients, intercept = objective.to_model(last.point)
    distance = float(np.linalg.norm(np.append(coefficients.T, intercept) - learner.start))
    best = last.objective * objective.weight
    return Regret(
        value=descent.cumulative_loss - best,
        bound=learner.bound(distance),
        best_loss=best,
        coefficients=coefficients,
        intercept=intercept,
        gap=last.gap * objective.weight,
    )
