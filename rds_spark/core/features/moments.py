"""Weighted means and variances of columns, merged by the pairwise update of Chan, Golub and LeVeque."""

from typing import Any

import numpy as np

from rds_spark.core.arrays import Floats, Ints, Longs
from rds_spark.core.blocks import Block, Matrix, csr_parts, is_sparse
from rds_spark.core.buffers import frozen
from rds_spark.core.jit import kernel
from rds_spark.errors import DataError

_TILE_ENTRIES = 1 << 17


class Moments:
    """The mean and spread of each column. A constant column has a variance of exactly zero.

    >>> moments = Moments(1)
    >>> moments.add(1e9 + np.array([[0.0], [1.0], [2.0]]))
    >>> moments.mean.tolist(), moments.squares.tolist()
    ([1000000001.0], [2.0])
    """

    def __init__(self, width: int) -> None:
        self.rows = 0
        self.entries = 0  # stored ones: all of a dense block, the nonzeros of a sparse one
        self._weight, self._mean, self._squares = 0.0, np.zeros(width), np.zeros(width)
        self._sparse: _SparseRows | None = None

    @property
    def weight(self) -> float:
        return self._flushed()._weight

    @property
    def mean(self) -> Floats:
        return self._flushed()._mean

    @property
    def squares(self) -> Floats:
        """The weighted sum of squared distances from the mean."""
        return self._flushed()._squares

    @property
    def variance(self) -> Floats:
        """The weighted mean of squared distances from the mean."""
        return self.squares / (self.weight or 1.0)

    def update(self, block: Block) -> None:
        self.add(block.x, block.weights)

    def add(self, x: Matrix, weights: Floats | None = None) -> None:
        """Add rows, with positive weights."""
        rows, width = x.shape
        weights = np.ones(rows) if weights is None else weights
        self.rows += rows
        self.entries += x.nnz if is_sparse(x) else x.size
        if is_sparse(x):
            self._sparse = self._sparse or _SparseRows(width)
            self._sparse.add(x, weights)
            return
        step = max(_TILE_ENTRIES // max(width, 1), 64)
        for start in range(0, rows, step):
            part, share = x[start : start + step], weights[start : start + step]
            centred = part - part[0]
            offset = share @ centred / share.sum()
            centred -= offset
            self._absorb(share.sum(), part[0] + offset, share @ np.square(centred, out=centred))

    def merge(self, other: "Moments") -> "Moments":
        self.rows += other.rows
        self.entries += other.entries
        self._absorb(other.weight, other.mean, other.squares)
        return self

    def __getstate__(self) -> dict[str, Any]:
        return vars(self._flushed())

    def _flushed(self) -> "Moments":
        if self._sparse is not None and self._sparse.weight:
            self._absorb(self._sparse.weight, *self._sparse.with_zeros())
        self._sparse = None
        return self

    def _absorb(self, weight: float, mean: Floats, squares: Floats) -> None:
        if weight:
            step, share = mean - self._mean, weight / (self._weight + weight)
            self._squares = self._squares + squares + step * (step * (self._weight * share))
            self._mean = self._mean + step * share
            self._weight += float(weight)


def require_finite(squares: Any) -> None:
    if not np.isfinite(squares).all():
        raise DataError("The squares of a column lie outside the range of a double. Rescale it.")


class _SparseRows:
    """The moments of each column's stored entries alone, so that a block costs time in its nonzeros."""

    def __init__(self, width: int) -> None:
        self.weight = 0.0
        self._columns = np.zeros((width, 4))  # weight, first value, mean distance from that, squares

    def add(self, x: Matrix, weights: Floats) -> None:
        self.weight = _add_entries(self._columns, self.weight, *csr_parts(x), frozen(weights))

    def with_zeros(self) -> tuple[Floats, Floats]:
        stored, first, offset, squares = self._columns.T
        mean, absent = first + offset, np.maximum(self.weight - stored, 0.0)
        return mean * (stored / self.weight), squares + mean * (mean * (stored * absent / self.weight))


@kernel
def _add_entries(
    state: Floats, total: float, offsets: Longs, columns: Ints, entries: Floats, weights: Floats
) -> float:
    """Welford's update. `total` is summed in the same order, so it equals a full column's weight exactly."""
    for row in range(len(weights)):
        weight = weights[row]
        total += weight
        for at in range(offsets[row], offsets[row + 1]):
            column = state[columns[at]]
            if column[0] == 0:
                column[1] = entries[at]
            step = entries[at] - column[1] - column[2]
            share = weight / (column[0] + weight)
            column[3] += step * step * column[0] * share
            column[2] += step * share
            column[0] += weight
    return total
