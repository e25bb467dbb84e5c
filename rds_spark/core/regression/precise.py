"""Least squares to full precision: factor and refine, or precondition and iterate."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy import linalg

from rds_spark.core.arrays import Floats
from rds_spark.core.blocks import EPSILON, Block
from rds_spark.core.features.moments import Moments
from rds_spark.core.linalg import factoring
from rds_spark.core.linalg.centre import Centre
from rds_spark.core.linalg.factor import Factor, from_rows, noise_floor
from rds_spark.core.linalg.factoring import Problem
from rds_spark.core.linalg.residuals import evaluate
from rds_spark.core.linalg.tsqr import Tsqr
from rds_spark.core.regression.solution import Solution, noise_variances, unit_variances
from rds_spark.errors import DataError

_REFINABLE = 1e-2  # each pass of refinement multiplies the error by the factor's own
_WELL_CONDITIONED = 4.0  # its square costs less than one digit more than a QR loses
_SKETCH_BYTES = 32 << 20
_SCALED_TOLERANCE = 1e-12  # of the gradient, when the columns' scales are the only preconditioner


@dataclass(frozen=True)
class _Point:
    coefficients: Floats
    intercept: float
    squares: float
    converged: bool = True


def automatic(problem: Problem, kind: str, seed: int, max_passes: int) -> Solution:
    """Solve by the cheapest route that is safe for the width, sparsity and conditioning found."""
    width = problem.rows.width
    if width > factoring.MAX_WIDTH:
        return _scaled(problem, max_passes)
    gram = factoring.first_summary(problem)
    if isinstance(gram, Tsqr):
        return _refined(problem, *factoring.by_qr(problem, gram), max_passes)
    centre, entries, factor = gram.centre(), gram.entries, factoring.by_gram(problem, gram, _REFINABLE)
    del gram
    if factor is None and _iterating_is_cheaper(centre.rows, width, entries):
        return preconditioned(problem, kind, seed, max_passes)
    return _refined(problem, *((factor, centre) if factor else factoring.by_qr(problem)), max_passes)


def direct(problem: Problem, max_passes: int) -> Solution:
    factoring.require_square_fits(problem.rows.width, 'Pass method="auto"')
    return _refined(problem, *factoring.exactly(problem, _REFINABLE), max_passes)


def preconditioned(problem: Problem, kind: str, seed: int, max_passes: int) -> Solution:
    """Start from sketch-and-solve, and iterate with the sketch's factor. If none fits, only scale."""
    size = _sketch_size(problem.rows.width, kind)
    if size is None:
        return _scaled(problem, max_passes)
    sketch, centre = factoring.sketched(problem, size, kind, seed)
    factor = from_rows(sketch, centre, problem.ridge(centre)).shortest()
    del sketch
    descent = Pcgls(problem, centre, factor.scale, factor.solve, EPSILON, max_passes)
    point = descent.run(factor.solution, reach=factor.error)
    return _described("precondition", problem, point, factor, centre, size)


def _refined(problem: Problem, factor: Factor, centre: Centre, max_passes: int) -> Solution:
    """Take Newton steps on exact residuals until what the factor's error leaves is mere rounding."""
    factor, ridge = factor.shortest(), problem.ridge(centre)
    coefficients, intercept = factor.solution, centre.intercept(factor.solution)
    squares = max(factor.objective - ridge * float(coefficients @ coefficients), 0.0)
    settled, previous = _is_accurate(factor, centre, squares), math.inf
    while not settled and problem.rows.passes < max_passes:
        found = evaluate(problem.rows, centre, coefficients, intercept)
        gradient = found.products - ridge * coefficients
        step = factor.solve(gradient)
        distance = math.sqrt(max(float(gradient @ step), 0.0))
        if distance > previous / 2:
            break
        gain = float(step @ (2 * found.products + ridge * step)) - distance**2
        squares = max(found.squares - gain, 0.0)
        coefficients, intercept = coefficients + step, intercept + (found.shift - float(centre.mean @ step))
        size = _size(coefficients, factor.scale, squares)
        settled, previous = distance * min(factor.error, 0.1) <= EPSILON * size, distance
        problem.rows.report(f"relative error {distance / (size or 1):.0e}")
    return _described("direct", problem, _Point(coefficients, intercept, squares, settled), factor, centre)


def _is_accurate(factor: Factor, centre: Centre, squares: float) -> bool:
    """Say whether the factor's own solution needs no refinement: nothing in it came from cancellation."""
    largest_term = np.abs(centre.pivot * np.append(factor.solution, 1.0)).max()
    return bool(
        factor.condition <= _WELL_CONDITIONED
        and factor.error <= 64 * EPSILON * math.sqrt(factor.rank + 1)
        and squares >= 1e-8 * centre.total
        and largest_term <= 100 * abs(centre.intercept(factor.solution))
    )


