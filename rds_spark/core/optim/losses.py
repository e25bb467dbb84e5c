"""The losses, as compiled functions of a row's margin and label.

Class labels are indices 0, 1, .... Absolute, hinge and Huber loss have little or no curvature to go by, so
the solver rounds their corner off over a `width` that it shrinks. What that costs is the slack: the Fenchel
gap between the loss and the slope of the rounded loss.

A row far from where its loss bends has slope but no curvature, and a rare feature that only such rows have
would be sent flying. So each row claims at least the share `caution` of the curvature that would hold it.
"""

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from rds_spark.core.arrays import Floats
from rds_spark.core.buffers import frozen
from rds_spark.core.jit import kernel
from rds_spark.core.parameters import one_of

NAMES = ("squared", "absolute", "huber", "poisson", "logistic", "hinge", "multinomial")
SQUARED, ABSOLUTE, HUBER, POISSON, LOGISTIC, HINGE, MULTINOMIAL = range(len(NAMES))
TOTALS = 5

_LOG_2 = math.log(2)
_LEVEL = 19  # widths from the corner, where the rounded slope is that of the loss to the last bit


class Smoothing(NamedTuple):
    """How the solver sees a loss."""

    width: float
    caution: float
    flat: float  # the share of its caution that a row keeps on the flat side of the hinge


UNSMOOTHED = Smoothing(1e-300, 0.0, 0.0)  # slopes are subgradients of the loss itself


@dataclass(frozen=True)
class Loss:
    name: str
    delta: float = 1.0  # where Huber loss turns from quadratic to linear
    cap: float = math.inf  # what a row pays beyond this comes of a wild label, and no model can save it

    def __post_init__(self) -> None:
        one_of("loss", self.name, NAMES)

    @property
    def code(self) -> int:
        return NAMES.index(self.name)

    @property
    def classifies(self) -> bool:
        return self.code in (LOGISTIC, HINGE, MULTINOMIAL)

    @property
    def has_probabilities(self) -> bool:
        return self.code in (LOGISTIC, MULTINOMIAL)

    @property
    def has_kink(self) -> bool:
        return self.code in (ABSOLUTE, HUBER, HINGE)

    def score(
        self, margins: Floats, labels: Floats, weights: Floats, corner: Smoothing = UNSMOOTHED
    ) -> tuple[Floats, Floats, Floats]:
        """Score margins of shape (rows, models, outputs).

        Return five totals for each model, the weighted slopes in the shape of the margins, and the weighted
        curvatures (rows, outputs) of the first model. The totals are the loss, the rounded loss, the slack,
        the count of rows that are not strictly on the side of their class, and the loss up to `cap`.
        """
        rows, models, outputs = margins.shape
        totals, slopes = np.zeros((TOTALS, models)), np.empty(margins.shape)
        curvatures = np.empty((rows, outputs))
        inputs = frozen(margins), frozen(labels), frozen(weights)
        if self.code == MULTINOMIAL:
            _score_classes(corner.caution, *inputs, totals, slopes, curvatures)
        else:
            _score(self.code, self.delta, self.cap, corner, *inputs, totals, slopes, curvatures)
        return totals, slopes, curvatures

    def predict(self, margins: Floats) -> NDArray[Any]:
        """Return the predicted value or class index for margins of shape (rows, outputs)."""
        if self.code == MULTINOMIAL:
            return margins.argmax(axis=1)
        if self.classifies:
            return (margins[:, 0] > 0).astype(np.int64)
        with np.errstate(over="ignore"):
            return np.exp(margins[:, 0]) if self.code == POISSON else margins[:, 0]


def probabilities(margins: Floats) -> Floats:
    """Return each class's probability. A single margin is the log-odds of the second of two classes."""
    if margins.shape[1] == 1:
        margins = np.hstack([np.zeros_like(margins), margins])
    odds = np.exp(margins - margins.max(axis=1, keepdims=True))
    return odds / odds.sum(axis=1, keepdims=True)


@kernel(inline="always")
def _rounded(distance: float, width: float) -> tuple[float, float, float]:
    """Return the value, slope and curvature of width * log(cosh(distance / width)), which is near |distance|.

    Unlike a parabola joined to two lines, it has no edge at which a row's curvature jumps.
    """
    if abs(distance) > _LEVEL * width:
        return abs(distance) - width * _LOG_2, math.copysign(1.0, distance), 0.0
    odds = math.exp(-2 * abs(distance) / width)
    slope = math.copysign((1 - odds) / (1 + odds), distance)
    return abs(distance) + width * (math.log1p(odds) - _LOG_2), slope, (1 - slope * slope) / width


