"""Unpreconditioned gradient descent, and SGD with a constant step, with averaging, or with AdaGrad-Norm.

Their guarantees hold for one sequence of steps on i.i.d. rows of the whole table. So the pass that evaluates
a model also draws a bounded number of rows for the next round, and the driver takes the steps.
"""

import dataclasses
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from rds_spark.core.arrays import Floats
from rds_spark.core.blocks import Matrix
from rds_spark.core.optim.hessian_state import HessianState
from rds_spark.core.optim.importance_sampling import ImportanceScores, LipschitzConstants, PoissonDraws
from rds_spark.core.optim.options import SolverOptions
from rds_spark.core.optim.oracle import Iterate, Oracle, OracleResult
from rds_spark.core.optim.problem import OptimizationProblem
from rds_spark.core.optim.projected_sgd import ADAPTIVE, FIXED, ProjectedSgd
from rds_spark.core.optim.solver import Solver
from rds_spark.core.optim.stopping import StoppingRule
from rds_spark.core.optim.subproblem import proximal_newton_step
from rds_spark.core.passes import Passes
from rds_spark.errors import LimitError

_ROUND_ENTRIES = 1 << 22  # what the driver receives in a round
_LEAST_ROUND_STEPS = 1000
_LOCAL_ROUNDS = 10  # in memory, a known number of steps is spread over this many, for the history
_DIVERGED = 4  # times the objective at the start, for the noisy last iterate; an average may not rise
_WIDE_SAFETY_FACTOR = 100  # on the decrement, since a wide Hessian is mostly diagonal without L-BFGS


