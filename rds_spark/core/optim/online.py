"""Projected online gradient descent (Zinkevich, 2003), with its step rules and regret bound."""

import copy
import math
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from rds_spark.core import records
from rds_spark.core.arrays import Floats
from rds_spark.core.blocks import Block
from rds_spark.core.optim import constraints
from rds_spark.core.optim.examples import Examples
from rds_spark.core.optim.losses import Loss
from rds_spark.core.optim.objective import coefficients_of, require_size
from rds_spark.core.optim.preprocessor import class_indices, plain_labels
from rds_spark.core.optim.projected_sgd import ADAPTIVE, DECAYING, FIXED, GROWING, ProjectedSgd
from rds_spark.core.parameters import non_negative, positive, whole_number
from rds_spark.errors import DataError, IncompatibleError, ParameterError

MAX_COEFFICIENTS = 1 << 26  # 24 bytes each, and a task returns the learner in one cell of under 2 GiB


@dataclass
class OnlineGradientDescent:
    """A `ProjectedSgd` with its labels and its step rule. The names of the fields are stored."""

    loss: Loss
    intercept: bool
    l2: float
    constraint: constraints.Constraint | None
    radius: float | None
    lipschitz: float | None
    horizon: int | None
    step_size: float | None
    classes: list[Any] | None
    infers_classes: bool
    start: Floats | None = None
    descent: ProjectedSgd | None = None
    weight: float = 0.0  # of the rows so far
    uses_intercept: bool = False  # `step` never moves it

    def __post_init__(self) -> None:
        if (self.horizon is not None and self.lipschitz is None) or (self.step_size and self.lipschitz):
            raise ParameterError("Pass step_size, or lipschitz with or without horizon, or none of them.")
        self.l2, self.classes = non_negative("l2", self.l2), _checked_classes(self.loss, self.classes)
        for name in ("radius", "lipschitz", "horizon", "step_size"):
            if (value := getattr(self, name)) is not None:
                setattr(self, name, (whole_number if name == "horizon" else positive)(name, value))

    def begin(self, features: int, start: Floats | None = None) -> ProjectedSgd:
        """Return the descent, which is set up once the number of features is known."""
        if self.descent is None:
            outputs = len(self.classes or ()) if self.loss.traits.link == "softmax" else 1
            require_size(features * outputs, MAX_COEFFICIENTS)
            shape = (features,) if outputs == 1 else (outputs, features)
            point = np.zeros((features + 1) * outputs)
            if start is not None and start.shape != shape:
                raise ParameterError(f"start has the shape {start.shape}, where {shape} is needed.")
            first = np.zeros(shape) if start is None else start
            coefficients_of(point, shape)[...] = self.constraint.project(first) if self.constraint else first
            self.start = point.copy()
            self.descent = self._descent(shape, point=point, total=np.zeros(len(point)))
        if features != self.descent.shape[-1]:
            raise DataError(
                f"The learner has {self.descent.shape[-1]:,} features, and these rows {features:,}."
            )
        return self.descent

    def copy(self) -> "OnlineGradientDescent":
        twin = copy.copy(self)
        twin.descent = self.descent and self.descent.copy()
        return twin

    def restore(self, constraint: constraints.Constraint | None) -> None:
        """Put back a projection function, which is not stored."""
        if _differ(constraints.to_record(constraint), constraints.to_record(self.constraint)):
            raise ParameterError(
                f"The steps and the regret bound rest on {self.constraint!r}, so it cannot become "
                f"{constraint!r}. Make a new learner, with start=learner.coefficients."
            )
        self.constraint = constraint
        if self.descent:
            self.descent.constraint = constraint

    def require_same_settings(self, saved: "OnlineGradientDescent") -> None:
        names = "loss", "intercept", "l2", "constraint", "radius", "lipschitz", "horizon", "step_size"
        then, now = saved.to_record(), self.to_record()
        for name in names if self.infers_classes else (*names, "classes"):
            if _differ(then[name], now[name]):
                raise IncompatibleError(
                    f"The saved learner has {name}={getattr(saved, name)!r}, not {getattr(self, name)!r}. "
                    "Pass the same settings, or give another path."
                )

    def learn(self, rows: Examples) -> None:
        descent = self.begin(rows.x.shape[1])
        descent.learn(rows)
        self.weight, self.uses_intercept = self.weight + float(rows.weights.sum()), self.intercept
        _require_finite(descent)

    def step(self, gradient: Floats, loss: float) -> None:
        descent = self.begin(gradient.shape[-1])
        if gradient.shape != descent.shape:
            raise ParameterError(f"The gradient has shape {gradient.shape}, and the model {descent.shape}.")
        descent.step(gradient, loss)
        _require_finite(descent)

    def examples(self, block: Block) -> Examples:
        weights = np.ones(len(block)) if block.weights is None else block.weights
        assert block.label is not None
        if not self.loss.classifies:
            if pa.types.is_string(plain_labels(block.label.slice(0, 1)).type):
                raise DataError(
                    f"The {self.loss.name} loss needs numeric labels, not {block.label[0].as_py()!r}."
                )
            self.loss.check_labels(block.y)
            return Examples(block.x, block.y, weights)
        if self.infers_classes:
            self._infer_classes(plain_labels(block.label))
        assert self.classes is not None
        return Examples(block.x, class_indices(block.label, self.classes), weights)

    @property
    def steps(self) -> int:
        return self.descent.steps if self.descent else 0

    @property
    def effective_radius(self) -> float:
        """R: the distance from the start within which `bound` is reported."""
        if self.radius or self.descent is None or self.start is None:
            return self.radius or 1.0
        farthest = self._farthest(self.descent.shape)
        if math.isfinite(farthest) and not self.uses_intercept:
            return farthest
        return max(self.descent.max_norm, farthest if math.isfinite(farthest) else 1.0)

    def bound(self, distance: float) -> float:
        """Bound the regret against any feasible model within `distance` of the start."""
        if self.descent is None or self.start is None:
            return 0.0
        diameter = float(np.linalg.norm(self.start)) + distance + self.descent.max_norm
        if self.constraint is not None and not self.uses_intercept:
            diameter = min(diameter, self.constraint.diameter(self.descent.shape))
        return self.descent.regret_bound(distance, diameter)

    def to_record(self) -> dict[str, Any]:
        names = "shape", "point", "total", "tallies"
        return vars(self) | {
            "loss": {"name": self.loss.name, "delta": self.loss.delta},
            "constraint": constraints.to_record(self.constraint),
            "descent": self.descent and {name: getattr(self.descent, name) for name in names},
        }

    @classmethod
    def from_record(cls, record: dict[str, Any]) -> "OnlineGradientDescent":
        loss, constraint = Loss(**record["loss"]), constraints.from_record(record["constraint"])
        revived: dict[str, Any] = {"loss": loss, "constraint": constraint, "descent": None}
        learner = cls(**record | revived)
        if stored := record["descent"]:
            learner.descent = learner._descent(**stored | {"shape": tuple(stored["shape"])})
            sizes = {stored[name].shape for name in ("point", "total")} | {record["start"].shape}
            *outputs, features = stored["shape"]
            if sizes != {((features + 1) * math.prod(outputs),)} or stored["tallies"].shape != (8,):
                raise ParameterError("its arrays do not fit together.")
        return learner

    def _descent(self, shape: tuple[int, ...], **arrays: Floats) -> ProjectedSgd:
        schedule, scale = self._step_rule(shape)
        return ProjectedSgd(
            self.loss, self.l2, 0.0, self.constraint, self.intercept, shape, schedule, scale, **arrays
        )

    def _step_rule(self, shape: tuple[int, ...]) -> tuple[int, float]:
        if self.step_size:
            return FIXED, self.step_size
        radius = self.radius or self._farthest(shape)
        diameter = min(self.constraint.diameter(shape) if self.constraint else math.inf, 2 * radius) or 1.0
        if not math.isfinite(radius):
            if self.lipschitz:
                raise ParameterError(
                    "A step from lipschitz needs a distance. Pass radius=, or a bounded constraint."
                )
            return GROWING, math.sqrt(0.5)
        if self.lipschitz and self.horizon:
            return FIXED, (radius or 1.0) / (self.lipschitz * math.sqrt(self.horizon))
        if self.lipschitz:
            return DECAYING, diameter / self.lipschitz
        return ADAPTIVE, diameter * math.sqrt(0.5)

    def _farthest(self, shape: tuple[int, ...]) -> float:
        if self.constraint is None or self.start is None:
            return math.inf
        return self.constraint.farthest(coefficients_of(self.start, shape))

    def _infer_classes(self, labels: pa.Array) -> None:
        """Infer 0/1, -1/+1 or booleans. The choice stays open until a negative label is seen."""
        seen = labels.unique().to_pylist()
        if not set(seen) <= {-1, 0, 1} or {-1, 0} <= set(seen):
            raise DataError(
                f"The labels {sorted(seen)[:5]} are not 0/1, -1/+1 or booleans. Name them with classes=."
            )
        kind = type(seen[0])
        self.classes, self.infers_classes = [kind(min(*seen, 0)), kind(1)], seen == [1]


def _require_finite(descent: ProjectedSgd) -> None:
    if not descent.is_finite:
        raise DataError(
            "The model or its loss overflowed, so nothing of this batch was learned. "
            "Scale the features down, or pass a smaller step_size or a constraint."
        )


def _differ(left: Any, right: Any) -> bool:
    return records.pack({"": left}) != records.pack({"": right})


def _checked_classes(loss: Loss, classes: Any) -> list[Any] | None:
    if classes is None and loss.traits.link != "softmax":
        return None
    labels = [] if classes is None else np.atleast_1d(classes).tolist()
    if loss.traits.link == "softmax":
        wanted, is_count_right = "all the labels", len(labels) >= 2
    else:
        wanted = "two labels" if loss.classifies else "left out"
        is_count_right = len(labels) == 2 * loss.classifies
    if not is_count_right or len(set(labels)) < len(labels):
        raise ParameterError(f"For the {loss.name} loss, classes must be {wanted}, not {classes!r}.")
    return labels or None
