"""The k nearest rows of each query: by brute force where that is cheap, and otherwise by cells."""

import functools
import itertools
import math
from collections.abc import Callable, Iterator
from typing import Any, Literal, TypeAlias

import numpy as np
import pyarrow as pa
from pyspark.sql import DataFrame
from pyspark.sql import types as T

from rds_spark import engine
from rds_spark.core.arrays import Longs
from rds_spark.core.batching import buffered
from rds_spark.core.parameters import fraction, one_of, random_seed, whole_number
from rds_spark.core.similarity.ivf import ROWS_PER_CELL, ItemSample, IvfQuantizer, calibrate
from rds_spark.core.similarity.routing import FAMILY_SHIFT, GroupedBlock, ItemBlock, by_route
from rds_spark.core.similarity.shingles import Shingling
from rds_spark.core.similarity.top_k import BYTES_PER_RANK, TopK
from rds_spark.engine import Batches, task_limit
from rds_spark.errors import LimitError
from rds_spark.similarity.item_table import BatchDecoder, ItemTable
from rds_spark.similarity.report import NeighborReport

Placement: TypeAlias = Callable[[ItemBlock], Longs]
"""Gives each row of a block a row of cell numbers."""

MAX_K = 2048
SHARED_BYTES = 32 << 20  # Queries up to this size go to every task, and the table is not shuffled.
TILE_BYTES = 96 << 20
CHEAP_PRODUCTS = 1e11  # queries x rows x width: a few seconds of one core
_MOST_TILES = 1 << 16
_PLACED_AT_ONCE = 1 << 13  # rows, each of which may go to thousands of cells
_MOST_CELLS = 8192
_TRIAL_QUERIES, _LEAST_TRIAL_QUERIES = 2000, 200
_RANKS_PER_ROUTE = 1 << 19


def nearest_neighbors(
    df: DataFrame,
    queries: DataFrame | None,
    id: str,
    col: engine.ColumnLike,
    k: int = 10,
    *,
    metric: Literal["cosine", "euclidean", "jaccard"] = "cosine",
    recall: float = 0.99,
    query_id: str | None = None,
    query_col: engine.ColumnLike | None = None,
    unit: Literal["word", "char"] = "word",
    ngram: int | None = None,
    normalize: bool = True,
    seed: int = 0,
    scratch: engine.Scratch = None,
) -> DataFrame:
    """Return each query's k nearest rows: `query`, `neighbor`, `rank`, and `similarity` or `distance`.

    Scores are exact. A large search of dense vectors looks only at as much of the table as finds `recall` of
    the true neighbours on a sample of the queries; `search_report` gives the recall measured on another.
    Every other search finds all of them.

    >>> rows = spark.createDataFrame([("a", [0.0]), ("b", [1.0]), ("c", [5.0])], "id string, x array<double>")
    >>> sorted(map(tuple, rds.nearest_neighbors(rows, None, "id", "x", 1, metric="euclidean").collect()))
    [('a', 'b', 1, 1.0), ('b', 'a', 1, 1.0), ('c', 'b', 1, 4.0)]

    Args:
        queries: The rows to find neighbours for. With None, each row of `df` among the others.
        recall: The share of true neighbours to find. 1 asks for brute force.
        query_id: The id of `queries`, if the name differs.
        query_col: Their column to compare, if the name differs.
        scratch: A folder for held rows, in place of the executors' own storage.
    """
    one_of("metric", metric, ("cosine", "euclidean", "jaccard"))
    k, seed, shingling = (
        whole_number("k", k, 1, MAX_K),
        random_seed(seed),
        Shingling.of(unit, ngram, normalize),
    )
    recall = 1 if recall == 1 else fraction("recall", recall)
    with engine.holding_in(scratch):
        table, rows = ItemTable.of(df, id, col, metric, shingling).with_distinct_refs()
        asking = table
        if queries is not None:
            compared = col if query_col is None else query_col
            asking, _ = ItemTable.of(
                queries, query_id or id, compared, metric, shingling, side=1
            ).with_distinct_refs()
            table.require_comparable(asking)
    score = "distance" if metric == "euclidean" else "similarity"
    types = {
        "query": asking.id_type,
        "neighbor": table.id_type,
        "rank": T.IntegerType(),
        score: T.DoubleType(),
    }
    schema = T.StructType([T.StructField(name, data_type) for name, data_type in types.items()])

    asked = _sample(asking, BYTES_PER_RANK * k, seed, with_ids=True)
    if asked.block is None:
        return engine.with_report(df.sparkSession.createDataFrame([], schema), NeighborReport())
    homes = engine.route_count(asked.rows * k, _RANKS_PER_ROUTE)
    is_cheap = asked.rows <= 2 * _TRIAL_QUERIES or asked.rows * rows * table.width <= CHEAP_PRODUCTS
    wants_cells = asked.is_dense and recall < 1 and not is_cheap and len(asked.block) >= _LEAST_TRIAL_QUERIES
    plan = None
    if wants_cells or not asked.is_complete:
        # Another seed: on the very rows that the cells were fitted to, recall would seem higher than it is.
        sample = _sample(table, 0, seed + (1 << 32), with_ids=False)
        plan = _plan_cells(table, sample, asked, k, recall) if wants_cells and sample.is_dense else None
        plan = plan or (None if asked.is_complete else _plan_tiles(sample, asked))
    if plan is None:
        found, report = _by_scan(table, asked.block, k, homes), NeighborReport()
    else:
        placements, routes, report = plan
        found = _by_cells(table, asking, placements, routes, k, homes)

    def merge(inboxes: engine.Inboxes) -> Iterator[list[pa.Array]]:
        for _, inbox in inboxes:
            merged: list[TopK] = []
            for parts in buffered(inbox, lambda part: part.scores.size * BYTES_PER_RANK):
                merged = [TopK.combine(merged + parts)]
            (nearest,) = merged
            if nearest.labels is not None:
                yield nearest.table(metric)

    return engine.with_report(engine.shuffle(found, homes).table(merge, schema), report)


