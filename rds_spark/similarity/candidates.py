"""The two passes of a similarity join: band keys to buckets, then the rows of shared buckets to their groups.

Only 16 bytes a band travel for a row that shares no bucket. No stage lists the pairs of a bucket.
"""

import functools
import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np
import pyarrow as pa

from rds_spark import engine
from rds_spark.core.arrays import Longs
from rds_spark.core.batching import buffered
from rds_spark.core.parameters import fraction, one_of, random_seed
from rds_spark.core.similarity import buckets
from rds_spark.core.similarity.buckets import Bitmap, BucketStats, Memberships
from rds_spark.core.similarity.items import NO_LONGS
from rds_spark.core.similarity.lsh import Banding, cosine_banding, hyperplane_agreement, jaccard_banding
from rds_spark.core.similarity.routing import ItemBlock, by_route, scatter_pairs
from rds_spark.engine import Batches, task_limit
from rds_spark.errors import ParameterError
from rds_spark.similarity.item_table import BatchDecoder, ItemTable
from rds_spark.similarity.report import PairReport

LISTED_BYTES = 32 << 20  # Memberships up to this size go to every task, as in a broadcast join.
GROUP_BYTES = 64 << 20  # A larger bucket is split among tasks.
_ENTRIES_PER_ROUTE = 1 << 20
_ITEM_BYTES_PER_ROUTE = 256 << 20
_CANDIDATES_PER_ROUTE = 1 << 28
_LOPSIDED = 8  # a table this many times larger sends only the band keys that the other one has
_SIGNED_AT_ONCE = 1 << 20  # hashes


@dataclass(frozen=True)
class LshTarget:
    """Which pairs to find, and how surely."""

    metric: str
    threshold: float
    recall: float
    seed: int

    @classmethod
    def of(cls, metric: str, threshold: object, recall: float, seed: int) -> "LshTarget":
        if isinstance(threshold, bool) or not isinstance(threshold, Real) or not 0 < float(threshold) <= 1:
            raise ParameterError(f"threshold must be a number above 0 and at most 1, not {threshold!r}.")
        one_of("metric", metric, ("jaccard", "cosine"))
        target = cls(metric, float(threshold), fraction("recall", recall), random_seed(seed))
        target.banding(1, 1)
        return target

    @property
    def agreement(self) -> float:
        """The chance that one hash agrees for a pair at the threshold."""
        return self.threshold if self.metric == "jaccard" else hyperplane_agreement(self.threshold)

    def banding(self, rows: int, width: int) -> Banding:
        if self.metric == "jaccard":
            return jaccard_banding(self.threshold, self.recall)
        return cosine_banding(self.threshold, self.recall, rows, width)


@dataclass(frozen=True)
class Candidates:
    """`parcels` are lazy messages over `routes` routes, or None if no two rows share a bucket.

    Once they are no longer read, `memberships` can be closed.
    """

    parcels: engine.Messages | None
    routes: int
    report: PairReport
    memberships: engine.Messages


def candidates(
    tables: Sequence[ItemTable], target: LshTarget, *, listing: bool, banding: Banding | None = None
) -> Candidates:
    """Bring together the rows that share a bucket. If `listing`, they carry ids, and no bucket is cut."""
    spark, rows = tables[0].df.sparkSession, sum(table.count for table in tables)
    banding = banding or target.banding(rows, tables[0].width)
    routes, across = engine.route_count(rows * (banding.bands + 1), _ENTRIES_PER_ROUTE), len(tables) > 1
    room, group_bytes = LISTED_BYTES // min(routes, task_limit(spark)), GROUP_BYTES

    def no_stats() -> BucketStats:
        return BucketStats(Bitmap(rows), room)

    def find_groups(inboxes: engine.Inboxes) -> engine.Routed:
        stats = no_stats()
        found = (
            part
            for _, inbox in inboxes
            for part in buckets.memberships(
                np.concatenate(list(inbox)), stats, across=across, complete=listing, group_bytes=group_bytes
            )
        )
        for memberships in map(np.concatenate, buffered(found)):
            stats.note(memberships)
            yield from scatter_pairs(memberships, routes)
        yield engine.TO_DRIVER, stats

    first, *others = (_entries(table, tables, banding, target.seed, routes) for table in tables)
    grouped = engine.shuffle(first.union(*others), routes).map(find_groups).materialize()
    stats = grouped.statistics(no_stats, size=Bitmap.size_for(rows) + room)
    if stats.listed is not None:
        grouped.close()
    for table in tables:
        if len(suspects := stats.repeated[stats.repeated & 1 == table.decoder.side]):
            table.require_unique(suspects)
    report = PairReport(rows, *banding, banding.recall(target.agreement), stats.candidates)
    if not stats.memberships:
        return Candidates(None, 1, report, grouped)
    compared = stats.candidates if listing else min(stats.candidates, 1024 * stats.memberships)
    destinations = engine.route_count(
        max(stats.nbytes / _ITEM_BYTES_PER_ROUTE, compared / _CANDIDATES_PER_ROUTE), 1
    )
    parcels = _parcels(tables, grouped, stats, routes, destinations, listing)
    return Candidates(parcels, destinations, report, grouped)


