"""Minimising the quadratic model of the objective, with the L1 term and the constraint kept exact.

Projecting after a preconditioned step would converge to the wrong point. The step is therefore the
constrained minimum of the model itself, which makes its fixed point the constrained optimum. The fall of the
model is the optimality measure: it is zero exactly where the KKT conditions hold.
"""

import math
from collections.abc import Callable

import numpy as np

from rds_spark.core.arrays import Floats
from rds_spark.core.optim.constraints import Ball, Box, L1Ball, Simplex
from rds_spark.core.optim.hessian_approximation import HessianApproximation
from rds_spark.core.optim.objective import Objective

_FACE_WORK = 4_000_000  # coordinates times faces for one search; the next round goes on from its result
_SPLITTING_WORK = 20_000_000


def proximal_newton_step(
    objective: Objective, metric: HessianApproximation, point: Floats, gradient: Floats
) -> tuple[Floats, float]:
    """Return the feasible minimum of the model around `point`, and by how much the model can fall."""
    constraint = objective.constraint
    if constraint is None and not objective.l1:
        move = -objective.centred(metric.solve_whole(gradient, objective.movable))
        return point + move, max(-0.5 * float(gradient @ move), 0.0)
    model = QuadraticModel(objective, metric, point, gradient)
    is_coefficient, weights = model.is_coefficient, objective.coefficients
    if isinstance(constraint, Ball):
        best = _by_multiplier(
            lambda price: model.minimize(shift=price * is_coefficient),
            lambda found: float(np.linalg.norm(weights(found))) - constraint.radius,
            model.steepness / constraint.radius,
        )
    elif isinstance(constraint, L1Ball):
        best = _by_multiplier(
            lambda price: model.minimize(l1=price),
            lambda found: float(np.abs(weights(found)).sum()) - constraint.radius,
            model.steepness,
        )
    elif isinstance(constraint, Simplex):
        best = _by_multiplier(
            lambda price: model.minimize(tilt=price * is_coefficient),
            lambda found: float(weights(found).sum()) - constraint.total,
            model.steepness,
            is_equality=True,
        )
    elif constraint is None or isinstance(constraint, Box):
        best = model.minimize()
    else:
        return _by_splitting(model, objective)
    return best, max(-model.rise(best), 0.0)


