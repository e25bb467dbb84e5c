"""Fold by group.

Each task folds its large groups and passes the rows of its small ones on as they are. Both travel in blocks,
a route for each range of group hashes, so the JVM never handles a row per group. A receiving task works
through its routes one after another, and so holds only a small share of the groups at any time.
"""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np
import pyarrow as pa
from pyspark.sql import DataFrame
from pyspark.sql import functions as F
from pyspark.sql.types import ArrayType, DataType, MapType, StructField, StructType, UserDefinedType

from rds_spark.core.buffers import frozen, offsets_of
from rds_spark.core.grouping import group_hashes
from rds_spark.core.sorting import order_by_code
from rds_spark.engine import wire
from rds_spark.engine.columns import ColumnLike, Inputs, require_table, select
from rds_spark.engine.pending import PARTIALS, ROWS, Aggregator, Pending
from rds_spark.engine.rows import Rows
from rds_spark.engine.session import local_slots
from rds_spark.engine.source import Batches
from rds_spark.engine.worker import run_task
from rds_spark.errors import ParameterError

HELD_BYTES = 16 << 20  # of rows, and twice that of partials, before a task folds or sends them
_LARGEST_FOLDED = 8  # times that: each fold rewrites the summary, so past this it costs more than it saves
_ROUTES, _LOCAL_ROUTES = 2048, 128


def fold_by(
    df: DataFrame, by: Sequence[ColumnLike], inputs: Inputs, aggregators: Mapping[str, Aggregator]
) -> DataFrame:
    """Return a lazy row for each group, with the `by` columns and a column for each aggregator.

    Without `by` there is exactly one row, also when `df` has none.
    """
    require_table(df)
    key_fields = [_group_field(field) for field in select(df, by).schema] if by else []
    schema = StructType([*key_fields, *(aggregator.field(name) for name, aggregator in aggregators.items())])
    lowered = [name.lower() for name in schema.names]
    if repeated := [name for name in schema.names if lowered.count(name.lower()) > 1]:
        raise ParameterError(f"The result would have two columns named {repeated[0]!r}. Rename one.")
    keys, folders, held_bytes = list(by) or [F.lit(0)], list(aggregators.values()), HELD_BYTES
    key_count, is_grouped = len(keys), bool(by)
    slots = local_slots(df.sparkSession)
    routes = _LOCAL_ROUTES if slots else _ROUTES

    def gather(_: int, chunks: Batches) -> Batches:
        finished = (
            batch.columns[0 if is_grouped else 1 :]
            for batch in _gather(chunks, key_count, folders, held_bytes)
        )
        for columns in finished if is_grouped else list(finished) or [_of_no_rows(folders)]:
            yield pa.record_batch(columns, schema.names)

    def scatter(partition: int, batches: Batches) -> Batches:
        return wire.send(partition, _scatter(batches, Pending(key_count, folders), held_bytes, routes))

    rows = Rows(df, {**{f"group {at}": key for at, key in enumerate(keys)}, **inputs})
    sent = rows.run(scatter, wire.SCHEMA)
    if not is_grouped:  # Spark runs no task after an empty shuffle
        sent = sent.union(wire.constant(df.sparkSession, (ROWS, pa.record_batch([], []))))
    return run_task(wire.deliver(sent, slots if by else 1), gather, schema)


def _scatter(
    batches: Batches, pending: Pending, held_bytes: int, routes: int
) -> Iterator[tuple[int, object]]:
    full_partial, sent = pending.worth_folding, 0
    for batch in batches:
        pending.add(ROWS, batch)
        if pending.bytes[ROWS] > held_bytes:
            pending.compact()
            sent += pending.bytes[ROWS]
            yield from _routed(pending, ROWS, routes)
            # The rows held never outweigh a large summary. Once those sent do, fold a group that dominates.
            if full_partial <= min(sent, _LARGEST_FOLDED * held_bytes):
                pending.worth_folding = min(full_partial, held_bytes // 2)
            if pending.bytes[PARTIALS] > 2 * max(held_bytes, full_partial):
                yield from _routed(pending, PARTIALS, routes)
    if pending.bytes[ROWS]:
        pending.compact()
    for kind in (ROWS, PARTIALS):
        yield from _routed(pending, kind, routes)


def _routed(pending: Pending, kind: int, routes: int) -> Iterator[tuple[int, object]]:
    batch = pending.take(kind)
    if batch is not None:
        route_of = (group_hashes(batch.columns[: pending.keys]) & np.uint64(routes - 1)).astype(np.int32)
        offsets = offsets_of(np.bincount(route_of, minlength=routes))
        order = pa.array(order_by_code(frozen(route_of), offsets))
        for route in np.flatnonzero(np.diff(offsets)):
            yield int(route), (kind, batch.take(order[offsets[route] : offsets[route + 1]]))


def _gather(chunks: Batches, keys: int, aggregators: Sequence[Aggregator], held_bytes: int) -> Batches:
    pending, current, limit = Pending(keys, aggregators), None, held_bytes
    for route, (kind, batch) in wire.receive(chunks):
        if route != current and sum(pending.bytes) > held_bytes // 8:
            yield from pending.finish()
            limit = held_bytes
        current = route
        pending.add(kind, batch)
        if sum(pending.bytes) > limit:
            pending.compact()
            limit = max(held_bytes, 2 * sum(pending.bytes))
    yield from pending.finish()


def _of_no_rows(aggregators: Sequence[Aggregator]) -> list[pa.Array]:
    nothing = offsets_of(np.zeros(1, np.int64))
    return [
        each.fold([], nothing, pa.array([], each.partial_type), nothing, final=True) for each in aggregators
    ]


def _group_field(field: StructField) -> StructField:
    if not is_groupable(field.dataType):
        raise ParameterError(
            f"Cannot group by {field.name!r}, of type {field.dataType.simpleString()}. "
            "Cast it to a plain string."
        )
    return StructField(field.name, field.dataType)


def is_groupable(data_type: DataType) -> bool:
    if isinstance(data_type, StructType):
        return all(is_groupable(field.dataType) for field in data_type)
    if isinstance(data_type, ArrayType):
        return is_groupable(data_type.elementType)
    is_opaque = isinstance(data_type, MapType | UserDefinedType) or data_type.typeName() in (
        "variant",
        "calendarinterval",
        "yearmonthinterval",
    )
    return not is_opaque and getattr(data_type, "collation", "UTF8_BINARY") == "UTF8_BINARY"
