"""One-pass summaries that stand in for all rows: the Gram matrix, the R of a QR, and a sketch.

Each summarizes Z = sqrt(weight) * [1, x - pivot, y - pivot]. A task takes its pivot from its first rows,
so that a column far from zero costs no digits. The column of ones lets a merge move it to another pivot.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray
from scipy.linalg import blas, lapack

from rds_spark.core.arrays import Floats
from rds_spark.core.blocks import Block, Matrix, csr_parts, dense, is_sparse, scale_rows
from rds_spark.core.features.moments import Moments
from rds_spark.core.jit import kernel
from rds_spark.core.linalg.centre import Centre
from rds_spark.core.linalg.embeddings import Embedding
from rds_spark.core.summary import TransientState
from rds_spark.errors import DataError

C = TypeVar("C", bound="Compression")

_CACHED_ENTRIES = 1 << 16
_PIVOT_ROWS = 256
_SPARSE_DENSITY = 1 / 8  # denser blocks are quicker through BLAS


class Compression(TransientState, ABC):
    def __init__(self, width: int, *, centred: bool, run: int, takes_sparse: bool) -> None:
        self.centred = centred
        self.rows = self.entries = 0
        self.pivot = np.zeros(width + 2)
        self.sums = np.zeros(width + 2)  # Z' times its first column, so the total weight comes first
        self.label_squares = 0.0
        self.waiting = 0  # rows in the buffer
        self._buffer = np.empty((run, width + 2))
        self._takes_sparse = takes_sparse

    def update(self, block: Block) -> None:
        x, (count, width) = block.x, block.x.shape
        y = np.zeros(count) if block.label is None else block.y
        if self.centred and not self.rows:
            self.pivot[1:] = np.append(_pivot(x, block.weights), _pivot(y[:, None], block.weights))
        roots = None if block.weights is None else np.sqrt(block.weights)
        self.rows += count
        self.entries += x.nnz if is_sparse(x) else x.size
        filled_in = count * np.count_nonzero(self.pivot)
        if is_sparse(x) and self._takes_sparse and x.nnz + filled_in < _SPARSE_DENSITY * count * width:
            self._flush()
            self._add_sparse(x, y, roots)
            return
        start = 0
        while start < count:
            run = slice(start, min(count, start + len(self._buffer) - self.waiting))
            z = self._buffer[self.waiting : self.waiting + run.stop - start]
            np.subtract(dense(x[run]), self.pivot[1:-1], out=z[:, 1:-1])
            z[:, 0], z[:, -1] = 1.0, y[run] - self.pivot[-1]
            if roots is not None:
                z *= roots[run, None]
            start, self.waiting = run.stop, self.waiting + len(z)
            if self.waiting == len(self._buffer):
                self._flush()

    def merge(self: C, other: C) -> C:
        if not (self.rows and other.rows):
            return self if self.rows else other
        self._flush()
        other._flush()
        other._move_to(self.pivot)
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
        return Centre(self.centred, self.rows, weight, self.pivot[1:], offset, total)

    def __getstate__(self) -> dict[str, Any]:
        self._flush()
        return super().__getstate__()

    def _flush(self) -> None:
        if self.waiting:
            z, self.waiting = self._buffer[: self.waiting], 0
            with np.errstate(all="ignore"):  # An overflow is reported on the driver.
                self.sums += z[:, 0].copy() @ z
                self.label_squares += float(z[:, -1] @ z[:, -1])
                self._absorb(z)

    def _add_sparse(self, x: Matrix, y: Floats, roots: Floats | None) -> None:
        from scipy.sparse import csr_matrix, hstack

        ones = csr_matrix(np.ones((len(y), 1)))
        z = hstack([ones, x, csr_matrix(y[:, None])], format="csr") - ones @ csr_matrix(self.pivot)
        roots = np.ones(len(y)) if roots is None else roots
        z = scale_rows(z, roots)
        self.sums += z.T @ roots
        self.label_squares += float(np.sum(((y - self.pivot[-1]) * roots) ** 2))
        self._absorb(z)

    def _move_to(self, pivot: Floats) -> None:
        step = self.pivot - pivot
        if step.any():
            self._shift(step)
            self.label_squares += step[-1] * (2 * self.sums[-1] + step[-1] * self.sums[0])
            self.pivot, self.sums = pivot, self.sums + step * self.sums[0]

    def _require_range(self, squares: Floats) -> None:
        """Refuse columns whose squares overflow or vanish. `squares` has one for each column of Z."""
        lost = ~np.isfinite(squares) | ((squares < 1e-280) & (self.sums != 0))
        if lost.any():
            at = int(np.argmax(lost))
            which = "the weight" if at == 0 else "the label" if at == len(lost) - 1 else f"feature {at - 1}"
            raise DataError(f"The squares of {which} lie outside the range of a double. Rescale it.")

    @abstractmethod
    def _absorb(self, z: Matrix) -> None:
        """Take in rows of Z, which may be overwritten."""

    @abstractmethod
    def _shift(self, step: Floats) -> None:
        """Add to each column of Z its `step` times the first column."""

    @abstractmethod
    def _combine(self: C, other: C) -> None:
        """Take in a summary that has the same pivot."""


class _Upper(Compression):
    """Holds an upper triangle, and travels without the zeros below it."""

    def __init__(self, width: int, *, centred: bool, takes_sparse: bool) -> None:
        run = max(_CACHED_ENTRIES // (width + 2), min(2 * width, 1024))
        super().__init__(width, centred=centred, run=run, takes_sparse=takes_sparse)
        self.upper = np.zeros((width + 2, width + 2), order="F")

    @staticmethod
    def bytes_for(width: int) -> int:
        return 4 * (width + 5) ** 2

    def __getstate__(self) -> dict[str, Any]:
        return {**super().__getstate__(), "upper": lapack.dtrttp(self.upper)[0]}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, upper=lapack.dtpttr(len(state["sums"]), state["upper"])[0])


@dataclass(frozen=True)
class Products:
    """The upper triangle of the Gram matrix of the centred [x, y], and its diagonal before centring."""

    upper: Floats
    before: Floats


class Gram(_Upper):
    """Z'Z: the cheapest summary, which squares the condition number."""

    def __init__(self, width: int, *, centred: bool) -> None:
        super().__init__(width, centred=centred, takes_sparse=True)

    def products(self) -> Products:
        centre = self.centre()
        self._require_range(self.upper.diagonal())
        upper = np.array(self.upper[1:, 1:], order="F")
        upper = blas.dsyr(-centre.weight, centre.offset, a=upper, overwrite_a=True)
        return Products(upper, self.upper.diagonal()[1:].copy())

    def _absorb(self, z: Matrix) -> None:
        if is_sparse(z):
            z.sort_indices()
            _add_sparse_products(self.upper.T, *csr_parts(z))
        else:
            self.upper = blas.dsyrk(1.0, z.T, beta=1.0, c=self.upper, overwrite_c=True)

    def _shift(self, step: Floats) -> None:
        halfway = self.sums + step * (self.sums[0] / 2)
        self.upper = blas.dsyr2(1.0, halfway, step, a=self.upper, overwrite_a=True)

    def _combine(self, other: "Gram") -> None:
        self.upper += other.upper


