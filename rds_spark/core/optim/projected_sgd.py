"""Projected SGD, w = prox(w - eta g), with lazy updates: for classical SGD and online learning."""

import math
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from rds_spark.core.arrays import Floats
from rds_spark.core.blocks import csr_parts, is_sparse
from rds_spark.core.buffers import frozen
from rds_spark.core.jit import kernel
from rds_spark.core.optim.constraints import Ball, Box, Constraint, ProjectionOracle, Simplex
from rds_spark.core.optim.examples import Examples
from rds_spark.core.optim.losses import MULTINOMIAL, UNSMOOTHED, Loss, Smoothing, cross_entropy, pointwise
from rds_spark.core.optim.objective import coefficients_of

# eta is scale, scale / sqrt(t), or scale / sqrt(sum |g|^2), which is AdaGrad-Norm. GROWING multiplies the
# last by the greatest norm of an iterate so far, at least 1.
FIXED, DECAYING, ADAPTIVE, GROWING = range(4)
_MU = UNSMOOTHED.mu
_LINEAR = -1  # in place of a loss: the row is the gradient

# The stored `tallies`. An inverse is 1 / eta.
_STEPS, _LOSS, _SQUARES, _ETA_SQUARES, _FIRST_INVERSE, _INVERSE, _INVERSE_RISES, _MAX_NORM = range(8)


@dataclass
class ProjectedSgd:
    """`point` is a (features + 1, outputs) matrix of coefficients and intercepts, flattened.

    A step on sparse rows takes O(nnz), unless it needs an L1 term, a projection other than
    onto a ball or a box, or a box together with `l2`.
    """

    loss: Loss
    l2: float
    l1: float
    constraint: Constraint | None
    intercept: bool
    shape: tuple[int, ...]  # of the coefficients, as users see them
    schedule: int
    scale: float
    point: Floats
    total: Floats  # of the points at which gradients were taken
    tallies: Floats = field(default_factory=lambda: np.zeros(8))

    def copy(self) -> "ProjectedSgd":
        return replace(self, point=self.point.copy(), total=self.total.copy(), tallies=self.tallies.copy())

    @property
    def steps(self) -> int:
        return int(self.tallies[_STEPS])

    @property
    def cumulative_loss(self) -> float:
        """The sum of the losses, each taken before its step."""
        return float(self.tallies[_LOSS])

    @property
    def max_norm(self) -> float:
        """The greatest norm of a point at which a gradient was taken."""
        return float(self.tallies[_MAX_NORM])

    @property
    def average(self) -> Floats:
        return self.total / self.steps if self.steps else self.point

    @property
    def is_finite(self) -> bool:
        return bool(np.isfinite(self.point).all() and np.isfinite(self.tallies).all())

    def regret_bound(self, distance: float, diameter: float) -> float:
        """Bound the regret against a model at `distance` from the start and within `diameter` of all points.

        Zinkevich's (2003) telescoping sum: (R^2 / eta_1 + D^2 sum (rises of 1 / eta) + sum eta |g|^2) / 2.
        """
        first, later = self.tallies[_FIRST_INVERSE], self.tallies[_INVERSE_RISES]
        return 0.5 * float(distance**2 * first + diameter**2 * later + self.tallies[_ETA_SQUARES])

    def learn(self, rows: Examples, batch_size: int = 1) -> None:
        """Take a step on the mean gradient of each `batch_size` rows, in order."""
        self._run(self.loss.code, rows, batch_size)

    def step(self, gradient: Floats, loss: float = 0.0) -> None:
        """Take a step on a gradient of the coefficients that the caller has computed."""
        row = gradient.T.reshape(1, -1)
        self._run(_LINEAR, Examples(row, np.array([loss]), np.ones(1)), 1)

    def _run(self, code: int, rows: Examples, batch_size: int) -> None:
        outputs, constraint = len(self.point) - math.prod(self.shape), self.constraint
        radius, limits, in_kernel = math.inf, np.empty((2, 0)), not self.l1
        if isinstance(constraint, Ball):
            radius = constraint.radius if in_kernel else radius
        elif isinstance(constraint, Box) and in_kernel and not self.l2:
            limits = np.array([limit.T.ravel() for limit in constraint.limits(self.shape)])
        elif constraint is not None:
            in_kernel = False
        x, (count, width) = rows.x, rows.x.shape
        if is_sparse(x):
            matrix = csr_parts(x)
        else:  # Every row has the same indices, which are given once.
            offsets, indices = np.arange(count + 1) * width, np.arange(width, dtype=np.int32)
            matrix = frozen(offsets), frozen(indices), frozen(x.ravel())
        data = *matrix, not is_sparse(x), frozen(rows.y), frozen(rows.weights)
        lanes, has_intercept = (1, False) if code == _LINEAR else (outputs, self.intercept)
        model = code, self.loss.delta, self.l2, lanes, outputs, has_intercept, radius, frozen(limits)
        scratch, stride = np.zeros(len(self.point)), count if in_kernel else batch_size
        for first in range(0, count, max(stride, 1)):
            span = first, min(first + stride, count), batch_size, self.schedule, self.scale
            arguments: Any = *data, *model, *span, self.point, self.total, self.tallies, scratch
            step = _descend(*arguments)
            if not in_kernel and self.is_finite:
                self.prox(step)

    def prox(self, step: float) -> None:
        """Apply the proximal operator: soft thresholding for the L1 term, then the projection."""
        weights = coefficients_of(self.point, self.shape)
        if isinstance(self.constraint, ProjectionOracle):  # Shrinking and projecting need not commute.
            weights -= step * self.l1 * np.sign(weights)
        elif self.l1 and not isinstance(self.constraint, Simplex):
            weights -= np.clip(weights, -step * self.l1, step * self.l1)
        if self.constraint is not None:
            weights[...] = self.constraint.project(weights)


