"""Effective resistances of edges from random projections, after Spielman and Srivastava (2011).

Send a normal current of variance w along each edge, let y be the net current at each vertex, and solve
L z = y. Then z_u - z_v is normal with variance R_uv. A part of that, about 1 / d_u + 1 / d_v, is known
exactly. Only the rest is estimated, and in a dense graph that is tiny.
"""

import dataclasses
import functools
import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy import uint64 as u64
from numpy.typing import NDArray

from rds_spark.core.arrays import Floats, Ints, Longs, Mask, Words
from rds_spark.core.buffers import frozen
from rds_spark.core.graph.bands import Band, Entries, Passes, pass_limit
from rds_spark.core.graph.laplacian import Forest, potentials
from rds_spark.core.graph.survey import Survey
from rds_spark.core.intrinsics import signed
from rds_spark.core.jit import kernel
from rds_spark.core.randomness import Purpose, draw, stream

LEAST_WIDTH = 8  # of a block of solves
SPARSIFIER_PROJECTIONS = 32
_BLOCK_NUMBERS = {True: 1 << 24, False: 1 << 20}  # on the driver, where passes are dear, and in a task
_QUANTILE_BITS = 16


@dataclass(frozen=True)
class Resistances:
    """What turns the sums of squares in the bands' notes into resistances."""

    degrees: Floats
    bridged: Ints
    """For each vertex, its parent in the forest if the edge to it is a bridge, and otherwise -1."""
    projections: int
    error: float
    """The solves move the root of an estimate by at most this times the root of the resistance."""

    def is_bridge(self, edges: Entries) -> Mask:
        return (self.bridged[edges.rows] == edges.columns) | (self.bridged[edges.columns] == edges.rows)

    def estimates(self, band: Band) -> tuple[Entries, Floats, Mask]:
        """Return a band's edges, their resistances, and which are bridges."""
        edges = band.edges()
        known, rest = self.parts(edges, band)
        most, is_bridge = 1 / edges.weights.astype(np.float64), self.is_bridge(edges)
        return edges, np.where(is_bridge, most, np.minimum(known + rest, most)), is_bridge

    def parts(self, edges: Entries, band: Band) -> tuple[Floats, Floats]:
        """Return the known part of the resistances of the band's edges, and the estimate of the rest."""
        return _local_flow(edges, self.degrees)[0], band.note / self.projections


@dataclass(frozen=True)
class Sampler:
    """Keeps each edge with probability `rate` times a bound on its leverage, and reweights it.

    No estimate of an unknown part is below `shortfall` times the truth. Without `found`, every edge stays.
    """

    found: Resistances | None
    rate: float
    shortfall: float
    seed: int

    @classmethod
    def of(
        cls, graph: Passes, survey: Survey, eps: float, delta: float, max_passes: int | None, seed: int
    ) -> "Sampler":
        """Spend half of `delta` on the matrix Chernoff bound, and half on all the estimates together."""
        from scipy.special import gammaincinv

        rate = math.log(4 * graph.size / delta) / max((1 + eps) * math.log1p(eps) - eps, 1e-30)
        half = SPARSIFIER_PROJECTIONS / 2
        shortfall = float(gammaincinv(half, delta / 2 / max(survey.edges, 1))) / half
        if rate * min(graph.gather(_least_leverage, survey.degrees, size=survey.degrees.nbytes)) >= 1:
            return cls(None, rate, shortfall, seed)  # The degrees alone show that no edge can go.
        found = project(graph, survey, SPARSIFIER_PROJECTIONS, math.sqrt(shortfall) / 30, max_passes, seed)
        return cls(found, rate, shortfall, seed)

    def sample(self, band: Band) -> Entries:
        edges = band.edges()
        if self.found is None:
            return edges
        known, rest = self.found.parts(edges, band)
        # From sqrt(shortfall (R - known)) <= sqrt(rest) + error sqrt(R), and (a + b)^2 <= 1.1 a^2 + 11 b^2.
        bounds = (known + 1.1 * rest / self.shortfall) / (1 - 11 * self.found.error**2 / self.shortfall)
        chances = np.where(self.found.is_bridge(edges), 1, np.minimum(edges.weights * bounds * self.rate, 1))
        words = _edge_words(stream(self.seed, Purpose.ROW_SAMPLE), frozen(edges.rows), frozen(edges.columns))
        return edges._replace(weights=edges.weights / chances).take((words >> u64(11)) * 2.0**-53 < chances)


def projections_for(eps: float, delta: float, most: int) -> tuple[int, float]:
    """Return the projections, and the solves' error, that put an estimate within 1 +- eps but for `delta`.

    The search ends at the first number above `most`.
    """
    from scipy.special import chdtr, chdtrc

    error = eps / 100
    low, high = (math.sqrt(1 - eps) + error) ** 2, (math.sqrt(1 + eps) - error) ** 2
    count = LEAST_WIDTH
    while count <= most and chdtr(count, count * low) + chdtrc(count, count * high) > delta:
        count += LEAST_WIDTH
    return count, error