class Triangle(_Upper):
    """The R of Z's Householder QR, merged by tree."""

    def __init__(self, width: int, *, centred: bool) -> None:
        super().__init__(width, centred=centred, takes_sparse=False)

    def triangle(self) -> Floats:
        """Return the R of the centred [x, y]."""
        self._flush()
        with np.errstate(all="ignore"):
            self._require_range(np.einsum("ij,ij->j", self.upper, self.upper))
        return self.upper[1:, 1:] if self.centred else stack(self.upper[1:, 1:], self.upper[:1, 1:])

    def _absorb(self, z: Matrix) -> None:
        self.upper = stack(self.upper, z, overwrite=True)

    def _shift(self, step: Floats) -> None:
        self.upper[0] += step * self.upper[0, 0]

    def _combine(self, other: "Triangle") -> None:
        self.upper = stack(self.upper, other.upper, overwrite=True, triangular=True)


class Sketch(Compression):
    """S Z, for a random S whose columns are drawn from the partition and the position of each row."""

    def __init__(self, width: int, embedding: Embedding, *, centred: bool, labelled: bool) -> None:
        run = max(_CACHED_ENTRIES // (width + 2), 256) if embedding.takes_sparse else embedding.run
        super().__init__(width, centred=centred, run=run, takes_sparse=embedding.takes_sparse)
        self.sketched = np.zeros((embedding.size, width + 2))
        self._embedding, self._labelled, self._position = embedding, labelled, 0

    def update(self, block: Block) -> None:
        super().update(block if self._labelled else Block(block.x, None, block.weights))

    def centred_rows(self) -> Floats:
        """Return S times the centred [x, y]."""
        offset = self.centre().offset
        with np.errstate(all="ignore"):
            self._require_range(np.einsum("ij,ij->j", self.sketched, self.sketched))
        rows = np.array(self.sketched[:, 1:])
        return blas.dger(-1.0, offset, self.sketched[:, 0], a=rows.T, overwrite_a=True).T

    def _absorb(self, z: Matrix) -> None:
        self._embedding.add(self.sketched, z, self._position)
        self._position += z.shape[0]

    def _shift(self, step: Floats) -> None:
        self.sketched = blas.dger(
            1.0, step, self.sketched[:, 0].copy(), a=self.sketched.T, overwrite_a=True
        ).T

    def _combine(self, other: "Sketch") -> None:
        self.sketched += other.sketched


def stack(upper: Floats, rows: Floats, *, overwrite: bool = False, triangular: bool = False) -> Floats:
    """Return the R of the QR of a triangle with `rows` below it."""
    panel = min(len(upper), 8 if len(upper) < 256 else 32)
    return lapack.dtpqrt(len(rows) * triangular, panel, upper, rows, overwrite_a=overwrite)[0]


def _pivot(x: Matrix, weights: Floats | None) -> Floats:
    """Return the means that exceed their column's spread, and zero elsewhere, so sparse rows stay sparse."""
    moments = Moments(x.shape[1])
    with np.errstate(all="ignore"):
        moments.add(x[:_PIVOT_ROWS], None if weights is None else weights[:_PIVOT_ROWS])
        return np.where(moments.mean**2 > moments.variance, moments.mean, 0.0)


@kernel
def _add_sparse_products(
    lower: Floats, offsets: NDArray[Any], columns: NDArray[Any], entries: Floats
) -> None:
    for row in range(len(offsets) - 1):
        for right in range(offsets[row], offsets[row + 1]):
            into, factor = lower[columns[right]], entries[right]
            for left in range(offsets[row], right + 1):
                into[columns[left]] += factor * entries[left]
