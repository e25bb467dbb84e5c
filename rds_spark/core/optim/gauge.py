"""How far a point is from the optimum. Every method is judged by this one measure."""

import math
from collections.abc import Callable, Sequence

import numpy as np

from rds_spark.core.arrays import Floats
from rds_spark.core.optim.basis import WILD
from rds_spark.core.optim.collinearity import NullSpace
from rds_spark.core.optim.hessian_approximation import CurvaturePair, HessianApproximation
from rds_spark.core.optim.losses import SQUARED, Smoothing
from rds_spark.core.optim.oracle import Iterate, OracleResult, Rider, evaluate
from rds_spark.core.optim.preconditioner import Preconditioner, plan_curvature, rank_of
from rds_spark.core.optim.problem import OptimizationProblem
from rds_spark.core.optim.subsampled_hessian import SubsampledHessian
from rds_spark.core.passes import Passes

_ROUNDING = 1e-15
_FEW_ROWS = 10_000
_JAGGED_DOUBT = 1000


class Gauge:
    """Makes the passes, and keeps the latest curvature and the width of the loss's rounded corner."""

    def __init__(
        self, table: Passes, problem: OptimizationProblem, width: float, tol: float, seed: int
    ) -> None:
        self.objective, self.is_wide = problem.objective, problem.head is not None
        self.width, self.tol = width, tol
        self.caution = 0.2 if self.is_wide and self.objective.loss.has_kink else 0.05
        self.effort = 1.0  # multiplies the rows that are drawn for the curvature
        # Many rows smooth a corner out. With few the objective is jagged: a row that is about to leave the
        # corner makes the model stiff, so the model must be solved far more exactly.
        is_few = self.objective.rows <= _FEW_ROWS and tol < 1e-3 and not self.is_wide
        self._is_jagged = self.objective.loss.has_kink and is_few
        self._table, self._head, self._basis, self._seed = table, problem.head, problem.basis, seed
        self._plan = plan_curvature(self.objective, self._head, self._basis, self.effort)
        self._curvatures: list[SubsampledHessian] = []  # the first and the latest
        self._preconditioner: Preconditioner | None = None
        self._problem = problem
        self._null_space: NullSpace | None = None
        self.is_stale = False  # whether the curvature is known to miss a direction

    @property
    def rank(self) -> int | None:
        """The first curvature has weighed the rows most evenly, and the latest may have drawn others."""
        if self.is_wide or not self._curvatures:
            return None
        first = rank_of(self.objective, self._plan, self._curvatures[0])
        is_full = first == self.objective.features + self.objective.intercept
        return first if is_full else max(first, rank_of(self.objective, self._plan, self._curvatures[-1]))

    @property
    def corner(self) -> Smoothing:
        # Flat rows steady the steps of a wide problem, but one with a wild value would hold them for good.
        flat = float(self.is_wide and not self.objective.extent.any())
        return Smoothing(self.width, self.caution, flat)

    @property
    def knows_curvature(self) -> bool:
        return self._preconditioner is not None

    def target(self, at: Iterate) -> float:
        """Return the gap that counts as converged."""
        return self.tol * at.scale + self.objective.resolution_at(at.point) + _ROUNDING * at.objective

    def measure(
        self,
        points: Sequence[Floats],
        *,
        with_curvature: bool = True,
        rider: Callable[[int], Rider] | None = None,
        rider_size: int = 0,
        with_pull: bool = False,
    ) -> OracleResult:
        self._plan = plan_curvature(self.objective, self._head, self._basis, self.effort)
        plan, seed = self._plan if with_curvature else None, (self._seed, self._table.passes)
        return evaluate(
            self._table, self.objective, points, self.corner, plan, seed, rider, rider_size, with_pull
        )

    def adopt(self, found: OracleResult) -> None:
        """Use from now on the curvature that the latest pass gathered, unless it overflowed."""
        with np.errstate(all="ignore"):
            preconditioner = Preconditioner(self.objective, self._plan, found.curvature)
        if preconditioner.is_finite and found.curvature is not None:
            self._preconditioner, self.is_stale = preconditioner, False
            self._null_space = self._null_space or NullSpace(self._problem, self._plan, found.curvature)
            self._curvatures[1:] = [] if self.is_wide else [found.curvature]

    def rebase(self, at: Iterate, *, may_pass: bool) -> None:
        """Measure a new basis, if the gradient has a part that the curvature cannot account for."""
        null_space = self._null_space
        if null_space is None or not len(vectors := null_space.sloping(at)):
            return
        if not may_pass:
            self.is_stale = True
        elif (basis := null_space.measure_basis(self._table, vectors)) is not None:
            self._basis, self._curvatures, self.is_stale = basis, [], True

    def metric(self, secants: Sequence[CurvaturePair] = ()) -> HessianApproximation:
        known = self._preconditioner or Preconditioner(self.objective, self._plan, None)
        return HessianApproximation(known.diagonal, known.blocks, secants)

    def adapt(self, *, was_cut_short: bool) -> None:
        """Grow more cautious after a step that was too long, and less so after one that was not."""
        least = 0.05 if self.objective.loss.has_kink and not self._is_jagged else 1e-4
        self.caution = min(max(self.caution * (4 if was_cut_short else 0.4), least), 1.0)

    def doubted(self, fall: float) -> float:
        """Return how far the objective may fall, given how far its model can."""
        return fall * (_JAGGED_DOUBT if self._is_jagged else 1)

    def grip(self, move: Floats | None = None) -> float:
        """Return how many times too stiff outliers may make the model: all, or those that `move` shifts.

        A row with a wild value outweighs all others until its loss has flattened out, however little it pays.
        """
        objective, known = self.objective, self._preconditioner
        if known is None or objective.loss.code == SQUARED or not objective.extent.any():
            return 1.0
        counts = objective.extent > 0
        if move is not None:
            unit = self.width if objective.loss.has_kink else 1.0
            counts = np.abs(objective.coefficients(move)) * objective.extent > 0.1 * unit
        usual = known.diagonal[-objective.outputs :].mean() * objective.variance + objective.l2
        stiffness = np.divide(
            objective.coefficients(known.diagonal), usual, np.zeros(objective.shape), where=counts
        )
        return max(float(stiffness.max()) / WILD, 1.0)

    def sharpen(self, at: Iterate, fall: float) -> bool:
        """Narrow the corner if it has become the main error. Return whether that changed the objective."""
        target = self.target(at)
        if (
            at.smoothing_gap <= 0.5 * target
            or self.doubted(fall) > (0.3 if self.is_wide else 0.6) * at.smoothing_gap
        ):
            return False
        # With many rows the slack goes as the square of the width.
        self.width *= min(max(math.sqrt(max(0.4 * target, fall) / at.smoothing_gap), 0.25), 0.7)
        return True