def project(
    graph: Passes, survey: Survey, projections: int, error: float, max_passes: int | None, seed: int
) -> Resistances:
    """Leave in each band's note the sum of each edge's squared projections, block by block."""
    size, degrees, forest = graph.size, survey.degrees, Forest(survey)
    bridged, limit, reached = _bridged(graph, forest), pass_limit(graph, max_passes), 0.0
    width = max(_BLOCK_NUMBERS[graph.is_spread] // size // LEAST_WIDTH, 1) * LEAST_WIDTH
    for first in range(0, projections, width):
        block = stream(seed, Purpose.PROJECTION), first, min(width, projections - first)
        currents = np.concatenate(graph.gather(_currents, block, size=8 * size * width))
        solved, missed = potentials(graph, degrees, forest, currents, error, limit)
        graph.rewrite(_add_squares, (degrees, solved, currents))
        reached = max(reached, missed)
    return Resistances(degrees, bridged, projections, reached)


def _bridged(graph: Passes, forest: Forest) -> Ints:
    """Send a random 64-bit flow along every edge. If a subtree's net flow is just that on the edge to its
    parent, no other edge leaves it. A bridge is never missed, and another edge passes once in 2^64."""
    flows = np.concatenate(graph.gather(_net_flows, None, size=8 * graph.size))
    own = _flows(np.arange(graph.size, dtype=np.int32), forest.parents)
    return np.where(forest.subtree_sums(flows[:, None])[:, 0] == own, forest.parents, -1).astype(np.int32)


def _net_flows(band: Band, _: None) -> Words:
    rows, columns, _weights = band.entries()
    return np.diff(np.append(u64(0), np.cumsum(_flows(rows, columns)))[band.offsets])


def _flows(heads: Ints, tails: Ints) -> Words:
    words = _edge_words(u64(0), frozen(heads), frozen(tails))
    return np.where(heads < tails, words, -words)


def _local_flow(edges: Entries, degrees: Floats) -> tuple[Floats, Floats]:
    """Fit to a unit current the potentials that are c / d_u at u, -c / d_v at v and 0 elsewhere.

    Returns the lower bound on the resistance that they prove, and c.
    """
    at_head, at_tail = 1 / degrees[edges.rows], 1 / degrees[edges.columns]
    best = 1 / (1 + 2 * edges.weights.astype(np.float64) * at_head * at_tail / (at_head + at_tail))
    return best * (at_head + at_tail), best


def _least_leverage(band: Band, degrees: Floats) -> float:
    edges = band.edges()
    return float(np.min(edges.weights * _local_flow(edges, degrees)[0], initial=1))


def _currents(band: Band, block: tuple[u64, int, int]) -> Floats:
    key, first, width = block
    rows, columns, _ = band.entries()
    return _net_currents(
        band.first,
        *band.parts,
        _edge_words(u64(key), frozen(rows), frozen(columns)),
        first,
        width,
        _normals(),
    )


def _add_squares(band: Band, block: tuple[Floats, Floats, Floats]) -> Band:
    edges = band.edges()
    arrays: Any = (edges.rows, edges.columns, _local_flow(edges, block[0])[1], *block)
    squares = _squares(*map(frozen, arrays))
    return dataclasses.replace(band, note=squares if band.note is None else squares + band.note)


@functools.cache
def _normals() -> NDArray[Any]:
    """Evenly spaced quantiles: a look-up is ten times as fast as a transform, and there is one an entry."""
    from scipy.special import ndtri

    return frozen(ndtri((np.arange(1 << _QUANTILE_BITS) + 0.5) / (1 << _QUANTILE_BITS)).astype(np.float32))


@kernel
def _edge_words(key: u64, heads: Ints, tails: Ints) -> Words:
    """Return a random word for each edge, the same from either end."""
    words = np.empty(len(heads), u64)
    for at in range(len(heads)):
        low, high = signed(min(heads[at], tails[at])), signed(max(heads[at], tails[at]))
        words[at] = draw(key, low << 32 | high)
    return words


@kernel
def _net_currents(
    first_row: int,
    offsets: Longs,
    columns: Ints,
    weights: Floats,
    words: Words,
    first: int,
    width: int,
    normals: NDArray[Any],
) -> Floats:
    out = np.zeros((len(offsets) - 1, width))
    for row in range(len(out)):
        for at in range(offsets[row], offsets[row + 1]):
            scale = math.copysign(math.sqrt(weights[at]), columns[at] - first_row - row)
            for place in range(0, width, 4):
                word = draw(words[at], first + place)
                for part in range(4):
                    out[row, place + part] += (
                        scale * normals[word >> u64(_QUANTILE_BITS * part) & u64(0xFFFF)]
                    )
    return out


@kernel(fastmath={"contract", "reassoc"})
def _squares(
    heads: Ints, tails: Ints, best: Floats, degrees: Floats, solved: Floats, currents: Floats
) -> Floats:
    sums = np.empty(len(heads))
    for at in range(len(heads)):
        u, v, total = heads[at], tails[at], 0.0
        at_u, at_v = best[at] / degrees[u], best[at] / degrees[v]
        for place in range(solved.shape[1]):
            local = at_u * currents[u, place] - at_v * currents[v, place]
            total += (solved[u, place] - solved[v, place] - local) ** 2
        sums[at] = total
    return sums
