"""Sums of a matrix's rows by a 64-bit key."""

import numpy as np
import scipy

from rds_spark.core.arrays import Floats, Ints, Longs
from rds_spark.core.blocks import Matrix, is_sparse
from rds_spark.core.codes import factorize

BUFFER_BYTES = 16 << 20


def summing(codes: Ints, count: int, weights: Floats | None = None) -> Matrix:
    """Return the sparse matrix that adds up the weighted rows of each code."""
    entries = np.ones(len(codes)) if weights is None else weights
    return scipy.sparse.csc_matrix(
        (entries, codes, np.arange(len(codes) + 1, dtype=np.int32)), (count, len(codes))
    )


class KeyedSums:
    """Buffers rows, dense or sparse, and adds up those of one key whenever they have doubled."""

    def __init__(self) -> None:
        self.keys: list[Longs] = []
        self.rows: list[Matrix] = []
        self.bytes = self.summed_bytes = 0

    def update(self, part: tuple[Longs, Matrix]) -> None:
        self._append(*part)
        if self.bytes > max(BUFFER_BYTES, 2 * self.summed_bytes):
            self.totals()

    def merge(self, other: "KeyedSums") -> "KeyedSums":
        for part in zip(other.keys, other.rows, strict=True):
            self.update(part)
        return self

    def totals(self) -> tuple[Longs, Matrix]:
        """Return the distinct keys in order, and the sum for each."""
        if self.bytes > self.summed_bytes:
            keys, codes = factorize(np.concatenate(self.keys))
            if any(map(is_sparse, self.rows)):
                rows = scipy.sparse.vstack([scipy.sparse.csr_matrix(it) for it in self.rows], format="csr")
                sums = summing(codes, len(keys)).tocsr() @ rows
            else:
                sums = summing(codes, len(keys)) @ np.concatenate(self.rows)
            self.keys, self.rows, self.bytes = [], [], 0
            self._append(keys, sums)
            self.summed_bytes = self.bytes
        return self.keys[0], self.rows[0]

    def _append(self, keys: Longs, rows: Matrix) -> None:
        self.keys.append(keys)
        self.rows.append(rows)
        self.bytes += keys.nbytes + (12 * rows.nnz if is_sparse(rows) else rows.nbytes)
