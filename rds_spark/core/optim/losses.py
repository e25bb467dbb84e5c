"""The losses, as compiled functions of a row's margin and label. Class labels are indices 0, 1, ....

To add a loss, give it a name in `LossName`, a code, a row of `_TRAITS` and a branch of `pointwise`.

Smoothing (Nesterov, 2005): absolute, hinge and Huber loss have a kink or little curvature, so the solver
minimises a version smoothed over a width `mu`, which it shrinks. The smoothing gap is the Fenchel-Young gap
of the true loss at the smoothed slope.

Hessian damping by IRLS weights: absolute loss adds `damping / (|r| + mu)` to a row's curvature. Far from the
kink the true curvature vanishes, so the Newton step of a rare feature would be unbounded. `damping` adapts
as in Levenberg-Marquardt.
"""

import math
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple, get_args

import numpy as np
from numpy.typing import NDArray

from rds_spark.core.arrays import Floats
from rds_spark.core.buffers import frozen
from rds_spark.core.jit import kernel
from rds_spark.core.parameters import one_of
from rds_spark.errors import DataError

LossName = Literal["squared", "absolute", "huber", "poisson", "logistic", "hinge", "multinomial"]
NAMES = get_args(LossName)
SQUARED, ABSOLUTE, HUBER, POISSON, LOGISTIC, HINGE, MULTINOMIAL = range(len(NAMES))
TOTALS = 5

_LOG_2 = math.log(2)
_SATURATED = 19  # tanh is 1 from here on, to the last bit


class LossTraits(NamedTuple):
    link: Literal["identity", "log", "logit", "sign", "softmax"]
    form: Literal["quadratic", "smooth", "piecewise quadratic", "piecewise linear"]
    max_slope: float  # with respect to the margin
    max_curvature: float


_TRAITS = {
    SQUARED: LossTraits("identity", "quadratic", math.inf, 1.0),
    ABSOLUTE: LossTraits("identity", "piecewise linear", 1.0, 1.0),
    HUBER: LossTraits("identity", "piecewise quadratic", 1.0, 1.0),
    POISSON: LossTraits("log", "smooth", math.inf, math.inf),
    LOGISTIC: LossTraits("logit", "smooth", 1.0, 0.25),
    HINGE: LossTraits("sign", "piecewise linear", 1.0, 1.0),
    MULTINOMIAL: LossTraits("softmax", "smooth", math.sqrt(2), 0.5),
}


class Smoothing(NamedTuple):
    mu: float
    damping: float
    flat: float  # the fraction of `damping` that applies on the flat side of the hinge


UNSMOOTHED = Smoothing(1e-300, 0.0, 0.0)  # slopes are subgradients of the loss itself


@dataclass(frozen=True)
class Loss:
    name: str
    delta: float = 1.0  # where Huber loss turns from quadratic to linear
    cap: float = math.inf  # a row's loss above this is due to an outlying label

    def __post_init__(self) -> None:
        one_of("loss", self.name, NAMES)

    @property
    def code(self) -> int:
        return NAMES.index(self.name)

    @property
    def traits(self) -> LossTraits:
        return _TRAITS[self.code]._replace(max_slope=self.delta) if self.code == HUBER else _TRAITS[self.code]

    @property
    def classifies(self) -> bool:
        return self.traits.link in ("logit", "sign", "softmax")

    @property
    def has_probabilities(self) -> bool:
        return self.traits.link in ("logit", "softmax")

    @property
    def has_kink(self) -> bool:
        return self.traits.form in ("piecewise linear", "piecewise quadratic")

    def check_labels(self, y: Floats) -> None:
        if self.traits.link == "log" and (y < 0).any():
            raise DataError(
                f"The {self.name.title()} loss needs labels of zero or more, but one is {y.min():g}."
            )

    def score(
        self, margins: Floats, labels: Floats, weights: Floats, smoothing: Smoothing = UNSMOOTHED
    ) -> tuple[Floats, Floats, Floats]:
        """Score margins of shape (rows, models, outputs).

        Return five totals for each model, the weighted slopes in the shape of the margins, and the weighted
        curvatures (rows, outputs) of the first model. The totals are the loss, the smoothed loss, the
        smoothing gap, the count of misclassified rows (ties included), and the loss truncated at `cap`.
        """
        rows, models, outputs = margins.shape
        results = np.zeros((TOTALS, models)), np.empty(margins.shape), np.empty((rows, outputs))
        inputs = frozen(margins), frozen(labels), frozen(weights)
        if self.code == MULTINOMIAL:
            _score_classes(smoothing.damping, *inputs, *results)
        else:
            _score(self.code, self.delta, self.cap, smoothing, *inputs, *results)
        return results

    def predict(self, margins: Floats) -> NDArray[Any]:
        """Return the predicted value or class index for margins of shape (rows, outputs)."""
        if self.traits.link == "softmax":
            return margins.argmax(axis=1)
        if self.classifies:
            return (margins[:, 0] > 0).astype(np.int64)
        with np.errstate(over="ignore"):
            return np.exp(margins[:, 0]) if self.traits.link == "log" else margins[:, 0]


