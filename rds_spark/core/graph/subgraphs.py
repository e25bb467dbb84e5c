"""One-pass computations on vertex subsets: induced components, seeded watershed, random-walk retention."""

import numpy as np

from rds_spark.core.arrays import Floats, Longs, Mask
from rds_spark.core.buffers import frozen, run_sums
from rds_spark.core.graph.row_blocks import Entries, RowBlock, RowBlockMatrix
from rds_spark.core.graph.stats import kruskal, roots_of


def induced_components(graph: RowBlockMatrix, is_chosen: Mask) -> Longs:
    """Return the least vertex of each vertex's component, in the subgraph that the chosen ones induce."""
    forest = graph.fold(lambda _: _InducedForest(is_chosen), size=16 * graph.size)
    return roots_of(forest.edges, graph.size)


def nearest_seeds(graph: RowBlockMatrix, is_seed: Mask) -> Longs:
    """Return the seed to which each vertex has the widest path, or the vertex itself if it has none.

    The paths are those of a maximum spanning forest with one seed in each tree: a watershed cut.
    """
    forest = graph.fold(lambda _: _SeededForest(is_seed), size=16 * graph.size)
    trees, seeds = roots_of(forest.edges, graph.size), np.full(graph.size, -1)
    seeds[trees[is_seed]] = np.flatnonzero(is_seed)
    return np.where(seeds[trees] < 0, np.arange(graph.size), seeds[trees])


def retention(graph: RowBlockMatrix, labels: Longs) -> Floats:
    """Return for each vertex the probability that one step of a random walk keeps its label."""
    return np.concatenate(graph.gather(_retention, labels.astype(np.int32), size=8 * graph.size))


def _retention(block: RowBlock, labels: Longs) -> Floats:
    stays = np.repeat(labels[block.span], np.diff(block.offsets)) == labels.take(block.columns)
    within, degrees = run_sums(block.weights * stays, block.offsets, np.float64), block.sums()
    return np.divide(within, degrees, out=np.ones(len(degrees)), where=degrees > 0)


class _InducedForest:
    """A mergeable spanning forest of the edges whose ends are both chosen."""

    def __init__(self, is_chosen: Mask) -> None:
        self.is_chosen, self.edges = is_chosen, Entries.joined([])

    def update(self, block: RowBlock) -> None:
        edges = block.edges()
        self._grow(edges.take(self.is_chosen[edges.rows] & self.is_chosen[edges.columns]))

    def merge(self, other: "_InducedForest") -> "_InducedForest":
        self._grow(other.edges)
        return self

    def _grow(self, more: Entries) -> None:
        edges = Entries.joined([self.edges, more])
        self.edges = edges.take(kruskal(frozen(edges.rows), frozen(edges.columns), len(self.is_chosen)))


class _SeededForest(_InducedForest):
    def update(self, block: RowBlock) -> None:
        edges = block.edges()
        self._grow(edges.take(~(self.is_chosen[edges.rows] & self.is_chosen[edges.columns])))

    def _grow(self, more: Entries) -> None:
        """Kruskal's algorithm with the seeds contracted. Ties go by vertex, so the merge order is moot."""
        edges, size = Entries.joined([self.edges, more]), len(self.is_chosen)
        edges = edges.take(np.lexsort(edges)[::-1])
        heads, tails = (frozen(np.where(self.is_chosen[it], np.int32(size), it)) for it in edges[:2])
        self.edges = edges.take(kruskal(heads, tails, size + 1))
