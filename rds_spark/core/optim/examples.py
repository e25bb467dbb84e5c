"""Labelled rows as the solver's workers see them, and the two products that it takes with them."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from rds_spark.core.arrays import Bytes, Floats, Ints
from rds_spark.core.blocks import Block, Matrix, csr, is_sparse, numbers
from rds_spark.core.buffers import frozen
from rds_spark.core.features.decoding import python_values
from rds_spark.core.jit import kernel
from rds_spark.errors import DataError

_SMALL_PRODUCT = 800_000
_LEAST_RUN = 32


class LocalPasses:
    """`Passes` over blocks in this process, each of them a partition."""

    def __init__(self, blocks: Sequence[Block]) -> None:
        self.blocks, self.width, self.passes = blocks, blocks[0].x.shape[1], 0

    def fold(self, zero: Callable[[int], Any], *, size: int) -> Any:
        self.passes += 1
        merged = None
        for partition, block in enumerate(self.blocks):
            summary = zero(partition)
            summary.update(block)
            merged = summary if merged is None else merged.merge(summary)
        return merged

    def share(self, value: Any) -> Any:
        return SimpleNamespace(get=lambda: value)

    def report(self, state: str) -> None:
        """Nobody waits for a fit in memory."""


class Examples(NamedTuple):
    x: Matrix
    y: Floats
    weights: Floats

    def take(self, rows: Any) -> "Examples":
        return Examples(self.x[rows], self.y[rows], self.weights[rows])


@dataclass(frozen=True, eq=False)
class Preprocessor:
    """Turns a block into examples: class labels become indices, columns that are zero in every row may be
    left out, and `far` columns lose their `shift`.

    Only a column whose mean dwarfs its spread is shifted. It has next to no zeros, so sparsity is kept.
    """

    classes: list[Any] | None
    far: NDArray[np.intp]
    shift: Floats
    used: Bytes | None = None  # one bit for each column, or None to keep them all

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_places"}

    def narrowed(self, x: Matrix) -> Matrix:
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

    def examples(self, block: Block) -> Examples:
        y = block.y if self.classes is None else class_indices(block.label, self.classes)
        return Examples(
            self.shifted(self.narrowed(block.x)),
            y,
            np.ones(len(y)) if block.weights is None else block.weights,
        )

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
        (stranger,) = python_values(labels.filter(indices.is_null())[:1], "The label")
        raise DataError(f"The label {stranger!r} is not one of the classes {classes[:10]}.")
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


def stack(matrices: Sequence[Matrix]) -> Matrix:
    """Put rows below one another. The result is sparse if any of them are."""
    if len(matrices) == 1:
        return matrices[0]
    if not any(map(is_sparse, matrices)):
        return np.concatenate(matrices)
    from scipy import sparse

    return sparse.vstack([sparse.csr_matrix(matrix) for matrix in matrices], format="csr")


def margins_of(x: Matrix, models: Floats) -> Floats:
    """Return the margins for each column of `models`, whose last row holds the intercepts."""
    if is_sparse(x):
        margins = np.ascontiguousarray(x @ models[:-1])
    else:
        margins = np.empty((len(x), models.shape[1]))
        for run in _runs(x, models.shape[1]):
            np.matmul(x[run], models[:-1], out=margins[run])
    margins += models[-1]
    return margins


def add_gradients(gradients: Floats, x: Matrix, slopes: Floats) -> None:
    """Add the transposed product. For sparse rows, that takes time in their entries alone."""
    if is_sparse(x):
        _scatter(frozen(x.indptr), frozen(x.indices), frozen(x.data), frozen(slopes), gradients)
    else:
        total: Any = sum(slopes[run].T @ x[run] for run in _runs(x, slopes.shape[1]))
        gradients[:-1] += total.T
    gradients[-1] += np.ones(len(slopes)) @ slopes


def _runs(x: Floats, models: int) -> list[slice]:
    """Cut the rows for a product with a few models: BLAS does small ones without first copying `x`."""
    rows = _SMALL_PRODUCT // max(x.shape[1] * models, 1)
    rows = rows if models > 1 and rows >= _LEAST_RUN else max(len(x), 1)
    return [slice(first, first + rows) for first in range(0, max(len(x), 1), rows)]


@kernel
def _scatter(offsets: Any, indices: Any, entries: Floats, slopes: Floats, gradients: Floats) -> None:
    for row in range(len(offsets) - 1):
        for model in range(slopes.shape[1]):
            slope = slopes[row, model]
            if slope != 0:
                for at in range(np.uint64(offsets[row]), np.uint64(offsets[row + 1])):
                    gradients[np.uint64(indices[at]), model] += slope * entries[at]