def _entries(
    table: ItemTable, tables: Sequence[ItemTable], banding: Banding, seed: int, routes: int
) -> engine.Messages:
    decoder, smallest, wanted = table.decoder, min(tables, key=lambda it: it.count), None
    if table.count > _LOPSIDED * smallest.count:
        capacity = smallest.count * banding.bands
        keys = functools.partial(_BandKeyBitmap, smallest.decoder, banding, seed, capacity)
        bitmap = smallest.rows(smallest.banded).fold(keys, size=Bitmap.size_for(capacity)).bitmap
        wanted = engine.share(table.df.sparkSession, bitmap)

    def produce(batches: Batches) -> engine.Routed:
        parts = (
            buckets.entries(
                decoder.refs(piece),
                decoder.reader.banded(piece.column("item"), banding, seed),
                None if wanted is None else wanted.get(),
            )
            for batch in batches
            for piece in _pieces(batch, banding)
        )
        for entries in map(np.concatenate, buffered(parts)):
            yield from scatter_pairs(entries, routes)

    return engine.Messages.of(table.rows(table.banded), produce, 1 + decoder.side)


def _parcels(
    tables: Sequence[ItemTable],
    grouped: engine.Messages,
    stats: BucketStats,
    homes: int,
    routes: int,
    with_ids: bool,
) -> engine.Messages:
    """Address the rows where they are read, if memberships are few. Otherwise both meet at a ref's home."""
    is_listed = stats.listed is not None
    lookup = Memberships(np.concatenate(stats.listed)) if stats.listed else stats.marked
    ambiguous = NO_LONGS if with_ids else stats.repeated  # An edge could not tell two ids with one ref apart.
    shared: engine.Shared[Any] = engine.share(grouped.df.sparkSession, (lookup, ambiguous))

    def is_wanted(refs: Longs) -> Any:
        lookup, ambiguous = shared.get()
        return lookup.holds(refs) & ~np.isin(refs, ambiguous)

    def send(decoder: BatchDecoder, batches: Batches) -> engine.Routed:
        for block in decoder.blocks(batches, is_wanted):
            if is_listed:
                yield from shared.get()[0].address(block).scatter(routes)
            else:
                yield from ((home, block.take(rows)) for home, rows in by_route(block.refs, homes))

    def forward(inboxes: engine.Inboxes) -> engine.Routed:
        for _, inbox in inboxes:
            memberships = None
            for side, run in itertools.groupby(
                inbox, lambda it: it.refs[0] & 1 if isinstance(it, ItemBlock) else None
            ):
                if side is None:
                    memberships = Memberships(np.concatenate(list(run)))
                elif memberships is not None:
                    for block in map(ItemBlock.concatenate, buffered(run)):
                        yield from memberships.address(block).scatter(routes)

    first, *others = (
        engine.Messages.of(
            it.rows(with_ids=with_ids), functools.partial(send, it.decoder), 1 + it.decoder.side
        )
        for it in tables
    )
    sent = first.union(*others)
    return sent if is_listed else engine.shuffle(grouped.union(sent), homes).map(forward)


def _pieces(batch: pa.RecordBatch, banding: Banding) -> Iterator[pa.RecordBatch]:
    step = _SIGNED_AT_ONCE // (banding.bands * banding.per_band)
    return (batch.slice(start, step) for start in range(0, batch.num_rows, step))


class _BandKeyBitmap:
    def __init__(
        self, decoder: BatchDecoder, banding: Banding, seed: int, capacity: int, partition: int
    ) -> None:
        self.bitmap, self._reader, self._banding, self._seed = Bitmap(capacity), decoder.reader, banding, seed

    def update(self, batch: pa.RecordBatch) -> None:
        for piece in _pieces(batch, self._banding):
            self.bitmap.update(
                self._reader.banded(piece.column("item"), self._banding, self._seed).keys.ravel()
            )

    def merge(self, other: "_BandKeyBitmap") -> "_BandKeyBitmap":
        self.bitmap.merge(other.bitmap)
        return self