@kernel(inline="always")
def _huber(distance: float, width: float) -> float:
    return 0.5 * distance * distance / width if abs(distance) <= width else abs(distance) - 0.5 * width


@kernel(inline="always")
def pointwise(
    code: int, delta: float, corner: Smoothing, margin: float, label: float
) -> tuple[float, float, float, float, float]:
    """Return the loss, the rounded loss, its slope and curvature, and the slack."""
    width, caution, flat = corner
    residual, side = margin - label, 2.0 * label - 1.0
    if code == SQUARED:
        value = 0.5 * residual * residual
        return value, value, residual, 1.0, 0.0
    if code == LOGISTIC:
        odds = math.exp(-abs(margin))
        likelier = 1.0 / (1.0 + odds)
        miss = odds * likelier if side * margin > 0 else likelier
        value = math.log1p(odds) + max(-side * margin, 0.0)
        return value, value, -side * miss, max(odds * likelier * likelier, miss * caution), 0.0
    if code == POISSON:
        rate = math.exp(margin)
        value = rate - label + (label * (math.log(label) - margin) if label > 0 else 0.0)
        return value, value, rate - label, max(rate, label * caution), 0.0
    if code == HINGE:
        shortfall = 1.0 - side * margin
        rounded, slope, curvature = _rounded(shortfall, width)
        value, pull = max(shortfall, 0.0), 0.5 * (1.0 + slope)
        curvature += max(pull, flat) * caution / (abs(shortfall) + width)
        return value, 0.5 * (rounded + shortfall), -side * pull, 0.5 * curvature, value - pull * shortfall
    if code == ABSOLUTE:
        rounded, slope, curvature = _rounded(residual, width)
        curvature += caution / (abs(residual) + width)
        return abs(residual), rounded, slope, curvature, abs(residual) - slope * residual
    width, size = max(width, delta), abs(residual)
    value, rounded = delta * _huber(residual, delta), _huber(residual, width)
    slope, curvature = delta * residual / max(size, width), 1 / width if size <= width else caution / size
    slack = value - slope * (residual - 0.5 * slope) if width > delta else 0.0
    return value, delta * rounded, slope, delta * curvature, slack


@kernel(inline="always")
def cross_entropy(margins: Floats, label: int, slopes: Floats) -> float:
    """Return the multinomial loss of one row, and write its slopes."""
    top = 0
    for output in range(len(margins)):
        if margins[output] > margins[top]:
            top = output
    others = 0.0
    for output in range(len(margins)):
        slopes[output] = math.exp(margins[output] - margins[top])
        others += slopes[output] if output != top else 0.0
    for output in range(len(margins)):
        slopes[output] /= 1.0 + others
    slopes[label] -= 1.0
    return math.log1p(others) + (margins[top] - margins[label])


@kernel
def _score(
    code: int,
    delta: float,
    cap: float,
    corner: Smoothing,
    margins: Floats,
    labels: Floats,
    weights: Floats,
    totals: Floats,
    slopes: Floats,
    curvatures: Floats,
) -> None:
    for row in range(margins.shape[0]):
        label, weight = labels[row], weights[row]
        for model in range(margins.shape[1]):
            margin = margins[row, model, 0]
            value, rounded, slope, curvature, slack = pointwise(code, delta, corner, margin, label)
            totals[0, model] += weight * value
            totals[1, model] += weight * rounded
            totals[2, model] += weight * slack
            totals[3, model] += (2.0 * label - 1.0) * margin <= 0
            totals[4, model] += weight * min(value, cap)
            slopes[row, model, 0] = weight * slope
            if model == 0:
                curvatures[row, 0] = weight * curvature


@kernel
def _score_classes(
    caution: float,
    margins: Floats,
    labels: Floats,
    weights: Floats,
    totals: Floats,
    slopes: Floats,
    curvatures: Floats,
) -> None:
    rows, models, outputs = margins.shape
    for row in range(rows):
        label, weight = int(labels[row]), weights[row]
        for model in range(models):
            value = cross_entropy(margins[row, model], label, slopes[row, model])
            totals[0, model] += weight * value
            totals[1, model] += weight * value
            totals[4, model] += weight * value
            level = 0
            for output in range(outputs):
                level += margins[row, model, output] >= margins[row, model, label]
                miss = abs(slopes[row, model, output])
                slopes[row, model, output] *= weight
                if model == 0:
                    curvatures[row, output] = weight * miss * max(1.0 - miss, caution)
            totals[3, model] += level > 1
