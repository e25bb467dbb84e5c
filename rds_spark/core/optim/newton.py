"""The default solver: subsampled proximal Newton, with L-BFGS updates for wide problems.

A round is one pass. It evaluates a few candidates exactly, moves to the best if that is an improvement, and
samples the Hessian for the next round. The candidates are the Newton step, other lengths of that step (a
parallel line search), and the average of the workers' SVRG iterates for as long as that wins.
"""

import math
from typing import Any

import numpy as np

from rds_spark.core.arrays import Floats
from rds_spark.core.optim.hessian_state import HessianState
from rds_spark.core.optim.lbfgs import LbfgsHistory
from rds_spark.core.optim.oracle import Iterate, Oracle
from rds_spark.core.optim.problem import OptimizationProblem
from rds_spark.core.optim.solver import Solver
from rds_spark.core.optim.stopping import StoppingRule
from rds_spark.core.optim.subproblem import proximal_newton_step
from rds_spark.core.optim.svrg import LocalSvrg, SvrgPlan

_FULL_STEPS = "newton", "tangent", "newton and tangent"
_REFRESH = 1e-2  # the relative decrease after which a wide problem's Hessian is sampled anew
_BLOWUP = 100  # times the objective: only a direction with no sampled curvature leads this far
_PATIENCE = 25  # rounds without progress, after which the fit has stalled


