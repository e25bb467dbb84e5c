"""Detecting heavy-tailed edge weights, and their log transform."""

import contextlib
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from rds_spark.core.arrays import Floats
from rds_spark.core.graph.row_blocks import RowBlock, RowBlockMatrix
from rds_spark.core.graph.stats import GraphStats


def are_heavy_tailed(stats: GraphStats) -> bool:
    """Tell whether degree / max weight < min(0.8 + m / 8, 10) at over a fifth of the vertices.

    Only vertices of m > 2 edges count. For exponential weights the ratio is larger, about m / ln(m).
    """
    is_counted = stats.neighbors > 2
    ratios = stats.degrees[is_counted] / stats.max_weights[is_counted]
    is_dominated = ratios < np.minimum(0.8 + stats.neighbors[is_counted] / 8, 10)
    return bool(np.count_nonzero(is_dominated) > len(ratios) / 5)


@contextlib.contextmanager
def logarithmic(graph: RowBlockMatrix) -> Iterator[None]:
    """Inside the context w_uv is 1 + ln(w_uv / max(m_u, m_v)), for m a vertex's least weight."""
    least = graph.gather(lambda block, _: block.reduced(np.minimum, empty=1), None, size=8 * graph.size)
    graph.rewrite(_logarithms, np.concatenate(least))
    yield
    graph.rewrite(lambda block, _: replace(block, weights=block.payload, payload=None), None)


def _logarithms(block: RowBlock, least: Floats) -> RowBlock:
    rows, columns, weights = block.entries()
    logs = np.log(weights, dtype=np.float64) - np.log(np.maximum(least[rows], least[columns]))
    return replace(block, weights=1 + logs, payload=block.weights)
