"""The base of the one-pass summaries of a matrix: `Gram`, `Tsqr` and `RowSketch`.

Each summarizes Z = sqrt(weight) * [1, x - origin, y - origin]. A task takes its origin from its first rows,
so that a large mean causes no cancellation. A change of origin adds multiples of the first column to the
others, which each summary can do after the fact.
"""

from abc import ABC, abstractmethod
from typing import Any, TypeVar

import numpy as np
from scipy.linalg import lapack

from rds_spark.core.arrays import Floats
from rds_spark.core.blocks import Block, Matrix, dense, is_sparse, scale_rows
from rds_spark.core.features.moments import Moments
from rds_spark.core.linalg.centre import Centre
from rds_spark.core.summary import TransientState
from rds_spark.errors import DataError

C = TypeVar("C", bound="MatrixSummary")

TILE_ENTRIES = 1 << 16  # fits the processor's cache
_ORIGIN_ROWS = 256
_SPARSE_DENSITY = 1 / 8  # denser blocks are quicker through BLAS


class MatrixSummary(TransientState, ABC):
    def __init__(self, width: int, *, centred: bool, buffer_rows: int, takes_sparse: bool) -> None:
        self.centred = centred
        self.rows = self.entries = 0
        self.origin = np.zeros(width + 2)
        self.sums = np.zeros(width + 2)  # Z' times its first column, so the total weight comes first
        self.label_squares = 0.0
        self.buffered = 0
        self._buffer = np.empty((buffer_rows, width + 2))
        self._takes_sparse = takes_sparse

    def update(self, block: Block) -> None:
        x, (count, width) = block.x, block.x.shape
        y = np.zeros(count) if block.label is None else block.y
        if self.centred and not self.rows:
            self.origin[1:] = np.append(_origin(x, block.weights), _origin(y[:, None], block.weights))
        roots = None if block.weights is None else np.sqrt(block.weights)
        self.rows += block.observations
        self.entries += x.nnz if is_sparse(x) else x.size
        filled_in = count * np.count_nonzero(self.origin)
        if is_sparse(x) and self._takes_sparse and x.nnz + filled_in < _SPARSE_DENSITY * count * width:
            self._flush()
            self._add_sparse(x, y, roots)
            return
        start = 0
        while start < count:
            run = slice(start, min(count, start + len(self._buffer) - self.buffered))
            z = self._buffer[self.buffered : self.buffered + run.stop - start]
            np.subtract(dense(x[run]), self.origin[1:-1], out=z[:, 1:-1])
            z[:, 0], z[:, -1] = 1.0, y[run] - self.origin[-1]
            if roots is not None:
                z *= roots[run, None]
            start, self.buffered = run.stop, self.buffered + len(z)
            if self.buffered == len(self._buffer):
                self._flush()

    def merge(self: C, other: C) -> C:
        if not (self.rows and other.rows):
            return self if self.rows else other
        self._flush()
        other._flush()
        other._move_to(self.origin)
        self._combine(other)
        self.rows += other.rows
        self.entries += other.entries
        self.sums = self.sums + other.sums
        self.label_squares += other.label_squares
        return self

    def centre(self) -> Centre:
        """Return the means, or zeros if the rows are not to be centred."""
        self._flush()
        weight = float(self.sums[0])
        offset = self.sums[1:] / weight * self.centred
        total = max(self.label_squares - weight * offset[-1] ** 2, 0.0)
        return Centre(self.centred, self.rows, weight, self.origin[1:], offset, total)

    def __getstate__(self) -> dict[str, Any]:
        self._flush()
        return super().__getstate__()

    def _flush(self) -> None:
        if self.buffered:
            z, self.buffered = self._buffer[: self.buffered], 0
            with np.errstate(all="ignore"):  # An overflow is reported on the driver.
                self.sums += z[:, 0].copy() @ z
                self.label_squares += float(z[:, -1] @ z[:, -1])
                self._absorb(z)

    def _add_sparse(self, x: Matrix, y: Floats, roots: Floats | None) -> None:
        from scipy.sparse import csr_matrix, hstack

        ones = csr_matrix(np.ones((len(y), 1)))
        if self.origin[1:-1].any():
            x = x - ones @ csr_matrix(self.origin[1:-1])
        z = hstack([ones, x, csr_matrix(y[:, None] - self.origin[-1])], format="csr")
        z, roots = (z, np.ones(len(y))) if roots is None else (scale_rows(z, roots), roots)
        self.sums += z.T @ roots
        self.label_squares += float(np.sum(((y - self.origin[-1]) * roots) ** 2))
        self._absorb(z)

    def _move_to(self, origin: Floats) -> None:
        step = self.origin - origin
        if step.any():
            self._shift(step)
            self.label_squares += step[-1] * (2 * self.sums[-1] + step[-1] * self.sums[0])
            self.origin, self.sums = origin, self.sums + step * self.sums[0]

    def _require_range(self, squares: Floats) -> None:
        """Refuse columns whose squares overflow or underflow. `squares` has one for each column of Z."""
        lost = ~np.isfinite(squares) | ((squares < 1e-280) & (self.sums != 0))
        if lost.any():
            at = int(np.argmax(lost))
            which = "the weight" if at == 0 else "the label" if at == len(lost) - 1 else f"feature {at - 1}"
            raise DataError(f"The squares of {which} lie outside the range of a double. Rescale it.")

    @abstractmethod
    def _absorb(self, z: Matrix) -> None:
        """Add rows of Z, which may be overwritten."""

    @abstractmethod
    def _shift(self, step: Floats) -> None:
        """Add to each column of Z its `step` times the first column."""

    @abstractmethod
    def _combine(self: C, other: C) -> None:
        """Add a summary that has the same origin."""


class TriangularSummary(MatrixSummary):
    """Holds an upper triangle, which is pickled in LAPACK's packed storage."""

    def __init__(self, width: int, *, centred: bool, takes_sparse: bool) -> None:
        rows = max(TILE_ENTRIES // (width + 2), min(2 * width, 1024))
        super().__init__(width, centred=centred, buffer_rows=rows, takes_sparse=takes_sparse)
        self.upper = np.zeros((width + 2, width + 2), order="F")

    @staticmethod
    def bytes_for(width: int) -> int:
        return 4 * (width + 5) ** 2

    def __getstate__(self) -> dict[str, Any]:
        return {**super().__getstate__(), "upper": lapack.dtrttp(self.upper)[0]}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, upper=lapack.dtpttr(len(state["sums"]), state["upper"])[0])


def _origin(x: Matrix, weights: Floats | None) -> Floats:
    """Return the means that exceed their column's spread, and zero elsewhere, so sparse rows stay sparse."""
    moments = Moments(x.shape[1])
    with np.errstate(all="ignore"):
        moments.add(x[:_ORIGIN_ROWS], None if weights is None else weights[:_ORIGIN_ROWS])
        return np.where(moments.mean**2 > moments.variance, moments.mean, 0.0)
