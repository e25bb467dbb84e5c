"""The classical methods: gradient descent and three kinds of SGD, in the user's units, from zero.

Their guarantees are for one chain of steps on rows drawn from the whole table. So the pass that measures a
model also draws the rows for the next round, a bounded number of them, and the driver takes the steps.
"""

import dataclasses
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from rds_spark.core.arrays import Floats
from rds_spark.core.blocks import Matrix
from rds_spark.core.optim.gauge import Gauge
from rds_spark.core.optim.importance_sampling import ImportanceScores, LipschitzConstants, PoissonDraws
from rds_spark.core.optim.losses import POISSON, SQUARED
from rds_spark.core.optim.options import SolverOptions
from rds_spark.core.optim.oracle import Iterate, OracleResult
from rds_spark.core.optim.projected_sgd import ADAPTIVE, FIXED, ProjectedSgd
from rds_spark.core.optim.subproblem import proximal_newton_step
from rds_spark.core.passes import Passes
from rds_spark.errors import LimitError

_ROUND_ENTRIES = 1 << 22  # what the driver receives in a round
_LEAST_ROUND_STEPS = 1000
_LOCAL_ROUNDS = 10  # where passes are cheap, a known number of steps is spread over so many, for the history
_DIVERGED = 4  # times the objective at the start, for the noisy last iterate; an average may not rise
_WIDE_CAUTION = 100  # a wide problem's metric knows little without secants


