"""The fitting loop, on anything that can fold."""

import dataclasses
import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from rds_spark.core.arrays import Floats
from rds_spark.core.optim.classical import ClassicalSolver
from rds_spark.core.optim.examples import LocalPasses
from rds_spark.core.optim.gauge import Gauge
from rds_spark.core.optim.newton import NewtonSolver
from rds_spark.core.optim.objective import Objective
from rds_spark.core.optim.options import SolverOptions
from rds_spark.core.optim.oracle import Iterate
from rds_spark.core.optim.problem import OptimizationProblem
from rds_spark.core.optim.separation import SeparationCheck
from rds_spark.core.passes import Passes
from rds_spark.errors import DataError

_LOCAL_TOL, _LOCAL_CORNER_TOL = 1e-14, 1e-9  # where passes cost next to nothing, go on past `tol`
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
    method: NewtonSolver | ClassicalSolver
    separated: list[int]  # the terms of `SeparationCheck` that have no finite coefficient

    @property
    def entry(self) -> dict[str, Any]:
        return {"objective": self.objective, "gap": self.gap, "move": self.move}


def rounds(
    table: Passes,
    problem: OptimizationProblem,
    options: SolverOptions,
    start: Floats | None = None,
    state: dict[str, Any] | None = None,
    categories: Sequence[range] = (),
) -> Iterator[Round]:
    """Yield every round; the last has a status other than "running". `state` resumes an earlier fit.

    If the survey's sample holds the whole table, the rounds run on that, and make no pass. `categories`
    are the indicators of each category that has a baseline.
    """
    objective, sample, tol = problem.objective, problem.sample, problem.tol
    is_local = sample is not None and len(sample) == objective.rows
    source = LocalPasses([sample]) if sample is not None and is_local else table
    if is_local and options.method == "auto" and problem.head is None:
        tol = min(tol, _LOCAL_CORNER_TOL if objective.loss.has_kink else _LOCAL_TOL)
    check = SeparationCheck(source, problem, categories)
    gauge = Gauge(check, problem, state["width"] if state else problem.width, tol, options.seed)
    method: NewtonSolver | ClassicalSolver
    if options.method != "auto":
        method = ClassicalSolver(source, gauge, options, start, state, is_local=is_local)
    elif start is not None:
        method = NewtonSolver(gauge, [objective.nearest(start), problem.baseline], is_local=is_local)
    elif is_local or (guess := _fit_sample(problem, options.seed)) is None:
        method = NewtonSolver(gauge, [problem.baseline], is_local=is_local)
    else:
        gauge.width, point = guess.gauge.width, guess.current.point
        method = NewtonSolver(
            gauge, [point, (point + problem.baseline) / 2, problem.baseline], is_local=False
        )

    most_local = options.max_passes * (_LOCAL_ROUNDS if options.method == "auto" else 1)
    best: Iterate | None = None
    for count in itertools.count(1):
        method.advance()
        current = method.current
        if not math.isfinite(current.objective):
            raise DataError("The loss overflows at the first feasible model. Scale the features down.")
        gauge.rebase(current, may_pass=is_local or table.passes + 2 <= options.max_passes)
        is_spent = (
            count >= most_local and not options.steps if is_local else table.passes >= options.max_passes
        )
        ending = method.ending or ("max_passes" if is_spent else None)
        enough = max(gauge.target(current), problem.tol * current.scale if ending else 0.0)
        separated = []
        if _separates(objective, current):
            ending, method.gap = "separable", current.objective
        elif method.is_trusted and not gauge.is_stale and method.gap <= enough:
            separated = check.terms(current.point)
            ending = "separable" if separated else "converged"
        elif ending:
            separated = check.single_terms()
        gap, best = method.gap, current if best is None or current.objective <= best.objective else best
        if ending not in (None, "converged", "separable") and options.method == "auto":
            # On its way, the rounded objective can fall while the real one rises.
            current, gap = best, max(gap - (current.objective - best.objective), gauge.target(best))
        yield Round(
            current.point, current.objective, gap, method.move, ending or "running", method, separated
        )
        if ending:
            return


def _fit_sample(problem: OptimizationProblem, seed: int) -> NewtonSolver | None:
    """Fit the sample to about its own statistical precision."""
    sample, whole = problem.sample, problem.objective
    if sample is None or problem.head is not None or len(sample) < _SAMPLE_ROWS_PER_PARAMETER * whole.size:
        return None
    assert sample.weights is not None
    rows, entries = len(sample), whole.entries * len(sample) // whole.rows
    part = dataclasses.replace(whole, rows=rows, weight=float(sample.weights.sum()), entries=entries)
    tol = 0.1 * whole.size / rows
    gauge = Gauge(
        LocalPasses([sample]), dataclasses.replace(problem, objective=part), problem.width, tol, seed
    )
    method = NewtonSolver(gauge, [problem.baseline], is_local=True)
    for _ in range(_SAMPLE_ROUNDS):
        method.advance()
        current = method.current
        if not math.isfinite(current.objective):
            return None
        if method.gap <= gauge.target(current) or (whole.loss.has_probabilities and not current.mistakes):
            break
    return method


def _separates(objective: Objective, current: Iterate) -> bool:
    """Say whether the loss has no minimum: every row is right, so a longer model is always better."""
    if not objective.loss.has_probabilities or objective.l2 or objective.l1 or current.mistakes:
        return False
    return current.objective <= (
        _SEPARATED_LOSS if objective.constraint is None else 1e3 * objective.resolution
    )
