"""The Gram matrix of SZ for a block-diagonal S, with one sparse embedding for each task's rows.

The tasks' errors are independent, so together they are at most those of one embedding of the same size.
A task sends d^2 / 2 numbers, where its sketch has some 6 d^2.
"""

from typing import Any

import numpy as np

from rds_spark.core.arrays import Floats
from rds_spark.core.blocks import Block, Matrix, is_sparse, with_entries
from rds_spark.core.linalg.gram import CrossProducts, Gram
from rds_spark.core.linalg.subspace_embeddings import Embedding

_SHORT_ROW = 100  # nonzeros: the products of so few take less time than their sketch
_TILE_ROWS, _PRODUCT_ROWS = 256, 1024
_LEAST_SQUARES = 1e-50  # of a column whose entries are clear of single precision's underflow


class SketchedGram(Gram):
    """Short sparse rows, and all rows of a task that has few, are not sketched, since that would cost more.

    Sketches are in single precision. Its rounding, squared, is about that of a Gram matrix in double.
    `count_sketch` is a second, small sketch of all rows, which merges by addition.
    """

    def __init__(self, width: int, embedding: Embedding, counting: Embedding, *, centred: bool) -> None:
        super().__init__(width, centred=centred)
        self.is_exact = True
        self.count_sketch: Any = np.zeros((counting.size, width + 2), np.float32)
        self._buffer = self._buffer[:_TILE_ROWS]
        self._embedding, self._counting, self._position = embedding, counting, 0
        self._waiting: list[tuple[Matrix, int]] = []
        self._room = 4 * embedding.size * (width + 2)  # Rows wait until they outweigh their sketch.
        self._sketch: Any = None

    def finished(self) -> "SketchedGram":
        """Add what is still held to the Gram matrix."""
        self._flush()
        for z, _ in self._waiting:
            super()._absorb(z)
        if self._sketch is not None:
            for piece in Block(self._sketch).pieces(_PRODUCT_ROWS):
                super()._absorb(piece.x.astype(np.float64))
        self._waiting, self._sketch = [], None
        return self

    def merge(self, other: "SketchedGram") -> "SketchedGram":
        return Gram.merge(self.finished(), other.finished())

    def is_in_range(self) -> bool:
        """Say whether single precision could hold every column."""
        squares = self.upper.diagonal()
        is_tiny = (squares < _LEAST_SQUARES) & ((squares > 0) | (self.sums != 0))
        return bool(np.isfinite(squares).all() and np.isfinite(self.count_sketch).all() and not is_tiny.any())

    def products(self) -> CrossProducts:
        """Centre both sketches. A sketched column of ones is not orthogonal to the centred columns."""
        if not self.is_exact:
            self._move_to(self.origin + np.append(0.0, self.centre().offset))
        return super().products()

    def __getstate__(self) -> dict[str, Any]:
        return Gram.__getstate__(self.finished())

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        self._waiting, self._sketch = [], None

    def _absorb(self, z: Matrix) -> None:
        start, self._position = self._position, self._position + z.shape[0]
        single = with_entries(z, z.data.astype(np.float32)) if is_sparse(z) else z.astype(np.float32)
        self._counting.add(self.count_sketch, single, start)
        if is_sparse(z) and np.sum(np.diff(z.indptr).astype(np.float64) ** 2) <= _SHORT_ROW * z.nnz:
            super()._absorb(z)
        elif self._sketch is not None:
            self._embedding.add(self._sketch, single, start)
        else:
            self._waiting.append((z if is_sparse(z) else z.copy(), start))  # The buffer is reused.
            self._room -= 12 * z.nnz if is_sparse(z) else z.nbytes
            if self._room < 0:
                self._start_sketch()

    def _start_sketch(self) -> None:
        self._sketch = np.zeros((self._embedding.size, len(self.sums)), np.float32)
        self.is_exact = False
        while self._waiting:
            self._embedding.add(self._sketch, *self._waiting.pop())

    def _first_row(self) -> Floats:
        return self.upper[0].copy()

    def _shift(self, step: Floats) -> None:
        super()._shift(step)
        with np.errstate(all="ignore"):
            self.count_sketch += np.outer(self.count_sketch[:, 0], step.astype(np.float32))

    def _combine(self, other: Any) -> None:
        super()._combine(other)
        self.is_exact &= other.is_exact
        with np.errstate(all="ignore"):
            self.count_sketch += other.count_sketch
