"""The Gram matrix Z'Z, from which the normal equations follow."""

from dataclasses import dataclass

import numpy as np
from scipy.linalg import blas

from rds_spark.core.arrays import Floats, Ints, Longs
from rds_spark.core.blocks import Matrix, csr_parts, is_sparse
from rds_spark.core.jit import kernel
from rds_spark.core.linalg.matrix_summary import TriangularSummary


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
            _add_sparse_products(self.upper.T, *csr_parts(z))
        else:
            self.upper = blas.dsyrk(1.0, z.T, beta=1.0, c=self.upper, overwrite_c=True)

    def _shift(self, step: Floats) -> None:
        # With s = Z'z for the first column z, (Z + z t')'(Z + z t') = Z'Z + h t' + t h' for this h.
        halfway = self.sums + step * (self.sums[0] / 2)
        self.upper = blas.dsyr2(1.0, halfway, step, a=self.upper, overwrite_a=True)

    def _combine(self, other: "Gram") -> None:
        self.upper += other.upper


@kernel
def _add_sparse_products(lower: Floats, offsets: Longs, columns: Ints, entries: Floats) -> None:
    for row in range(len(offsets) - 1):
        for right in range(offsets[row], offsets[row + 1]):
            into, factor = lower[columns[right]], entries[right]
            for left in range(offsets[row], right + 1):
                into[columns[left]] += factor * entries[left]
