"""Union-find over the nodes 0 to n - 1, with path halving."""

import numpy as np

from rds_spark.core.arrays import Longs
from rds_spark.core.jit import kernel


@kernel(inline="always")
def find(parents: Longs, node: int) -> int:
    while parents[node] != node:
        parents[node] = parents[parents[node]]
        node = parents[node]
    return node


@kernel
def roots(edges: Longs, nodes: int) -> Longs:
    """Return the least node of each node's component."""
    parents = np.arange(nodes)
    for edge in range(len(edges)):
        a, b = find(parents, edges[edge, 0]), find(parents, edges[edge, 1])
        parents[max(a, b)] = min(a, b)
    for node in range(nodes):
        parents[node] = parents[parents[node]]
    return parents