class QuadraticModel:
    """gradient' move + move' metric move / 2 + the L1 term, within limits on single coordinates."""

    def __init__(
        self, objective: Objective, metric: HessianApproximation, centre: Floats, gradient: Floats
    ) -> None:
        self.metric, self.centre, self.gradient = metric, centre, gradient
        self.is_coefficient = objective.pack(1.0, intercept=0.0)
        self.steepness = float(np.abs(objective.coefficients(gradient)).max()) or 1.0
        self._l1, self._latest = objective.l1, centre
        constraint, reach = objective.constraint, math.inf if objective.intercept else 0.0
        lower, upper = -math.inf, math.inf
        if isinstance(constraint, Box):
            lower, upper = constraint.limits(objective.shape)  # type: ignore[assignment]
        elif isinstance(constraint, Simplex):
            lower = 0.0
        self._lower, self._upper = objective.pack(lower, -reach), objective.pack(upper, reach)

    def rise(self, point: Floats) -> float:
        """Return the model at `point`, less the model at its centre."""
        move = point - self.centre
        l1_rise = self._l1 * self.is_coefficient @ (np.abs(point) - np.abs(self.centre))
        return float(move @ (self.gradient + 0.5 * self.metric.apply(move)) + l1_rise)

    def minimize(self, *, shift: Floats | float = 0.0, tilt: Floats | float = 0.0, l1: float = 0.0) -> Floats:
        """Minimise the model + shift x^2 / 2 + tilt x + l1 |x|, by Newton steps on one face after another."""
        point, kinks = self._latest, (self._l1 + l1) * self.is_coefficient
        gradient = self.gradient + self.metric.apply(point - self.centre) + shift * point + tilt
        held, solved, fallen = np.zeros(len(point), bool), None, 0.0
        for _ in range(min(max(_FACE_WORK // len(point), 4), 10 * len(point) + 20)):
            side = np.where(point == 0, -np.sign(gradient) * (np.abs(gradient) > kinks), np.sign(point))
            slope = gradient + kinks * side
            lower = np.where((kinks > 0) & (side >= 0), np.maximum(self._lower, 0.0), self._lower)
            upper = np.where((kinks > 0) & (side <= 0), np.minimum(self._upper, 0.0), self._upper)
            free = ~(held | ((point <= lower) & (slope >= 0)) | ((point >= upper) & (slope <= 0)))
            if solved is not None and not (free & ~solved).any():
                break
            step = -self.metric.solve(slope, free, shift)
            room = np.divide(
                np.where(step > 0, upper, lower) - point, step, np.full(len(step), math.inf), where=step != 0
            )
            nearest = float(room.min(initial=1.0, where=room > 0))
            for length in [*(size for size in (1.0, 0.5, 0.1, 0.01) if size > nearest), nearest]:
                moved = np.where(room <= length, np.where(step > 0, upper, lower), point + length * step)
                change = self.metric.apply(moved - point) + shift * (moved - point)
                fall = -float((moved - point) @ (slope + 0.5 * change))
                if fall > 0:
                    point, gradient, fallen = moved, gradient + change, fallen + fall
                    break
            if room.min() >= 1:
                if not held.any() and fall <= 1e-15 * fallen:
                    break
                held, solved = np.zeros_like(held), free
            else:  # What met a limit stays there until the minimum of this smaller face is found.
                held, solved = held | (room <= (length if fall > 0 else 0.0)), None
        self._latest = point
        return point


def _by_multiplier(
    minimize: Callable[[float], Floats],
    excess: Callable[[Floats], float],
    guess: float,
    *,
    is_equality: bool = False,
) -> Floats:
    """Find the price at which the minimum meets one constraint. A higher price gives a smaller excess."""
    from scipy.optimize import brentq

    ends: dict[bool, tuple[float, Floats]] = {}
    seen: dict[float, float] = {}

    def measure(price: float) -> float:
        if price not in seen:
            found = minimize(price)
            seen[price] = excess(found)
            ends[seen[price] > 0] = seen[price], found
        return seen[price]

    at_zero = measure(0.0)
    if at_zero == 0 or (at_zero < 0 and not is_equality):
        return ends[False][1]
    near, far = 0.0, math.copysign(guess, at_zero)
    while measure(far) * at_zero > 0:
        near, far = far, 16 * far
    brentq(measure, near, far, xtol=1e-300, rtol=1e-11, maxiter=200, disp=False)
    if len(ends) == 1:
        return ends[False][1]
    # The excess is convex, so this point between the last one outside and the last one inside is feasible.
    (over, outside), (under, inside) = ends[True], ends[False]
    return inside + (outside - inside) * (under / (under - over))


def _by_splitting(model: QuadraticModel, objective: Objective) -> tuple[Floats, float]:
    """Minimise over a set that is known only by its Euclidean projection, by ADMM.

    No single penalty suits features of all scales, so it sweeps their range. Each multiplier is a normal of
    the set, which gives a lower bound: the fall that is returned is never less than the true one.
    """
    curvatures = objective.coefficients(model.metric.diagonal)
    low, high = float(curvatures.min()) / 1e3, float(curvatures.max()) * 10
    penalties = np.geomspace(high, low, math.ceil(math.log(high / low, 4)))
    best, least, bound = model.centre, 0.0, -math.inf
    feasible, normal = model.centre, np.zeros(len(best))
    repeats, previous = 2, math.inf
    budget = min(max(_SPLITTING_WORK // len(best), 100), 4000)
    while budget > 0:
        for penalty in penalties:
            shift = penalty * model.is_coefficient
            for _ in range(repeats):
                wanted = model.minimize(shift=shift, tilt=normal - shift * feasible) + normal / penalty
                feasible = objective.project(wanted)
                normal = penalty * (wanted - feasible)
            if (rise := model.rise(feasible)) < least:
                best, least = feasible, rise
            relaxed = model.minimize(tilt=normal)
            bound = max(bound, model.rise(relaxed) + float(normal @ (relaxed - feasible)))
            if least - bound <= max(-1e-3 * least, objective.resolution):
                return best, max(-bound, 0.0)
        budget -= repeats * len(penalties)
        repeats *= 1 if least - bound < previous / 2 else 2
        previous = least - bound
    return best, max(-bound, 0.0)
