"""The merge tree: from one partial summary per task to one summary on the driver."""

import functools
import math
from collections.abc import Callable, Iterable
from typing import Any, TypeAlias

import numpy as np
import pyarrow as pa
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql.types import StructType

from rds_spark.engine import wire
from rds_spark.engine.failures import own_errors
from rds_spark.engine.session import local_slots, result_limit
from rds_spark.engine.source import Batches, Task
from rds_spark.engine.stability import materialize
from rds_spark.engine.worker import run_task
from rds_spark.errors import RdsError

Runner: TypeAlias = Callable[[Task, StructType, int], tuple[DataFrame, int]]
"""As `Source.run`."""

MAX_TASKS = 4096
_SHUFFLE_BYTES = 32 << 30  # all partials together: large summaries use fewer tasks
_FAN_IN_BYTES = 512 << 20  # what one merging task reads, one partial at a time
_MAX_FAN_IN = 1024
_DRIVER_BYTES = 64 << 20  # below this, merging on the driver beats one more stage
_LEAST_BYTES = 4 << 10  # Spark's own bookkeeping in each task's result


def task_limit(spark: SparkSession, summary_bytes: int = 1) -> int:
    """Return the most tasks worth running, each of which pays for a partial summary of this size."""
    return min(local_slots(spark) or MAX_TASKS, max(2, _SHUFFLE_BYTES // max(summary_bytes, 1)))


def fold_tree(spark: SparkSession, run: Runner, zero: Callable[[int], Any], size: int) -> Any:
    """Fold all that `run` feeds to its tasks. A worker's deliberate error travels up and is raised."""
    size = max(size, _LEAST_BYTES)
    fan_in = min(max(4, _FAN_IN_BYTES // size), _MAX_FAN_IN)
    room = result_limit(spark) / 2

    def summarize(partition: int, batches: Batches) -> Batches:
        try:
            summary = zero(partition)
            for batch in batches:
                summary.update(batch)
        except RdsError as error:
            summary = error
        yield from wire.send(partition, [(0, summary)])

    def combine(_: int, batches: Batches) -> Batches:
        for route, summary in _merge_by_route(wire.receive(batches)):
            yield from wire.send(route, [(0, summary)])

    rows, partials = run(summarize, wire.SCHEMA, task_limit(spark, size))
    while partials > 1 and partials * size > min(_DRIVER_BYTES, room):
        partials = math.ceil(partials / fan_in)
        rows = run_task(wire.deliver(wire.routed_by_sender(rows, fan_in), partials), combine, wire.SCHEMA)
    received = [summary for _, summary in wire.receive(fetch(rows, jobs=math.ceil(size / room)))]
    result = functools.reduce(_merge, received) if received else zero(0)
    if isinstance(result, RdsError):
        raise result
    return result


def _merge(left: Any, right: Any) -> Any:
    for side in (left, right):
        if isinstance(side, RdsError):
            return side
    try:
        return left.merge(right)
    except RdsError as error:
        return error


def _merge_by_route(messages: Iterable[tuple[int, Any]]) -> Iterable[tuple[int, Any]]:
    current, merged = None, None
    for route, summary in messages:
        if current is not None and route != current:
            yield current, merged
        current, merged = route, _merge(merged, summary) if route == current else summary
    if current is not None:
        yield current, merged


@own_errors()
def fetch(rows: DataFrame, jobs: int) -> list[pa.RecordBatch]:
    """Bring rows to the driver in sender order, in several jobs if one may not return so much."""
    if jobs <= 1:
        table = _as_table(rows)
    else:
        with materialize(rows, eager=False) as held:
            table = pa.concat_tables(_as_table(held.where(f"place % {jobs} = {job}")) for job in range(jobs))
    is_in_order = (np.diff(table.column("place").to_numpy()) > 0).all()
    return (table if is_in_order else table.sort_by("place")).to_batches()


def _as_table(rows: DataFrame) -> pa.Table:
    if hasattr(rows, "toArrow"):
        return rows.toArrow()
    fetched, types = rows.collect(), (pa.int32(), pa.int64(), pa.int32(), pa.binary())
    return pa.table([pa.array([row[at] for row in fetched], x) for at, x in enumerate(types)], rows.columns)
