"""A graph's degrees and, through a spanning forest, its connected components, in one pass."""

import functools
from typing import Any

import numpy as np

from rds_spark.core.arrays import Ints, Longs, Mask
from rds_spark.core.buffers import frozen
from rds_spark.core.graph.row_blocks import Entries, RowBlock, RowBlockMatrix
from rds_spark.core.intrinsics import signed
from rds_spark.core.jit import kernel
from rds_spark.core.union_find import find, roots
from rds_spark.errors import DataError

_MAX_DEGREE = 1e150  # so that squares of degrees are finite


class GraphStats:
    """A mergeable summary: a spanning forest of two forests spans both. `heaviest` gives a maximum one."""

    def __init__(self, size: int, heaviest: bool) -> None:
        self._heaviest, self.forest, self.edges = heaviest, Entries.joined([]), 0
        self.degrees, self.max_weights = (
            np.zeros(size),
            np.zeros(size),
        )
        self.neighbors = np.zeros(size, np.int32)

    @classmethod
    def of(cls, graph: RowBlockMatrix, *, heaviest: bool = False) -> "GraphStats":
        size = graph.size
        stats = graph.fold(lambda _: cls(size, heaviest), size=32 * size)
        if (degree := stats.degrees.max()) >= _MAX_DEGREE:
            raise DataError(f"The weights at one vertex add up to {degree:g}. Rescale them.")
        return stats

    def update(self, block: RowBlock) -> None:
        entries = block.entries()
        self.degrees[block.span], self.neighbors[block.span] = block.sums(), np.diff(block.offsets)
        self.max_weights[block.span] = block.reduced(np.maximum, empty=0)
        upper = entries.take(np.flatnonzero(entries.rows <= entries.columns))
        self.edges += len(upper.rows)
        self._grow(upper)

    def merge(self, other: "GraphStats") -> "GraphStats":
        self.degrees += other.degrees
        self.max_weights += other.max_weights
        self.neighbors += other.neighbors
        self.edges += other.edges
        self._grow(other.forest)
        return self

    @functools.cached_property
    def components(self) -> Longs:
        """Each vertex's component, numbered from the largest down."""
        return by_size(roots_of(self.forest, len(self.degrees)))

    @property
    def counts(self) -> dict[str, Any]:
        size = len(self.degrees)
        return {"vertices": size, "edges": self.edges, "components": size - len(self.forest.rows)}

    def _grow(self, more: Entries) -> None:
        edges = Entries.joined([self.forest, more])
        if self._heaviest:
            edges = edges.take(np.argsort(edges.weights, kind="stable")[::-1])
        self.forest = edges.take(kruskal(frozen(edges.rows), frozen(edges.columns), len(self.degrees)))


def roots_of(edges: Entries, size: int) -> Longs:
    """Return the least vertex of each vertex's component."""
    return roots(frozen(np.column_stack(edges[:2]).astype(np.int64)), size)


def by_size(labels: Longs) -> Longs:
    """Renumber groups from 0, the largest first."""
    return np.argsort(np.argsort(-np.bincount(labels), kind="stable"))[labels]


@kernel
def kruskal(heads: Ints, tails: Ints, size: int) -> Mask:
    """Return which edges, taken in order, close no cycle: a spanning forest, by union-find."""
    parents, joins = np.arange(size), np.empty(len(heads), np.bool_)
    for edge in range(len(heads)):
        a, b = find(parents, signed(heads[edge])), find(parents, signed(tails[edge]))
        parents[max(a, b)], joins[edge] = min(a, b), a != b
    return joins
