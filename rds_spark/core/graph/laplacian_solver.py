"""Preconditioned conjugate gradients for L z = y. A spanning forest preconditions, and bounds the error."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rds_spark.core.arrays import Floats, Ints
from rds_spark.core.blocks import squared_row_norms
from rds_spark.core.buffers import frozen
from rds_spark.core.graph.row_blocks import RowBlockMatrix, multiply
from rds_spark.core.graph.stats import GraphStats, roots_of
from rds_spark.core.jit import kernel
from rds_spark.errors import LimitError

_MAX_RESTARTS = 5


class ForestPreconditioner:
    """A rooted spanning forest. `order` has parents before children; a root's parent is -1."""

    def __init__(self, stats: GraphStats) -> None:
        from scipy.sparse import coo_matrix, csgraph

        size, (heads, tails, weights) = len(stats.degrees), stats.forest
        # A tree's rounding errors add up at its root, so that is its vertex of largest degree.
        by_degree = np.argsort(stats.degrees, kind="stable")[::-1]
        roots = by_degree[np.unique(roots_of(stats.forest, size)[by_degree], return_index=True)[1]]
        ends = np.append(heads, roots), np.append(tails, np.full(len(roots), size))  # all under one more root
        tree = coo_matrix((np.ones(size), ends), shape=(size + 1, size + 1)).tocsr()
        order, parents = csgraph.breadth_first_order(tree, size, directed=False)
        self.order, self.parents = frozen(order[1:]), frozen(np.where(parents == size, -1, parents)[:size])
        self.degrees, self.weights = stats.degrees, np.zeros(size)  # of the edge to the parent
        self.weights[np.where(self.parents[heads] == tails, heads, tails)] = weights
        within = np.bincount(heads, weights, size) + np.bincount(tails, weights, size)
        excess = stats.degrees - within
        excess[excess < 1e-12 * stats.degrees] = 0
        self._inverse_pivots = _inverse_pivots(self.order, self.parents, self.weights, excess)
        self._resistances = np.divide(1, self.weights, out=np.zeros(size), where=self.weights > 0)

    def subtree_sums(self, values: NDArray[Any]) -> NDArray[Any]:
        """Return for each vertex the sum of the rows at it and below."""
        return _subtree_sums(self.order, self.parents, values.copy())

    def energy(self, currents: Floats) -> float:
        """Return the columns' mean energy as flows on the forest: at least r'L^+r, by Thomson's principle."""
        return float(squared_row_norms(self.subtree_sums(currents)) @ self._resistances) / currents.shape[1]

    def precondition(self, currents: Floats) -> Floats:
        """Solve (D - A_forest) z = `currents`: exact on a tree, and like Jacobi on a dense graph."""
        return _eliminate(self.order, self.parents, self.weights, self._inverse_pivots, currents.copy())


def solve_laplacian(
    graph: RowBlockMatrix, forest: ForestPreconditioner, currents: Floats, error: float, limit: int
) -> tuple[Floats, float]:
    """Return z with L z = `currents`, and a bound on the RMS of its columns' errors in the energy norm.

    The bound is within `error`, unless the graph has had `limit` passes.
    """

    def laplacian(vectors: Floats) -> Floats:
        return forest.degrees[:, None] * vectors - multiply(graph, vectors)

    solution, residual = np.zeros(currents.shape), currents.copy()
    for _ in range(_MAX_RESTARTS):
        direction, before = np.zeros(currents.shape), np.zeros(currents.shape[1])
        while (reached := math.sqrt(forest.energy(residual))) > error and graph.passes + 1 < limit:
            graph.report(f"error {reached:.0e}")
            step = forest.precondition(residual)
            product = _dots(residual, step)
            direction *= _ratio(product, before)
            direction += step
            image, before = laplacian(direction), product
            length = _ratio(product, _dots(direction, image))
            if not length.any():
                break
            solution += length * direction
            residual -= length * image
        if graph.passes < limit:
            residual = currents - laplacian(solution)  # The recursive residual drifts with rounding.
        if (reached := math.sqrt(forest.energy(residual))) <= error or graph.passes + 1 >= limit:
            return solution, reached
    raise LimitError(
        "The weights span too many powers of ten for a Laplacian solve. Drop the lightest edges."
    )


def _dots(left: Floats, right: Floats) -> Floats:
    return np.einsum("ij,ij->j", left, right)


def _ratio(above: Floats, below: Floats) -> Floats:
    return np.divide(above, below, out=np.zeros(len(above)), where=below > 0)


@kernel
def _subtree_sums(order: Ints, parents: Ints, values: NDArray[Any]) -> NDArray[Any]:
    for vertex in order[::-1]:
        if parents[vertex] >= 0:
            into, own = values[parents[vertex]], values[vertex]
            for place in range(len(own)):
                into[place] += own[place]
    return values


@kernel
def _inverse_pivots(order: Ints, parents: Ints, weights: Floats, excess: Floats) -> Floats:
    """LDL' from the leaves up. Each pivot is kept as its edge's weight plus an excess, so nothing cancels."""
    inverses = np.zeros(len(order))
    for vertex in order[::-1]:
        if weights[vertex] + excess[vertex] > 0:  # else the root of a tree, which is grounded
            inverses[vertex] = 1 / (weights[vertex] + excess[vertex])
        if parents[vertex] >= 0:
            excess[parents[vertex]] += weights[vertex] * inverses[vertex] * excess[vertex]
    return inverses


@kernel
def _eliminate(order: Ints, parents: Ints, weights: Floats, inverses: Floats, values: Floats) -> Floats:
    for vertex in order[::-1]:
        into, own, share = values[parents[vertex]], values[vertex], weights[vertex] * inverses[vertex]
        for place in range(len(own)):
            into[place] += share * own[place]
    for vertex in order:
        above, own = values[parents[vertex]], values[vertex]
        for place in range(len(own)):
            own[place] = (own[place] + weights[vertex] * above[place]) * inverses[vertex]
    return values
