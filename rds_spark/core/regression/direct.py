"""Least squares to full precision: Cholesky or TSQR, then iterative refinement."""

import math

import numpy as np

from rds_spark.core.blocks import EPSILON
from rds_spark.core.linalg import factoring
from rds_spark.core.linalg.centre import Centre
from rds_spark.core.linalg.factor import Factor
from rds_spark.core.linalg.factoring import Problem
from rds_spark.core.linalg.residuals import evaluate
from rds_spark.core.linalg.tsqr import Tsqr
from rds_spark.core.regression import pcgls
from rds_spark.core.regression.solution import Solution, rounding_scale, unit_variances

REFINABLE = 1e-2  # each pass of refinement multiplies the error by the factor's own
_WELL_CONDITIONED = 4.0  # up to here Cholesky loses under one digit more than QR


def automatic(problem: Problem, kind: str, seed: int, max_passes: int) -> Solution:
    """Solve directly, unless the matrix is too wide, or needs a TSQR that costs more than PCGLS."""
    width = problem.rows.width
    if width > factoring.MAX_WIDTH:
        return pcgls.jacobi(problem, max_passes)
    gram = factoring.first_summary(problem)
    if isinstance(gram, Tsqr):
        return refine(problem, *factoring.factor_qr(problem, gram), max_passes)
    centre, entries, factor = gram.centre(), gram.entries, factoring.factor_gram(problem, gram, REFINABLE)
    del gram
    if factor is None and _iterating_is_cheaper(centre.rows, width, entries):
        return pcgls.sketch_and_precondition(problem, kind, seed, max_passes)
    return refine(problem, *((factor, centre) if factor else factoring.factor_qr(problem)), max_passes)


def direct(problem: Problem, max_passes: int) -> Solution:
    factoring.require_square_fits(problem.rows.width, 'Pass method="auto"')
    return refine(problem, *factoring.factor_exactly(problem, REFINABLE), max_passes)


def from_factor(factor: Factor, centre: Centre, ridge: float, absorbed: int = 0) -> Solution:
    """Return the factor's own solution, with no pass over the rows."""
    factor = factor.minimum_norm()
    coefficients = factor.solution
    squares = _unpenalized(factor, ridge)
    found = Solution(
        "direct", coefficients, centre.intercept(coefficients), squares, centre, absorbed=absorbed
    )
    return found.with_errors(factor, ridge, unit_variances(factor, centre, ridge))


def refine(problem: Problem, factor: Factor, centre: Centre, max_passes: int) -> Solution:
    """Iterate w += inv(H) (X'r - ridge w) on compensated residuals, until the next step is negligible."""
    factor, ridge = factor.minimum_norm(), problem.ridge(centre)
    coefficients, intercept = factor.solution, centre.intercept(factor.solution)
    squares = _unpenalized(factor, ridge)
    converged, previous = _is_accurate(factor, centre, squares), math.inf
    while not converged and problem.rows.passes < max_passes:
        found = evaluate(problem.rows, centre, coefficients, intercept)
        gradient = found.products - ridge * coefficients
        step = factor.solve(gradient)
        error = math.sqrt(max(float(gradient @ step), 0.0))
        if error > previous / 2:
            break
        gain = float(step @ (2 * found.products + ridge * step)) - error**2
        squares = max(found.squares - gain, 0.0)
        coefficients, intercept = coefficients + step, intercept + (found.shift - float(centre.mean @ step))
        size = rounding_scale(coefficients, factor.scale, squares)
        converged, previous = error * min(factor.error, 0.1) <= EPSILON * size, error
        problem.rows.report(f"relative error {error / (size or 1):.0e}")
    solution = Solution("direct", coefficients, intercept, squares, centre, converged)
    return solution.with_errors(factor, ridge, unit_variances(factor, centre, ridge))


def _unpenalized(factor: Factor, ridge: float) -> float:
    return max(factor.objective - ridge * float(factor.solution @ factor.solution), 0.0)


def _is_accurate(factor: Factor, centre: Centre, squares: float) -> bool:
    """Say whether refinement is needless: H is well conditioned, and no result suffered cancellation."""
    largest_term = np.abs(centre.origin * np.append(factor.solution, 1.0)).max()
    return bool(
        factor.condition <= _WELL_CONDITIONED
        and factor.error <= 64 * EPSILON * math.sqrt(factor.rank + 1)
        and squares >= 1e-8 * centre.total
        and largest_term <= 100 * abs(centre.intercept(factor.solution))
    )


def _iterating_is_cheaper(rows: int, width: int, entries: int) -> bool:
    """Compare, in floating-point operations, a QR of all rows with one of a sketch and then 50 passes."""
    size = pcgls.preconditioner_rows(width, "sparse")
    one_pass = 300 * entries + 1e10  # reading an entry, and starting a job
    return size is not None and 2 * size * width**2 + 50 * one_pass < 2 * rows * width**2
