"""The objective function, and the coordinates in which it is minimised.

A point is a flat (features + 1, outputs) matrix. Its coefficients are in the user's units. Its last row is
the margin at the mean of the features, not the intercept, which keeps the two from being nearly collinear.
"""

import functools
import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from rds_spark.core.arrays import Floats, Mask
from rds_spark.core.blocks import EPSILON
from rds_spark.core.optim.constraints import Constraint
from rds_spark.core.optim.losses import Loss
from rds_spark.core.optim.preprocessor import Preprocessor
from rds_spark.errors import LimitError


def require_size(coefficients: int, limit: int) -> None:
    if coefficients > limit:
        raise LimitError(
            f"The model would have {coefficients:,} coefficients, and the limit is {limit:,}. "
            "Hash the features into fewer columns."
        )


def coefficients_of(point: Floats, shape: tuple[int, ...]) -> Floats:
    """Return a view of a point's coefficients, in the shape in which users see them."""
    return point[: math.prod(shape)].reshape(shape[::-1]).T


@dataclass(frozen=True, eq=False)
class Objective:
    """mean(loss) + l2/2 |w|^2 + l1 |w|_1 over the constraint, with statistics of the rows."""

    loss: Loss
    l2: float
    l1: float
    constraint: Constraint | None
    intercept: bool
    outputs: int
    preprocessor: Preprocessor
    used: Mask  # which of the user's features the points have
    mean: Floats  # of each feature, robust to outliers; zero without an intercept
    variance: Floats  # around `mean`, likewise
    extent: Floats  # how far from `mean` a feature's outliers can be; zero if it has none
    rows: int
    weight: float
    entries: int
    resolution: float  # differences of the objective below this are rounding

    @property
    def features(self) -> int:
        return len(self.mean)

    @property
    def size(self) -> int:
        return (self.features + 1) * self.outputs

    @property
    def shape(self) -> tuple[int, ...]:
        return (self.features,) if self.outputs == 1 else (self.outputs, self.features)

    @property
    def model_shape(self) -> tuple[int, ...]:
        return (*self.shape[:-1], len(self.used))

    @property
    def is_composite(self) -> bool:
        """Whether there is an L1 term or a constraint, so that a step needs a proximal operator."""
        return self.constraint is not None or self.l1 > 0

    @functools.cached_property
    def free(self) -> Mask:
        return self.pack(1.0, self.intercept) > 0

    @functools.cached_property
    def offset(self) -> Floats:
        """The mean of the features as the workers see them."""
        offset = self.mean.copy()
        offset[self.preprocessor.far] -= self.preprocessor.shift
        return offset

    @functools.cached_property
    def _rounding(self) -> Floats:
        """The rounding error of a margin, per unit of each coefficient."""
        return 0.25 * EPSILON * np.sqrt(self.variance + self.offset**2)

    def resolution_at(self, point: Floats) -> float:
        """Return `resolution` plus the loss from rounded margins, which counts where large terms cancel."""
        error = float(np.max(np.abs(self.coefficients(point)) @ self._rounding))
        return self.resolution + (error if self.loss.traits.form == "piecewise linear" else error * error)

    def coefficients(self, point: Floats) -> Floats:
        return coefficients_of(point, self.shape)

    def pack(self, coefficients: ArrayLike, intercept: ArrayLike) -> Floats:
        """Return the point that has these values in the places of the coefficients and of the intercept."""
        point = np.empty(self.size)
        self.coefficients(point)[...], point[-self.outputs :] = coefficients, intercept
        return point

    def from_model(self, coefficients: Floats, intercept: Any) -> Floats:
        coefficients = coefficients[..., self.used]
        return self.pack(coefficients, intercept + coefficients @ self.mean if self.intercept else 0.0)

    def to_model(self, point: Floats) -> tuple[Floats, Any]:
        """Return the coefficients and the intercept, which is a float for a single output."""
        coefficients = np.zeros(self.model_shape)
        coefficients[..., self.used] += self.coefficients(point)
        intercept = point[-self.outputs :] - self.coefficients(point) @ self.mean
        return coefficients, intercept - intercept.mean() if self.outputs > 1 else float(intercept[0])

    def project(self, point: Floats) -> Floats:
        if self.constraint is None:
            return point
        return self.pack(self.constraint.project(self.coefficients(point)), point[-self.outputs :])

    def centred(self, point: Floats) -> Floats:
        """Subtract the mean over the classes, which changes no probability and only adds to the penalty."""
        rows = point.reshape(-1, self.outputs)
        return (rows - rows.mean(axis=1, keepdims=True)).ravel() if self.outputs > 1 else point

    def penalty(self, point: Floats) -> float:
        weights = point[: -self.outputs]
        ridge = 0.5 * self.l2 * float(weights @ weights) if self.l2 else 0.0
        return ridge + (self.l1 * float(np.abs(weights).sum()) if self.l1 else 0.0)


def to_workers(point: Floats, offset: Floats) -> Floats:
    """Return a point as a matrix of coefficients and intercepts, for features whose mean is `offset`."""
    model = point.reshape(len(offset) + 1, -1).copy()
    model[-1] -= offset @ model[:-1]
    return model


def from_workers(gradient: Floats, offset: Floats) -> Floats:
    """Return the gradient of a point, given that of its `to_workers` matrix."""
    centred = gradient.copy()
    centred[:-1] -= offset[:, None] * gradient[-1]
    return centred.ravel()
