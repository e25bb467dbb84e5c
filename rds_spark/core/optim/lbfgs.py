"""What earlier steps have shown of the curvature, for problems too wide to measure it in full."""

import dataclasses
import math
from collections import deque

import numpy as np

from rds_spark.core.optim.hessian_approximation import CurvaturePair
from rds_spark.core.optim.objective import Objective
from rds_spark.core.optim.oracle import Iterate

_NUMBERS = 32_000_000  # bounds the driver's memory
_MOST = 30
_MISFIT = 0.05  # of the curvature along a step: how far from a parabola the objective may be


class LbfgsHistory:
    def __init__(self, objective: Objective) -> None:
        self._objective, self._grip = objective, 1.0
        self.length = 1.0  # about how long the latest step should have been, as a multiple of what it was
        self.pairs: deque[CurvaturePair] = deque(maxlen=min(max(_NUMBERS // (2 * objective.size), 3), _MOST))

    def forget_if_released(self, grip: float) -> None:
        """Forget the steps that were taken while outliers made the objective far stiffer than it now is."""
        if self._grip > 4 * grip:
            self.pairs.clear()
        self._grip = max(self._grip, grip) if self.pairs else grip

    def add(self, start: Iterate, end: Iterate) -> Iterate | None:
        """Remember a step. If the objective was close to a parabola along it, return its lowest point.

        That point is interpolated, not measured. Starting the next step there is an exact line search that
        costs no pass, and it makes the steps conjugate.
        """
        objective, self.length = self._objective, 1.0
        if not end.smoothed - start.smoothed < 100 * start.objective:
            return None
        move, change = end.point - start.point, end.gradient - start.gradient
        bend = float(move @ change)
        if not 1e-3 * objective.resolution < bend < math.inf:
            self.length = 4.0
            return None
        self.pairs.append((move / math.sqrt(bend), change / math.sqrt(bend)))
        slope = float(start.gradient @ move)
        if objective.l1:
            weights = objective.coefficients
            slope += objective.l1 * float((np.abs(weights(end.point)) - np.abs(weights(start.point))).sum())
        self.length = min(max(-slope / bend, 0.5), 4.0)
        misfit = end.smoothed - (start.smoothed + slope + bend / 2)
        if slope >= 0 or abs(misfit) > _MISFIT * bend + 1e-14 * start.objective:
            return None
        length = min(-slope / bend, 2.0 if objective.is_smooth else 1.0)
        if length == 1:
            return end
        saved = (1 - length) * slope + (1 - length**2) * bend / 2 + (1 - min(length, 1.0) ** 2) * misfit
        return dataclasses.replace(
            end,
            point=start.point + length * move,
            gradient=start.gradient + length * change,
            objective=end.objective - saved,
            smoothed=end.smoothed - saved,
        )
