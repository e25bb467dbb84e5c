"""Weighted means and variances of columns, merged without cancellation."""

import numpy as np

from rds_spark.core.matrix.blocks import Block, Floats, Matrix, is_sparse

_CACHED_ENTRIES = 1 << 17


class Moments:
    """The mean and spread of each column. A constant column has a variance of exactly zero.

    >>> moments = Moments(1)
    >>> moments.add(1e9 + np.array([[0.0], [1.0], [2.0]]))
    >>> moments.mean.tolist(), moments.squares.tolist()
    ([1000000001.0], [2.0])
    """

    def __init__(self, width: int) -> None:
        self.rows = 0
        self.weight = 0.0
        self.entries = 0  # stored ones: all of a dense block, the nonzeros of a sparse one
        self.mean: Floats = np.zeros(width)
        self.squares: Floats = np.zeros(width)  # the weighted sum of squared distances from the mean

    @property
    def variance(self) -> Floats:
        """The weighted mean of squared distances from the mean."""
        return self.squares / (self.weight or 1.0)

    def update(self, block: Block) -> None:
        self.add(block.x, block.weights)

    def add(self, x: Matrix, weights: Floats | None = None) -> None:
        """Take in rows, with positive weights."""
        rows, width = x.shape
        weights = np.ones(rows) if weights is None else weights
        self.rows += rows
        self.entries += x.nnz if is_sparse(x) else x.size
        if is_sparse(x):
            self._absorb(weights.sum(), *_sparse_moments(x, weights))
            return
        step = max(_CACHED_ENTRIES // max(width, 1), 64)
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

    def _absorb(self, weight: float, mean: Floats, squares: Floats) -> None:
        if weight:
            step, share = mean - self.mean, weight / (self.weight + weight)
            self.squares = self.squares + squares + step * (step * (self.weight * share))
            self.mean = self.mean + step * share
            self.weight += float(weight)


def _sparse_moments(x: Matrix, weights: Floats) -> tuple[Floats, Floats]:
    (rows, width), total = x.shape, weights.sum() or 1.0
    columns, shares = x.indices.astype(np.intp), np.repeat(weights, np.diff(x.indptr))
    is_full = np.bincount(columns, minlength=width) == rows
    pivot = np.zeros(width)
    if rows:  # A column with no zero may lie far from zero, so measure it from its first value.
        first = slice(0, x.indptr[1])
        pivot[columns[first]] = x.data[first] * is_full[columns[first]]
    offset = np.bincount(columns, shares * (x.data - pivot[columns]), width) / total
    mean = pivot + offset
    at_zero = np.where(is_full, 0.0, np.maximum(total - np.bincount(columns, shares, width), 0.0))
    return mean, np.bincount(columns, shares * (x.data - mean[columns]) ** 2, width) + at_zero * mean**2
