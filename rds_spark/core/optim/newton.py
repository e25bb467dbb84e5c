"""The default method: preconditioned rounds that need no tuning.

A round is one pass. It measures a few candidates exactly, moves to the best if that is an improvement, and
gathers the curvature for the next. The candidates are the minimum of the quadratic model, other lengths of
that step, and, for as long as it wins, the average of the workers' minibatch steps.
"""

import math
from typing import Any

import numpy as np

from rds_spark.core.arrays import Floats
from rds_spark.core.optim.gauge import Gauge
from rds_spark.core.optim.hessian_approximation import HessianApproximation
from rds_spark.core.optim.lbfgs import LbfgsHistory
from rds_spark.core.optim.oracle import Iterate
from rds_spark.core.optim.subproblem import proximal_newton_step
from rds_spark.core.optim.svrg import SvrgPlan

_FULL_STEPS = "newton", "tangent", "newton and tangent"
_AGED = 1e-2  # the fall of the objective after which a wide problem's curvature is gathered anew
_FLUNG = 100  # times the objective: only a direction with no curvature at all leads this far
_PATIENCE = 25  # rounds without progress, after which the fit has stalled


class NewtonSolver:
    """Call `advance` for each round. `current` is the best point so far, and `gap` estimates how much lower
    the objective can go. `is_local` says that passes are cheap, so that one more beats a guess."""

    done = 0.0

    def __init__(self, gauge: Gauge, starts: list[Floats], *, is_local: bool) -> None:
        self.gauge, self._objective = gauge, gauge.objective
        self._remeasures = is_local and not gauge.is_wide
        self.gap, self.move, self.is_trusted = math.inf, "start", False
        self.ending: str | None = None
        self.current: Iterate
        self._base: Iterate | None = None  # where the step began: `current`, or a better guess
        self._candidates = {f"start {at}" if at else "start": start for at, start in enumerate(starts)}
        self._reach = self._shortest = 1.0  # lengths of the next step, as fractions of the model's
        self._lowest = self._least_gap = self._curved_at = math.inf
        self._idle = 0
        self._learns_reach = gauge.is_wide and self._objective.is_smooth
        self._secants = LbfgsHistory(self._objective)
        self._forecasts: list[float] = []  # of the optimal objective
        self._steps: SvrgPlan | None = None
        self._takes_steps = self._objective.is_smooth and not gauge.is_wide and not is_local

    def state(self) -> dict[str, Any]:
        return {"width": self.gauge.width}

    def advance(self) -> None:
        gauge, base = self.gauge, self._base
        # Secants do most of the work on a wide problem, so there the curvature is renewed only as it ages.
        has_aged = (
            base is None
            or gauge.is_stale
            or gauge.grip() > 1
            or "stay" in self._candidates
            or self._curved_at - base.smoothed > _AGED * base.scale
        )
        found = gauge.measure(
            list(self._candidates.values()),
            with_curvature=has_aged or not gauge.is_wide,
            rider=self._steps.begin if self._steps else None,
            rider_size=8 * self._objective.size * bool(self._steps),
            with_pull=self._objective.loss.has_kink and not gauge.is_wide,
        )
        measured, main = dict(zip(self._candidates, found.points, strict=True)), found.points[0]
        if base is None:
            self.current = self._base = min(found.points, key=lambda it: it.smoothed)
            before = found.points[-1]
        else:
            before = self._choose(main, measured, base)
        if not math.isfinite(self.current.objective):
            return

        is_fresh = main.smoothed <= self.current.smoothed + gauge.target(self.current)
        tolerable = before.smoothed + before.scale * (0.1 if self._objective.loss.has_kink else 1e-9)
        pull = None
        if self._remeasures and not is_fresh:
            again = gauge.measure([self.current.point], with_pull=found.pull is not None)
            gauge.adopt(again)
            pull = again.pull
        elif found.curvature is not None and main.smoothed <= tolerable:
            gauge.adopt(found)
            self._curved_at, pull = main.smoothed, found.pull
        if base is None and not gauge.knows_curvature and len(found.points) > 1:
            self._base, self._candidates = None, {"start": self.current.point}  # The first guess was bad.
            self.gap = self.current.objective
            return
        self._plan(is_fresh or self._remeasures or gauge.is_wide, found.rider, pull)

    def _choose(self, main: Iterate, measured: dict[str, Iterate], base: Iterate) -> Iterate:
        """Move to the best candidate, and return where the fit stood before."""
        before = measured.pop("stay", self.current)
        base = base if before is self.current else before
        name = min(measured, key=lambda name: measured[name].smoothed)
        # The model's own minimum wins a tie, because it alone has exact zeros.
        target = self.gauge.target(before)
        tie = target if not self._objective.is_smooth and self.gap <= target else 1e-14 * before.objective
        if main.smoothed <= min(measured[name].smoothed, before.smoothed) + tie:
            name = next(iter(measured))
        has_improved = measured[name].smoothed <= before.smoothed + tie
        self.current, self.move = (measured[name], name) if has_improved else (before, "backed off")
        if "minibatch" in measured:
            self._takes_steps = self.move == "minibatch"

        guess, has_overshot = None, main.smoothed > before.smoothed + tie
        if self.gauge.is_wide:
            guess = self._secants.add(base, main)
        elif has_overshot and not self._remeasures:  # The drawn rows may have missed a direction.
            self._secants.add(before, main)
            self.gauge.effort *= 2 if main.smoothed < _FLUNG * before.objective else 16
        else:
            self._secants.pairs.clear()
        self._base = guess if guess is not None and guess.smoothed < self.current.smoothed else self.current
        if not self.gauge.is_wide:
            self.gauge.adapt(was_cut_short=self.move not in (*_FULL_STEPS, "minibatch", _name(2)))
        if has_improved or self._base is guess:
            self._reach = min(1.0, self._reach * (self._secants.length if self._learns_reach else 10))
        else:
            self._reach = self._shortest * _interpolate(base, measured[_name(self._shortest)])
        return before

    def _plan(self, is_fresh: bool, chain: Any, pull: Floats | None) -> None:
        """Judge the current point, and choose the next round's candidates."""
        gauge, objective, current, base = self.gauge, self._objective, self.current, self._base
        assert base is not None
        self._secants.forget_if_released(gauge.grip())
        metric, corner = gauge.metric(self._secants.pairs), gauge.corner
        goal, fall = proximal_newton_step(objective, metric, base.point, base.gradient)
        doubt = gauge.grip(goal - base.point)
        if gauge.is_wide and objective.is_smooth:  # Secants may hide that outliers are free to move.
            doubt = max(doubt, gauge.grip(base.gradient / metric.diagonal))
        self._judge(current.smoothed - base.smoothed + fall * doubt, base.objective - fall, is_fresh)

        reach = self._reach
        lengths = [reach]
        if not gauge.is_wide:
            lengths += [1.0, reach / 3]
            if (
                self.move not in ("newton", "minibatch")
                or fall * doubt > 0.03 * base.scale
                or objective.loss.has_kink
            ):
                lengths += [2.0] * (objective.is_smooth and reach == 1) + [reach / 12]
        self._shortest = lengths[-1]
        self._candidates = {
            _name(length): goal if length == 1 else base.point + length * (goal - base.point)
            for length in lengths
        }
        if chain is not None and self._takes_steps and np.isfinite(chain.total).all():
            self._candidates["minibatch"] = chain.average
        if gauge.sharpen(current, fall * doubt):
            if pull is not None:
                narrowing = 1 - gauge.width / corner.width
                self._candidates = self._tangents(metric, base, goal, pull, narrowing) | self._candidates
            self._candidates["stay"], self._lowest = base.point, math.inf

        self._steps = None
        if self._takes_steps and fall > 100 * gauge.target(current):  # Any nearer, and they come too late.
            self._steps = SvrgPlan(
                loss=objective.loss,
                corner=corner,
                ridge=objective.pack(objective.l2, 0.0),
                offset=objective.offset,
                mean_weight=objective.weight / objective.rows,
                inverse=metric.solve_base(np.eye(objective.size), objective.movable),
                start=next(iter(self._candidates.values())),
                anchor=current.point,
                anchor_gradient=current.gradient,
            )

    def _tangents(
        self, metric: HessianApproximation, base: Iterate, goal: Floats, pull: Floats, narrowing: float
    ) -> dict[str, Floats]:
        """Predict where the minimum goes as the corner narrows, along the tangent of its path.

        If the corner keeps its rows, as with ties or few rows, the step to `goal` changes their pull. If rows
        come and go, it does not.
        """
        pulls = {"tangent": pull + metric.apply(goal - base.point), "newton and tangent": pull}
        return {
            name: proximal_newton_step(self._objective, metric, base.point, base.gradient + narrowing * it)[0]
            for name, it in pulls.items()
        }

    def _judge(self, fall: float, forecast: float, is_fresh: bool) -> None:
        current, target = self.current, self.gauge.target(self.current)
        self._forecasts.append(forecast)
        if self.gauge.is_wide and fall > 1e-3 * target:
            # The metric knows few directions of a wide problem, so recent progress must be small as well.
            # The slower the fit has been, the further back that looks.
            count = len(self._forecasts)
            recent = self._forecasts[-1 - max(count // (3 if self._objective.loss.has_kink else 4), 2) :]
            fall += max(recent) - min(recent) if count > 2 else math.inf
        elif not self.gauge.is_wide:  # Caution stiffens the model, which then falls too little.
            fall = self.gauge.doubted(fall) * (1 + 5 * self.gauge.caution)
        self.gap = min(fall + max(current.smoothing_gap, 0.0), current.objective)
        has_advanced = self.gap < 0.9 * self._least_gap or current.smoothed < self._lowest - 1e-2 * target
        if has_advanced:
            self._least_gap = min(self._least_gap, self.gap)
            self._lowest = min(self._lowest, current.smoothed)
        self._idle = 0 if has_advanced else self._idle + 1
        has_exact_zeros = self._objective.is_smooth or self.move in ("start", *_FULL_STEPS)
        self.is_trusted = is_fresh and (has_exact_zeros or self._idle > 2)
        self.ending = "stalled" if self._idle > _PATIENCE + len(self._forecasts) // 3 else None


def _name(length: float) -> str:
    return "newton" if length == 1 else f"newton x {length:.3g}"


def _interpolate(start: Iterate, end: Iterate) -> float:
    """Return where on the way to a worse point the objective is least, by a parabola."""
    if not math.isfinite(end.smoothed):
        return 0.01
    slope = min(float(start.gradient @ (end.point - start.point)), 0.0)
    bend = end.smoothed - start.smoothed - slope
    return min(max(-slope / (2 * bend), 0.01), 0.5) if bend > 0 else 0.5
