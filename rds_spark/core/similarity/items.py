"""The items that are compared, sets or vectors in CSR layout, and their exact similarities."""

from collections.abc import Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy import uint64 as u64
from numpy.typing import NDArray

from rds_spark.core.arrays import Bytes, Floats, Longs
from rds_spark.core.buffers import Slices, frozen, offsets_of
from rds_spark.core.hashing import hash_slices
from rds_spark.core.intrinsics import copy_bytes
from rds_spark.core.jit import kernel
from rds_spark.core.sorting import sort_in_place

Arrays: TypeAlias = tuple[Longs, Longs, Floats]

NO_LONGS, _NO_WEIGHTS = frozen(np.empty(0, np.int64)), frozen(np.empty(0))


class Items(NamedTuple):
    """Row i is ``offsets[i]:offsets[i + 1]`` of `keys` (a set), of `weights` (a dense vector) or of both.

    `width` is the length of dense vectors, and otherwise 0. Comparisons need sorted, distinct keys.
    """

    offsets: Longs
    keys: Longs
    weights: Floats
    width: int = 0

    @classmethod
    def sets(cls, offsets: Longs, keys: Longs) -> "Items":
        return cls(offsets, keys, _NO_WEIGHTS)

    @classmethod
    def vectors(cls, matrix: Any) -> "Items":
        """Read a NumPy matrix, or a CSR matrix with sorted indices."""
        if isinstance(matrix, np.ndarray):
            rows, width = matrix.shape
            return cls(np.arange(rows + 1) * width, NO_LONGS, matrix.ravel(), width)
        return cls(matrix.indptr.astype(np.int64), matrix.indices.astype(np.int64), matrix.data)

    @classmethod
    def concatenate(cls, parts: Sequence["Items"]) -> "Items":
        if len({part.width for part in parts}) > 1:
            parts = [part.as_sparse() for part in parts]
        offsets = offsets_of(np.concatenate([part.sizes for part in parts]))
        keys = np.concatenate([part.keys for part in parts])
        return cls(offsets, keys, np.concatenate([part.weights for part in parts]), parts[0].width)

    @property
    def sizes(self) -> Longs:
        return np.diff(self.offsets)

    @property
    def nbytes(self) -> int:
        return self.offsets.nbytes + self.keys.nbytes + self.weights.nbytes

    @property
    def matrix(self) -> Floats:
        return self.weights.reshape(-1, self.width)

    @property
    def arrays(self) -> Arrays:
        """The form that kernels take."""
        return frozen(self.offsets), frozen(self.keys), frozen(self.weights)

    def as_sparse(self) -> "Items":
        if not self.width:
            return self
        rows, columns = np.nonzero(self.matrix)
        offsets = offsets_of(np.bincount(rows, minlength=len(self.offsets) - 1))
        return Items(offsets, columns, self.matrix[rows, columns])

    def take(self, rows: NDArray[Any]) -> "Items":
        starts = frozen(self.offsets[rows])
        offsets = offsets_of(self.offsets[rows + 1] - starts)

        def gathered(part: NDArray[Any]) -> NDArray[Any]:
            return _gather(frozen(part).view(np.uint8), starts, offsets) if len(part) else part

        keys, weights = gathered(self.keys).view(np.int64), gathered(self.weights).view(np.float64)
        return Items(offsets, keys, weights, self.width)

    def distinct(self) -> "Items":
        """Return the sets with their keys sorted, and each once."""
        return Items.sets(*_distinct(frozen(self.offsets), np.array(self.keys)))

    def digests(self) -> Longs:
        """Return a hash of each row, which equal rows share."""
        content = frozen(self.weights if self.width else self.keys).view(np.uint8)
        return hash_slices(*Slices.packed(content, 8 * self.offsets)).view(np.int64)


@kernel
def _gather(data: Bytes, starts: Longs, offsets: Longs) -> Bytes:
    taken = np.empty(8 * offsets[-1], np.uint8)
    for row in range(len(starts)):
        copy_bytes(taken, 8 * offsets[row], data, 8 * starts[row], 8 * (offsets[row + 1] - offsets[row]))
    return taken


@kernel
def _distinct(offsets: Longs, keys: Longs) -> tuple[Longs, Longs]:
    packed, count = np.zeros(len(offsets), np.int64), 0
    for row in range(len(offsets) - 1):
        own, previous = keys[offsets[row] : offsets[row + 1]], -1
        sort_in_place(own)
        for key in own:
            keys[count] = key
            count += key != previous
            previous = key
        packed[row + 1] = count
    return packed, keys[:count]


@kernel
def jaccard(keys: Longs, a: int, a_end: int, b: int, b_end: int) -> float:
    """Return the Jaccard similarity of two sorted runs of `keys`."""
    total, common = a_end - a + b_end - b, 0
    while a < a_end and b < b_end:
        left, right = keys[u64(a)], keys[u64(b)]
        common += left == right
        a += left <= right
        b += right <= left
    return common / (total - common)


@kernel(fastmath={"reassoc", "contract"})
def dense_distance(left: Floats, a: int, right: Floats, b: int, width: int) -> float:
    """Return the squared distance of the vectors that start at `a` and `b`."""
    total = 0.0
    for at in range(width):
        total += (left[u64(a + at)] - right[u64(b + at)]) ** 2
    return total


@kernel
def sparse_distance(left: Arrays, row: int, right: Arrays, other: int) -> float:
    """Return the squared distance of two sparse vectors."""
    a, a_end, b, b_end, total = left[0][row], left[0][row + 1], right[0][other], right[0][other + 1], 0.0
    while a < a_end or b < b_end:
        in_left = b == b_end or (a < a_end and left[1][a] <= right[1][b])
        in_right = a == a_end or (b < b_end and right[1][b] <= left[1][a])
        total += ((left[2][a] if in_left else 0.0) - (right[2][b] if in_right else 0.0)) ** 2
        a += in_left
        b += in_right
    return total
