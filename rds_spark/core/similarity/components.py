"""Connected components: by union-find in one task, or by large-star and small-star steps in many.

The steps are those of Kiveris, Lattanzi, Mirrokni, Rastogi and Vassilvitskii (2014). Each keeps the
components and adds no edge. Alternated, they converge to stars: every node joined to the least of its
component.
"""

import numpy as np

from rds_spark.core.arrays import Longs
from rds_spark.core.buffers import frozen
from rds_spark.core.codes import factorize, run_starts
from rds_spark.core.union_find import roots


def labels(edges: Longs) -> Longs:
    """Return (node, least node of its component) for each node that has an edge."""
    nodes, codes = factorize(edges.ravel())
    return np.column_stack([nodes, nodes[roots(frozen(codes.astype(np.int64).reshape(-1, 2)), len(nodes))]])


def both_ways(edges: Longs) -> Longs:
    return np.concatenate([edges, edges[:, ::-1]])


def large_star(edges: Longs) -> tuple[Longs, int]:
    """Join each node's larger neighbours to the least of its neighbourhood. It needs all its edges.

    Returns edges with the larger end first, and how many edges show that these are not stars yet.
    """
    nodes, neighbors, least, is_first = _neighborhoods(edges)
    is_larger = neighbors > nodes
    unsettled = int((~is_first & (least < nodes)).sum())
    return np.column_stack([neighbors, np.minimum(least, nodes)])[is_larger], unsettled


def small_star(edges: Longs) -> Longs:
    """Join each node, and its smaller neighbours, to the least of them. Edges have the larger end first."""
    nodes, neighbors, least, is_first = _neighborhoods(edges)
    return np.column_stack([np.where(is_first, nodes, neighbors), least])


def star_labels(edges: Longs) -> Longs:
    """Return `labels` of a graph of stars, from all edges of some of its nodes."""
    nodes, _, least, is_first = _neighborhoods(edges)
    return np.column_stack([nodes, np.minimum(least, nodes)])[is_first]


def _neighborhoods(edges: Longs) -> tuple[Longs, Longs, Longs, np.ndarray]:
    nodes, neighbors = edges[np.lexsort((edges[:, 1], edges[:, 0]))].T
    is_new = run_starts(nodes) | run_starts(neighbors)
    nodes, neighbors = nodes[is_new], neighbors[is_new]
    is_first = run_starts(nodes)
    return nodes, neighbors, neighbors[is_first][np.cumsum(is_first) - 1], is_first