def _by_scan(table: ItemTable, queries: ItemBlock, k: int, homes: int) -> engine.Messages:
    """Offer each task's rows to all the queries."""
    decoder, shared = table.decoder, engine.share(table.df.sparkSession, queries)

    def search(batches: Batches) -> engine.Routed:
        asking = shared.get()
        nearest = TopK.empty(asking.refs, asking.ids, k)
        for block in decoder.blocks(batches):
            nearest = nearest.search(asking.items, block)
        return _homeward(nearest, homes)

    return engine.Messages.of(table.rows(with_ids=True), search)


def _by_cells(
    table: ItemTable,
    asking: ItemTable,
    placements: tuple[Placement, Placement],
    routes: int,
    k: int,
    homes: int,
) -> engine.Messages:
    """Send rows and queries to their cells, and offer each cell's rows to its queries."""

    def weigh(queries: GroupedBlock) -> int:
        return queries.block.nbytes + len(queries.block) * k * BYTES_PER_RANK

    def send(role: int, decoder: BatchDecoder, batches: Batches) -> engine.Routed:
        for block in (piece for whole in decoder.blocks(batches) for piece in whole.pieces(_PLACED_AT_ONCE)):
            cells = placements[role](block)
            parcel = GroupedBlock(
                block, np.repeat(np.arange(len(block)), cells.shape[1]), cells.ravel() << FAMILY_SHIFT
            )
            yield from ((route, (role, part)) for route, part in parcel.scatter(routes))

    def search(inboxes: engine.Inboxes) -> engine.Routed:
        for _, inbox in inboxes:
            offered = None
            for role, run in itertools.groupby(inbox, lambda message: message[0]):  # The rows come first.
                parcels = (parcel for _, parcel in run)
                if role == 0:
                    offered = GroupedBlock.concatenate(list(parcels))
                elif offered is not None:
                    rows = offered.members()
                    for asked in map(GroupedBlock.concatenate, buffered(parcels, weigh)):
                        meetings = (
                            (own, rows[cell]) for cell, own in asked.members().items() if cell in rows
                        )
                        nearest = TopK.empty(asked.block.refs, asked.block.ids, k)
                        yield from _homeward(
                            nearest.search(asked.block.items, offered.block, meetings), homes
                        )

    rows, queries = (
        engine.Messages.of(it.rows(with_ids=True), functools.partial(send, role, it.decoder), role)
        for role, it in enumerate((table, asking))
    )
    return engine.shuffle(rows.union(queries), routes).map(search)


def _plan_tiles(
    rows: ItemSample, queries: ItemSample
) -> tuple[tuple[Placement, Placement], int, NeighborReport]:
    """Brute force: cut both tables into parts, and make a cell of every two."""
    across, down = (max(math.ceil(it.nbytes / TILE_BYTES), 2) for it in (rows, queries))
    if across * down > _MOST_TILES:
        raise LimitError(
            f"Comparing each of {queries.rows:,} queries with each of {rows.rows:,} rows is too much work. "
            "Use rds.similar_pairs with a threshold, or dense vectors with a recall below 1."
        )
    placements = (
        lambda block: (block.refs >> 1)[:, None] % across * down + np.arange(down),
        lambda block: (block.refs >> 1)[:, None] % down + np.arange(across) * down,
    )
    return placements, across * down, NeighborReport()