@kernel(inline="always")
def _step_size(schedule: int, scale: float, squared_norm: float, tallies: Floats) -> float:
    """Count a gradient, and return the step for it."""
    tallies[_STEPS] += 1
    tallies[_SQUARES] += squared_norm
    if schedule == FIXED:
        inverse_step = 1.0 / scale
    elif schedule == DECAYING:
        inverse_step = math.sqrt(tallies[_STEPS]) / scale
    else:
        inverse_step = math.sqrt(tallies[_SQUARES]) / (
            scale * (max(tallies[_MAX_NORM], 1.0) if schedule == GROWING else 1.0)
        )
    if inverse_step == 0:
        return 0.0
    if tallies[_FIRST_INVERSE] == 0:
        tallies[_FIRST_INVERSE] = inverse_step
    else:
        tallies[_INVERSE_RISES] += max(inverse_step - tallies[_INVERSE], 0.0)
    tallies[_INVERSE] = inverse_step
    tallies[_ETA_SQUARES] += squared_norm / inverse_step
    return 1.0 / inverse_step


@kernel(inline="always")
def _materialize(point: Floats, total: Floats, count: int, factor: float, factors: float) -> float:
    """Fold the lazy factor into the coefficients and the total, and return their squared norm."""
    squared_norm = 0.0
    for at in range(count):
        total[at] += factors * point[at]
        point[at] *= factor
        squared_norm += point[at] * point[at]
    return squared_norm


@kernel
def _descend(
    offsets: Any, indices: Any, entries: Floats, is_dense: bool, labels: Floats, weights: Floats,
    code: int, delta: float, l2: float, lanes: int, outputs: int, has_intercept: bool, radius: float,
    limits: Floats, first: int, last: int, batch_size: int, schedule: int, scale: float,
    point: Floats, total: Floats, tallies: Floats, gradient: Floats,
) -> float:  # fmt: skip
    """Return the last step size.

    Lazy updates: the coefficients are factor * point, and their running total is total + factors * point.
    So weight decay and averaging touch only the coefficients of a row's nonzeros.
    """
    count, factor, factors, step = len(point) - outputs, 1.0, 0.0, 0.0
    squared_norm = _materialize(point, total, count, factor, factors)
    margins, slopes, intercepts = np.empty(lanes), np.empty(lanes), point[count:]
    for begin in range(first, last, batch_size):
        end = min(begin + batch_size, last)
        gradient_norm = l2 * l2 * factor * factor * squared_norm
        point_norm = factor * factor * squared_norm
        tallies[_LOSS] += 0.5 * l2 * point_norm
        for row in range(begin, end):
            base, share = offsets[row] * is_dense, weights[row] / (end - begin)
            for lane in range(lanes):
                margin = 0.0
                for at in range(offsets[row], offsets[row + 1]):
                    margin += entries[at] * point[indices[at - base] * lanes + lane]
                margins[lane] = factor * margin + intercepts[lane]
            if code == _LINEAR:
                value, slopes[0] = labels[row], 1.0
            elif code == MULTINOMIAL:
                value = cross_entropy(margins, int(labels[row]), slopes)
            else:
                value, _, slopes[0], _, _ = pointwise(
                    code, delta, Smoothing(_MU, 0.0, 0.0), margins[0], labels[row]
                )
            tallies[_LOSS] += share * value
            for lane in range(lanes):
                gradient[count + lane] += share * slopes[lane] * has_intercept
                for at in range(offsets[row], offsets[row + 1]):
                    place, change = indices[at - base] * lanes + lane, share * slopes[lane] * entries[at]
                    gradient_norm += change * (change + 2 * (gradient[place] + l2 * factor * point[place]))
                    gradient[place] += change
        for lane in range(outputs):
            gradient_norm += gradient[count + lane] ** 2
            point_norm += intercepts[lane] ** 2
        tallies[_MAX_NORM] = max(tallies[_MAX_NORM], math.sqrt(point_norm))
        step = _step_size(schedule, scale, max(gradient_norm, 0.0), tallies)

        factors, factor = factors + factor, factor * (1.0 - step * l2)
        if not 1e-3 < factor < 2:
            squared_norm, factor, factors = _materialize(point, total, count, factor, factors), 1.0, 0.0
        for lane in range(outputs):
            total[count + lane] += intercepts[lane]
            intercepts[lane] -= step * gradient[count + lane]
            gradient[count + lane] = 0.0
        for row in range(begin, end):
            base = offsets[row] * is_dense
            for at in range(offsets[row], offsets[row + 1]):
                for place in range(indices[at - base] * lanes, (indices[at - base] + 1) * lanes):
                    old = point[place]
                    new = old - step / factor * gradient[place]
                    if limits.shape[1]:
                        new = min(max(new, limits[0, place]), limits[1, place])
                    point[place], gradient[place] = new, 0.0
                    total[place] -= factors * (new - old)
                    squared_norm += (new - old) * (new + old)
        squared_norm = max(squared_norm, 0.0)
        factor = min(factor, radius / math.sqrt(squared_norm))
    _materialize(point, total, count, factor, factors)
    return step