class NewtonSolver(Solver):
    """`is_local` says that passes are cheap, so the Hessian is always sampled at the current point."""

    def __init__(
        self,
        problem: OptimizationProblem,
        oracle: Oracle,
        hessian: HessianState,
        starts: list[Floats],
        *,
        is_local: bool,
    ) -> None:
        self._oracle, self._hessian, self._stopping = oracle, hessian, StoppingRule(problem)
        self._objective, self._is_wide = problem.objective, problem.is_wide
        self._resamples, self.is_trusted = is_local and not problem.is_wide, False
        self._base: Iterate | None = None  # where the step began: `current`, or a better interpolated point
        self._candidates = {f"start {at}" if at else "start": start for at, start in enumerate(starts)}
        self._length = self._shortest = 1.0  # of the next candidates, as fractions of the Newton step
        self._lowest = self._least_gap = self._sampled_at = math.inf
        self._idle = 0
        self._lbfgs = LbfgsHistory(self._objective)
        self._forecasts: list[float] = []  # of the optimal objective
        self._svrg: SvrgPlan | None = None
        self._uses_svrg = not (self._objective.is_composite or problem.is_wide or is_local)

    def state(self) -> dict[str, Any]:
        return {"width": self._oracle.mu}

    def advance(self) -> None:
        hessian, base, has_kink = self._hessian, self._base, self._objective.loss.has_kink
        samples_hessian = (
            not self._is_wide  # L-BFGS does most of the work on a wide problem.
            or base is None
            or hessian.is_stale
            or hessian.outlier_curvature_ratio() > 1
            or "stay" in self._candidates
            or self._sampled_at - base.smoothed > _REFRESH * base.scale
        )
        found = self._oracle.evaluate(
            list(self._candidates.values()),
            hessian.plan if samples_hessian else None,
            self._svrg.begin if self._svrg else None,
            8 * self._objective.size * bool(self._svrg),
            with_mu_derivative=has_kink and not self._is_wide,
        )
        main = found.iterates[0]
        if base is None:
            self.current = self._base = min(found.iterates, key=lambda it: it.smoothed)
            before = found.iterates[-1]
        else:
            before = self._accept(main, dict(zip(self._candidates, found.iterates, strict=True)), base)
        if not math.isfinite(self.current.objective):
            return

        is_fresh = main.smoothed <= self.current.smoothed + self._stopping.target(self.current)
        tolerable = before.smoothed + before.scale * (0.1 if has_kink else 1e-9)
        mu_derivative = None
        if self._resamples and not is_fresh:
            again = self._oracle.evaluate([self.current.point], hessian.plan, with_mu_derivative=has_kink)
            hessian.update(again.hessian)
            mu_derivative = again.mu_derivative
        elif found.hessian is not None and main.smoothed <= tolerable:
            hessian.update(found.hessian)
            self._sampled_at, mu_derivative = main.smoothed, found.mu_derivative
        if base is None and not hessian.is_known and len(found.iterates) > 1:
            self._base, self._candidates = None, {"start": self.current.point}  # The first start was bad.
            self.gap = self.current.objective
            return
        self._propose(is_fresh or self._resamples or self._is_wide, found.summary, mu_derivative)

    def _accept(self, main: Iterate, iterates: dict[str, Iterate], base: Iterate) -> Iterate:
        """Move to the best candidate, adapt the step length and the damping, and return the old iterate."""
        objective, before = self._objective, iterates.pop("stay", self.current)
        base = base if before is self.current else before
        name = min(iterates, key=lambda name: iterates[name].smoothed)
        # The full step wins a tie, because it alone has exact zeros.
        target = self._stopping.target(before)
        tie = target if objective.is_composite and self.gap <= target else 1e-14 * before.objective
        if main.smoothed <= min(iterates[name].smoothed, before.smoothed) + tie:
            name = next(iter(iterates))
        has_improved = iterates[name].smoothed <= before.smoothed + tie
        self.current, self.move = (iterates[name], name) if has_improved else (before, "backed off")
        if "minibatch" in iterates:
            self._uses_svrg = self.move == "minibatch"

        guess, has_overshot = None, main.smoothed > before.smoothed + tie
        if self._is_wide:
            guess = self._lbfgs.add(base, main)
        elif has_overshot and not self._resamples:  # The subsample may have missed a direction.
            self._lbfgs.add(before, main)
            self._hessian.oversampling *= 2 if main.smoothed < _BLOWUP * before.objective else 16
        else:
            self._lbfgs.pairs.clear()
        self._base = guess if guess is not None and guess.smoothed < self.current.smoothed else self.current
        if not self._is_wide:  # Levenberg-Marquardt: less damping after a full step, more after a short one.
            factor = 0.4 if self.move in (*_FULL_STEPS, "minibatch", _name(2)) else 4
            least = 0.05 if objective.loss.has_kink and not self._stopping.is_jagged else 1e-4
            self._oracle.damping = min(max(self._oracle.damping * factor, least), 1.0)
        if has_improved or self._base is guess:
            growth = self._lbfgs.length if self._is_wide and not objective.is_composite else 10
            self._length = min(1.0, self._length * growth)
        else:
            self._length = self._shortest * _backtrack(base, iterates[_name(self._shortest)])
        return before

    def _propose(self, is_fresh: bool, svrg: LocalSvrg | None, mu_derivative: Floats | None) -> None:
        """Estimate the gap at the current point, and choose the next round's candidates."""
        objective, current, base, smoothing = (
            self._objective,
            self.current,
            self._base,
            self._oracle.smoothing,
        )
        assert base is not None
        outlier_ratio = self._hessian.outlier_curvature_ratio
        self._lbfgs.drop_if_stale(outlier_ratio())
        hessian = self._hessian.approximation(self._lbfgs.pairs)
        goal, decrement = proximal_newton_step(objective, hessian, base.point, base.gradient)
        ratio = outlier_ratio(goal - base.point, smoothing.mu)
        if self._is_wide and not objective.is_composite:  # The L-BFGS step may leave such columns in place.
            ratio = max(ratio, outlier_ratio(base.gradient / hessian.diagonal, smoothing.mu))
        self._estimate_gap(
            current.smoothed - base.smoothed + decrement * ratio, base.objective - decrement, is_fresh
        )

        lengths = [self._length]
        if not self._is_wide:
            lengths += [1.0, self._length / 3]
            is_far = self.move not in ("newton", "minibatch") or decrement * ratio > 0.03 * base.scale
            if is_far or objective.loss.has_kink:
                lengths += [2.0] * (not objective.is_composite and self._length == 1) + [self._length / 12]
        self._shortest = lengths[-1]
        self._candidates = {
            _name(length): goal if length == 1 else base.point + length * (goal - base.point)
            for length in lengths
        }
        if svrg is not None and self._uses_svrg and np.isfinite(svrg.total).all():
            self._candidates["minibatch"] = svrg.average
        if (factor := self._stopping.mu_factor(current, decrement * ratio)) < 1:
            self._oracle.mu *= factor
            if mu_derivative is not None:
                # Predictor steps along the path of minima w(mu). The derivative changes on the way to `goal`
                # if the same rows stay at the kink, as with ties or few rows, and not if rows come and go.
                at_goal, change = (
                    mu_derivative + hessian.apply(goal - base.point),
                    1 - self._oracle.mu / smoothing.mu,
                )
                self._candidates = {
                    name: proximal_newton_step(objective, hessian, base.point, base.gradient + change * it)[0]
                    for name, it in (("tangent", at_goal), ("newton and tangent", mu_derivative))
                } | self._candidates
            self._candidates["stay"], self._lowest = base.point, math.inf

        self._svrg = None
        if self._uses_svrg and decrement > 100 * self._stopping.target(current):  # Else Newton ends sooner.
            self._svrg = SvrgPlan(
                loss=objective.loss,
                smoothing=smoothing,
                ridge=objective.pack(objective.l2, 0.0),
                offset=objective.offset,
                mean_weight=objective.weight / objective.rows,
                inverse=hessian.solve_base(np.eye(objective.size), objective.free),
                start=next(iter(self._candidates.values())),
                anchor=current.point,
                anchor_gradient=current.gradient,
            )

    def _estimate_gap(self, decrement: float, forecast: float, is_fresh: bool) -> None:
        current, target = self.current, self._stopping.target(self.current)
        self._forecasts.append(forecast)
        if self._is_wide and decrement > 1e-3 * target:
            # L-BFGS covers few directions, so add the range of the forecasts over the last rounds.
            count = len(self._forecasts)
            recent = self._forecasts[-1 - max(count // (3 if self._objective.loss.has_kink else 4), 2) :]
            decrement += max(recent) - min(recent) if count > 2 else math.inf
        elif not self._is_wide:  # Damping inflates the Hessian, which shrinks the decrement.
            decrement = decrement * self._stopping.safety_factor * (1 + 5 * self._oracle.damping)
        self.gap = min(decrement + max(current.smoothing_gap, 0.0), current.objective)
        has_advanced = self.gap < 0.9 * self._least_gap or current.smoothed < self._lowest - 1e-2 * target
        if has_advanced:
            self._least_gap = min(self._least_gap, self.gap)
            self._lowest = min(self._lowest, current.smoothed)
        self._idle = 0 if has_advanced else self._idle + 1
        has_exact_zeros = not self._objective.is_composite or self.move in ("start", *_FULL_STEPS)
        self.is_trusted = is_fresh and (has_exact_zeros or self._idle > 2)
        self.ending = "stalled" if self._idle > _PATIENCE + len(self._forecasts) // 3 else None


def _name(length: float) -> str:
    return "newton" if length == 1 else f"newton x {length:.3g}"


def _backtrack(start: Iterate, end: Iterate) -> float:
    """Return the fraction of a failed step that quadratic interpolation suggests, within [0.01, 0.5]."""
    if not math.isfinite(end.smoothed):
        return 0.01
    slope = min(float(start.gradient @ (end.point - start.point)), 0.0)
    curvature = end.smoothed - start.smoothed - slope
    return min(max(-slope / (2 * curvature), 0.01), 0.5) if curvature > 0 else 0.5
