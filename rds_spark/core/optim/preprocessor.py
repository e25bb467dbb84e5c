"""From a block of rows to the examples that a solver sees."""

import functools
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from rds_spark.core.arrays import Bytes, Floats, Ints
from rds_spark.core.blocks import Block, Matrix, csr, is_sparse, numbers
from rds_spark.core.features.decoding import python_values
from rds_spark.core.optim.examples import Examples
from rds_spark.core.summary import TransientState
from rds_spark.errors import DataError


@dataclass(frozen=True, eq=False)
class Preprocessor(TransientState):
    """Indexes class labels, drops the columns that are not `used`, and subtracts `shift` from `far` columns.

    Only a column whose mean is far above its spread is shifted. It has almost no zeros, so sparsity is kept.
    """

    classes: list[Any] | None
    far: NDArray[np.intp]
    shift: Floats
    used: Bytes | None = None  # one bit for each column, or None to keep them all

    def examples(self, block: Block) -> Examples:
        y = block.y if self.classes is None else class_indices(block.label, self.classes)
        return Examples(
            self.features(block.x), y, np.ones(len(y)) if block.weights is None else block.weights
        )

    def features(self, x: Matrix) -> Matrix:
        return self.shifted(self._narrowed(x))

    def _narrowed(self, x: Matrix) -> Matrix:
        if self.used is None:
            return x
        places, count = self._places
        if not is_sparse(x):
            return x[:, places[: x.shape[1]] >= 0]
        indices = places.take(x.indices)
        if indices.size and indices.min() < 0:  # A stored zero can go in any column.
            return csr(x.data * (indices >= 0), np.maximum(indices, 0), x.indptr, count)
        return csr(x.data, indices, x.indptr, count)

    @functools.cached_property
    def _places(self) -> tuple[Ints, int]:
        assert self.used is not None
        is_used = np.unpackbits(self.used).view(bool)
        return np.where(is_used, np.cumsum(is_used, dtype=np.int32) - 1, np.int32(-1)), int(is_used.sum())

    def shifted(self, x: Matrix, sign: float = -1.0) -> Matrix:
        (rows, width), count = x.shape, len(self.far)
        if not count:
            return x
        if not is_sparse(x):
            return x + np.bincount(self.far, sign * self.shift, width)
        return x + csr(
            np.tile(sign * self.shift, rows), np.tile(self.far, rows), np.arange(rows + 1) * count, width
        )


def class_indices(labels: pa.Array, classes: list[Any]) -> Floats:
    import pyarrow.compute as pc

    labels = plain_labels(labels)
    try:
        indices = pc.index_in(labels, pa.array(classes).cast(labels.type))
    except pa.ArrowException:
        indices = pa.nulls(len(labels))
    if indices.null_count:
        (unknown,) = python_values(labels.filter(indices.is_null())[:1], "The label")
        raise DataError(f"The label {unknown!r} is not one of the classes {classes[:10]}.")
    return numbers(indices)


def plain_labels(labels: pa.Array) -> pa.Array:
    """Return class labels as booleans, longs, strings, or doubles with a single zero."""
    if pa.types.is_dictionary(labels.type):
        labels = labels.dictionary_decode()
    if pa.types.is_floating(labels.type) or pa.types.is_decimal(labels.type):
        return pa.array(numbers(labels) + 0.0)
    if pa.types.is_integer(labels.type):
        return labels.cast(pa.int64())
    return labels if pa.types.is_boolean(labels.type) else labels.cast(pa.string())
