"""Validation of the local arrays that an online learner is given."""

from typing import Any

import numpy as np
import pyarrow as pa

from rds_spark.core.arrays import Floats
from rds_spark.core.blocks import Block, Matrix, numbers
from rds_spark.core.buffers import contiguous
from rds_spark.core.features.encoding import all_finite
from rds_spark.errors import DataError, ParameterError


def as_finite(name: str, value: Any) -> Floats:
    try:
        array = np.atleast_1d(np.asarray(value, np.float64))
    except (TypeError, ValueError):
        array = np.empty(0)
    if not array.size or not np.isfinite(array).all():
        raise ParameterError(f"{name} must be finite numbers, not {value!r}.")
    return array


def as_matrix(x: Any) -> Matrix:
    """Return a 2-D array-like or a SciPy sparse matrix as finite floats."""
    try:
        x = x.tocsr().astype(np.float64, copy=False) if hasattr(x, "tocsr") else np.asarray(x, np.float64)
    except (TypeError, ValueError) as error:
        raise ParameterError(f"The features must be a matrix of numbers: {error}.") from None
    if x.ndim != 2 or not x.shape[1]:
        raise ParameterError(
            f"The features must have the shape (rows, features), not {x.shape}. Reshape them."
        )
    if not all_finite(x):
        raise DataError("The features hold a NaN or an infinity. Fill or drop those rows.")
    return x


def as_block(x: Any, y: Any, weights: Any = None) -> Block:
    """Return the rows of positive weight."""
    x = as_matrix(x)
    try:
        labels = contiguous(pa.array(np.asarray(y) if hasattr(y, "to_numpy") else y, from_pandas=True))
        weights = None if weights is None else np.asarray(weights, np.float64)
    except (TypeError, ValueError, pa.ArrowException) as error:
        raise ParameterError(f"The labels and weights must be one value for each row: {error}.") from None
    if pa.types.is_nested(labels.type):
        raise ParameterError(f"Each label must be one value, not {labels[0].as_py()!r}. Flatten them.")
    if len(labels) != x.shape[0] or (weights is not None and weights.shape != (x.shape[0],)):
        found = f"{len(labels):,} labels" + ("" if weights is None else f" and {weights.size:,} weights")
        raise ParameterError(f"There are {x.shape[0]:,} rows and {found}. Give one for each row.")
    if labels.null_count or (pa.types.is_floating(labels.type) and not np.isfinite(numbers(labels)).all()):
        raise DataError("The labels hold a null, a NaN or an infinity. Drop those rows.")
    if weights is None:
        return Block(x, labels)
    if not ((weights >= 0) & np.isfinite(weights)).all():
        raise DataError(f"The weights must be finite and at least zero, but they reach {weights.min():g}.")
    kept = np.flatnonzero(weights)
    return Block(x[kept], labels.take(kept), weights[kept])
