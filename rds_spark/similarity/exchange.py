"""Stages that pass blocks to each other. A message is (route, object); a note is a message to the driver."""

import itertools
from collections.abc import Callable, Iterable, Iterator
from typing import Any, TypeAlias, TypeVar

import pyarrow as pa
from pyspark.sql import DataFrame
from pyspark.sql import functions as F
from pyspark.sql.types import StructType

from rds_spark import engine
from rds_spark.engine import wire
from rds_spark.engine.source import Batches, Task
from rds_spark.engine.tree import MAX_TASKS, fold_tree, task_limit
from rds_spark.engine.worker import run_task

S = TypeVar("S")
Messages: TypeAlias = Iterable[tuple[int, Any]]
Inboxes: TypeAlias = Iterator[Iterator[Any]]
"""The objects that a task receives, route by route."""

NOTE = -1
_LEAST_ROUTES = 8
_SENDERS_PER_STREAM = 1 << 24


def routes_for(amount: float, per_route: float, tasks: int = MAX_TASKS) -> int:
    """Return how many routes share out an amount. By default it depends on the data alone, as results must.

    Where routes bear on no result, `tasks` spares a small machine more of them than it can run.
    """
    least = min(_LEAST_ROUTES, tasks)
    return min(least * (1 + int(amount / per_route / least)), MAX_TASKS)


def emit(rows: engine.Rows, produce: Callable[[Batches], Messages], stream: int) -> DataFrame:
    """Return the messages made of each task's batches. A route gets those of a lower `stream` first."""
    first_sender = _SENDERS_PER_STREAM * (stream + 1)
    return rows.run(lambda task, batches: wire.send(first_sender + task, produce(batches)), wire.SCHEMA)


def relay(messages: DataFrame, routes: int, handle: Callable[[Inboxes], Messages]) -> DataFrame:
    """Deliver messages, and return those that are sent in reply. They come before any stream of `emit`."""
    return _deliver(
        messages, routes, lambda task, batches: wire.send(task, handle(_inboxes(batches))), wire.SCHEMA
    )


def conclude(
    messages: DataFrame,
    routes: int,
    handle: Callable[[Inboxes], Iterable[list[pa.Array]]],
    schema: StructType,
) -> DataFrame:
    """Deliver messages, and return the rows whose columns `handle` makes of them."""

    def tabulate(_: int, batches: Batches) -> Batches:
        return (pa.record_batch(columns, schema.names) for columns in handle(_inboxes(batches)))

    return _deliver(messages, routes, tabulate, schema)


def hold(messages: DataFrame, routes: int, zero: Callable[[], S], size: int) -> tuple[engine.Held, S]:
    """Compute the replies of a `relay` now.

    Return them, and their notes merged: summaries like `zero()`.
    """
    with engine.own_errors():
        held = engine.materialize(messages, eager=False, ordered=True)
        notes = fold_tree(messages.sparkSession, _Notes(held.df, routes), lambda _: _Merged(zero()), size)
    return held, notes.summary


def _deliver(messages: DataFrame, routes: int, task: Task, schema: StructType) -> DataFrame:
    addressed, tasks = messages.where(F.col("route") != NOTE), min(routes, task_limit(messages.sparkSession))
    return run_task(wire.deliver(addressed, tasks), task, schema)


def _inboxes(batches: Batches) -> Inboxes:
    for _, messages in itertools.groupby(wire.receive(batches), key=lambda message: message[0]):
        yield (content for _, content in messages)


class _Notes:
    """A source for the engine's merge tree that yields notes in place of batches."""

    def __init__(self, held: DataFrame, routes: int) -> None:
        self._notes, self._routes = held.where(F.col("route") == NOTE), routes

    def run(self, task: Task, schema: StructType, max_tasks: int) -> tuple[DataFrame, int]:
        def opened(number: int, batches: Batches) -> Batches:
            return task(number, (note for _, note in wire.receive(batches)))

        tasks = min(max_tasks, self._routes)
        return run_task(self._notes.coalesce(tasks), opened, schema), tasks


class _Merged:
    def __init__(self, summary: Any) -> None:
        self.summary = summary

    def update(self, note: Any) -> None:
        self.summary = self.summary.merge(note)

    def merge(self, other: "_Merged") -> "_Merged":
        self.update(other.summary)
        return self
