"""Oblivious subspace embeddings: random matrices S of `size` rows and any width, with E[S'S] = I.

A sketch multiplies a table's rows by S, a projection its columns, and an eigensolver starts from S'.
"""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
from numpy import uint64 as u64

from rds_spark.core.arrays import Floats, Ints, Longs
from rds_spark.core.blocks import Matrix, csr_parts, dense, is_sparse
from rds_spark.core.buffers import frozen
from rds_spark.core.jit import kernel
from rds_spark.core.randomness import draw, normals, uniforms


@dataclass(frozen=True)
class Embedding(ABC):
    size: int
    key: u64
    nonzeros: int = 8
    """In each column, if it is sparse."""

    takes_sparse: ClassVar[bool] = False

    @property
    def block_size(self) -> int:
        """How many columns of S are applied at once."""
        return 256

    @abstractmethod
    def add(self, out: Floats, rows: Matrix, start: int) -> None:
        """Add ``S[:, start:start + len(rows)] @ rows`` to `out`.

        Unless the embedding `takes_sparse`, `start` must be a multiple of `block_size`.
        """

    def transposed(self, count: int) -> Floats:
        """Return the first `count` columns of S, as rows."""
        columns = np.empty((count, self.size))
        for start in range(0, count, self.block_size):
            length = min(self.block_size, count - start)
            part = np.zeros((self.size, length))
            self.add(part, np.eye(length), start)
            columns[start : start + length] = part.T
        return columns


class SparseSign(Embedding):
    """Kane and Nelson's block construction: each column has one random sign in each of `nonzeros` stripes."""

    takes_sparse = True

    def add(self, out: Floats, rows: Matrix, start: int) -> None:
        stripes = min(self.nonzeros, self.size)
        if is_sparse(rows):
            sources, offsets, columns, entries = _runs(rows)
            entries = frozen(entries.astype(out.dtype, copy=False))
            _scatter_entries(out, sources, offsets, columns, entries, self.key, start, stripes)
        else:
            _scatter_rows(out, frozen(rows.astype(out.dtype, copy=False)), self.key, start, stripes)


class Gaussian(Embedding):
    """Independent normal entries."""

    def add(self, out: Floats, rows: Matrix, start: int) -> None:
        for at in range(0, rows.shape[0], self.block_size):
            part = dense(rows[at : at + self.block_size])
            out += normals(self.key, start + at, len(part), self.size).T @ (part / math.sqrt(self.size))

    def transposed(self, count: int) -> Floats:
        return normals(self.key, 0, count, self.size) / math.sqrt(self.size)


class BlockSrht(Embedding):
    """An independent subsampled randomized Hadamard transform (SRHT) for each block of columns.

    Inputs are permuted as well as signed: neighbouring columns of a Hadamard matrix have few distinct rows.
    """

    @property
    def block_size(self) -> int:
        return 1 << max(self.size - 1, 255).bit_length()

    def add(self, out: Floats, rows: Matrix, start: int) -> None:
        for at in range(0, rows.shape[0], self.block_size):
            part = dense(rows[at : at + self.block_size])
            draws = uniforms(self.key, 4 * (start + at), 4 * self.block_size).reshape(4, -1)
            slots, chosen = np.argsort(draws[:2], axis=1, kind="stable")
            signs_in, signs_out = np.where(draws[2:, :, None] < 0.5, -1.0, 1.0)
            mixed = np.zeros((self.block_size, part.shape[1]))
            mixed[slots[: len(part)]] = part * signs_in[: len(part)]
            _hadamard(mixed)
            out += mixed[chosen[: self.size]] * (signs_out[: self.size] / math.sqrt(self.size))


EMBEDDINGS: dict[str, type[Embedding]] = {"sparse": SparseSign, "gaussian": Gaussian, "srht": BlockSrht}


def _runs(rows: Matrix) -> tuple[Longs, Longs, Ints, Floats]:
    """Return the row of each run of entries, and the runs as CSR. In a transposed block each entry is one."""
    if rows.format == "csr":
        return frozen(np.arange(rows.shape[0])), *csr_parts(rows)
    entries = rows.tocoo()
    parts = (
        entries.row.astype(np.int64),
        np.arange(entries.nnz + 1),
        entries.col.astype(np.int32),
        entries.data,
    )
    return tuple(map(frozen, parts))  # type: ignore[return-value]


@kernel(inline="always")
def _target(key: u64, source: int, stripe: int, stripes: int, size: int) -> tuple[int, float]:
    """Return the row and the value of the nonzero that column `source` of S has in a stripe."""
    word = draw(key, source * stripes + stripe)
    first, end = stripe * size // stripes, (stripe + 1) * size // stripes
    row = first + np.int64(((word >> u64(32)) * u64(end - first)) >> u64(32))
    return row, (1.0 - 2.0 * np.int64(word & u64(1))) / math.sqrt(stripes)  # type: ignore[return-value]


@kernel(fastmath={"contract"})
def _scatter_rows(out: Floats, rows: Floats, key: u64, start: int, stripes: int) -> None:
    for stripe in range(stripes):  # One stripe at a time stays in the cache.
        for source in range(len(rows)):
            target, value = _target(key, start + source, stripe, stripes, len(out))
            into, row, factor = out[target], rows[source], out.dtype.type(value)
            for column in range(len(row)):
                into[column] += factor * row[column]


@kernel
def _scatter_entries(
    out: Floats,
    sources: Longs,
    offsets: Longs,
    columns: Ints,
    entries: Floats,
    key: u64,
    start: int,
    stripes: int,
) -> None:
    """Visit the runs by their row of `out`, through a linked list for each, so that it is fetched once."""
    first, following = np.full(len(out), -1), np.empty(len(sources), np.int64)
    values = np.empty(len(sources), out.dtype)
    for stripe in range(stripes):
        for run in range(len(sources) - 1, -1, -1):
            target, values[run] = _target(key, start + sources[run], stripe, stripes, len(out))
            following[run], first[target] = first[target], run
        for target in range(stripe * len(out) // stripes, (stripe + 1) * len(out) // stripes):
            into, run = out[target], first[target]
            while run >= 0:
                value = values[run]
                for at in range(u64(offsets[run]), u64(offsets[run + 1])):
                    into[np.uint32(columns[at])] += value * entries[at]
                run = following[run]


@kernel
def _hadamard(rows: Floats) -> None:
    """The fast Walsh-Hadamard transform, in place and not normalized."""
    half = 1
    while half < len(rows):
        for first in range(0, len(rows), 2 * half):
            upper = rows[first : first + half].reshape(-1)
            lower = rows[first + half : first + 2 * half].reshape(-1)
            for at in range(len(upper)):
                upper[at], lower[at] = upper[at] + lower[at], upper[at] - lower[at]
        half *= 2