def _plan_cells(
    table: ItemTable, sample: ItemSample, asked: ItemSample, k: int, recall: float
) -> tuple[tuple[Placement, Placement], int, NeighborReport] | None:
    """Fit cells, and learn from the true neighbours of some queries how many of them a query must search."""
    assert asked.block is not None
    if sample.block is None or sample.rows <= k + 1:
        return None
    count = max(min(math.isqrt(sample.rows), len(sample.block) // 8, _MOST_CELLS), 1)
    vectors = sample.block.items
    fitted, enough = IvfQuantizer.fit(vectors.matrix[: count * ROWS_PER_CELL], count).holding(vectors, k + 1)
    trial = asked.block.take(np.arange(min(len(asked.block), _TRIAL_QUERIES)))
    spark, decoder = table.df.sparkSession, table.decoder
    cells, shared = engine.share(spark, fitted), engine.share(spark, trial)
    truth = (
        table.rows()
        .fold(lambda _: _Trial(decoder, shared, cells, k), size=len(trial) * k * BYTES_PER_RANK)
        .nearest
    )
    assert truth.labels is not None
    places = truth.places[np.argsort(truth.query_refs)][np.argsort(np.argsort(trial.refs))]
    probes, measured = calibrate(
        fitted.probe_ranks(trial.items, truth.labels.to_numpy()[places]), recall, enough
    )
    if 2 * probes > len(fitted):  # The vectors have no structure to exploit.
        return None
    routes = min(engine.route_count(sample.nbytes, TILE_BYTES, task_limit(spark)), len(fitted))
    shards = math.ceil(sample.nbytes / routes / TILE_BYTES)  # A query visits each shard of a large cell.
    numbers = fitted.numbers(routes) * shards

    def of_rows(block: ItemBlock) -> Longs:
        return numbers[cells.get().nearest(block.items, 1)] + (block.refs >> 1)[:, None] % shards

    def of_queries(block: ItemBlock) -> Longs:
        searched = numbers[cells.get().nearest(block.items, probes)]
        return (searched[:, :, None] + np.arange(shards)).reshape(len(block), -1)

    return (of_rows, of_queries), routes * shards, NeighborReport("cells", measured, len(fitted), probes)


def _sample(table: ItemTable, overhead: int, seed: int, *, with_ids: bool) -> ItemSample:
    decoder, room = table.decoder, SHARED_BYTES
    return (
        table.rows(with_ids=with_ids)
        .fold(lambda _: _Sampling(decoder, ItemSample(room, overhead, seed)), size=2 * room)
        .sample
    )


def _homeward(nearest: TopK, homes: int) -> engine.Routed:
    return ((home, nearest.take(queries)) for home, queries in by_route(nearest.query_refs, homes))


class _Sampling:
    def __init__(self, decoder: BatchDecoder, sample: ItemSample) -> None:
        self._decoder, self.sample = decoder, sample

    def update(self, batch: pa.RecordBatch) -> None:
        if block := self._decoder.block(batch):
            self.sample.update(block)

    def merge(self, other: "_Sampling") -> "_Sampling":
        self.sample.merge(other.sample)
        return self


class _Trial:
    """The true neighbours of some queries, each labelled with its cell."""

    def __init__(
        self,
        decoder: BatchDecoder,
        queries: engine.Shared[ItemBlock],
        cells: engine.Shared[IvfQuantizer],
        k: int,
    ) -> None:
        self._decoder, self._queries, self._cells = decoder, queries, cells
        self.nearest = TopK.empty(queries.get().refs, queries.get().ids, k)

    def update(self, batch: pa.RecordBatch) -> None:
        if block := self._decoder.block(batch):
            self.nearest = self.nearest.search(self._queries.get().items, block, label=self._cell)

    def merge(self, other: "_Trial") -> "_Trial":
        self.nearest = TopK.combine([self.nearest, other.nearest])
        return self

    def _cell(self, found: ItemBlock) -> pa.Array:
        return pa.array(self._cells.get().nearest(found.items, 1).ravel())

    def __getstate__(self) -> dict[str, Any]:
        return {"nearest": self.nearest}