class ClassicalSolver:
    """The same interface as `NewtonSolver`. A round that diverges is undone, and the step is cut."""

    def __init__(
        self,
        table: Passes,
        gauge: Gauge,
        options: SolverOptions,
        start: Floats | None,
        state: dict[str, Any] | None,
        *,
        is_local: bool,
    ) -> None:
        self.gauge, self._options, objective = gauge, options, gauge.objective
        self.gap, self.move, self.is_trusted = math.inf, "start", True
        self.ending: str | None = None
        self.current: Iterate
        first = objective.project(np.zeros(objective.size))
        first = first if start is None else objective.pack(*objective.to_model(objective.project(start)))
        self._descent = ProjectedSgd(
            loss=objective.loss,
            l2=objective.l2,
            l1=objective.l1,
            constraint=objective.constraint,
            intercept=objective.intercept,
            shape=objective.shape,
            schedule=ADAPTIVE if options.method == "adagrad" else FIXED,
            scale=math.nan,
            point=first,
            **ProjectedSgd.blank(objective.size),
        )
        self._known: dict[str, Any] = {}  # the first round's constants, and the count of rounds
        if state:
            self._known = dict(state["known"])
            self._descent = dataclasses.replace(self._descent, **state["descent"]).copy()
            first = np.array(self._known["start"])
        self._known["start"] = first.copy()
        self._importance = ImportanceScores(
            options.sampling,
            objective.loss,
            objective.preprocessor,
            objective.intercept,
            objective.weight / objective.rows,
            first.reshape(-1, objective.outputs).copy(),
            _leverage(table, objective.intercept, options.seed) if options.sampling == "leverage" else None,
        )
        self._row_entries = objective.entries / objective.rows + 4
        # An L1 term or a projection touches all coefficients; by default a batch does as much.
        even = (
            1 if objective.is_smooth else min(math.ceil(objective.size / self._row_entries), objective.rows)
        )
        self._batch = options.batch_size or even
        if self._batch * self._row_entries > 4 * _ROUND_ENTRIES:
            most = int(4 * _ROUND_ENTRIES / self._row_entries)
            raise LimitError(
                f"batch_size={self._batch:,} is more than the {most:,} "
                'rows that the driver takes at once. Lower it, or pass method="gd".'
            )
        self._draws: PoissonDraws | None = None
        self._is_local, self._is_measured, self._has_new_width = is_local, False, False

    @property
    def done(self) -> float:
        """The fraction of the steps that has been taken."""
        return self._taken / self._options.steps if self._options.steps else 0.0

    def state(self) -> dict[str, Any]:
        kept = {name: getattr(self._descent, name) for name in ("scale", "point", "total", "tallies")}
        known = self._known | {"round": max(self._known.get("round", 0) - 1, 0)}  # to draw these rows again
        return {"width": self.gauge.width, "known": known, "descent": kept}

    def advance(self) -> None:
        before, gauge = self._descent.copy(), self.gauge
        if self._is_measured:
            with np.errstate(all="ignore"):
                self._take_steps()
        found = self._measure()
        reached = found.points[0]
        if self._is_measured and self._has_diverged(reached):
            cut = 2 if reached.objective < 10 * self._known["objective"] else 8
            self._descent = dataclasses.replace(before, scale=before.scale / cut)
            self.move = "backed off"
            return
        self.current, self.move = reached, self._options.method if self._is_measured else "start"
        if not math.isfinite(reached.objective):
            return
        gauge.adopt(found)
        goal, fall = proximal_newton_step(gauge.objective, gauge.metric(), reached.point, reached.gradient)
        doubt = gauge.grip(goal - reached.point) * (_WIDE_CAUTION if gauge.is_wide else 1)
        self.gap = min(fall * doubt + max(reached.smoothing_gap, 0.0), reached.objective)
        self._has_new_width = gauge.sharpen(reached, fall)
        if isinstance(found.rider, LipschitzConstants):
            self._known |= found.rider.summary() | {"objective": reached.objective, "descents": 0}
            self._descent.scale = self._first_scale(goal)
        elif self._options.method == "gd" and self._is_measured:
            self._known["descents"] += 1
            self._descent.scale *= 1.0 if self._options.step_size else 1.25
        self._is_measured = True
        self.ending = "steps" if self.done >= 1 else None

    @property
    def _taken(self) -> int:
        return self._known.get("descents", 0) + self._descent.steps

    def _measure(self) -> OracleResult:
        """Measure the model, and draw rows for the next round; the first round learns the constants."""
        objective, options, descent, importance = (
            self.gauge.objective,
            self._options,
            self._descent,
            self._importance,
        )
        model = descent.average if options.method in ("averaged", "adagrad") else descent.point
        with np.errstate(all="ignore"):
            point = objective.from_model(objective.coefficients(model), model[-objective.outputs :])
        if "mean_score" not in self._known:
            return self.gauge.measure([point], rider=lambda _: LipschitzConstants(importance))
        if options.method == "gd":
            return self.gauge.measure([point])
        wanted: float = (
            options.steps * self._batch
            if options.steps
            else max(objective.rows, _LEAST_ROUND_STEPS * self._batch)
        )
        wanted = max(
            min(
                wanted / (_LOCAL_ROUNDS if self._is_local and options.steps else 1),
                _ROUND_ENTRIES / self._row_entries,
            ),
            self._batch,
        )
        wanted += 4 * math.sqrt(wanted)
        self._known["round"] = self._known.get("round", 0) + 1
        rate, score, seed = (
            wanted / objective.rows,
            self._known["mean_score"],
            (options.seed, self._known["round"]),
        )
        found = self.gauge.measure(
            [point],
            rider=lambda partition: PoissonDraws(importance, score, rate, (*seed, partition, 1)),
            rider_size=int(12 * wanted * self._row_entries),
        )
        self._draws = found.rider
        return found

    def _take_steps(self) -> None:
        descent, objective, options = self._descent, self.gauge.objective, self._options
        if options.method == "gd":
            gradient = self.current.gradient.reshape(-1, objective.outputs).copy()
            gradient[:-1] += objective.mean[:, None] * gradient[-1]
            descent.point = descent.point - descent.scale * gradient.ravel() * objective.movable
            descent.prox(descent.point, descent.scale)
        elif self._draws is not None:
            rows = self._draws.shuffled((options.seed, self._known["round"], 0, 2))
            steps = min(len(rows.y) // self._batch, options.steps - descent.steps if options.steps else 2**62)
            descent.learn(rows.take(slice(steps * self._batch)), self._batch)

    def _has_diverged(self, reached: Iterate) -> bool:
        objective = self.gauge.objective
        if not math.isfinite(reached.objective):
            return True
        if self._options.method == "gd" and not self._has_new_width:
            return reached.smoothed > self.current.smoothed + 1e-12 * self.current.objective
        can_explode = objective.loss.code in (SQUARED, POISSON) or objective.l2 * self._descent.scale > 2
        if self._options.radius and not can_explode:  # The theory vouches for these steps.
            return False
        allowance = _DIVERGED if self._options.method == "constant" else 1
        return reached.objective > allowance * self._known["objective"]

    def _first_scale(self, goal: Floats) -> float:
        """Return the step, or for AdaGrad-Norm its numerator, that the theory of the method prescribes."""
        objective, options, known = self.gauge.objective, self._options, self._known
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
            spread = (known["smoothness"] - known["mean_smoothness"]) / self._batch
            return 0.25 / (known["mean_smoothness"] + spread + objective.l2 or 1.0)
        return radius / (lipschitz * math.sqrt(options.steps or max(objective.rows, 1e4)))


def _leverage(table: Passes, intercept: bool, seed: int) -> Callable[[Matrix], Floats]:
    """Return rough scores, from one more pass. An error in them costs variance, never bias."""
    from rds_spark.core.linalg import factoring, leverage

    factoring.require_square_fits(table.width, 'Pass sampling="lipschitz"')
    return leverage.sketched_leverage(factoring.Problem(table, intercept), 0.5, 0.01, "sparse", seed)
