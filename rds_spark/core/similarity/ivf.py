"""Cells of nearby vectors, found by k-means on a sample. A query searches only the cells nearest to it."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from rds_spark.core.arrays import Floats, Longs
from rds_spark.core.blocks import squared_row_norms
from rds_spark.core.codes import grouped
from rds_spark.core.estimate import Estimate
from rds_spark.core.similarity.items import Items
from rds_spark.core.similarity.routing import ItemBlock, rehashed

ROWS_PER_CELL = 32  # of the sample
_LEAST_ROWS = 4
_ROUNDS = 8
_TILE_BYTES = 4 << 20
_TWO_SIDED_95 = 1.96
_ONE_SIDED_99 = 2.33


@dataclass
class ItemSample:
    """The rows that come first in a seeded order of refs, while they fit in `room` bytes, and totals.

    Each row counts for `overhead` more bytes than its item takes.
    """

    room: int
    overhead: int
    seed: int
    block: ItemBlock | None = None
    rows: int = 0
    nbytes: int = 0
    is_dense: bool = True
    _last: int = np.iinfo(np.int64).max  # A row that comes later has been displaced already.

    @property
    def is_complete(self) -> bool:
        return self.block is None or len(self.block) == self.rows

    def update(self, block: ItemBlock) -> None:
        nbytes = block.items.nbytes + self.overhead * len(block)
        self.merge(
            ItemSample(self.room, self.overhead, self.seed, block, len(block), nbytes, block.items.width > 0)
        )

    def merge(self, other: "ItemSample") -> "ItemSample":
        self.rows, self.nbytes = self.rows + other.rows, self.nbytes + other.nbytes
        self.is_dense, self._last = self.is_dense and other.is_dense, min(self._last, other._last)
        if other.block is None or not len(offered := np.flatnonzero(self._turns(other.block) <= self._last)):
            return self
        block = ItemBlock.concatenate([*filter(None, [self.block]), other.block.take(offered)])
        probe_ranks = self._turns(block)
        order = np.argsort(probe_ranks)
        order = order[probe_ranks[order] <= self._last]
        used = np.cumsum(8 * block.items.sizes[order] + self.overhead)
        fitting = max(int(np.searchsorted(used, self.room, side="right")), 1)
        if fitting < len(order):
            self._last = int(probe_ranks[order[fitting]]) - 1
        self.block = block.take(order[:fitting])
        return self

    def _turns(self, block: ItemBlock) -> Longs:
        return rehashed(block.refs ^ self.seed << 1)


@dataclass(frozen=True)
class IvfQuantizer:
    """`centres` are relative to `origin`."""

    origin: Floats
    centres: Floats

    @classmethod
    def fit(cls, sample: Floats, count: int) -> "IvfQuantizer":
        """Run Lloyd's iterations from the first rows of a sample that is in random order."""
        origin = sample.mean(axis=0)
        cells = cls(origin, sample[:count] - origin)
        for _ in range(_ROUNDS):
            order, bounds = grouped(cells.nearest(Items.vectors(sample), 1).ravel().astype(np.int32), count)
            filled = np.flatnonzero(np.diff(bounds))
            sums = np.add.reduceat(sample[order] - origin, bounds[filled])
            cells.centres[filled] = sums / np.diff(bounds)[filled, None]
        return cells

    def __len__(self) -> int:
        return len(self.centres)

    def holding(self, sample: Items, rows: int) -> tuple["IvfQuantizer", int]:
        """Drop the nearly empty cells. Return the rest, and how many of them surely hold `rows` rows."""
        sizes = np.bincount(self.nearest(sample, 1).ravel(), minlength=len(self))
        is_kept = sizes >= min(rows, _LEAST_ROWS, sizes.max())
        enough = np.searchsorted(np.cumsum(np.sort(sizes[is_kept])), rows) + 1
        return IvfQuantizer(self.origin, self.centres[is_kept]), int(enough)

    def numbers(self, routes: int) -> Longs:
        """Number the cells so that near ones are equal modulo `routes`. A query then visits few routes."""

        def ordered(cells: Longs) -> Longs:
            if len(cells) * routes < 2 * len(self):
                return cells
            centred = self.centres[cells] - self.centres[cells].mean(axis=0)
            heights = centred[:, 0]
            for _ in range(_ROUNDS):  # power iteration, for the direction of most spread
                heights = centred @ (heights / (np.abs(heights).max() or 1) @ centred)
            return np.concatenate([ordered(half) for half in np.array_split(cells[np.argsort(heights)], 2)])

        places = np.argsort(ordered(np.arange(len(self))))
        return places * routes + places * routes // len(self)

    def nearest(self, vectors: Items, count: int) -> Longs:
        """Return each vector's `count` nearest cells, in no order."""
        return np.concatenate(
            [
                tile.argmin(axis=1)[:, None] if count == 1 else tile.argpartition(count - 1)[:, :count].copy()
                for tile in self._distances(vectors)
            ]
        )

    def probe_ranks(self, queries: Items, cells: Longs) -> Longs:
        """Return how many cells query i must search to be sure to reach ``cells[i, j]``."""
        ordered = ((row, np.sort(row)) for tile in self._distances(queries) for row in tile)
        return np.array(
            [
                np.searchsorted(ranks, row[own], side="right")
                for (row, ranks), own in zip(ordered, cells, strict=True)
            ]
        )

    def _distances(self, vectors: Items) -> Iterator[Floats]:
        """Yield squared distances to the centres, but for a constant in each row."""
        norms, factors = squared_row_norms(self.centres), -2 * self.centres.T
        step = max(_TILE_BYTES // (8 * len(self)), 16)
        for start in range(0, len(vectors.matrix), step):
            tile = (vectors.matrix[start : start + step] - self.origin) @ factors
            tile += norms
            yield tile


def calibrate(probe_ranks: Longs, recall: float, least: int = 1) -> tuple[int, Estimate]:
    """Return how many cells to search, judged by half of the queries, and the other half's recall with that.

    ``turns[i, j]`` is the number of cells that reaches the j-th true neighbour of query i.
    """
    for probes in np.unique(np.maximum(probe_ranks[::2], least)):
        mean, error = _recall(probe_ranks[::2], probes)
        if mean - _ONE_SIDED_99 * error >= recall:
            break
    mean, error = _recall(probe_ranks[1::2], probes)
    margin = max(
        _TWO_SIDED_95 * error, 3 / len(probe_ranks[1::2])
    )  # the rule of three, where no miss was seen
    return int(probes), Estimate(mean, max(mean - margin, 0), min(mean + margin, 1))


def _recall(probe_ranks: Longs, probes: int) -> tuple[float, float]:
    shares = (probe_ranks <= probes).mean(axis=1)
    return float(shares.mean()), float(shares.std() / np.sqrt(len(shares)))
