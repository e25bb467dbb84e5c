"""An inverted file (IVF): k-means cells of vectors, of which a query probes only the nearest.

The number of probes is calibrated on a sample of queries whose true neighbours are known.
"""

import functools
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from rds_spark.core.arrays import Floats, Longs
from rds_spark.core.blocks import squared_row_norms
from rds_spark.core.codes import grouped
from rds_spark.core.estimate import Estimate
from rds_spark.core.sampling import BottomKSample
from rds_spark.core.similarity.items import Items
from rds_spark.core.similarity.routing import ItemBlock, rehashed

ROWS_PER_CELL = 32  # of the sample
_LEAST_ROWS = 4
_ROUNDS = 8
_TILE_BYTES = 4 << 20
_TWO_SIDED_95 = 1.96
_ONE_SIDED_99 = 2.33


class ItemSample:
    """A bottom-k sample by hashed ref, of `budget` bytes or one row, and the totals of all rows.

    Each row counts for `overhead` more bytes than its item takes.
    """

    def __init__(self, budget: int, overhead: int, seed: int) -> None:
        self._budget, self._overhead, self._seed = budget, overhead, seed
        self._sample = BottomKSample(budget, ItemBlock.take)
        self.rows, self.nbytes, self.is_dense = 0, 0, True

    def update(self, block: ItemBlock) -> None:
        costs = np.minimum(8 * block.items.sizes + self._overhead, self._budget)
        self._sample.add(block, self._keys(block), costs)
        self.rows += len(block)
        self.nbytes += block.items.nbytes + self._overhead * len(block)
        self.is_dense &= block.items.width > 0

    def merge(self, other: "ItemSample") -> "ItemSample":
        self._sample.merge(other._sample)
        self.rows, self.nbytes = self.rows + other.rows, self.nbytes + other.nbytes
        self.is_dense &= other.is_dense
        return self

    @functools.cached_property
    def block(self) -> ItemBlock:
        """The finished sample of at least one row, in order of key. Each prefix is a uniform sample too."""
        block = ItemBlock.concatenate(self._sample.batches())
        return block.take(np.argsort(self._keys(block)))

    def _keys(self, block: ItemBlock) -> Longs:
        return rehashed(block.refs ^ self._seed << 1)


@dataclass(frozen=True)
class IvfQuantizer:
    """The coarse quantizer. `centres` are relative to `origin`, which avoids cancellation far from 0."""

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

    def pruned(self, sample: Items, rows: int) -> tuple["IvfQuantizer", int]:
        """Drop the nearly empty cells. Return the rest, and the least m such that any m hold `rows` rows."""
        sizes = np.bincount(self.nearest(sample, 1).ravel(), minlength=len(self))
        is_kept = sizes >= min(rows, _LEAST_ROWS, sizes.max())
        enough = np.searchsorted(np.cumsum(np.sort(sizes[is_kept])), rows) + 1
        return IvfQuantizer(self.origin, self.centres[is_kept]), int(enough)

    def cell_numbers(self, routes: int) -> Longs:
        """Number the cells so that near ones are equal modulo `routes`, and a query visits few routes.

        They are ordered as the leaves of a PCA tree, which splits at the median of the principal direction.
        """

        def ordered(cells: Longs) -> Longs:
            if len(cells) * routes < 2 * len(self):
                return cells
            centred = self.centres[cells] - self.centres[cells].mean(axis=0)
            scores = centred[:, 0]
            for _ in range(_ROUNDS):  # power iteration
                scores = centred @ (scores / (np.abs(scores).max() or 1) @ centred)
            return np.concatenate([ordered(half) for half in np.array_split(cells[np.argsort(scores)], 2)])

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
        """Return how many cells query i must probe to reach ``cells[i, j]``."""
        rows = zip((row for tile in self._distances(queries) for row in tile), cells, strict=True)
        return np.array([np.searchsorted(np.sort(row), row[own], side="right") for row, own in rows])

    def _distances(self, vectors: Items) -> Iterator[Floats]:
        """Yield tiles of |c|^2 - 2 x.c: the squared distance from x to centre c, less |x|^2."""
        norms, factors = squared_row_norms(self.centres), -2 * self.centres.T
        step = max(_TILE_BYTES // (8 * len(self)), 16)
        for start in range(0, len(vectors.matrix), step):
            tile = (vectors.matrix[start : start + step] - self.origin) @ factors
            tile += norms
            yield tile


def calibrate(probe_ranks: Longs, recall: float, least: int = 1) -> tuple[int, Estimate]:
    """Return the fewest probes that reach `recall` on half of the queries, and the recall on the other half.

    ``probe_ranks[i, j]`` probes reach the j-th true neighbour of query i.
    """
    for probes in np.unique(np.maximum(probe_ranks[::2], least)):
        mean, error = _recall(probe_ranks[::2], probes)
        if mean - _ONE_SIDED_99 * error >= recall:
            break
    mean, error = _recall(probe_ranks[1::2], probes)
    margin = max(_TWO_SIDED_95 * error, 3 / len(probe_ranks[1::2]))  # rule of three, if none was missed
    return int(probes), Estimate(mean, max(mean - margin, 0), min(mean + margin, 1))


def _recall(probe_ranks: Longs, probes: int) -> tuple[float, float]:
    """Return the mean recall of the queries, and its standard error."""
    shares = (probe_ranks <= probes).mean(axis=1)
    return float(shares.mean()), float(shares.std() / np.sqrt(len(shares)))
