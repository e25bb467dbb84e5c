"""Columns that moments and a Gram matrix describe badly.

A few wild values put a column's mean and variance far from the bulk of its rows. Two columns that nearly
agree, such as the start and the end of a call in seconds since 1970, differ by less than the rounding of
their Gram matrix.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from rds_spark.core.arrays import Floats
from rds_spark.core.blocks import EPSILON, Matrix, csr, dense, is_sparse
from rds_spark.core.features.moments import Moments

WILD = 30  # a standard deviation this many times the spread of the bulk is the work of outliers
_WEAK = 1e-4  # of a column's spread: a rest that is smaller loses half of its digits in a Gram matrix
_BULK_ROWS = 200


def robust_moments(moments: Moments, sample: Matrix | None) -> tuple[Floats, Floats, Floats]:
    """Return each column's mean, variance and extent. For a wild column, the first two are those of its bulk
    and the extent is about how far its outliers lie. For the others it is zero."""
    mean, variance = moments.mean, moments.variance
    if sample is None:
        return mean, variance, np.zeros(len(mean))
    middle, spread = _bulk(sample)
    is_wild = (spread > 0) & (variance > (WILD * spread) ** 2)
    extent = np.sqrt(variance) * (is_wild * moments.rows**0.5)
    return np.where(is_wild, middle, mean), np.where(is_wild, spread**2, variance), extent


def _bulk(sample: Matrix) -> tuple[Floats, Floats]:
    """Return a middle and a spread of each column that outliers hardly move.

    They are the median, and the distance from it that takes in nine rows in ten. For a column that is mostly
    zero, they are zero and the geometric mean of the other sizes.
    """
    common, middle = _common_columns(sample), np.zeros(sample.shape[1])
    if is_sparse(sample):
        columns, sizes = sample.indices[sample.data != 0], sample.data[sample.data != 0]
    else:
        rare = np.setdiff1d(np.arange(len(middle)), common)
        rows, places = sample[:, rare].nonzero()
        columns, sizes = rare[places], sample[rows, rare[places]]
    counts = np.bincount(columns, minlength=len(middle))
    spread, seen = np.zeros(len(middle)), np.flatnonzero(counts)
    spread[seen] = np.exp(np.bincount(columns, np.log(np.abs(sizes)))[seen] / counts[seen])
    values = _some_rows(sample, _BULK_ROWS, common)
    middle[common] = np.median(values, axis=0)
    spread[common] = np.sort(np.abs(values - middle[common]), axis=0)[9 * (len(values) - 1) // 10]
    return middle, spread


def _common_columns(sample: Matrix) -> NDArray[np.intp]:
    """Return the columns that are not zero in most rows."""
    if is_sparse(sample):
        counts = np.bincount(sample.indices[sample.data != 0], minlength=sample.shape[1])
    else:
        counts = np.count_nonzero(sample, axis=0)
    return np.flatnonzero(2 * counts > sample.shape[0])


def _some_rows(sample: Matrix, least: int, columns: NDArray[np.intp]) -> Floats:
    return dense(sample[:: max(sample.shape[0] // least, 1)][:, columns])


@dataclass(frozen=True, eq=False)
class ResidualBasis:
    """Replaces each `weak` column by what the others leave unexplained, scaled up."""

    columns: NDArray[np.intp]
    weak: NDArray[np.intp]
    centre: Floats
    forward: Floats  # the new weak columns, from the centred `columns`
    backward: Floats  # the old weak columns, from the new `columns`

    def rests(self, x: Matrix) -> Floats:
        """Return the new weak columns."""
        if is_sparse(x):
            return np.asarray(x[:, self.columns] @ self.forward - self.centre @ self.forward)
        return np.asarray((x[:, self.columns] - self.centre) @ self.forward)

    def apply(self, x: Matrix) -> Matrix:
        rests = self.rests(x)
        if not is_sparse(x):
            x = x.copy()
            x[:, self.weak] = rests
            return x
        (rows, width), count = x.shape, len(self.weak)
        others = csr(x.data * ~np.isin(x.indices, self.weak), x.indices, x.indptr, width)
        return others + csr(rests.ravel(), np.tile(self.weak, rows), np.arange(rows + 1) * count, width)

    def restore(self, root: Floats, outputs: int) -> Floats:
        """Given R whose R'R is the Hessian in the new columns, return that for the old ones."""
        old = root.reshape(len(root), -1, outputs).copy()
        old[:, self.weak] = (old[:, self.columns].swapaxes(1, 2) @ self.backward).swapaxes(1, 2)
        return old.reshape(root.shape)


def find_basis(sample: Matrix, centre: Floats, magnitude: Floats, *, intercept: bool) -> ResidualBasis | None:
    """Return the basis that a few rows show for the columns that are mostly nonzero."""
    columns = _common_columns(sample)
    if not 2 <= len(columns) <= sample.shape[0] / 2:
        return None
    values = _some_rows(sample, 2 * len(columns) + _BULK_ROWS, columns)
    if intercept:  # Rows outside the sample move `centre`, which would make equal columns differ.
        values = values - values.mean(axis=0)
    return basis_of(values / len(values) ** 0.5, columns, centre, magnitude)


def basis_of(
    root: Floats, columns: NDArray[np.intp], centre: Floats, magnitude: Floats
) -> ResidualBasis | None:
    """Return a basis if some `columns` are nearly, but not exactly, combinations of others, by pivoted QR.

    root' root is their covariance. `magnitude` is the size of each column's values as they are stored, which
    tells their rounding.
    """
    from scipy import linalg

    spreads = np.linalg.norm(root, axis=0)
    is_constant = spreads <= 100 * EPSILON * magnitude[columns]
    spreads[is_constant] = 1.0
    triangle, order = linalg.qr(root * ~is_constant / spreads, mode="r", pivoting=True)
    rests = np.abs(np.diag(triangle))
    strong = int((rests > _WEAK).sum())
    noise = 100 * EPSILON * max(float((magnitude[columns] / spreads)[~is_constant].max(initial=0)), 1.0)
    rank = int((rests > noise).sum())
    if rank <= strong:
        return None
    columns, spreads, triangle = columns[order[:rank]], spreads[order[:rank]], triangle[:rank, :rank]
    explained = linalg.solve_triangular(triangle[:strong, :strong], triangle[:strong, strong:])
    backward = np.vstack([explained / spreads[:strong, None], triangle[strong:, strong:]]) * spreads[strong:]
    forward = linalg.solve_triangular(triangle, np.eye(rank)[:, strong:]) / spreads[:, None]
    return ResidualBasis(columns, columns[strong:], centre[columns], forward, backward)
