"""Checks of user-given options, with one wording for all of them."""

import math
from collections.abc import Collection
from numbers import Integral, Real

from rds_spark.errors import ParameterError


def fraction(name: str, value: object) -> float:
    """Return `value`, which must lie strictly between 0 and 1."""
    if not isinstance(value, Real) or not 0 < float(value) < 1:
        raise ParameterError(f"{name} must be a number between 0 and 1, both excluded, not {value!r}.")
    return float(value)


def positive(name: str, value: object) -> float:
    if not isinstance(value, Real) or not 0 < float(value) < math.inf:
        raise ParameterError(f"{name} must be a finite number above 0, not {value!r}.")
    return float(value)


def non_negative(name: str, value: object) -> float:
    if not isinstance(value, Real) or not 0 <= float(value) < math.inf:
        raise ParameterError(f"{name} must be a finite number of at least 0, not {value!r}.")
    return float(value)


def whole_number(name: str, value: object, low: int = 1, high: int | None = None) -> int:
    """Return `value` as an int in [low, high]. A float such as 1e6 is accepted."""
    is_whole = isinstance(value, Integral) or (isinstance(value, float) and value.is_integer())
    if is_whole and not isinstance(value, bool):
        number = int(value)  # type: ignore[call-overload]
        if number >= low and (high is None or number <= high):
            return number
    span = f"of at least {low:,}" if high is None else f"from {low:,} to {high:,}"
    raise ParameterError(f"{name} must be a whole number {span}, not {value!r}.")


def random_seed(value: object) -> int:
    """Return `value` as a seed of 32 bits."""
    return whole_number("seed", value, 0, 2**32 - 1)


def one_of(name: str, value: str, choices: Collection[str]) -> str:
    """Return `value`, which must be among `choices`."""
    if value not in choices:
        raise ParameterError(f"{name} must be one of {', '.join(map(repr, choices))}, not {value!r}.")
    return value
