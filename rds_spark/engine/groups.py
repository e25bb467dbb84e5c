"""Fold by group.

Each task folds its large groups and passes the rows of its small ones on as they are. Both travel in blocks,
a route for each range of group hashes, so the JVM never handles a row per group. A receiving task works
through its routes one after another, and so holds only a small share of the groups at any time.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from pyspark.sql import DataFrame
from pyspark.sql import functions as F
from pyspark.sql.types import ArrayType, DataType, MapType, StructField, StructType, UserDefinedType

from rds_spark.core.buffers import frozen, offsets_of
from rds_spark.core.grouping import group_hashes
from rds_spark.core.sorting import order_by_code
from rds_spark.engine.aggregation import PARTIALS, ROWS, AggregationBuffer, Aggregator
from rds_spark.engine.columns import ColumnLike, Inputs, require_table, select
from rds_spark.engine.rows import Rows
from rds_spark.engine.session import local_slots
from rds_spark.engine.shuffle import Inboxes, Messages, Routed, shuffle
from rds_spark.engine.source import Batches
from rds_spark.errors import ParameterError

HELD_BYTES = 64 << 20  # of rows, and of partials, before a task folds or sends them
_LARGEST_FOLDED = 2  # times that: each fold rewrites the summary, so past this it costs more than it saves
_ROUTES, _LOCAL_ROUTES = 2048, 128


class Combined(NamedTuple):
    """Fewer rows that give the same result: the groups' columns come first, then those of `inputs`."""

    df: DataFrame
    inputs: Inputs
    aggregators: Sequence[Aggregator]


def fold_by(
    df: DataFrame,
    by: Sequence[ColumnLike],
    inputs: Inputs,
    aggregators: Mapping[str, Aggregator],
    *,
    combine: Callable[[], Combined | None] = lambda: None,
) -> DataFrame:
    """Return a lazy row for each group, with the `by` columns and a column for each aggregator.

    Without `by` there is exactly one row, also when `df` has none. If the rows would cross the bridge,
    `combine` may reduce them in the JVM first.
    """
    require_table(df)
    key_fields = [_group_field(field) for field in select(df, by).schema] if by else []
    schema = StructType([*key_fields, *(aggregator.field(name) for name, aggregator in aggregators.items())])
    lowered = [name.lower() for name in schema.names]
    if repeated := [name for name in schema.names if lowered.count(name.lower()) > 1]:
        raise ParameterError(f"The result would have two columns named {repeated[0]!r}. Rename one.")
    keys, folders, held_bytes = list(by) or [F.lit(0)], list(aggregators.values()), HELD_BYTES
    key_count, is_grouped = len(keys), bool(by)
    routes = _LOCAL_ROUTES if local_slots(df.sparkSession) else _ROUTES
    rows = Rows(df, _after_keys(keys, inputs), numbered=False)
    if rows.explanation.source == "bridge" and (combined := combine()):
        rows.read_instead(combined.df, _after_keys(combined.df.columns[: len(by)] or keys, combined.inputs))
        folders = list(combined.aggregators)

    def finish(inboxes: Inboxes) -> Iterator[list[pa.Array]]:
        finished = _gather(inboxes, key_count, folders, held_bytes)
        columns = (batch.columns[0 if is_grouped else 1 :] for batch in finished)
        yield from columns if is_grouped else list(columns) or [_of_no_rows(folders)]

    sent = Messages.of(
        rows, lambda it: _scatter(it, AggregationBuffer(key_count, folders), held_bytes, routes)
    )
    if not is_grouped:  # Spark runs no task after an empty shuffle
        sent = sent.with_constant((ROWS, pa.record_batch([], [])))
    return shuffle(sent, None if is_grouped else 1).table(finish, schema)


def _after_keys(keys: Sequence[ColumnLike], inputs: Inputs) -> Inputs:
    return {**{f"group {at}": key for at, key in enumerate(keys)}, **inputs}


def _scatter(batches: Batches, buffer: AggregationBuffer, held_bytes: int, routes: int) -> Routed:
    full_partial, sent = buffer.worth_folding, 0
    for batch in batches:
        buffer.add(ROWS, batch)
        if buffer.bytes[ROWS] > held_bytes:
            buffer.compact()
            sent += buffer.bytes[ROWS]
            yield from _routed(buffer, ROWS, routes)
            # The rows held never outweigh a large summary. Once those sent do, fold a group that dominates.
            if full_partial <= min(sent, _LARGEST_FOLDED * held_bytes):
                buffer.worth_folding = min(full_partial, held_bytes // 2)
            if buffer.bytes[PARTIALS] > max(held_bytes, 2 * full_partial):
                yield from _routed(buffer, PARTIALS, routes)
    if buffer.bytes[ROWS]:
        buffer.compact()
    for kind in (ROWS, PARTIALS):
        yield from _routed(buffer, kind, routes)


def _routed(buffer: AggregationBuffer, kind: int, routes: int) -> Routed:
    batch = buffer.take(kind)
    if batch is not None:
        route_of = (group_hashes(batch.columns[: buffer.keys]) & np.uint64(routes - 1)).astype(np.int32)
        offsets = offsets_of(np.bincount(route_of, minlength=routes))
        order = pa.array(order_by_code(frozen(route_of), offsets))
        for route in np.flatnonzero(np.diff(offsets)):
            yield int(route), (kind, batch.take(order[offsets[route] : offsets[route + 1]]))


def _gather(inboxes: Inboxes, keys: int, aggregators: Sequence[Aggregator], held_bytes: int) -> Batches:
    buffer, limit = AggregationBuffer(keys, aggregators), held_bytes
    for _, inbox in inboxes:
        if sum(buffer.bytes) > held_bytes // 8:
            yield from buffer.finish()
            limit = held_bytes
        for kind, batch in inbox:
            buffer.add(kind, batch)
            if sum(buffer.bytes) > limit:
                buffer.compact()
                limit = max(held_bytes, 2 * sum(buffer.bytes))
    yield from buffer.finish()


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
