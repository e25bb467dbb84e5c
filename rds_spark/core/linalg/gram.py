"""The Gram matrix Z'Z, from which the normal equations follow."""

from dataclasses import dataclass

import numpy as np
from scipy.linalg import blas

from rds_spark.core.arrays import Floats, Ints, Longs
from rds_spark.core.blocks import Block, Matrix, csr_parts, entry_rows, is_sparse, with_entries
from rds_spark.core.buffers import frozen
from rds_spark.core.jit import kernel
from rds_spark.core.linalg.matrix_summary import TriangularSummary

_CACHED_WIDTH, _CACHED_ENTRIES = 1400, 1 << 18  # a triangle and a block that fit the processor's cache
_LONG_ROW = 32


@dataclass(frozen=True)
class CrossProducts:
    """The upper triangle of the Gram matrix of the centred [x, y], and its diagonal before centring."""

    upper: Floats
    uncentred: Floats


class Gram(TriangularSummary):
    """Cheaper than TSQR, above all on sparse rows, but it squares the condition number."""

    def __init__(self, width: int, *, centred: bool) -> None:
        super().__init__(width, centred=centred, takes_sparse=True)

    def products(self) -> CrossProducts:
        centre = self.centre()
        self._require_range(self.upper.diagonal())
        upper = np.array(self.upper[1:, 1:], order="F")
        upper = blas.dsyr(-centre.weight, centre.offset, a=upper, overwrite_a=True)
        return CrossProducts(upper, self.upper.diagonal()[1:].copy())

    def _absorb(self, z: Matrix) -> None:
        if is_sparse(z):
            z.sort_indices()
            for piece in Block(z).pieces(z.shape[0] * _CACHED_ENTRIES // max(z.nnz, _CACHED_ENTRIES)):
                _add_sparse_products(self.upper.T, *csr_parts(piece.x), *_visits(piece.x))
        else:
            self.upper = blas.dsyrk(1.0, z.T, beta=1.0, c=self.upper, overwrite_c=True)

    def _shift(self, step: Floats) -> None:
        # With s = Z'z for the first column z, (Z + z t')'(Z + z t') = Z'Z + h t' + t h' for this h.
        first = self._first_row()
        halfway = first + step * (first[0] / 2)
        self.upper = blas.dsyr2(1.0, halfway, step, a=self.upper, overwrite_a=True)

    def _first_row(self) -> Floats:
        return self.sums

    def _combine(self, other: "Gram") -> None:
        self.upper += other.upper


def _visits(z: Matrix) -> tuple[Ints, Ints]:
    """Return the row and the position of each entry, in the order in which to add its products.

    By column, one row of the triangle stays in the cache. That pays for the transposition if rows are long.
    """
    places = np.arange(z.nnz, dtype=np.int32)
    if z.shape[1] > _CACHED_WIDTH and z.nnz > _LONG_ROW * z.shape[0]:
        by_column = with_entries(z, places).tocsc()
        return frozen(by_column.indices), frozen(by_column.data)
    return frozen(entry_rows(z).astype(np.int32)), frozen(places)


@kernel(fastmath={"contract"})
def _add_sparse_products(
    lower: Floats, offsets: Longs, columns: Ints, entries: Floats, rows: Ints, places: Ints
) -> None:
    """Unsigned indices spare Numba's test for negative ones."""
    for at in range(len(places)):
        right = places[at]
        into, factor = lower[columns[right]], entries[right]
        for left in range(np.uint64(offsets[rows[at]]), np.uint64(right + 1)):
            into[np.uint32(columns[left])] += factor * entries[left]
