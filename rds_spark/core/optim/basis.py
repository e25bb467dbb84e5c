"""A change of basis for nearly collinear columns, by column-pivoted QR.

Two columns that nearly agree, such as the start and the end of a call in seconds since 1970, differ by less
than the rounding of their Gram matrix. So the Hessian is summed over their residuals instead.
"""

from dataclasses import dataclass

import numpy as np
import scipy  # its submodules load on first use, and a worker needs none here
from numpy.typing import NDArray

from rds_spark.core.arrays import Floats
from rds_spark.core.blocks import EPSILON, Matrix, csr, is_sparse
from rds_spark.core.optim.robust_moments import ROBUST_ROWS, dense_columns, strided_rows

_WEAK = 1e-4  # of a column's spread: a smaller residual loses half of its digits in a Gram matrix


@dataclass(frozen=True, eq=False)
class ResidualBasis:
    """Replaces each `weak` column by its residual after regression on the others, at unit variance."""

    columns: NDArray[np.intp]
    weak: NDArray[np.intp]
    centre: Floats
    forward: Floats  # the new weak columns, from the centred `columns`
    backward: Floats  # the old weak columns, from the new `columns`

    def residuals(self, x: Matrix) -> Floats:
        """Return the new weak columns."""
        if is_sparse(x):
            return np.asarray(x[:, self.columns] @ self.forward - self.centre @ self.forward)
        return np.asarray((x[:, self.columns] - self.centre) @ self.forward)

    def apply(self, x: Matrix) -> Matrix:
        residuals = self.residuals(x)
        if not is_sparse(x):
            x = x.copy()
            x[:, self.weak] = residuals
            return x
        (rows, width), count = x.shape, len(self.weak)
        others = csr(x.data * ~np.isin(x.indices, self.weak), x.indices, x.indptr, width)
        return others + csr(residuals.ravel(), np.tile(self.weak, rows), np.arange(rows + 1) * count, width)

    def restore(self, root: Floats, outputs: int) -> Floats:
        """Given R whose R'R is the Hessian in the new columns, return that for the old ones."""
        old = root.reshape(len(root), -1, outputs).copy()
        old[:, self.weak] = (old[:, self.columns].swapaxes(1, 2) @ self.backward).swapaxes(1, 2)
        return old.reshape(root.shape)


def find_basis(sample: Matrix, centre: Floats, magnitude: Floats, *, intercept: bool) -> ResidualBasis | None:
    """Return a basis for the columns that are mostly nonzero, from a sample."""
    columns = dense_columns(sample)
    if not 2 <= len(columns) <= sample.shape[0] / 2:
        return None
    values = strided_rows(sample, 2 * len(columns) + ROBUST_ROWS, columns)
    if intercept:  # Rows outside the sample move `centre`, which would make equal columns differ.
        values = values - values.mean(axis=0)
    return basis_of(values / len(values) ** 0.5, columns, centre, magnitude)


def basis_of(
    root: Floats, columns: NDArray[np.intp], centre: Floats, magnitude: Floats
) -> ResidualBasis | None:
    """Return a basis if some `columns` are nearly, but not exactly, combinations of others, by pivoted QR.

    root' root is their covariance. `magnitude` is the size of each column's values as they are stored, which
    sets their rounding error.
    """
    spreads = np.linalg.norm(root, axis=0)
    is_constant = spreads <= 100 * EPSILON * magnitude[columns]
    spreads[is_constant] = 1.0
    r, order = scipy.linalg.qr(root * ~is_constant / spreads, mode="r", pivoting=True)
    residuals = np.abs(np.diag(r))
    strong = int((residuals > _WEAK).sum())
    noise = 100 * EPSILON * max(float((magnitude[columns] / spreads)[~is_constant].max(initial=0)), 1.0)
    rank = int((residuals > noise).sum())
    if rank <= strong:
        return None
    columns, spreads, r = columns[order[:rank]], spreads[order[:rank]], r[:rank, :rank]
    explained = scipy.linalg.solve_triangular(r[:strong, :strong], r[:strong, strong:])
    backward = np.vstack([explained / spreads[:strong, None], r[strong:, strong:]]) * spreads[strong:]
    forward = scipy.linalg.solve_triangular(r, np.eye(rank)[:, strong:]) / spreads[:, None]
    return ResidualBasis(columns, columns[strong:], centre[columns], forward, backward)
