"""Weights of so wide a spread that a few of a vertex's edges drown the rest, and their logarithms."""

import contextlib
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from rds_spark.core.arrays import Floats
from rds_spark.core.graph.bands import Band, Passes
from rds_spark.core.graph.survey import Survey


def are_heavy_tailed(survey: Survey) -> bool:
    """Tell whether at a fifth of the vertices the degree is worth just a few of the heaviest edge.

    Exponential weights are not: m of them add up to about m / ln(m) times their largest.
    """
    is_judged = survey.neighbors > 2
    worth = survey.degrees[is_judged] / survey.peaks[is_judged]
    is_drowned = worth < np.minimum(0.8 + survey.neighbors[is_judged] / 8, 10)
    return bool(np.count_nonzero(is_drowned) > len(worth) / 5)


@contextlib.contextmanager
def logarithmic(graph: Passes) -> Iterator[None]:
    """Meanwhile w_uv is 1 + ln(w_uv / max(m_u, m_v)), where m is a vertex's least weight. One pass."""
    graph.rewrite(_logarithms, np.concatenate(graph.gather(_least_weights, None, size=8 * graph.size)))
    yield
    graph.rewrite(lambda band, _: replace(band, weights=band.note, note=None), None)


def _least_weights(band: Band, _: None) -> Floats:
    is_linked, least = np.diff(band.offsets) > 0, np.ones(len(band.offsets) - 1)
    least[is_linked] = np.minimum.reduceat(band.weights, band.offsets[:-1][is_linked])
    return least


def _logarithms(band: Band, least: Floats) -> Band:
    rows, columns, weights = band.entries()
    logs = np.log(weights, dtype=np.float64) - np.log(np.maximum(least[rows], least[columns]))
    return replace(band, weights=1 + logs, note=band.weights)
