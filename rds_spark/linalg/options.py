"""Checks of options that only matrix algorithms have."""

import math
from numbers import Real
from typing import Any, Literal, TypeAlias, get_args

from rds_spark.core.parameters import one_of
from rds_spark.errors import ParameterError

Missing: TypeAlias = Literal["error", "drop", "impute"]
EmbeddingKind: TypeAlias = Literal["sparse", "gaussian", "srht"]


def choice(name: str, value: str, literal: Any) -> str:
    """Return `value`, which must be one of those of a Literal type."""
    return one_of(name, value, get_args(literal))


def non_negative(name: str, value: object) -> float:
    """Return `value`, which must be a finite number, zero or more."""
    if not isinstance(value, Real) or not 0 <= float(value) < math.inf:
        raise ParameterError(f"{name} must be a finite number, zero or more, not {value!r}.")
    return float(value)
