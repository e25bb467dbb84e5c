"""When a fit has converged, and when its smoothing must shrink. One rule judges every solver."""

import math

from rds_spark.core.optim.oracle import Iterate
from rds_spark.core.optim.problem import OptimizationProblem

_ROUNDING = 1e-15
_FEW_ROWS = 10_000


class StoppingRule:
    def __init__(self, problem: OptimizationProblem) -> None:
        self._problem, objective = problem, problem.objective
        # Many rows average the kinks out. With few, a row that is about to leave its kink inflates the
        # Hessian, so the Newton decrement can be far below the gap.
        is_few = objective.rows <= _FEW_ROWS and problem.tolerance < 1e-3 and not problem.is_wide
        self.is_jagged = objective.loss.has_kink and is_few
        self.safety_factor = 1000 if self.is_jagged else 1

    def target(self, at: Iterate) -> float:
        """Return the gap that counts as converged."""
        resolution = self._problem.objective.resolution_at(at.point)
        return self._problem.tolerance * at.scale + resolution + _ROUNDING * at.objective

    def mu_factor(self, at: Iterate, decrement: float) -> float:
        """Return the factor by which to shrink `mu`: 1, unless smoothing has become the main error."""
        target, gap = self.target(at), at.smoothing_gap
        if (
            gap <= 0.5 * target
            or decrement * self.safety_factor > (0.3 if self._problem.is_wide else 0.6) * gap
        ):
            return 1.0
        return min(max(math.sqrt(max(0.4 * target, decrement) / gap), 0.25), 0.7)  # The gap is O(mu^2).
