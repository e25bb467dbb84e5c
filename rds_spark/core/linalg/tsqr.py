"""TSQR, the tall-skinny QR of Demmel, Grigori, Hoemmen and Langou (2012)."""

from scipy.linalg import lapack

from rds_spark.core.arrays import Floats
from rds_spark.core.blocks import Matrix, squared_row_norms
from rds_spark.core.linalg.matrix_summary import TriangularSummary


class Tsqr(TriangularSummary):
    """The R of Z's Householder QR. Two merge into the R of one stacked on the other."""

    def __init__(self, width: int, *, centred: bool) -> None:
        super().__init__(width, centred=centred, takes_sparse=False)

    def r_factor(self) -> Floats:
        """Return the R of the centred [x, y]."""
        self._flush()
        self._require_range(squared_row_norms(self.upper.T))
        return self.upper[1:, 1:] if self.centred else stack(self.upper[1:, 1:], self.upper[:1, 1:])

    def _absorb(self, z: Matrix) -> None:
        self.upper = stack(self.upper, z, overwrite=True)

    def _shift(self, step: Floats) -> None:
        self.upper[0] += step * self.upper[0, 0]

    def _combine(self, other: "Tsqr") -> None:
        self.upper = stack(self.upper, other.upper, overwrite=True, triangular=True)


def stack(upper: Floats, rows: Floats, *, overwrite: bool = False, triangular: bool = False) -> Floats:
    """Return the R of the QR of a triangle with `rows` below it."""
    panel = min(len(upper), 8 if len(upper) < 256 else 32)
    return lapack.dtpqrt(len(rows) * triangular, panel, upper, rows, overwrite_a=overwrite)[0]