class ClassicalSolver(Solver):
    """A round that diverges is undone, and the step is cut. The Hessian serves only to estimate the gap."""

    def __init__(
        self,
        table: Passes,
        problem: OptimizationProblem,
        oracle: Oracle,
        hessian: HessianState,
        options: SolverOptions,
        start: Floats | None,
        state: dict[str, Any] | None,
        *,
        is_local: bool,
    ) -> None:
        self._oracle, self._hessian, self._stopping = oracle, hessian, StoppingRule(problem)
        self._options, self._is_local, self._is_wide = options, is_local, problem.is_wide
        objective = self._objective = problem.objective
        first = objective.project(np.zeros(objective.size))
        first = first if start is None else objective.pack(*objective.to_model(objective.project(start)))
        model = objective.loss, objective.l2, objective.l1, objective.constraint, objective.intercept
        schedule = ADAPTIVE if options.method == "adagrad" else FIXED
        self._sgd = ProjectedSgd(*model, objective.shape, schedule, math.nan, first, np.zeros(objective.size))
        # Stored in checkpoints: the start, the first round's constants, and counts of rounds and descents.
        self._known: dict[str, Any] = dict(state["known"]) if state else {"start": first.copy()}
        if state:
            self._sgd = dataclasses.replace(self._sgd, **state["descent"]).copy()
        self._importance = ImportanceScores(
            options.sampling,
            objective.loss,
            objective.preprocessor,
            objective.intercept,
            objective.weight / objective.rows,
            np.array(self._known["start"]).reshape(-1, objective.outputs),
            _leverage(table, objective.intercept, options.seed) if options.sampling == "leverage" else None,
        )
        self._row_entries = objective.entries / objective.rows + 4
        # A proximal step touches every coefficient, so by default its batch has as many entries.
        balanced = min(math.ceil(objective.size / self._row_entries), objective.rows)
        self._batch = options.batch_size or (balanced if objective.is_composite else 1)
        if self._batch * self._row_entries > 4 * _ROUND_ENTRIES:
            most = int(4 * _ROUND_ENTRIES / self._row_entries)
            raise LimitError(
                f"batch_size={self._batch:,} is more than the {most:,} "
                'rows that the driver takes at once. Lower it, or pass method="gd".'
            )
        self._draws: PoissonDraws | None = None
        self._has_begun = self._has_new_mu = False

    @property
    def steps(self) -> int:
        return self._known.get("descents", 0) + self._sgd.steps

    def state(self) -> dict[str, Any]:
        kept = {name: getattr(self._sgd, name) for name in ("scale", "point", "total", "tallies")}
        known = self._known | {"round": max(self._known.get("round", 0) - 1, 0)}  # to draw these rows again
        return {"width": self._oracle.mu, "known": known, "descent": kept}

    def advance(self) -> None:
        before, hessian, options = self._sgd.copy(), self._hessian, self._options
        if self._has_begun:
            with np.errstate(all="ignore"):
                self._take_steps()
        found = self._evaluate()
        (reached,) = found.iterates
        if self._has_begun and self._has_diverged(reached):
            cut = 2 if reached.objective < 10 * self._known["objective"] else 8
            self._sgd, self.move = dataclasses.replace(before, scale=before.scale / cut), "backed off"
            return
        self.current, self.move = reached, options.method if self._has_begun else "start"
        if not math.isfinite(reached.objective):
            return
        hessian.update(found.hessian)
        goal, decrement = proximal_newton_step(
            self._objective, hessian.approximation(), reached.point, reached.gradient
        )
        safety = hessian.outlier_curvature_ratio(goal - reached.point, self._oracle.mu)
        safety *= _WIDE_SAFETY_FACTOR if self._is_wide else 1
        self.gap = min(decrement * safety + max(reached.smoothing_gap, 0.0), reached.objective)
        factor = self._stopping.mu_factor(reached, decrement)
        self._oracle.mu, self._has_new_mu = self._oracle.mu * factor, factor < 1
        if isinstance(found.summary, LipschitzConstants):
            self._known |= found.summary.result() | {"objective": reached.objective, "descents": 0}
            self._sgd.scale = self._first_scale(goal)
        elif options.method == "gd" and self._has_begun:
            self._known["descents"] += 1
            self._sgd.scale *= 1.0 if options.step_size else 1.25
        self._has_begun = True
        self.ending = "steps" if options.steps and self.steps >= options.steps else None

    def _evaluate(self) -> OracleResult:
        """Evaluate the model, and draw rows for the next round. The first round finds the constants."""
        objective, options, importance, plan = (
            self._objective,
            self._options,
            self._importance,
            self._hessian.plan,
        )
        model = self._sgd.average if options.method in ("averaged", "adagrad") else self._sgd.point
        with np.errstate(all="ignore"):
            points = [objective.from_model(objective.coefficients(model), model[-objective.outputs :])]
        if "mean_score" not in self._known:
            return self._oracle.evaluate(points, plan, lambda _: LipschitzConstants(importance))
        if options.method == "gd":
            return self._oracle.evaluate(points, plan)
        rows: float = max(objective.rows, _LEAST_ROUND_STEPS * self._batch)
        if options.steps:
            rows = options.steps * self._batch / (_LOCAL_ROUNDS if self._is_local else 1)
        rows = max(min(rows, _ROUND_ENTRIES / self._row_entries), self._batch)
        rows += 4 * math.sqrt(rows)  # standard deviations of the Poisson count
        self._known["round"] = self._known.get("round", 0) + 1
        rate, score, seed = (
            rows / objective.rows,
            self._known["mean_score"],
            (options.seed, self._known["round"]),
        )
        size = int(12 * rows * self._row_entries)
        found = self._oracle.evaluate(
            points, plan, lambda partition: PoissonDraws(importance, score, rate, (*seed, partition, 1)), size
        )
        self._draws = found.summary
        return found

    def _take_steps(self) -> None:
        sgd, objective, options = self._sgd, self._objective, self._options
        if options.method == "gd":
            gradient = self.current.gradient.reshape(-1, objective.outputs).copy()
            gradient[:-1] += objective.mean[:, None] * gradient[-1]
            sgd.point = sgd.point - sgd.scale * gradient.ravel() * objective.free
            sgd.prox(sgd.scale)
        elif self._draws is not None:
            rows = self._draws.shuffled((options.seed, self._known["round"], 0, 2))
            steps = min(len(rows.y) // self._batch, options.steps - sgd.steps if options.steps else 2**62)
            sgd.learn(rows.take(slice(steps * self._batch)), self._batch)

    def _has_diverged(self, reached: Iterate) -> bool:
        objective = self._objective
        if not math.isfinite(reached.objective):
            return True
        if self._options.method == "gd" and not self._has_new_mu:
            return reached.smoothed > self.current.smoothed + 1e-12 * self.current.objective
        can_explode = math.isinf(objective.loss.traits.max_slope) or objective.l2 * self._sgd.scale > 2
        if self._options.radius and not can_explode:  # The guarantee covers these steps.
            return False
        allowance = _DIVERGED if self._options.method == "constant" else 1
        return reached.objective > allowance * self._known["objective"]

    def _first_scale(self, goal: Floats) -> float:
        """Return the step, or for AdaGrad-Norm its numerator, that the theory of the method prescribes."""
        objective, options, known = self._objective, self._options, self._known
        if options.step_size:
            return options.step_size
        if options.method == "gd":
            return 1 / (known["mean_smoothness"] + objective.l2 or 1.0)
        to_goal = objective.pack(*objective.to_model(goal)) - known["start"]
        distance = float(np.linalg.norm(to_goal)) or 1.0
        if options.method == "adagrad":
            return options.radius or distance
        radius = options.radius or 2 * distance
        penalties = objective.l2 * (radius + float(np.linalg.norm(known["start"])))
        lipschitz = options.lipschitz or known["lipschitz"] + penalties or 1.0
        if options.method == "constant" and not objective.loss.has_kink:
            excess = (known["smoothness"] - known["mean_smoothness"]) / self._batch
            return 0.25 / (known["mean_smoothness"] + excess + objective.l2 or 1.0)
        return radius / (lipschitz * math.sqrt(options.steps or max(objective.rows, 1e4)))


def _leverage(table: Passes, intercept: bool, seed: int) -> Callable[[Matrix], Floats]:
    """Return sketched leverage scores, from one more pass. Their error adds variance, but no bias."""
    from rds_spark.core.linalg import factoring, leverage

    factoring.require_square_fits(table.width, 'Pass sampling="lipschitz"')
    return leverage.sketched_leverage(factoring.Problem(table, intercept), 0.5, 0.01, "sparse", seed)
