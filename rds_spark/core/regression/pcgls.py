"""Preconditioned conjugate gradients on the normal equations (PCGLS): one pass an iteration.

With a sketch's R as the preconditioner this is sketch-and-precondition, as in Blendenpik and LSRN.
"""

import dataclasses
import math
from collections.abc import Callable

import numpy as np
from scipy import linalg

from rds_spark.core.arrays import Floats
from rds_spark.core.blocks import EPSILON, Block
from rds_spark.core.features.moments import Moments, require_finite
from rds_spark.core.linalg import factoring
from rds_spark.core.linalg.centre import Centre
from rds_spark.core.linalg.factor import from_rows, noise_floor
from rds_spark.core.linalg.factoring import Problem
from rds_spark.core.linalg.residuals import evaluate
from rds_spark.core.regression.solution import Solution, rounding_scale, unit_variances
from rds_spark.core.summary import Summaries

_SKETCH_BYTES = 32 << 20
_JACOBI_TOLERANCE = 1e-12  # of the gradient


def sketch_and_precondition(problem: Problem, kind: str, seed: int, max_passes: int) -> Solution:
    """Start from sketch-and-solve, and precondition by the sketch's factor. If none fits, use `jacobi`."""
    size = preconditioner_rows(problem.rows.width, kind)
    if size is None:
        return jacobi(problem, max_passes)
    sketch, centre = factoring.sketched(problem, size, kind, seed)
    ridge = problem.ridge(centre)
    factor = from_rows(sketch, centre, ridge).minimum_norm()
    del sketch
    found = Pcgls(problem, centre, factor.scale, factor.solve, EPSILON, max_passes).run(
        factor.solution, factor.error
    )
    found = found.with_errors(factor, ridge, unit_variances(factor, centre, ridge, size))
    return dataclasses.replace(found, sketch_rows=size)


def jacobi(problem: Problem, max_passes: int) -> Solution:
    """Precondition by the diagonal of X'X + ridge I, in memory linear in the width."""
    width = problem.rows.width
    features, label = problem.rows.fold(
        lambda _: Summaries([Moments(width), _LabelMoments(1)]), size=16 * width
    )
    mean, squares = np.append(features.mean, label.mean), np.append(features.squares, label.squares)
    if not problem.intercept:
        squares, mean = squares + label.weight * mean**2, np.zeros(width + 1)
    require_finite(squares)
    centre = Centre(problem.intercept, label.rows, label.weight, mean, np.zeros(width + 1), squares[-1])
    scale = np.sqrt(squares[:-1] + problem.ridge(centre))
    inverse = np.divide(1.0, scale**2, out=np.zeros(width), where=scale > noise_floor(scale, centre))
    solver = Pcgls(problem, centre, scale, lambda it: inverse * it, _JACOBI_TOLERANCE, max_passes)
    return solver.run(np.zeros(width), 0.0)


def preconditioner_rows(width: int, kind: str) -> int | None:
    """Return the sketch's rows m, or None if none fits. A pass divides the error by sqrt(m / width)."""
    most = (1024 if kind != "gaussian" else 32) * (width + 1)
    size = max(4 * (width + 1), min(most, _SKETCH_BYTES // factoring.sketch_bytes(1, width)))
    return size if factoring.sketch_bytes(size, width) <= factoring.MAX_SKETCH_BYTES else None


@dataclasses.dataclass
class Pcgls:
    """Restarts from the true residuals, as iterative refinement does, since CG's recurrence drifts."""

    problem: Problem
    centre: Centre
    scale: Floats
    precondition: Callable[[Floats], Floats]
    tolerance: float
    max_passes: int
    condition: float = 1.0
    """Lanczos's estimate of the condition number of the preconditioned matrix."""

    def run(self, coefficients: Floats, reduction: float) -> Solution:
        """Iterate from `coefficients`. Rounding limits each restart to a `reduction` of the error."""
        rows, centre, previous = self.problem.rows, self.centre, math.inf
        while True:
            intercept = centre.intercept(coefficients)
            found = evaluate(rows, centre, coefficients, intercept)
            gradient = found.products - self.problem.ridge(centre) * coefficients
            error = math.sqrt(max(float(gradient @ self.precondition(gradient)), 0.0))
            target = self.tolerance * rounding_scale(coefficients, self.scale, found.squares)
            stalled = error > previous / 2
            if error <= 2 * target or stalled or rows.passes + 2 > self.max_passes:
                break
            goal = max(target / 8, error * min(reduction, 1e-2))
            coefficients, previous = coefficients + self._solve(gradient, goal, target), error
        intercept, converged = intercept + found.shift, error <= (100 if stalled else 2) * target
        return Solution(
            "precondition", coefficients, intercept, found.squares, centre, converged, self.condition
        )

    def _solve(self, gradient: Floats, goal: float, target: float) -> Floats:
        """Solve H step = gradient, until the preconditioned residual's norm sqrt(gamma) is below `goal`."""
        rows, centre, ridge = self.problem.rows, self.centre, self.problem.ridge(self.centre)
        step, direction = np.zeros(len(gradient)), self.precondition(gradient)
        gamma, alphas, betas = float(gradient @ direction), [], []
        while gamma > goal**2 and rows.passes + 2 <= self.max_passes:
            found = evaluate(rows, centre, direction, -float(centre.mean @ direction), labelled=False)
            alphas.append(gamma / (found.squares + ridge * float(direction @ direction)))
            step += alphas[-1] * direction
            gradient = gradient + alphas[-1] * (found.products - ridge * direction)
            descent = self.precondition(gradient)
            betas.append(max(float(gradient @ descent), 0.0) / gamma)
            direction, gamma = descent + betas[-1] * direction, gamma * betas[-1]
            rows.report(f"relative error {math.sqrt(gamma) * self.tolerance / target:.0e}")
        if len(alphas) > 1:
            self.condition = max(self.condition, _lanczos_condition(np.array(alphas), np.array(betas)))
        return step


class _LabelMoments(Moments):
    def update(self, block: Block) -> None:
        self.add(block.y[:, None], block.weights)


def _lanczos_condition(alphas: Floats, betas: Floats) -> float:
    """CG's coefficients give the Lanczos tridiagonal matrix, whose extreme eigenvalues approach H's."""
    diagonal = 1 / alphas + np.append(0.0, betas[:-1] / alphas[:-1])
    values = linalg.eigvalsh_tridiagonal(diagonal, np.sqrt(betas[:-1]) / alphas[:-1])
    return math.sqrt(values[-1] / max(values[0], EPSILON * values[-1]))
