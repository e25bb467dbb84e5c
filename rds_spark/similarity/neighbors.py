"""k-nearest-neighbour search: brute force where that is cheap, and otherwise an inverted file (IVF).

Few queries are broadcast to a scan of the table. Many are shuffled with the rows into cells: those of the
IVF, or the tiles of a block nested-loop join. Each query's partial results are then merged on one route.
"""

import functools
import itertools
import math
from collections.abc import Callable, Iterator
from typing import Literal, NamedTuple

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
from rds_spark.core.summary import TransientState
from rds_spark.engine import Batches, task_limit
from rds_spark.errors import LimitError
from rds_spark.similarity.item_table import BatchDecoder, ItemTable, fold_parts
from rds_spark.similarity.report import NeighborReport

MAX_K = 2048
SHARED_BYTES = 32 << 20  # Queries up to this size go to every task, and the table is not shuffled.
TILE_BYTES = 96 << 20
CHEAP_PRODUCTS = 1e11  # queries x rows x width: a few seconds of one core
_MOST_TILES = 1 << 16
_PLACED_AT_ONCE = 1 << 13  # rows, each of which may go to thousands of cells
_MOST_CELLS = 8192
_TRIAL_QUERIES, _LEAST_TRIAL_QUERIES = 2000, 200
_RANKS_PER_ROUTE = 1 << 19


class _CellPlan(NamedTuple):
    """`of_rows` and `of_queries` give each row of a block a row of cell numbers."""

    of_rows: Callable[[ItemBlock], Longs]
    of_queries: Callable[[ItemBlock], Longs]
    routes: int
    report: NeighborReport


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
        scratch: A folder for rows that must be held, safe from the loss of an executor.
    """
    one_of("metric", metric, ("cosine", "euclidean", "jaccard"))
    k, seed = whole_number("k", k, 1, MAX_K), random_seed(seed)
    shingling = Shingling.of(unit, ngram, normalize)
    recall = 1 if recall == 1 else fraction("recall", recall)
    with engine.holding_in(scratch):
        table, rows = ItemTable.of(df, id, col, metric, shingling).with_distinct_refs()
        query_table = table
        if queries is not None:
            compared = col if query_col is None else query_col
            query_table = ItemTable.of(queries, query_id or id, compared, metric, shingling, side=1)
            query_table, _ = query_table.with_distinct_refs()
            table.require_comparable(query_table)
    score = "distance" if metric == "euclidean" else "similarity"
    schema = T.StructType().add("query", query_table.id_type).add("neighbor", table.id_type)
    schema = schema.add("rank", T.IntegerType()).add(score, T.DoubleType())

    asked = _sample(query_table, BYTES_PER_RANK * k, seed, with_ids=True)
    if not asked.rows:
        return engine.with_report(df.sparkSession.createDataFrame([], schema), NeighborReport())
    mergers, fits = engine.route_count(asked.rows * k, _RANKS_PER_ROUTE), len(asked.block) == asked.rows
    is_cheap = asked.rows <= 2 * _TRIAL_QUERIES or asked.rows * rows * table.width <= CHEAP_PRODUCTS
    tries_ivf = asked.is_dense and recall < 1 and not is_cheap and len(asked.block) >= _LEAST_TRIAL_QUERIES
    plan = None
    if tries_ivf or not fits:
        # Another seed: recall would be overestimated on the rows that the cells were fitted to.
        sample = _sample(table, 0, seed + (1 << 32), with_ids=False)
        plan = _plan_ivf(table, sample, asked.block, k, recall) if tries_ivf and sample.is_dense else None
        plan = plan or (None if fits else _plan_tiles(sample, asked))
    found = (
        _by_cells(table, query_table, plan, k, mergers) if plan else _by_scan(table, asked.block, k, mergers)
    )

    def merge(inboxes: engine.Inboxes) -> Iterator[list[pa.Array]]:
        for _, inbox in inboxes:
            merged: list[TopK] = []
            for parts in buffered(inbox, lambda part: part.scores.size * BYTES_PER_RANK):
                merged = [TopK.combine(merged + parts)]
            yield from (top.columns(metric) for top in merged if top.labels is not None)

    result = engine.shuffle(found, mergers).table(merge, schema)
    return engine.with_report(result, plan.report if plan else NeighborReport())


def _by_scan(table: ItemTable, queries: ItemBlock, k: int, mergers: int) -> engine.Messages:
    """Broadcast the queries, and compare them with each task's rows."""
    decoder, shared = table.decoder, engine.share(table.df.sparkSession, queries)

    def search(batches: Batches) -> engine.Routed:
        top = TopK.empty(shared.get().refs, shared.get().ids, k)
        for block in decoder.blocks(batches):
            top = top.search(shared.get().items, block)
        return _by_query(top, mergers)

    return engine.Messages.of(table.rows(with_ids=True), search)