def probabilities(margins: Floats) -> Floats:
    """Return each class's probability. A single margin is the log-odds of the second of two classes."""
    if margins.shape[1] == 1:
        margins = np.hstack([np.zeros_like(margins), margins])
    odds = np.exp(margins - margins.max(axis=1, keepdims=True))
    return odds / odds.sum(axis=1, keepdims=True)


@kernel(inline="always")
def _log_cosh(distance: float, mu: float) -> tuple[float, float, float]:
    """Return the value, slope and curvature of mu log cosh(distance / mu), a smoothed |distance|.

    Unlike the Huber function's, its curvature is continuous.
    """
    if abs(distance) > _SATURATED * mu:
        return abs(distance) - mu * _LOG_2, math.copysign(1.0, distance), 0.0
    odds = math.exp(-2 * abs(distance) / mu)
    slope = math.copysign((1 - odds) / (1 + odds), distance)
    return abs(distance) + mu * (math.log1p(odds) - _LOG_2), slope, (1 - slope * slope) / mu


@kernel(inline="always")
def _huber(distance: float, mu: float) -> float:
    return 0.5 * distance * distance / mu if abs(distance) <= mu else abs(distance) - 0.5 * mu


@kernel(inline="always")
def pointwise(
    code: int, delta: float, smoothing: Smoothing, margin: float, label: float
) -> tuple[float, float, float, float, float]:
    """Return the loss, the smoothed loss, its slope and damped curvature, and the smoothing gap."""
    mu, damping, flat = smoothing
    residual, side = margin - label, 2.0 * label - 1.0
    if code == SQUARED:
        value = 0.5 * residual * residual
        return value, value, residual, 1.0, 0.0
    if code == LOGISTIC:
        odds = math.exp(-abs(margin))
        likelier = 1.0 / (1.0 + odds)
        miss = odds * likelier if side * margin > 0 else likelier
        value = math.log1p(odds) + max(-side * margin, 0.0)
        return value, value, -side * miss, max(odds * likelier * likelier, miss * damping), 0.0
    if code == POISSON:
        rate = math.exp(margin)
        value = rate - label + (label * (math.log(label) - margin) if label > 0 else 0.0)
        return value, value, rate - label, max(rate, label * damping), 0.0
    if code == HINGE:
        shortfall = 1.0 - side * margin
        smoothed, slope, curvature = _log_cosh(shortfall, mu)
        value, active = max(shortfall, 0.0), 0.5 * (1.0 + slope)
        curvature += max(active, flat) * damping / (abs(shortfall) + mu)
        return (
            value,
            0.5 * (smoothed + shortfall),
            -side * active,
            0.5 * curvature,
            value - active * shortfall,
        )
    if code == ABSOLUTE:
        smoothed, slope, curvature = _log_cosh(residual, mu)
        curvature += damping / (abs(residual) + mu)
        return abs(residual), smoothed, slope, curvature, abs(residual) - slope * residual
    mu, size = max(mu, delta), abs(residual)
    value, smoothed = delta * _huber(residual, delta), _huber(residual, mu)
    slope, curvature = delta * residual / max(size, mu), 1 / mu if size <= mu else damping / size
    gap = value - slope * (residual - 0.5 * slope) if mu > delta else 0.0
    return value, delta * smoothed, slope, delta * curvature, gap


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
    code: int, delta: float, cap: float, smoothing: Smoothing,
    margins: Floats, labels: Floats, weights: Floats, totals: Floats, slopes: Floats, curvatures: Floats,
) -> None:  # fmt: skip
    for row in range(margins.shape[0]):
        label, weight = labels[row], weights[row]
        for model in range(margins.shape[1]):
            margin = margins[row, model, 0]
            value, smoothed, slope, curvature, gap = pointwise(code, delta, smoothing, margin, label)
            totals[0, model] += weight * value
            totals[1, model] += weight * smoothed
            totals[2, model] += weight * gap
            totals[3, model] += (2.0 * label - 1.0) * margin <= 0
            totals[4, model] += weight * min(value, cap)
            slopes[row, model, 0] = weight * slope
            if model == 0:
                curvatures[row, 0] = weight * curvature


@kernel
def _score_classes(
    damping: float,
    margins: Floats, labels: Floats, weights: Floats, totals: Floats, slopes: Floats, curvatures: Floats,
) -> None:  # fmt: skip
    rows, models, outputs = margins.shape
    for row in range(rows):
        label, weight = int(labels[row]), weights[row]
        for model in range(models):
            value = cross_entropy(margins[row, model], label, slopes[row, model])
            totals[0, model] += weight * value
            totals[1, model] += weight * value
            totals[4, model] += weight * value
            at_least_as_high = 0
            for output in range(outputs):
                at_least_as_high += margins[row, model, output] >= margins[row, model, label]
                miss = abs(slopes[row, model, output])
                slopes[row, model, output] *= weight
                if model == 0:
                    curvatures[row, output] = weight * miss * max(1.0 - miss, damping)
            totals[3, model] += at_least_as_high > 1
