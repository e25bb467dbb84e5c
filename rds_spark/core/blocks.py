"""A block of rows, dense or sparse. SciPy is slow to import, so only sparse input loads it."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
import pyarrow as pa

from rds_spark.core.arrays import Floats, Ints, Longs
from rds_spark.core.buffers import frozen, validity, values

Matrix: TypeAlias = Any
"""A 2-D float64 array in either memory order, perhaps read-only, or a `scipy.sparse.csr_matrix`."""

EPSILON = float(np.finfo(np.float64).eps)


@dataclass(frozen=True)
class Block:
    """Usable rows: `x` is finite, `label` has no nulls, and `weights` are positive, or None for all ones."""

    x: Matrix
    label: pa.Array | None = None
    weights: Floats | None = None
    partner: Matrix = None
    """For a product, the same rows of a second matrix."""
    frequencies: Floats | None = None
    """How many times each row counts. `weights` are already multiplied by them."""
    keys: Longs | None = None
    """The hash of each row's level, with a column for each fixed effect or clustering."""

    def __len__(self) -> int:
        return self.x.shape[0]

    @property
    def y(self) -> Floats:
        """A numeric or boolean label, as floats."""
        return numbers(self.label)

    @property
    def observations(self) -> int:
        """The rows, each counted by its frequency."""
        return len(self) if self.frequencies is None else int(self.frequencies.sum())

    def pieces(self, rows: int) -> Iterator["Block"]:
        """Split into blocks of equal size, at most `rows`."""
        count = -(-len(self) // max(rows, 1))
        if count == 1:
            yield self
            return
        for piece in range(count):
            run = slice(piece * len(self) // count, (piece + 1) * len(self) // count)
            yield Block(*(None if part is None else part[run] for part in vars(self).values()))


def numbers(array: pa.Array) -> Floats:
    """Return a numeric or boolean column as floats. Doubles without nulls are not copied."""
    if array.type != pa.float64():
        array = array.cast(pa.float64(), safe=False)
    valid = validity(array)
    return values(array, np.float64) if valid is None else np.where(valid, values(array, np.float64), np.nan)


def csr(entries: Any, indices: Any, offsets: Any, width: int) -> Any:
    from scipy.sparse import csr_matrix

    return csr_matrix((entries, indices, offsets), shape=(len(offsets) - 1, width))


def is_sparse(x: Matrix) -> bool:
    return not isinstance(x, np.ndarray)


def dense(x: Matrix) -> Floats:
    return x.toarray() if is_sparse(x) else x


def squared_row_norms(x: Matrix) -> Floats:
    if is_sparse(x):
        return np.bincount(entry_rows(x), x.data**2, x.shape[0]).astype(np.float64, copy=False)
    return np.einsum("ij,ij->i", x, x)


def scale_rows(x: Matrix, factors: Floats) -> Matrix:
    """Return `x` with each row multiplied by its factor."""
    if is_sparse(x):
        return with_entries(x, x.data * np.repeat(factors, np.diff(x.indptr)))
    return x * factors[:, None]


def csr_parts(x: Matrix) -> tuple[Longs, Ints, Floats]:
    """Return a CSR matrix's offsets, columns and entries, in the one signature that kernels compile."""
    return frozen(x.indptr.astype(np.int64)), frozen(x.indices.astype(np.int32, copy=False)), frozen(x.data)


def entry_rows(x: Matrix) -> Longs:
    """Return the row of each stored entry of a CSR matrix."""
    return np.repeat(np.arange(x.shape[0]), np.diff(x.indptr))


def with_entries(x: Matrix, entries: Floats) -> Matrix:
    """Return a CSR matrix of the same pattern that holds other values."""
    return type(x)((entries, x.indices, x.indptr), shape=x.shape)


def affine(coefficients: Floats, intercept: Any, x: Matrix) -> Floats:
    return x @ coefficients.T + intercept
