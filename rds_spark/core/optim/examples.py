"""Labelled rows as floats, and the two products of a linear model with them: X w and X' s."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from rds_spark.core.arrays import Floats
from rds_spark.core.blocks import Matrix, is_sparse
from rds_spark.core.buffers import frozen
from rds_spark.core.jit import kernel

_SMALL_PRODUCT = 800_000  # multiplications
_LEAST_RUN = 32


class Examples(NamedTuple):
    x: Matrix
    y: Floats
    weights: Floats

    def take(self, rows: Any) -> "Examples":
        return Examples(self.x[rows], self.y[rows], self.weights[rows])


def stack(matrices: Sequence[Matrix]) -> Matrix:
    """Put rows below one another. The result is sparse if any of them are."""
    if len(matrices) == 1:
        return matrices[0]
    if not any(map(is_sparse, matrices)):
        return np.concatenate(matrices)
    from scipy import sparse

    return sparse.vstack([sparse.csr_matrix(matrix) for matrix in matrices], format="csr")


def margins_of(x: Matrix, models: Floats) -> Floats:
    """Return the margins for each column of `models`, whose last row holds the intercepts."""
    if is_sparse(x):
        margins = np.ascontiguousarray(x @ models[:-1])
    else:
        margins = np.empty((len(x), models.shape[1]))
        for run in _runs(x, models.shape[1]):
            np.matmul(x[run], models[:-1], out=margins[run])
    margins += models[-1]
    return margins


def add_gradients(gradients: Floats, x: Matrix, slopes: Floats) -> None:
    """Add [x, 1]' slopes to `gradients`. For sparse rows this takes O(nnz)."""
    if is_sparse(x):
        _scatter(frozen(x.indptr), frozen(x.indices), frozen(x.data), frozen(slopes), gradients)
    else:
        total: Any = sum(slopes[run].T @ x[run] for run in _runs(x, slopes.shape[1]))
        gradients[:-1] += total.T
    gradients[-1] += np.ones(len(slopes)) @ slopes


def _runs(x: Floats, models: int) -> list[slice]:
    """Cut the rows for a product with a few models: BLAS does small ones without first copying `x`."""
    rows = _SMALL_PRODUCT // max(x.shape[1] * models, 1)
    rows = rows if models > 1 and rows >= _LEAST_RUN else max(len(x), 1)
    return [slice(first, first + rows) for first in range(0, max(len(x), 1), rows)]


@kernel
def _scatter(offsets: Any, indices: Any, entries: Floats, slopes: Floats, gradients: Floats) -> None:
    for row in range(len(offsets) - 1):
        for model in range(slopes.shape[1]):
            slope = slopes[row, model]
            if slope != 0:
                for at in range(np.uint64(offsets[row]), np.uint64(offsets[row + 1])):
                    gradients[np.uint64(indices[at]), model] += slope * entries[at]
