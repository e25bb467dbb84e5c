"""One pass that learns a graph's degrees, and its components through a spanning forest."""

import functools
from typing import Any

import numpy as np

from rds_spark.core.arrays import Ints, Longs, Mask
from rds_spark.core.buffers import frozen
from rds_spark.core.graph.bands import Band, Entries, Passes
from rds_spark.core.intrinsics import signed
from rds_spark.core.jit import kernel
from rds_spark.core.union_find import find, roots
from rds_spark.errors import DataError

_LARGEST_DEGREE = 1e150  # so that squares of degrees are finite


class Survey:
    """A forest of two forests spans what both span, so they merge. With `heaviest` it has the most weight."""

    def __init__(self, size: int, heaviest: bool) -> None:
        self._heaviest, self.forest, self.edges = heaviest, Entries.joined([]), 0
        self.degrees, self.peaks = np.zeros(size), np.zeros(size)  # the sum and the largest of the weights
        self.neighbors = np.zeros(size, np.int32)

    @classmethod
    def of(cls, graph: Passes, *, heaviest: bool = False) -> "Survey":
        size = graph.size
        survey = graph.fold(lambda _: cls(size, heaviest), size=32 * size)
        if (degree := survey.degrees.max()) >= _LARGEST_DEGREE:
            raise DataError(f"The weights at one vertex add up to {degree:g}. Rescale them.")
        return survey

    def update(self, band: Band) -> None:
        entries, counts = band.entries(), np.diff(band.offsets)
        self.degrees[band.span], self.neighbors[band.span] = band.sums(), counts
        self.peaks[band.span][counts > 0] = np.maximum.reduceat(band.weights, band.offsets[:-1][counts > 0])
        upper = entries.take(np.flatnonzero(entries.rows <= entries.columns))
        self.edges += len(upper.rows)
        self._grow(upper)

    def merge(self, other: "Survey") -> "Survey":
        self.degrees += other.degrees
        self.peaks += other.peaks
        self.neighbors += other.neighbors
        self.edges += other.edges
        self._grow(other.forest)
        return self

    @functools.cached_property
    def roots(self) -> Longs:
        """The least vertex of each vertex's component."""
        return roots_of(self.forest, len(self.degrees))

    @functools.cached_property
    def components(self) -> Longs:
        """Each vertex's component, numbered from the largest down."""
        return by_size(self.roots)

    @property
    def counts(self) -> dict[str, Any]:
        size = len(self.degrees)
        return {"vertices": size, "edges": self.edges, "components": size - len(self.forest.rows)}

    def _grow(self, more: Entries) -> None:
        """Kruskal's algorithm."""
        edges = Entries.joined([self.forest, more])
        if self._heaviest:
            edges = edges.take(np.argsort(edges.weights, kind="stable")[::-1])
        self.forest = edges.take(joining(frozen(edges.rows), frozen(edges.columns), len(self.degrees)))


def roots_of(edges: Entries, size: int) -> Longs:
    """Return the least vertex of each vertex's component."""
    return roots(frozen(np.column_stack(edges[:2]).astype(np.int64)), size)


def by_size(labels: Longs) -> Longs:
    """Renumber groups from 0, the largest first."""
    return np.argsort(np.argsort(-np.bincount(labels), kind="stable"))[labels]


@kernel
def joining(heads: Ints, tails: Ints, size: int) -> Mask:
    """Return which edges, taken in order, close no cycle."""
    parents, joins = np.arange(size), np.empty(len(heads), np.bool_)
    for edge in range(len(heads)):
        a, b = find(parents, signed(heads[edge])), find(parents, signed(tails[edge]))
        parents[max(a, b)], joins[edge] = min(a, b), a != b
    return joins
