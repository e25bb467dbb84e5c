"""Cutting the rows into blocks of bounded size, each with all rows of some levels of the largest effect.

A level too large for a block is heavy. Its rows go to blocks of their own, where no effect is whole.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from rds_spark.core.arrays import Floats, Longs
from rds_spark.core.blocks import Block, dense
from rds_spark.core.codes import grouped
from rds_spark.core.features.moments import Moments, require_finite
from rds_spark.core.passes import Passes
from rds_spark.core.randomness import BernoulliSampler
from rds_spark.core.sketches.minhash import MinHash

BLOCK_BYTES = 16 << 20
_DRAWS_PER_BLOCK = 32
_HEAVY_DRAWS = 8  # a quarter of a block. A level of two blocks is missed with probability 1e-19


class RowRun(NamedTuple):
    """Rows on their way to the block `route`."""

    route: int
    z: Floats
    """The features and then the label, less their means."""
    keys: Longs
    weights: Floats | None
    frequencies: Floats | None


@dataclass(frozen=True)
class Routing:
    effects: int
    """The first so many of the keys are fixed effects."""
    largest: int
    """The effect that has the most levels."""
    heavy: Longs
    light_routes: int
    heavy_routes: int
    block_rows: int
    mean: Floats
    """Of the features and the label."""
    spread: Floats
    """The norm of each about its mean."""
    weight: float

    @property
    def routes(self) -> int:
        return self.light_routes + self.heavy_routes

    def scatter(self, blocks: Iterator[Block]) -> Iterator[tuple[int, RowRun]]:
        pieces: list[RowRun] = []
        for block in (piece for whole in blocks for piece in whole.pieces(self.block_rows)):
            assert block.keys is not None
            z = np.empty((len(block), len(self.mean)))
            np.subtract(dense(block.x), self.mean[:-1], out=z[:, :-1])
            z[:, -1] = block.y - self.mean[-1]
            pieces.append(RowRun(0, z, np.ascontiguousarray(block.keys), block.weights, block.frequencies))
            if sum(len(it.z) for it in pieces) >= self.block_rows:
                yield from self._routed(joined(pieces))
                pieces = []
        if pieces:
            yield from self._routed(joined(pieces))

    def _routed(self, rows: RowRun) -> Iterator[tuple[int, RowRun]]:
        keys = rows.keys[:, self.largest]
        routes = ((keys.view(np.uint64) >> np.uint64(32)) * np.uint64(self.light_routes)) >> np.uint64(32)
        if self.heavy_routes:
            is_heavy = np.isin(keys, self.heavy)
            places = np.arange(is_heavy.sum()) + int(routes[0]) + len(keys)
            routes[is_heavy] = self.light_routes + places % self.heavy_routes
        order, bounds = grouped(routes.astype(np.int32), self.routes)
        columns: list[Any] = [None if it is None else it.take(order, axis=0) for it in rows[1:]]
        for route in np.flatnonzero(np.diff(bounds)).tolist():
            run = slice(bounds[route], bounds[route + 1])
            yield route, RowRun(route, *(None if it is None else it[run] for it in columns))  # type: ignore[arg-type]


def joined(pieces: list[RowRun]) -> RowRun:
    routes, *columns = zip(*pieces, strict=True)
    return RowRun(routes[0], *(None if it[0] is None else np.concatenate(it) for it in columns))  # type: ignore[arg-type]


def plan(rows: Passes, effects: int) -> Routing:
    """Make one pass for the means, the largest effect and its heavy levels."""
    width = rows.width
    fitting = BLOCK_BYTES // (8 * (width + 1 + effects))
    # Wide rows get up to four times the bytes, since each task sends a share of a block to every route.
    block_rows = max(fitting, min(4 * fitting, BLOCK_BYTES >> 8), 4 * _DRAWS_PER_BLOCK)
    rate = _DRAWS_PER_BLOCK / block_rows
    found = rows.fold(lambda number: _Survey(width, effects, rate, number), size=16 * width + (1 << 16))
    moments, count = found.moments, found.moments[0].rows
    largest = int(np.argmax([sketch.distinct_count().value for sketch in found.levels]))
    keys, draws = np.unique(np.concatenate(found.sample)[:, largest], return_counts=True)
    is_heavy = (draws >= _HEAVY_DRAWS) & (count > block_rows)
    heavy_routes = math.ceil(draws[is_heavy].sum() / _DRAWS_PER_BLOCK)
    light_routes = max(math.ceil(count / block_rows) - heavy_routes, 1)
    mean, squares = (np.concatenate([getattr(it, name) for it in moments]) for name in ("mean", "squares"))
    require_finite(squares)
    sizes = light_routes, heavy_routes, block_rows
    return Routing(effects, largest, keys[is_heavy], *sizes, mean, np.sqrt(squares), moments[0].weight)


class _Survey:
    def __init__(self, width: int, effects: int, rate: float, partition: int) -> None:
        self.moments = [Moments(width), Moments(1)]
        self.levels = [MinHash(256) for _ in range(effects)]
        self.sample = [np.empty((0, effects), np.int64)]
        self._rate, self._sampler = rate, BernoulliSampler(0, partition)

    def update(self, block: Block) -> None:
        assert block.keys is not None
        self.moments[0].update(block)
        self.moments[1].add(block.y[:, None], block.weights)
        for at, sketch in enumerate(self.levels):
            sketch.update(pa.array(np.ascontiguousarray(block.keys[:, at])))
        self.sample.append(
            block.keys[self._sampler.keep(np.full(len(block), self._rate)), : len(self.levels)]
        )

    def merge(self, other: "_Survey") -> "_Survey":
        self.moments = [one.merge(two) for one, two in zip(self.moments, other.moments, strict=True)]
        self.levels = [one.union(two) for one, two in zip(self.levels, other.levels, strict=True)]
        self.sample = [np.concatenate(self.sample + other.sample)]
        return self