def _by_cells(table: ItemTable, queries: ItemTable, plan: _CellPlan, k: int, mergers: int) -> engine.Messages:
    """Shuffle rows and queries to their cells, and compare them within each."""

    def weigh(asked: GroupedBlock) -> int:
        return asked.block.nbytes + len(asked.block) * k * BYTES_PER_RANK

    def send(is_query: int, decoder: BatchDecoder, batches: Batches) -> engine.Routed:
        for block in (piece for whole in decoder.blocks(batches) for piece in whole.pieces(_PLACED_AT_ONCE)):
            cells = plan.of_queries(block) if is_query else plan.of_rows(block)
            rows = np.repeat(np.arange(len(block)), cells.shape[1])
            for route, part in GroupedBlock(block, rows, cells.ravel() << FAMILY_SHIFT).scatter(plan.routes):
                yield route, (is_query, part)

    def search(inboxes: engine.Inboxes) -> engine.Routed:
        for _, inbox in inboxes:
            offered = None
            for is_query, run in itertools.groupby(inbox, lambda message: message[0]):  # Rows come first.
                parts = (part for _, part in run)
                if not is_query:
                    offered = GroupedBlock.concatenate(list(parts))
                elif offered is not None:
                    rows = offered.members()
                    for asked in map(GroupedBlock.concatenate, buffered(parts, weigh)):
                        cells = ((own, rows[cell]) for cell, own in asked.members().items() if cell in rows)
                        top = TopK.empty(asked.block.refs, asked.block.ids, k)
                        yield from _by_query(top.search(asked.block.items, offered.block, cells), mergers)

    sent = (
        engine.Messages.of(it.rows(with_ids=True), functools.partial(send, is_query, it.decoder), is_query)
        for is_query, it in enumerate((table, queries))
    )
    return engine.shuffle(engine.Messages.union(*sent), plan.routes).map(search)


def _plan_tiles(rows: ItemSample, queries: ItemSample) -> _CellPlan:
    """Brute force, as a block nested-loop join: hash both tables into parts, with a cell for each pair."""
    across, down = (max(math.ceil(it.nbytes / TILE_BYTES), 2) for it in (rows, queries))
    if across * down > _MOST_TILES:
        raise LimitError(
            f"Comparing each of {queries.rows:,} queries with each of {rows.rows:,} rows is too much work. "
            "Use rds.similar_pairs with a threshold, or dense vectors with a recall below 1."
        )
    return _CellPlan(
        lambda block: (block.refs >> 1)[:, None] % across * down + np.arange(down),
        lambda block: (block.refs >> 1)[:, None] % down + np.arange(across) * down,
        across * down,
        NeighborReport(),
    )


def _plan_ivf(
    table: ItemTable, sample: ItemSample, asked: ItemBlock, k: int, recall: float
) -> _CellPlan | None:
    """Fit about sqrt(n) cells, and calibrate the probes on the true neighbours of some queries."""
    if sample.rows <= k + 1:
        return None
    count = max(min(math.isqrt(sample.rows), len(sample.block) // 8, _MOST_CELLS), 1)
    vectors = sample.block.items
    ivf, least = IvfQuantizer.fit(vectors.matrix[: count * ROWS_PER_CELL], count).pruned(vectors, k + 1)
    trial, spark = asked.take(np.arange(min(len(asked), _TRIAL_QUERIES))), table.df.sparkSession
    shared = engine.share(spark, ivf)
    zero = functools.partial(_TrueNeighbors, engine.share(spark, trial), shared, k)
    truth = fold_parts(table.rows(), table.decoder.blocks, zero, len(trial) * k * BYTES_PER_RANK).top
    assert truth.labels is not None
    places = truth.places[np.argsort(truth.query_refs)][
        np.argsort(np.argsort(trial.refs))
    ]  # in trial's order
    probes, measured = calibrate(ivf.probe_ranks(trial.items, truth.labels.to_numpy()[places]), recall, least)
    if 2 * probes > len(ivf):  # Brute force is then as fast.
        return None
    routes = min(engine.route_count(sample.nbytes, TILE_BYTES, task_limit(spark)), len(ivf))
    shards = math.ceil(sample.nbytes / routes / TILE_BYTES)  # A query visits each shard of a large cell.
    numbers = ivf.cell_numbers(routes) * shards

    def of_rows(block: ItemBlock) -> Longs:
        return numbers[shared.get().nearest(block.items, 1)] + (block.refs >> 1)[:, None] % shards

    def of_queries(block: ItemBlock) -> Longs:
        probed = numbers[shared.get().nearest(block.items, probes)]
        return (probed[:, :, None] + np.arange(shards)).reshape(len(block), -1)

    return _CellPlan(
        of_rows, of_queries, routes * shards, NeighborReport("cells", measured, len(ivf), probes)
    )


def _sample(table: ItemTable, overhead: int, seed: int, *, with_ids: bool) -> ItemSample:
    zero = functools.partial(ItemSample, SHARED_BYTES, overhead, seed)
    return fold_parts(table.rows(with_ids=with_ids), table.decoder.blocks, zero, 2 * SHARED_BYTES)


def _by_query(top: TopK, routes: int) -> engine.Routed:
    return ((route, top.take(queries)) for route, queries in by_route(top.query_refs, routes))


class _TrueNeighbors(TransientState):
    """The exact neighbours of some queries, each labelled with its cell."""

    def __init__(self, queries: engine.Shared[ItemBlock], ivf: engine.Shared[IvfQuantizer], k: int) -> None:
        self._queries, self._ivf = queries.get(), ivf.get()
        self.top = TopK.empty(self._queries.refs, self._queries.ids, k)

    def update(self, block: ItemBlock) -> None:
        self.top = self.top.search(self._queries.items, block, label=self._cell)

    def merge(self, other: "_TrueNeighbors") -> "_TrueNeighbors":
        self.top = TopK.combine([self.top, other.top])
        return self

    def _cell(self, found: ItemBlock) -> pa.Array:
        return pa.array(self._ivf.nearest(found.items, 1).ravel())
