"""The proximal Newton subproblem: minimise the quadratic model, with the L1 term and the constraint exact.

Projecting after a Newton step would converge to the wrong point. The fixed point of this step is the
constrained optimum, and the model's decrease (the Newton decrement) is zero exactly at a KKT point.
"""

import math
from collections.abc import Callable

import numpy as np

from rds_spark.core.arrays import Floats
from rds_spark.core.optim.constraints import Ball, Box, L1Ball, Simplex
from rds_spark.core.optim.hessian_approximation import HessianApproximation
from rds_spark.core.optim.objective import Objective

_FACE_WORK = 4_000_000  # coordinates times faces for one search; the next round goes on from its result
_ADMM_WORK = 20_000_000


def proximal_newton_step(
    objective: Objective, hessian: HessianApproximation, point: Floats, gradient: Floats
) -> tuple[Floats, float]:
    """Return the feasible minimum of the model around `point`, and the decrement."""
    constraint = objective.constraint
    if not objective.is_composite:
        move = -objective.centred(hessian.two_loop(gradient, objective.free))
        return point + move, max(-0.5 * float(gradient @ move), 0.0)
    model = QuadraticModel(objective, hessian, point, gradient)
    is_coefficient, weights = model.is_coefficient, objective.coefficients
    if isinstance(constraint, Ball):
        best = _by_multiplier(
            lambda multiplier: model.minimize(shift=multiplier * is_coefficient),
            lambda found: float(np.linalg.norm(weights(found))) - constraint.radius,
            model.max_slope / constraint.radius,
        )
    elif isinstance(constraint, L1Ball):
        best = _by_multiplier(
            lambda multiplier: model.minimize(l1=multiplier),
            lambda found: float(np.abs(weights(found)).sum()) - constraint.radius,
            model.max_slope,
        )
    elif isinstance(constraint, Simplex):
        best = _by_multiplier(
            lambda multiplier: model.minimize(linear=multiplier * is_coefficient),
            lambda found: float(weights(found).sum()) - constraint.total,
            model.max_slope,
            is_equality=True,
        )
    elif constraint is None or isinstance(constraint, Box):
        best = model.minimize()
    else:
        return _admm(model, objective)
    return best, max(-model.value(best), 0.0)


