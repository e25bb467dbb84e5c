"""A sparse symmetric matrix whose row bands are held on the executors."""

import functools
import itertools
import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from typing import Any, TypeAlias, TypeVar

import pyarrow as pa
from pyspark.sql import DataFrame
from pyspark.sql.types import StructType

from rds_spark import engine
from rds_spark.core.graph.bands import Band, Cut, InMemory, Passes
from rds_spark.engine import wire
from rds_spark.engine.session import result_limit
from rds_spark.engine.source import Batches, Task
from rds_spark.engine.tree import fetch, fold_tree, task_limit
from rds_spark.engine.worker import run_task
from rds_spark.linalg.progress import Progress
from rds_spark.similarity.exchange import routes_for

R = TypeVar("R")
Opener: TypeAlias = Callable[[Batches], Iterator[Band]]

ENTRIES_PER_BAND = 1 << 22


def cut_for(size: int, entries: float) -> Cut:
    """Return bands of about `ENTRIES_PER_BAND` of the entries that will be sent."""
    return Cut.into(size, routes_for(entries, ENTRIES_PER_BAND))


class Matrix:
    """The `Passes` over the sum of `entries`, which `cut.scatter` addressed. Use it in a `with` block.

    The entries are shuffled once. After that a pass sends its state to each task and gets each row back once,
    so what reaches the driver does not grow with the entries or with the tasks.
    """

    def __init__(self, entries: DataFrame, cut: Cut, title: str) -> None:
        self.spark, self.cut = entries.sparkSession, cut
        self.size, self.is_spread, self.passes = cut.size, len(cut) > 1, 0
        self._progress, self._tasks = Progress(title), min(len(cut), task_limit(self.spark))
        self._messages = wire.deliver(entries, self._tasks)
        self._open: Opener = functools.partial(_collected, cut)
        self._held: list[engine.Held] = []

    def __enter__(self) -> "Matrix":
        return self

    def __exit__(self, *exception: object) -> None:
        self._release(keep=0)

    def solve(self, algorithm: Callable[[Passes], R], *, rewrites: bool = False) -> R:
        """Run an algorithm of many passes: from the driver, or inside the task of a matrix of one band.

        There a pass costs milliseconds and no Spark job. Say if it `rewrites` the band for later use.
        """
        if self.is_spread:
            return algorithm(self)
        self.rewrite(lambda band, _: _solved_within(band, algorithm), None)
        if rewrites:
            self._hold()
        ((result, passes),) = self._gather(lambda band, _: band.note[1:], None, 1)
        self.rewrite(lambda band, _: replace(band, note=band.note[0]), None)
        self.passes = passes
        return result

    def gather(self, function: Callable[[Band, Any], R], state: Any, *, size: int) -> list[R]:
        self._hold()
        return self._gather(function, state, size)

    def fold(self, zero: Callable[[int], R], *, size: int) -> R:
        self._hold()
        with engine.own_errors():
            summary = fold_tree(self.spark, self, zero, size)
        self._count_pass()
        return summary

    def rewrite(self, function: Callable[[Band, Any], Band], state: Any) -> None:
        """The next pass does it, and holds the new bands in place of the old."""
        opened, shared = self._open, engine.share(self.spark, state)
        self._open = lambda batches: (function(band, shared.get()) for band in opened(batches))

    def report(self, state: str) -> None:
        self._progress.note = state

    def run(self, task: Task, schema: StructType, max_tasks: int) -> tuple[DataFrame, int]:
        """As a source for the engine, whose batches are bands."""
        opened, tasks = self._open, min(max_tasks, self._tasks)
        messages = self._messages.coalesce(tasks)
        return run_task(messages, lambda number, batches: task(number, opened(batches)), schema), tasks

    def send(self, produce: Callable[[Band], Iterable[tuple[int, Any]]], *, first: bool = False) -> DataFrame:
        """Return lazy messages made of each band. Those sent `first` arrive before all others."""
        self._hold()
        height = self.cut.height

        def task(_: int, bands: Iterator[Band]) -> Batches:
            for band in bands:
                number = band.first // height
                yield from wire.send(-1 - number if first else number, produce(band))

        return self.run(task, wire.SCHEMA, self._tasks)[0]

    def table(self, make: Callable[[Band, Any], list[pa.Array]], state: Any, schema: StructType) -> DataFrame:
        """Return the lazy rows whose columns are `make(band, state)`, valid until the bands are replaced."""
        shared = engine.share(self.spark, state)

        def task(_: int, bands: Iterator[Band]) -> Batches:
            for band in bands:
                yield from pa.table(make(band, shared.get()), schema.names).to_batches(max_chunksize=1 << 16)

        return self.run(task, schema, task_limit(self.spark, shared.size))[0]

    def _gather(self, function: Callable[[Band, Any], R], state: Any, size: int) -> list[R]:
        shared = engine.share(self.spark, state)

        def task(number: int, bands: Iterator[Band]) -> Batches:
            return wire.send(number, ((band.first, function(band, shared.get())) for band in bands))

        rows, _ = self.run(task, wire.SCHEMA, task_limit(self.spark, size))
        with engine.own_errors():
            results = dict(wire.receive(fetch(rows, math.ceil(2 * size / result_limit(self.spark)))))
        self._count_pass()
        return [results[first] for first in sorted(results)]

    def _hold(self) -> None:
        if self._open is not _received:
            height = self.cut.height

            def task(number: int, bands: Iterator[Band]) -> Batches:
                return wire.send(number, ((band.first // height, band) for band in bands))

            held = engine.materialize(self.run(task, wire.SCHEMA, self._tasks)[0], eager=False, ordered=True)
            self._messages, self._open = held.df, _received
            self._held.append(held)

    def _count_pass(self) -> None:
        self.passes += 1
        self._progress.passed(self.passes)
        self._release(keep=1)

    def _release(self, keep: int) -> None:
        while len(self._held) > keep:
            self._held.pop(0).close()


def inboxes(batches: Batches) -> Iterator[tuple[int, Iterator[Any]]]:
    """Yield each band's number, and the messages that were delivered to it."""
    for number, messages in itertools.groupby(wire.receive(batches), key=lambda message: message[0]):
        yield number, (content for _, content in messages)


def _collected(cut: Cut, batches: Batches) -> Iterator[Band]:
    return (cut.collect(number, inbox) for number, inbox in inboxes(batches))


def _received(batches: Batches) -> Iterator[Band]:
    return (band for _, band in wire.receive(batches))


def _solved_within(band: Band, algorithm: Callable[[Passes], Any]) -> Band:
    alone = InMemory([band])
    result = algorithm(alone)
    return replace(alone.bands[0], note=(alone.bands[0].note, result, alone.passes))
