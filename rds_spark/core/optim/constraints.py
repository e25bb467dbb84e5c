"""Convex sets to which the coefficients can be confined. The intercept is never confined."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from rds_spark.core.arrays import Floats
from rds_spark.core.parameters import positive
from rds_spark.errors import ParameterError


class Constraint(ABC):
    @abstractmethod
    def project(self, coefficients: Floats) -> Floats:
        """Return the nearest point of the set."""

    def diameter(self, shape: tuple[int, ...]) -> float:
        """Return the greatest distance between two points of the set, or infinity if it is not known."""
        return math.inf

    def farthest(self, point: Floats) -> float:
        """Return a bound on the distance from `point`, which is in the set, to any other."""
        return self.diameter(point.shape)


@dataclass(frozen=True)
class _NormBall(Constraint):
    """A ball that lies within the Euclidean one of the same radius."""

    radius: float = 1.0

    def __post_init__(self) -> None:
        object.__setattr__(self, "radius", positive("radius", self.radius))

    def diameter(self, shape: tuple[int, ...]) -> float:
        return 2 * self.radius

    def farthest(self, point: Floats) -> float:
        return self.radius + float(np.linalg.norm(point))


class Ball(_NormBall):
    """Coefficients whose Euclidean norm is at most `radius`.

    >>> Ball(5).project(np.array([6.0, 8.0])).tolist()
    [3.0, 4.0]
    """

    def project(self, coefficients: Floats) -> Floats:
        return coefficients * (self.radius / max(float(np.linalg.norm(coefficients)), self.radius))


class L1Ball(_NormBall):
    """Coefficients whose absolute values add up to at most `radius`.

    >>> L1Ball(2).project(np.array([3.0, -2.0, 0.5])).tolist()
    [1.5, -0.5, 0.0]
    """

    def project(self, coefficients: Floats) -> Floats:
        if np.abs(coefficients).sum() <= self.radius:
            return coefficients
        return np.sign(coefficients) * Simplex(self.radius).project(np.abs(coefficients))


@dataclass(frozen=True)
class Simplex(Constraint):
    """Non-negative coefficients that add up to `total`.

    >>> Simplex().project(np.array([1.0, 0.5, -1.0])).tolist()
    [0.75, 0.25, 0.0]
    """

    total: float = 1.0

    def __post_init__(self) -> None:
        object.__setattr__(self, "total", positive("total", self.total))

    def project(self, coefficients: Floats) -> Floats:
        # Sort and threshold (Duchi et al., 2008). Subtracting the maximum avoids cancellation.
        below_top = coefficients - coefficients.max()
        falling = -np.sort(-below_top, axis=None)
        levels = (np.cumsum(falling) - self.total) / np.arange(1, falling.size + 1)
        return np.maximum(below_top - levels.max(), 0.0)

    def diameter(self, shape: tuple[int, ...]) -> float:
        return math.sqrt(2) * self.total


class Box(Constraint):
    """Coefficients between `lower` and `upper`: each a number, one number per feature, or None for no limit.

    >>> Box(0, [1, 5]).project(np.array([2.0, -2.0])).tolist()
    [1.0, 0.0]
    """

    def __init__(self, lower: ArrayLike | None = None, upper: ArrayLike | None = None) -> None:
        try:
            self.lower = np.array(-math.inf if lower is None else lower, np.float64)
            self.upper = np.array(math.inf if upper is None else upper, np.float64)
            is_sound = np.all((self.lower <= self.upper) & (self.lower < math.inf) & (self.upper > -math.inf))
        except (TypeError, ValueError):
            is_sound = np.False_
        if not is_sound:
            raise ParameterError(f"A box needs numbers with lower <= upper, not {lower!r} and {upper!r}.")

    def __repr__(self) -> str:
        return f"Box({self.lower.tolist()}, {self.upper.tolist()})"

    def limits(self, shape: tuple[int, ...]) -> tuple[Floats, Floats]:
        """Return both limits in the shape of the coefficients."""
        try:
            return np.broadcast_to(self.lower, shape), np.broadcast_to(self.upper, shape)
        except ValueError:
            raise ParameterError(
                f"The box has {max(self.lower.size, self.upper.size):,} limits for {shape[-1]:,} "
                "coefficients. Give one number, or one for each."
            ) from None

    def project(self, coefficients: Floats) -> Floats:
        return np.clip(coefficients, *self.limits(coefficients.shape))

    def diameter(self, shape: tuple[int, ...]) -> float:
        lower, upper = self.limits(shape)
        return float(np.linalg.norm(upper - lower))

    def farthest(self, point: Floats) -> float:
        lower, upper = self.limits(point.shape)
        return float(np.linalg.norm(np.maximum(upper - point, point - lower)))


class NonNegative(Box):
    """Coefficients of at least zero."""

    def __init__(self) -> None:
        super().__init__(lower=0.0)


@dataclass(frozen=True)
class ProjectionOracle(Constraint):
    """A convex set that is known only by the user's function for its nearest point."""

    function: Callable[[Floats], ArrayLike]

    def __repr__(self) -> str:
        return f"Projection({getattr(self.function, '__name__', type(self.function).__name__)})"

    def project(self, coefficients: Floats) -> Floats:
        nearest = np.array(self.function(coefficients.copy()), np.float64)
        if nearest.shape != coefficients.shape or not np.isfinite(nearest).all():
            raise ParameterError(
                f"The projection must return finite numbers of shape {coefficients.shape}, "
                f"but it returned {np.array2string(nearest, threshold=6)} of shape {nearest.shape}."
            )
        return nearest


_STORED_KINDS: dict[str, Any] = {"Ball": Ball, "Box": Box, "L1Ball": L1Ball, "Simplex": Simplex}


def as_constraint(given: Any) -> Constraint | None:
    """Return the constraint that the user means."""
    if given is None or isinstance(given, Constraint):
        return given
    if callable(given) and not isinstance(given, type):
        return ProjectionOracle(given)
    raise ParameterError(
        "constraint must be rds.Ball(...), rds.Box(...), rds.NonNegative(), rds.Simplex(...), "
        f"rds.L1Ball(...) or a function that projects the coefficients, not {given!r}."
    )


def to_record(constraint: Constraint | None) -> dict[str, Any] | None:
    """Return what is stored of a constraint. Code is never stored."""
    for name, kind in _STORED_KINDS.items():
        if isinstance(constraint, kind):
            return {"kind": name, **vars(constraint)}
    return None if constraint is None else {"kind": "Projection"}


def from_record(record: dict[str, Any] | None) -> Constraint | None:
    if record is None:
        return None
    if record["kind"] == "Projection":
        return ProjectionOracle(_not_stored)
    return _STORED_KINDS[record["kind"]](**{name: value for name, value in record.items() if name != "kind"})


def _not_stored(coefficients: Floats) -> Floats:
    raise ParameterError("A projection function is not stored. Set learner.constraint to it again.")
