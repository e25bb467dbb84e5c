"""Solving Laplacian systems by conjugate gradients, which a spanning forest preconditions and certifies."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rds_spark.core.arrays import Floats, Ints
from rds_spark.core.blocks import squared_row_norms
from rds_spark.core.buffers import frozen
from rds_spark.core.graph.bands import Passes, multiply
from rds_spark.core.graph.survey import Survey
from rds_spark.core.jit import kernel
from rds_spark.errors import LimitError

_MOST_RESTARTS = 5


class Forest:
    """The survey's spanning forest, rooted. `order` has parents before children; a root's parent is -1."""

    def __init__(self, survey: Survey) -> None:
        from scipy.sparse import coo_matrix, csgraph

        size, (heads, tails, weights) = len(survey.degrees), survey.forest
        # The rounding errors of a whole tree flow to its root, so that must not hang on by a light edge.
        by_degree = np.argsort(survey.degrees, kind="stable")[::-1]
        roots = by_degree[np.unique(survey.roots[by_degree], return_index=True)[1]]
        ends = np.append(heads, roots), np.append(tails, np.full(len(roots), size))  # all under one more root
        tree = coo_matrix((np.ones(size), ends), shape=(size + 1, size + 1)).tocsr()
        order, parents = csgraph.breadth_first_order(tree, size, directed=False)
        self.order, self.parents = frozen(order[1:]), frozen(np.where(parents == size, -1, parents)[:size])
        self.weights = np.zeros(size)  # of the edge to the parent
        self.weights[np.where(self.parents[heads] == tails, heads, tails)] = weights
        within = np.bincount(heads, weights, size) + np.bincount(tails, weights, size)
        excess = survey.degrees - within
        excess[excess < 1e-12 * survey.degrees] = 0
        self._inverse_pivots = _inverse_pivots(self.order, self.parents, self.weights, excess)
        self._resistances = np.divide(1, self.weights, out=np.zeros(size), where=self.weights > 0)

    def subtree_sums(self, values: NDArray[Any]) -> NDArray[Any]:
        """Return for each vertex the sum of the rows at it and below."""
        return _subtree_sums(self.order, self.parents, values.copy())

    def energy(self, currents: Floats) -> float:
        """Return the columns' mean energy when led through the forest. By Thomson, it is at least r'L^+r."""
        return float(squared_row_norms(self.subtree_sums(currents)) @ self._resistances) / currents.shape[1]

    def precondition(self, currents: Floats) -> Floats:
        """Solve with the degrees less the forest's edges: exact on a tree, like Jacobi on a dense graph."""
        return _eliminate(self.order, self.parents, self.weights, self._inverse_pivots, currents.copy())


def potentials(
    graph: Passes, degrees: Floats, forest: Forest, currents: Floats, error: float, limit: int
) -> tuple[Floats, float]:
    """Solve L z = `currents`. Return z, and a bound below `error` on its errors' root mean square energy."""

    def laplacian(vectors: Floats) -> Floats:
        if graph.passes >= limit:
            raise LimitError(
                f"The Laplacian solves are not done after {limit:,} passes, as on a large mesh or road map. "
                "Raise max_passes."
            )
        return degrees[:, None] * vectors - multiply(graph, vectors)

    solution, residual = np.zeros(currents.shape), currents.copy()
    for _ in range(_MOST_RESTARTS):
        direction, before = np.zeros(currents.shape), np.zeros(currents.shape[1])
        while (reached := math.sqrt(forest.energy(residual))) > error:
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
        residual = currents - laplacian(solution)  # The running one drifts with rounding.
        if (reached := math.sqrt(forest.energy(residual))) <= error:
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
    """Eliminate from the leaves up. What a pivot has beyond its edge is tracked, so nothing cancels."""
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
