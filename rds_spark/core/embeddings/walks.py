"""Random walks that sample the co-occurrence matrix of DeepWalk, sum_r D P^r."""

from typing import Any, NamedTuple

import numpy as np
from numpy import uint64 as u64
from numpy.typing import NDArray

from rds_spark.core.arrays import Floats, Ints, Longs
from rds_spark.core.buffers import frozen, offsets_of
from rds_spark.core.graph.row_blocks import Entries, RowBlock
from rds_spark.core.jit import kernel
from rds_spark.core.randomness import draw


class Walks(NamedTuple):
    """Each has a row of the vertices that it has visited, a weight, and a number that fixes its draws."""

    paths: Ints
    weights: NDArray[np.float32]
    numbers: Longs

    @classmethod
    def starting(cls, block: RowBlock, per_vertex: int, mean_degree: float) -> "Walks":
        """Start half of the walks uniformly and half by degree, with importance weights for all by degree."""
        degrees = block.sums() / mean_degree
        counts = np.ceil(per_vertex * (1 + degrees) / 2 * (degrees > 0)).astype(np.int64)
        rows = np.repeat(np.arange(len(counts)), counts)
        numbers = (rows + block.first) << 32 | np.arange(len(rows)) - offsets_of(counts)[rows]
        weights = np.maximum(degrees[rows] / counts[rows], 1e-30).astype(np.float32)
        return cls((rows + block.first).astype(np.int32)[:, None], weights, numbers)

    @property
    def nbytes(self) -> int:
        return sum(part.nbytes for part in self)

    def take(self, chosen: Any) -> "Walks":
        return Walks(*(part[chosen] for part in self))

    def advanced(self, steps: RowBlock, key: u64) -> "Walks":
        """Take one step from vertices of the block, which `transitions` made."""
        here, key = frozen(self.paths[:, -1] - steps.first), u64(draw(key, self.paths.shape[1]))
        following = _step(*steps.parts, here, frozen(self.numbers), key)
        return self._replace(paths=np.column_stack([self.paths, following]))

    def visits(self) -> Entries:
        """Pair each start with each later vertex, both ways. The mean is proportional to sum_r D P^r."""
        steps = self.paths.shape[1] - 1
        starts, later = np.repeat(self.paths[:, 0], steps), self.paths[:, 1:].ravel()
        return Entries(
            starts, later, np.repeat(self.weights, steps) * (1 + (starts == later)).astype(np.float32)
        ).mirrored()


def transitions(block: RowBlock) -> RowBlock:
    """Return the block with cumulative weights, for inverse-CDF sampling. Sorted rows make walks repeat."""
    rows, columns, weights = block.entries()
    order = np.argsort(rows.astype(np.int64) << 32 | columns)
    running = _running_sums(frozen(block.offsets), weights[order].astype(np.float64))
    return RowBlock(block.first, block.offsets, columns[order], running)


@kernel
def _running_sums(offsets: Longs, weights: Floats) -> Floats:
    for row in range(len(offsets) - 1):
        for at in range(offsets[row] + 1, offsets[row + 1]):
            weights[at] += weights[at - 1]
    return weights


@kernel
def _step(offsets: Longs, columns: Ints, running: Floats, here: Ints, numbers: Longs, key: u64) -> Ints:
    following = np.empty(len(here), np.int32)
    for walk in range(len(here)):
        low, high = offsets[here[walk]], offsets[here[walk] + 1] - 1
        mark = np.int64(draw(key, numbers[walk]) >> u64(11)) * 2.0**-53 * running[high]
        while low < high:
            middle = (low + high) // 2
            low, high = (middle + 1, high) if running[middle] <= mark else (low, middle)
        following[walk] = columns[low]
    return following
