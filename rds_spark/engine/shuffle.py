"""Shuffle: Python objects sent between tasks, each to a route.

A route is a number. One task receives all objects of a route, in the order of their stream, then of their
sending partition, then of their sending. The JVM sees only chunks of bytes.
"""

import dataclasses
import itertools
import math
from collections.abc import Callable, Iterable, Iterator
from typing import Any, TypeAlias, TypeVar

import pyarrow as pa
from pyspark.sql import DataFrame
from pyspark.sql.types import StructType

from rds_spark.engine import wire
from rds_spark.engine.rows import Rows, Tally
from rds_spark.engine.session import local_slots, result_limit
from rds_spark.engine.source import Batches, Task
from rds_spark.engine.stability import materialize
from rds_spark.engine.tree import MAX_TASKS, fetch, fold_tree, task_limit
from rds_spark.engine.worker import run_task

S = TypeVar("S")
Routed: TypeAlias = Iterable[tuple[int, Any]]
"""Objects, each with its route."""
Inboxes: TypeAlias = Iterator[tuple[int, Iterator[Any]]]
"""What a task receives: each route, with its objects."""

TO_DRIVER = -1
"""The route of statistics, which `shuffle` leaves out and `Messages.statistics` merges."""

_LEAST_ROUTES = 8
_SENDERS_PER_STREAM = 1 << 24
_TABLE_ROWS = 1 << 16


def route_count(amount: float, per_route: float, tasks: int = MAX_TASKS) -> int:
    """Return how many routes share out an amount. By default it depends on the data alone, as results must.

    Where routes bear on no result, `tasks` spares a small machine more of them than it can run.
    """
    least = min(_LEAST_ROUTES, tasks)
    return min(least * (1 + int(amount / per_route / least)), MAX_TASKS)


@dataclasses.dataclass(frozen=True)
class Messages:
    """Lazy routed objects, in at most `tasks` partitions. `close` frees them if they were materialized."""

    df: DataFrame
    tasks: int = MAX_TASKS
    close: Callable[[], object] = lambda: None

    @classmethod
    def of(cls, rows: Rows, produce: Callable[[Batches], Routed], stream: int = 1) -> "Messages":
        """Return what `produce` makes of each partition's batches."""
        first = stream * _SENDERS_PER_STREAM
        return cls(rows.run(lambda number, batches: wire.send(first + number, produce(batches)), wire.SCHEMA))

    def union(self, *others: "Messages") -> "Messages":
        df = self.df
        for other in others:
            df = df.union(other.df)
        return Messages(df, self.tasks + sum(other.tasks for other in others))

    def with_constant(self, value: object) -> "Messages":
        """Add one small object on route 0, ahead of all others."""
        return self.union(Messages(wire.constant(self.df.sparkSession, value), 1))

    def coalesce(self, tasks: int) -> "Messages":
        return self if tasks >= self.tasks else Messages(self.df.coalesce(tasks), tasks)

    def map(self, handle: Callable[[Inboxes], Routed], stream: int = 0) -> "Messages":
        """Return what `handle` sends on from each partition."""
        first = stream * _SENDERS_PER_STREAM

        def task(number: int, batches: Batches) -> Batches:
            return wire.send(first + number, handle(_inboxes(batches)))

        return Messages(run_task(self.df, task, wire.SCHEMA), self.tasks)

    def table(self, handle: Callable[[Inboxes], Iterable[list[pa.Array]]], schema: StructType) -> DataFrame:
        """Return the lazy rows whose columns `handle` makes of each partition."""

        def task(_: int, batches: Batches) -> Batches:
            for columns in handle(_inboxes(batches)):
                yield from pa.table(columns, schema.names).to_batches(max_chunksize=_TABLE_ROWS)

        return run_task(self.df, task, schema)

    def materialize(self) -> "Messages":
        """Compute them only once, at the latest in the next pass over them."""
        held = materialize(self.df, eager=False, ordered=True)
        return Messages(held.df, self.tasks, held.close)

    def fold(self, zero: Callable[[int], S], *, size: int) -> S:
        """Return the merged summaries of all objects, as `Rows.fold` does for batches."""
        return fold_tree(self.df.sparkSession, self._run, zero, size)

    def statistics(self, zero: Callable[[], S], *, size: int) -> S:
        """Return the merge of the summaries that were sent `TO_DRIVER`."""
        sent = Messages(self.df.where(f"route = {TO_DRIVER}"), self.tasks)
        return sent.fold(lambda _: _Merged(zero()), size=size).summary

    def collect(self, *, size: int) -> list[tuple[int, Any]]:
        """Bring all objects to the driver. `size` is about their bytes."""
        return list(wire.receive(fetch(self.df, math.ceil(2 * size / result_limit(self.df.sparkSession)))))

    def _run(self, task: Task, schema: StructType, max_tasks: int) -> tuple[DataFrame, int]:
        def opened(number: int, batches: Batches) -> Batches:
            return task(number, (value for _, value in wire.receive(batches)))

        fewer = self.coalesce(max_tasks)
        return run_task(fewer.df, opened, schema), fewer.tasks


def shuffle(messages: Messages, routes: int | None = None) -> Messages:
    """Bring the objects of each route together. Without their number, Spark sizes a cluster's tasks."""
    spark = messages.df.sparkSession
    tasks = local_slots(spark) if routes is None else min(routes, task_limit(spark))
    return Messages(wire.deliver(messages.df.where(f"route != {TO_DRIVER}"), tasks), tasks or MAX_TASKS)


def shuffle_rows(rows: Rows, produce: Callable[[Batches], Routed], routes: int) -> Messages:
    """Shuffle what `produce` makes of rows that were folded before, and fail if they have changed since."""
    if (first := rows.unheld_tally()) is None:
        return shuffle(Messages.of(rows, produce), routes)

    def send(batches: Batches) -> Routed:
        def tallied(batch: pa.RecordBatch) -> pa.RecordBatch:
            tally.update(batch)
            return batch

        tally = Tally()
        yield from produce(map(tallied, batches))
        yield 0, tally

    def check(inboxes: Inboxes) -> Routed:
        for route, inbox in inboxes:
            total = Tally()
            for part in inbox:
                if isinstance(part, Tally):
                    total.merge(part)
                else:
                    yield route, part
            if route == 0:
                first.require_same(total)

    return shuffle(Messages.of(rows, send).with_constant(Tally()), routes).map(check)


def _inboxes(batches: Batches) -> Inboxes:
    for route, messages in itertools.groupby(wire.receive(batches), key=lambda message: message[0]):
        yield route, (value for _, value in messages)


class _Merged:
    """A summary of summaries."""

    def __init__(self, summary: Any) -> None:
        self.summary = summary

    def update(self, part: Any) -> None:
        self.summary = self.summary.merge(part)

    def merge(self, other: "_Merged") -> "_Merged":
        self.update(other.summary)
        return self
