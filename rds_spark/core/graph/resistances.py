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
from rds_spark.core.graph.laplacian_solver import ForestPreconditioner, solve_laplacian
from rds_spark.core.graph.row_blocks import Entries, RowBlock, RowBlockMatrix, pass_limit
from rds_spark.core.graph.stats import GraphStats
from rds_spark.core.intrinsics import signed
from rds_spark.core.jit import kernel
from rds_spark.core.randomness import Purpose, draw, stream

MIN_WIDTH = 8  # of a batch of solves
_SPARSIFIER_PROJECTIONS = 32
_BATCH_NUMBERS = {True: 1 << 24, False: 1 << 20}  # on the driver, where a pass is a Spark job, and in a task
_QUANTILE_BITS = 16


@dataclass(frozen=True)
class ResistanceSketch:
    """Gives each edge's resistance from its sum of squared projections, which is its block's payload."""

    degrees: Floats
    bridges: Ints
    """For each vertex, its parent in the forest if the edge to it is a bridge, and otherwise -1."""
    projections: int
    residual: float
    """The solves move the root of an estimate by at most this times the root of the resistance."""
    converged: bool

    @classmethod
    def of(
        cls, graph: RowBlockMatrix, stats: GraphStats, count: int, error: float, limit: int | None, seed: int
    ) -> "ResistanceSketch":
        """Solve for `count` projections, in batches. At `limit` passes, keep the whole batches, if any."""
        size, degrees, forest = graph.size, stats.degrees, ForestPreconditioner(stats)
        bridges, limit, done, reached = _bridges(graph, forest), pass_limit(graph, limit), 0, 0.0
        width = max(_BATCH_NUMBERS[graph.is_distributed] // size // MIN_WIDTH, 1) * MIN_WIDTH
        while not done or (done < count and graph.passes < limit):
            batch = stream(seed, Purpose.PROJECTION), done, min(width, count - done)
            currents = np.concatenate(graph.gather(_currents, batch, size=8 * size * width))
            solved, residual = solve_laplacian(graph, forest, currents, error, limit)
            if done and residual > error:
                break
            graph.rewrite(_add_squares, (degrees, solved, currents))
            done, reached = min(done + width, count), max(reached, residual)
        return cls(degrees, bridges, done, reached, done == count and reached <= error)

    @property
    def facts(self) -> dict[str, Any]:
        return {"projections": self.projections, "residual": self.residual, "converged": self.converged}

    def estimates(self, block: RowBlock) -> tuple[Entries, Floats, Mask]:
        """Return a block's edges, their resistances, and which are bridges."""
        edges, known, rest, is_bridge = self.terms(block)
        most = 1 / edges.weights.astype(np.float64)
        return edges, np.where(is_bridge, most, np.minimum(known + rest, most)), is_bridge

    def terms(self, block: RowBlock) -> tuple[Entries, Floats, Floats, Mask]:
        """Return the edges, the exact and the estimated term of their resistances, and which are bridges."""
        edges = block.edges()
        is_bridge = (self.bridges[edges.rows] == edges.columns) | (self.bridges[edges.columns] == edges.rows)
        return edges, _local_bound(edges, self.degrees)[0], block.payload / self.projections, is_bridge


@dataclass(frozen=True)
class EdgeSampler:
    """Keeps each edge with probability p = min(1, `rate` * an upper bound on its leverage), at weight w / p.

    No estimated term is below `shortfall` times the truth. Without a converged sketch every edge is kept.
    """

    sketch: ResistanceSketch | None
    rate: float
    shortfall: float
    seed: int

    @classmethod
    def of(
        cls, graph: RowBlockMatrix, stats: GraphStats, eps: float, delta: float, limit: int | None, seed: int
    ) -> "EdgeSampler":
        """Half of `delta` is for the matrix Chernoff bound, and half for a union bound over the estimates."""
        from scipy.special import gammaincinv

        rate = math.log(4 * graph.size / delta) / max((1 + eps) * math.log1p(eps) - eps, 1e-30)
        half = _SPARSIFIER_PROJECTIONS / 2
        shortfall = float(gammaincinv(half, delta / 2 / max(stats.edges, 1))) / half  # a chi-square quantile
        if rate * min(graph.gather(_min_leverage, stats.degrees, size=stats.degrees.nbytes)) >= 1:
            return cls(None, rate, shortfall, seed)  # The degrees alone give every edge p = 1.
        error = math.sqrt(shortfall) / 30
        sketch = ResistanceSketch.of(graph, stats, _SPARSIFIER_PROJECTIONS, error, limit, seed)
        return cls(sketch, rate, shortfall, seed)

    @property
    def facts(self) -> dict[str, Any]:
        return self.sketch.facts if self.sketch else {}

    def sample(self, block: RowBlock) -> Entries:
        if self.sketch is None or not self.sketch.converged:
            return block.edges()
        edges, known, rest, is_bridge = self.sketch.terms(block)
        # From sqrt(shortfall (R - known)) <= sqrt(rest) + residual sqrt(R), and (a + b)^2 <= 1.1a^2 + 11b^2.
        bounds = (known + 1.1 * rest / self.shortfall) / (1 - 11 * self.sketch.residual**2 / self.shortfall)
        chances = np.where(is_bridge, 1, np.minimum(edges.weights * bounds * self.rate, 1))
        words = _edge_hashes(stream(self.seed, Purpose.ROW_SAMPLE), frozen(edges.rows), frozen(edges.columns))
        return edges._replace(weights=edges.weights / chances).take((words >> u64(11)) * 2.0**-53 < chances)


def projections_for(eps: float, delta: float, most: int) -> tuple[int, float]:
    """Return the projections and the solves' error for a relative error of eps with probability 1 - delta.

    An estimate is R chi^2_count / count. The search ends at the first count above `most`.
    """
    from scipy.special import chdtr, chdtrc

    error = eps / 100
    low, high = (math.sqrt(1 - eps) + error) ** 2, (math.sqrt(1 + eps) - error) ** 2
    count = MIN_WIDTH
    while count <= most and chdtr(count, count * low) + chdtrc(count, count * high) > delta:
        count += MIN_WIDTH
    return count, error


def _bridges(graph: RowBlockMatrix, forest: ForestPreconditioner) -> Ints:
    """Find bridges from a random antisymmetric flow modulo 2^64 on all edges.

    A forest edge is a bridge if its flow is the net flow of the subtree below it. A bridge is never missed,
    and another edge passes once in 2^64.
    """
    flows = np.concatenate(graph.gather(_net_flows, None, size=8 * graph.size))
    own = _flows(np.arange(graph.size, dtype=np.int32), forest.parents)
    return np.where(forest.subtree_sums(flows[:, None])[:, 0] == own, forest.parents, -1).astype(np.int32)


def _net_flows(block: RowBlock, _: None) -> Words:
    rows, columns, _weights = block.entries()
    return np.diff(np.append(u64(0), np.cumsum(_flows(rows, columns)))[block.offsets])


def _flows(heads: Ints, tails: Ints) -> Words:
    words = _edge_hashes(u64(0), frozen(heads), frozen(tails))
    return np.where(heads < tails, words, -words)


def _local_bound(edges: Entries, degrees: Floats) -> tuple[Floats, Floats]:
    """Return a lower bound on R_uv = max_x 2 (x_u - x_v) - x'Lx (Dirichlet's principle), and the best c.

    The test potential x is c / d_u at u, -c / d_v at v and 0 elsewhere.
    """
    at_head, at_tail = 1 / degrees[edges.rows], 1 / degrees[edges.columns]
    best = 1 / (1 + 2 * edges.weights.astype(np.float64) * at_head * at_tail / (at_head + at_tail))
    return best * (at_head + at_tail), best


def _min_leverage(block: RowBlock, degrees: Floats) -> float:
    edges = block.edges()
    return float(np.min(edges.weights * _local_bound(edges, degrees)[0], initial=1))


def _currents(block: RowBlock, batch: tuple[u64, int, int]) -> Floats:
    """Return the block's rows of y = B'W^1/2 G, for columns `first` on of the Gaussian matrix G."""
    (key, first, width), (rows, columns, _) = batch, block.entries()
    words = _edge_hashes(u64(key), frozen(rows), frozen(columns))
    return _net_currents(block.first, *block.parts, words, first, width, _normals())


def _add_squares(block: RowBlock, state: tuple[Floats, Floats, Floats]) -> RowBlock:
    edges = block.edges()
    arrays: Any = (edges.rows, edges.columns, _local_bound(edges, state[0])[1], *state)
    squares = _squares(*map(frozen, arrays))
    return dataclasses.replace(block, payload=squares if block.payload is None else squares + block.payload)


@functools.cache
def _normals() -> NDArray[Any]:
    """Return evenly spaced normal quantiles. A look-up is ten times as fast as a transform."""
    from scipy.special import ndtri

    return frozen(ndtri((np.arange(1 << _QUANTILE_BITS) + 0.5) / (1 << _QUANTILE_BITS)).astype(np.float32))


@kernel
def _edge_hashes(key: u64, heads: Ints, tails: Ints) -> Words:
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
                    quantile = word >> u64(_QUANTILE_BITS * part) & u64(0xFFFF)
                    out[row, place + part] += scale * normals[quantile]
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
