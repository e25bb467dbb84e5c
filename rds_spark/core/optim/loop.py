"""The fitting loop: choose a solver and a start, and run rounds until the fit has a status."""

import dataclasses
import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from rds_spark.core.arrays import Floats
from rds_spark.core.optim.classical import ClassicalSolver
from rds_spark.core.optim.hessian_state import HessianState
from rds_spark.core.optim.local_passes import LocalPasses
from rds_spark.core.optim.newton import NewtonSolver
from rds_spark.core.optim.objective import Objective
from rds_spark.core.optim.options import SolverOptions
from rds_spark.core.optim.oracle import Iterate, Oracle
from rds_spark.core.optim.problem import OptimizationProblem
from rds_spark.core.optim.separation import SeparationCheck
from rds_spark.core.optim.solver import Solver
from rds_spark.core.optim.stopping import StoppingRule
from rds_spark.core.passes import Passes
from rds_spark.errors import DataError

_LOCAL_TOLERANCE, _LOCAL_KINK_TOLERANCE = 1e-14, 1e-9  # passes in memory are cheap, so go on past `tol`
_LOCAL_ROUNDS = 10  # in memory, for each pass that is allowed
_SAMPLE_ROWS_PER_PARAMETER = 8  # with fewer, the fit of the sample is mostly noise
_SAMPLE_ROUNDS = 25
_SEPARATED_LOSS = 1e-2


@dataclass(frozen=True, eq=False)
class Round:
    """Where the fit stands after a round."""

    point: Floats
    objective: float
    gap: float  # an estimate of the objective less its optimum
    move: str
    status: str  # "running", or why the fit ends here
    solver: Solver
    rank: int | None  # once the fit ends
    separated: list[int]  # the terms of `SeparationCheck` that have no finite coefficient


def rounds(
    table: Passes,
    problem: OptimizationProblem,
    options: SolverOptions,
    start: Floats | None = None,
    state: dict[str, Any] | None = None,
    categories: Sequence[range] = (),
) -> Iterator[Round]:
    """Yield every round; the last has a status other than "running". `state` resumes an earlier fit.

    If the first pass's sample holds the whole table, the rounds run on that, and make no pass. `categories`
    are the indicators of each category that has a baseline.
    """
    objective, sample, baseline, tolerance = (
        problem.objective,
        problem.sample,
        problem.baseline,
        problem.tolerance,
    )
    is_local, is_newton = sample is not None and len(sample) == objective.rows, options.method == "auto"
    source = LocalPasses(sample) if sample is not None and is_local else table
    if is_local and is_newton and not problem.is_wide:
        tighter = _LOCAL_KINK_TOLERANCE if objective.loss.has_kink else _LOCAL_TOLERANCE
        problem = dataclasses.replace(problem, tolerance=min(tolerance, tighter))
    check = SeparationCheck(source, problem, categories)
    oracle, hessian, stopping = Oracle(check, problem), HessianState(problem), StoppingRule(problem)
    oracle.mu = state["width"] if state else problem.mu
    solver: Solver
    if is_newton:
        starts = [baseline]
        if start is not None:
            starts.insert(0, objective.project(start) if objective.is_composite else objective.centred(start))
        elif not is_local and (warm := _fit_sample(problem)):
            point, oracle.mu = warm
            starts = [point, (point + baseline) / 2, baseline]
        solver = NewtonSolver(problem, oracle, hessian, starts, is_local=is_local)
    else:
        solver = ClassicalSolver(source, problem, oracle, hessian, options, start, state, is_local=is_local)

    most_local = options.max_passes * (_LOCAL_ROUNDS if is_newton else 1)
    best: Iterate | None = None
    for count in itertools.count(1):
        solver.advance()
        current = solver.current
        if not math.isfinite(current.objective):
            raise DataError("The loss overflows at the first feasible model. Scale the features down.")
        hessian.refine_basis(check, current, may_pass=is_local or table.passes + 2 <= options.max_passes)
        is_spent = (
            count >= most_local and not options.steps if is_local else table.passes >= options.max_passes
        )
        ending = solver.ending or ("max_passes" if is_spent else None)
        enough = max(stopping.target(current), tolerance * current.scale if ending else 0.0)
        gap, separated = solver.gap, []
        if _separates(objective, current):
            ending, gap = "separable", current.objective
        elif solver.is_trusted and not hessian.is_stale and gap <= enough:
            separated = check.terms(current.point)
            ending = "separable" if separated else "converged"
        elif ending:
            separated = check.single_terms()
        best = current if best is None or current.objective <= best.objective else best
        if ending not in (None, "converged", "separable") and is_newton:
            # The smoothed objective can fall while the true one rises.
            current, gap = best, max(gap - (current.objective - best.objective), stopping.target(best))
        status, rank = (ending, hessian.rank()) if ending else ("running", None)
        yield Round(current.point, current.objective, gap, solver.move, status, solver, rank, separated)
        if ending:
            return


def _fit_sample(problem: OptimizationProblem) -> tuple[Floats, float] | None:
    """Return a warm start and its `mu`: the fit of the sample, to about its own statistical precision."""
    sample, whole = problem.sample, problem.objective
    if sample is None or problem.is_wide or len(sample) < _SAMPLE_ROWS_PER_PARAMETER * whole.size:
        return None
    assert sample.weights is not None
    rows, entries = len(sample), whole.entries * len(sample) // whole.rows
    part = dataclasses.replace(whole, rows=rows, weight=float(sample.weights.sum()), entries=entries)
    problem = dataclasses.replace(problem, objective=part, tolerance=0.1 * whole.size / rows)
    oracle, stopping = Oracle(LocalPasses(sample), problem), StoppingRule(problem)
    solver = NewtonSolver(problem, oracle, HessianState(problem), [problem.baseline], is_local=True)
    for _ in range(_SAMPLE_ROUNDS):
        solver.advance()
        current = solver.current
        if not math.isfinite(current.objective):
            return None
        if solver.gap <= stopping.target(current) or (whole.loss.has_probabilities and not current.mistakes):
            break
    return current.point, oracle.mu


def _separates(objective: Objective, current: Iterate) -> bool:
    """Detect complete separation: no row is misclassified, so scaling the model up always lowers the loss."""
    if not objective.loss.has_probabilities or objective.l2 or objective.l1 or current.mistakes:
        return False
    return current.objective <= (
        _SEPARATED_LOSS if objective.constraint is None else 1e3 * objective.resolution
    )
