"""The sketch SZ of the rows, for a subspace embedding S."""

from collections.abc import Sequence

import numpy as np
from scipy.linalg import blas

from rds_spark.core.arrays import Floats
from rds_spark.core.blocks import Block, Matrix, squared_row_norms
from rds_spark.core.linalg.matrix_summary import TILE_ENTRIES, MatrixSummary
from rds_spark.core.linalg.subspace_embeddings import Embedding


class RowSketch(MatrixSummary):
    """A row's column of S is a function of its partition and position, so sketches merge by addition.

    S is the `embeddings`, one above the other. All but the first must take sparse rows.
    """

    def __init__(self, width: int, embeddings: Sequence[Embedding], *, centred: bool, labelled: bool) -> None:
        first = embeddings[0]
        rows = max(TILE_ENTRIES // (width + 2), 256) if first.takes_sparse else first.block_size
        super().__init__(width, centred=centred, buffer_rows=rows, takes_sparse=first.takes_sparse)
        self.sketched = np.zeros((sum(it.size for it in embeddings), width + 2))
        self._embeddings, self._labelled, self._position = embeddings, labelled, 0

    def update(self, block: Block) -> None:
        super().update(block if self._labelled else Block(block.x, None, block.weights))

    def centred_rows(self) -> Floats:
        """Return S times the centred [x, y]."""
        offset = self.centre().offset
        self._require_range(squared_row_norms(self.sketched.T))
        rows = np.array(self.sketched[:, 1:])
        return blas.dger(-1.0, offset, self.sketched[:, 0], a=rows.T, overwrite_a=True).T

    def _absorb(self, z: Matrix) -> None:
        parts = np.split(self.sketched, np.cumsum([it.size for it in self._embeddings])[:-1])
        for embedding, part in zip(self._embeddings, parts, strict=True):
            embedding.add(part, z, self._position)
        self._position += z.shape[0]

    def _shift(self, step: Floats) -> None:
        first = self.sketched[:, 0].copy()
        self.sketched = blas.dger(1.0, step, first, a=self.sketched.T, overwrite_a=True).T

    def _combine(self, other: "RowSketch") -> None:
        self.sketched += other.sketched
