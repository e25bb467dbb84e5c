"""The L-BFGS curvature pairs of a fit, with a line search by quadratic interpolation."""

import dataclasses
import math
from collections import deque

import numpy as np

from rds_spark.core.optim.hessian_approximation import CurvaturePair
from rds_spark.core.optim.objective import Objective
from rds_spark.core.optim.oracle import Iterate

_MAX_ENTRIES = 32_000_000  # bounds the driver's memory
_MAX_PAIRS = 30
_MISFIT = 0.05  # of the curvature along a step: how far from a parabola the objective may be


class LbfgsHistory:
    def __init__(self, objective: Objective) -> None:
        self._objective, self._outlier_ratio = objective, 1.0
        self.length = 1.0  # the best length along the latest step, as a multiple of that step
        self.pairs: deque[CurvaturePair] = deque(
            maxlen=min(max(_MAX_ENTRIES // (2 * objective.size), 3), _MAX_PAIRS)
        )

    def drop_if_stale(self, outlier_ratio: float) -> None:
        """Drop the pairs if outliers inflated the curvature far more then than now."""
        if self._outlier_ratio > 4 * outlier_ratio:
            self.pairs.clear()
        self._outlier_ratio = max(self._outlier_ratio, outlier_ratio) if self.pairs else outlier_ratio

    def add(self, start: Iterate, end: Iterate) -> Iterate | None:
        """Store a step's pair. If the objective is nearly a parabola along the step, return its minimum.

        That point is interpolated, not measured. Starting the next step there is an exact line search that
        costs no pass, and it makes the steps conjugate.
        """
        objective, self.length = self._objective, 1.0
        if not end.smoothed - start.smoothed < 100 * start.objective:
            return None
        s, y = end.point - start.point, end.gradient - start.gradient
        curvature = float(s @ y)
        if not 1e-3 * objective.resolution < curvature < math.inf:
            self.length = 4.0
            return None
        self.pairs.append((s / math.sqrt(curvature), y / math.sqrt(curvature)))
        slope = float(start.gradient @ s)
        if objective.l1:
            after, before = (np.abs(objective.coefficients(it.point)) for it in (end, start))
            slope += objective.l1 * float((after - before).sum())
        self.length = min(max(-slope / curvature, 0.5), 4.0)
        misfit = end.smoothed - (start.smoothed + slope + curvature / 2)
        if slope >= 0 or abs(misfit) > _MISFIT * curvature + 1e-14 * start.objective:
            return None
        length = min(-slope / curvature, 1.0 if objective.is_composite else 2.0)
        if length == 1:
            return end
        saved = (1 - length) * slope + (1 - length**2) * curvature / 2 + (1 - min(length, 1.0) ** 2) * misfit
        return dataclasses.replace(
            end,
            point=start.point + length * s,
            gradient=start.gradient + length * y,
            objective=end.objective - saved,
            smoothed=end.smoothed - saved,
        )