class QuadraticModel:
    """gradient' move + move' hessian move / 2 + the L1 term, subject to bounds."""

    def __init__(
        self, objective: Objective, hessian: HessianApproximation, centre: Floats, gradient: Floats
    ) -> None:
        self.hessian, self.centre, self.gradient = hessian, centre, gradient
        self.is_coefficient = objective.pack(1.0, intercept=0.0)
        self.max_slope = float(np.abs(objective.coefficients(gradient)).max()) or 1.0
        self._l1, self._latest = objective.l1, centre
        constraint, reach = objective.constraint, math.inf if objective.intercept else 0.0
        lower, upper = -math.inf, math.inf
        if isinstance(constraint, Box):
            lower, upper = constraint.limits(objective.shape)  # type: ignore[assignment]
        elif isinstance(constraint, Simplex):
            lower = 0.0
        self._lower, self._upper = objective.pack(lower, -reach), objective.pack(upper, reach)

    def value(self, point: Floats) -> float:
        """Return the model at `point`, less the model at its centre."""
        move = point - self.centre
        l1_change = self._l1 * self.is_coefficient @ (np.abs(point) - np.abs(self.centre))
        return float(move @ (self.gradient + 0.5 * self.hessian.apply(move)) + l1_change)

    def minimize(
        self, *, shift: Floats | float = 0.0, linear: Floats | float = 0.0, l1: float = 0.0
    ) -> Floats:
        """Minimise the model + shift x^2 / 2 + linear x + l1 |x|, by an active-set Newton method."""
        point, thresholds = self._latest, (self._l1 + l1) * self.is_coefficient
        gradient = self.gradient + self.hessian.apply(point - self.centre) + shift * point + linear
        held, solved, decrease = np.zeros(len(point), bool), None, 0.0
        for _ in range(min(max(_FACE_WORK // len(point), 4), 10 * len(point) + 20)):
            side = np.where(point == 0, -np.sign(gradient) * (np.abs(gradient) > thresholds), np.sign(point))
            slope = gradient + thresholds * side
            lower = np.where((thresholds > 0) & (side >= 0), np.maximum(self._lower, 0.0), self._lower)
            upper = np.where((thresholds > 0) & (side <= 0), np.minimum(self._upper, 0.0), self._upper)
            free = ~(held | ((point <= lower) & (slope >= 0)) | ((point >= upper) & (slope <= 0)))
            if solved is not None and not (free & ~solved).any():
                break
            step = -self.hessian.solve(slope, free, shift)
            room = np.divide(
                np.where(step > 0, upper, lower) - point, step, np.full(len(step), math.inf), where=step != 0
            )
            nearest = float(room.min(initial=1.0, where=room > 0))
            for length in [*(size for size in (1.0, 0.5, 0.1, 0.01) if size > nearest), nearest]:
                moved = np.where(room <= length, np.where(step > 0, upper, lower), point + length * step)
                change = self.hessian.apply(moved - point) + shift * (moved - point)
                gain = -float((moved - point) @ (slope + 0.5 * change))
                if gain > 0:
                    point, gradient, decrease = moved, gradient + change, decrease + gain
                    break
            if room.min() >= 1:
                if not held.any() and gain <= 1e-15 * decrease:
                    break
                held, solved = np.zeros_like(held), free
            else:  # Coordinates that hit a bound stay fixed until the minimum of this smaller face is found.
                held, solved = held | (room <= (length if gain > 0 else 0.0)), None
        self._latest = point
        return point


def _by_multiplier(
    minimize: Callable[[float], Floats],
    excess: Callable[[Floats], float],
    guess: float,
    *,
    is_equality: bool = False,
) -> Floats:
    """Meet one constraint by root finding on its Lagrange multiplier, in which `excess` decreases."""
    from scipy.optimize import brentq

    ends: dict[bool, tuple[float, Floats]] = {}
    seen: dict[float, float] = {}

    def measure(multiplier: float) -> float:
        if multiplier not in seen:
            found = minimize(multiplier)
            seen[multiplier] = excess(found)
            ends[seen[multiplier] > 0] = seen[multiplier], found
        return seen[multiplier]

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


def _admm(model: QuadraticModel, objective: Objective) -> tuple[Floats, float]:
    """Minimise over a set that is known only by its Euclidean projection, by ADMM.

    No single penalty suits features of all scales, so it sweeps their range. Each multiplier is a normal of
    the set, which gives a lower bound: the decrement that is returned is never less than the true one.
    """
    curvatures = objective.coefficients(model.hessian.diagonal)
    low, high = float(curvatures.min()) / 1e3, float(curvatures.max()) * 10
    penalties = np.geomspace(high, low, math.ceil(math.log(high / low, 4)))
    best, least, bound = model.centre, 0.0, -math.inf
    feasible, normal = model.centre, np.zeros(len(best))
    repeats, previous = 2, math.inf
    budget = min(max(_ADMM_WORK // len(best), 100), 4000)
    while budget > 0:
        for penalty in penalties:
            shift = penalty * model.is_coefficient
            for _ in range(repeats):
                unprojected = model.minimize(shift=shift, linear=normal - shift * feasible) + normal / penalty
                feasible = objective.project(unprojected)
                normal = penalty * (unprojected - feasible)
            if (value := model.value(feasible)) < least:
                best, least = feasible, value
            relaxed = model.minimize(linear=normal)
            bound = max(bound, model.value(relaxed) + float(normal @ (relaxed - feasible)))
            if least - bound <= max(-1e-3 * least, objective.resolution):
                return best, max(-bound, 0.0)
        budget -= repeats * len(penalties)
        repeats *= 1 if least - bound < previous / 2 else 2
        previous = least - bound
    return best, max(-bound, 0.0)
