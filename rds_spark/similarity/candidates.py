"""Candidate generation for a similarity join, by LSH in two passes.

The first shuffles band keys, 16 bytes each, into buckets. The second sends only the rows that share a bucket
to their groups. No stage lists the pairs of a bucket.
"""

import functools
import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from rds_spark import engine
from rds_spark.core.arrays import Longs, Mask
from rds_spark.core.batching import buffered
from rds_spark.core.similarity import buckets
from rds_spark.core.similarity.buckets import Bitmap, BucketStats, Memberships
from rds_spark.core.similarity.items import NO_LONGS
from rds_spark.core.similarity.lsh import (
    Banding,
    LshOptions,
)
from rds_spark.core.similarity.readers import BandKeys
from rds_spark.core.similarity.routing import ItemBlock, by_route, scatter_pairs
from rds_spark.engine import Batches, task_limit
from rds_spark.similarity.item_table import BatchDecoder, ItemTable, fold_parts
from rds_spark.similarity.report import PairReport

LISTED_BYTES = 32 << 20  # Memberships up to this size go to every task, as in a broadcast join.
GROUP_BYTES = 64 << 20  # A larger bucket is split among tasks.
_ENTRIES_PER_ROUTE = 1 << 20
_BYTES_PER_ROUTE = 256 << 20
_CANDIDATES_PER_ROUTE = 1 << 28
_LOPSIDED = 8  # A table this many times larger is semi-joined with a bitmap of the other's band keys.
_SIGNED_AT_ONCE = 1 << 20  # hashes


@dataclass(frozen=True)
class Candidates:
    """`groups` are lazy `GroupedBlock`s over `routes` routes, or None if no two rows share a bucket.

    `close` frees the memberships that they read.
    """

    groups: engine.Messages | None
    routes: int
    report: PairReport
    close: Callable[[], object]


def candidates(tables: Sequence[ItemTable], options: LshOptions, *, listing: bool) -> Candidates:
    """Group the rows that share a bucket. For `listing` pairs, they carry ids and no bucket is cut short."""
    spark, rows = tables[0].df.sparkSession, sum(table.count for table in tables)
    banding = options.banding(rows, tables[0].width)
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
        for part in map(np.concatenate, buffered(found)):
            stats.update(part)
            yield from scatter_pairs(part, routes)
        yield engine.TO_DRIVER, stats

    smallest = min(tables, key=lambda table: table.count)
    entries = engine.Messages.union(*(_entries(it, smallest, banding, options.seed, routes) for it in tables))
    memberships = engine.shuffle(entries, routes).map(find_groups).materialize()
    stats = memberships.statistics(no_stats, size=Bitmap.size_for(rows) + room)
    if stats.listed is not None:
        memberships.close()
    for table in tables:
        if len(suspects := stats.repeated[stats.repeated & 1 == table.decoder.side]):
            table.require_unique(suspects)
    report = PairReport(rows, *banding, banding.recall(options.agreement), stats.candidates)
    if not stats.memberships:
        return Candidates(None, 1, report, memberships.close)
    compared = stats.candidates if listing else min(stats.candidates, 1024 * stats.memberships)
    verifiers = engine.route_count(max(stats.nbytes / _BYTES_PER_ROUTE, compared / _CANDIDATES_PER_ROUTE), 1)
    groups = _groups(tables, memberships, stats, routes, verifiers, listing)
    return Candidates(groups, verifiers, report, memberships.close)


def _entries(
    table: ItemTable, smallest: ItemTable, banding: Banding, seed: int, routes: int
) -> engine.Messages:
    """Return the table's entries, routed by band key."""
    decoder, other, wanted = table.decoder, smallest.decoder, None
    step, capacity = _SIGNED_AT_ONCE // (banding.bands * banding.per_band), smallest.count * banding.bands

    def keyed(own: BatchDecoder, batches: Iterable[pa.RecordBatch]) -> Iterator[tuple[Longs, BandKeys]]:
        for piece in (batch.slice(at, step) for batch in batches for at in range(0, len(batch), step)):
            yield own.refs(piece), own.reader.band_keys(piece.column("item"), banding, seed)

    if table.count > _LOPSIDED * smallest.count:
        bitmap = fold_parts(
            smallest.rows(smallest.band_column),
            lambda batches: (it.keys.ravel() for _, it in keyed(other, batches)),
            lambda: Bitmap(capacity),
            Bitmap.size_for(capacity),
        )
        wanted = engine.share(table.df.sparkSession, bitmap)

    def produce(batches: Batches) -> engine.Routed:
        parts = (buckets.entries(*it, wanted.get() if wanted else None) for it in keyed(decoder, batches))
        for entries in map(np.concatenate, buffered(parts)):
            yield from scatter_pairs(entries, routes)

    return engine.Messages.of(table.rows(table.band_column), produce, 1 + decoder.side)


def _groups(
    tables: Sequence[ItemTable],
    memberships: engine.Messages,
    stats: BucketStats,
    routes: int,
    verifiers: int,
    with_ids: bool,
) -> engine.Messages:
    """Join rows with their memberships: by broadcast if these are few, and otherwise by a shuffle on ref."""
    is_listed = stats.listed is not None
    lookup = Memberships(np.concatenate(stats.listed)) if stats.listed else stats.marked
    colliding = NO_LONGS if with_ids else stats.repeated  # An edge cannot tell two ids with one ref apart.
    shared: engine.Shared[Any] = engine.share(memberships.df.sparkSession, (lookup, colliding))

    def is_wanted(refs: Longs) -> Mask:
        lookup, colliding = shared.get()
        return lookup.contains(refs) & ~np.isin(refs, colliding)

    def send(decoder: BatchDecoder, batches: Batches) -> engine.Routed:
        for block in decoder.blocks(it.filter(pa.array(is_wanted(decoder.refs(it)))) for it in batches):
            if is_listed:
                yield from shared.get()[0].with_groups(block).scatter(verifiers)
            else:
                yield from ((route, block.take(rows)) for route, rows in by_route(block.refs, routes))

    def side_of(message: Longs | ItemBlock) -> int | None:
        return message.refs[0] & 1 if isinstance(message, ItemBlock) else None

    def join(inboxes: engine.Inboxes) -> engine.Routed:
        for _, inbox in inboxes:
            own = None
            for side, run in itertools.groupby(inbox, side_of):  # The memberships come first.
                if side is None:
                    own = Memberships(np.concatenate(list(run)))
                elif own is not None:
                    for block in map(ItemBlock.concatenate, buffered(run)):
                        yield from own.with_groups(block).scatter(verifiers)

    sent = [
        engine.Messages.of(table.rows(with_ids=with_ids), functools.partial(send, table.decoder), stream)
        for stream, table in enumerate(tables, 1)
    ]
    if is_listed:
        return engine.Messages.union(*sent)
    return engine.shuffle(memberships.union(*sent), routes).map(join)