class Pcgls:
    """Preconditioned conjugate gradients on the normal equations, restarted from the true residuals."""

    def __init__(
        self,
        problem: Problem,
        centre: Centre,
        scale: Floats,
        precondition: Callable[[Floats], Floats],
        tolerance: float,
        max_passes: int,
    ) -> None:
        self._rows, self._centre, self._ridge = problem.rows, centre, problem.ridge(centre)
        self._scale, self._precondition = scale, precondition
        self._tolerance, self._max_passes = tolerance, max_passes
        self.condition = 1.0  # of the preconditioned rows, as far as the iteration has seen them

    def run(self, coefficients: Floats, reach: float) -> _Point:
        """Iterate from `coefficients`. Rounding lets one run shrink the error by the factor `reach` only."""
        previous = math.inf
        while True:
            intercept = self._centre.intercept(coefficients)
            found = evaluate(self._rows, self._centre, coefficients, intercept)
            gradient = found.products - self._ridge * coefficients
            distance = math.sqrt(max(float(gradient @ self._precondition(gradient)), 0.0))
            target = self._tolerance * _size(coefficients, self._scale, found.squares)
            stalled = distance > previous / 2
            if distance <= 2 * target or stalled or self._rows.passes + 2 > self._max_passes:
                converged = distance <= (100 if stalled else 2) * target
                return _Point(coefficients, intercept + found.shift, found.squares, converged)
            goal = max(target / 8, distance * min(reach, 1e-2))
            coefficients, previous = coefficients + self._solve(gradient, goal, target), distance

    def _solve(self, gradient: Floats, goal: float, target: float) -> Floats:
        step, direction = np.zeros(len(gradient)), self._precondition(gradient)
        energy, lengths, decays = float(gradient @ direction), [], []
        while energy > goal**2 and self._rows.passes + 2 <= self._max_passes:
            offset = -float(self._centre.mean @ direction)
            found = evaluate(self._rows, self._centre, direction, offset, labelled=False)
            lengths.append(energy / (found.squares + self._ridge * float(direction @ direction)))
            step += lengths[-1] * direction
            gradient = gradient + lengths[-1] * (found.products - self._ridge * direction)
            descent = self._precondition(gradient)
            decays.append(max(float(gradient @ descent), 0.0) / energy)
            direction, energy = descent + decays[-1] * direction, energy * decays[-1]
            self._rows.report(f"relative error {math.sqrt(energy) * self._tolerance / target:.0e}")
        if len(lengths) > 1:
            self.condition = max(self.condition, _lanczos_condition(np.array(lengths), np.array(decays)))
        return step


class _Spread:
    """The moments of the features and of the label."""

    def __init__(self, width: int) -> None:
        self.features, self.label = Moments(width), Moments(1)

    def update(self, block: Block) -> None:
        self.features.update(block)
        self.label.add(block.y[:, None], block.weights)

    def merge(self, other: "_Spread") -> "_Spread":
        self.features, self.label = self.features.merge(other.features), self.label.merge(other.label)
        return self


def _scaled(problem: Problem, max_passes: int) -> Solution:
    """Iterate on standardized columns, in memory linear in the width."""
    width = problem.rows.width
    spread = problem.rows.fold(lambda _: _Spread(width), size=16 * width)
    weight, mean = spread.label.weight, np.append(spread.features.mean, spread.label.mean)
    squares = np.append(spread.features.squares, spread.label.squares)
    if not problem.intercept:
        squares, mean = squares + weight * mean**2, np.zeros(width + 1)
    if not np.isfinite(squares).all():
        raise DataError("The squares of a column lie outside the range of a double. Rescale it.")
    centre = Centre(problem.intercept, spread.label.rows, weight, mean, np.zeros(width + 1), squares[-1])
    scale = np.sqrt(squares[:-1] + problem.ridge(centre))
    inverse = np.divide(1.0, scale**2, out=np.zeros(width), where=scale > noise_floor(scale, centre))
    descent = Pcgls(problem, centre, scale, lambda it: inverse * it, _SCALED_TOLERANCE, max_passes)
    point = descent.run(np.zeros(width), reach=0.0)
    return Solution(
        "precondition",
        point.coefficients,
        point.intercept,
        point.squares,
        centre,
        descent.condition,
        point.converged,
    )


def _described(
    method: str,
    problem: Problem,
    point: _Point,
    factor: Factor,
    centre: Centre,
    sketch_rows: int | None = None,
) -> Solution:
    ridge = problem.ridge(centre)
    unit = unit_variances(factor, centre, ridge)
    if sketch_rows:
        unit *= 1 - (factor.freedom(ridge) + 1) / sketch_rows  # The inverse of a sketch is biased upward.
    variances, freedom = noise_variances(unit, factor, centre, ridge, point.squares)
    return Solution(
        method,
        point.coefficients,
        point.intercept,
        point.squares,
        centre,
        factor.condition,
        point.converged,
        rank=factor.rank + centre.centred,
        freedom=freedom,
        errors=np.sqrt(variances),
        sketch_rows=sketch_rows,
    )


def _size(coefficients: Floats, scale: Floats, squares: float) -> float:
    """Return the norm against which rounding in the fitted values is measured."""
    return float(np.linalg.norm(coefficients * scale)) + math.sqrt(squares)


def _sketch_size(width: int, kind: str) -> int | None:
    """A pass gains a factor of sqrt(size / width), so be generous while the sketch is small and cheap."""
    most = (1024 if kind != "gaussian" else 32) * (width + 1)
    size = max(4 * (width + 1), min(most, _SKETCH_BYTES // factoring.sketch_bytes(1, width)))
    return size if factoring.sketch_bytes(size, width) <= factoring.MAX_SKETCH_BYTES else None


def _iterating_is_cheaper(rows: int, width: int, entries: int) -> bool:
    """Compare, in floating-point operations, a QR of all rows with one of a sketch and then 50 passes."""
    size = _sketch_size(width, "sparse")
    one_pass = 300 * entries + 1e10  # reading an entry, and starting a job
    return size is not None and 2 * size * width**2 + 50 * one_pass < 2 * rows * width**2


def _lanczos_condition(lengths: Floats, decays: Floats) -> float:
    diagonal = 1 / lengths + np.append(0.0, decays[:-1] / lengths[:-1])
    values = linalg.eigvalsh_tridiagonal(diagonal, np.sqrt(decays[:-1]) / lengths[:-1])
    return math.sqrt(values[-1] / max(values[0], EPSILON * values[-1]))
