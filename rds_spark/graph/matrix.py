"""A sparse symmetric matrix whose row bands are held on the executors."""

import itertools
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any, TypeAlias, TypeVar

import pyarrow as pa
from pyspark.sql import DataFrame
from pyspark.sql.types import StructType

from rds_spark import engine
from rds_spark.core.graph.bands import Band, Cut, InMemory, Passes

R = TypeVar("R")
Opener: TypeAlias = Callable[[engine.Inboxes], Iterator[Band]]

ENTRIES_PER_BAND = 1 << 22


def cut_for(size: int, entries: float) -> Cut:
    """Return bands of about `ENTRIES_PER_BAND` of the entries that will be sent."""
    return Cut.into(size, engine.route_count(entries, ENTRIES_PER_BAND))


class Matrix:
    """The `Passes` over the sum of `entries`, which `cut.scatter` addressed. Use it in a `with` block.

    The entries are shuffled once. After that a pass sends its state to each task and gets each row back once,
    so what reaches the driver does not grow with the entries or with the tasks.
    """

    def __init__(self, entries: engine.Messages, cut: Cut, title: str) -> None:
        self.spark, self.cut = entries.df.sparkSession, cut
        self.size, self.is_spread, self.passes = cut.size, len(cut) > 1, 0
        self._progress, self._messages = engine.Progress(title), engine.shuffle(entries, len(cut))
        self._open: Opener = lambda inboxes: itertools.starmap(cut.collect, inboxes)
        self._held: list[engine.Messages] = []

    def __enter__(self) -> "Matrix":
        return self

    def __exit__(self, *exception: object) -> None:
        self._progress.close()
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
        summary = self._messages.fold(zero, size=size)
        self._count_pass()
        return summary

    def rewrite(self, function: Callable[[Band, Any], Band], state: Any) -> None:
        """The next pass does it, and holds the new bands in place of the old."""
        opened, shared = self._open, engine.share(self.spark, state)
        self._open = lambda inboxes: (function(band, shared.get()) for band in opened(inboxes))

    def report(self, state: str) -> None:
        self._progress.note = state

    def send(self, produce: Callable[[Band], engine.Routed], stream: int = 0) -> engine.Messages:
        """Return the lazy messages that `produce` makes of each band."""
        self._hold()
        return self._messages.map(
            lambda it: itertools.chain.from_iterable(map(produce, _received(it))), stream
        )

    def table(self, make: Callable[[Band, Any], list[pa.Array]], state: Any, schema: StructType) -> DataFrame:
        """Return the lazy rows whose columns are `make(band, state)`, valid until the bands are replaced."""
        opened, shared = self._open, engine.share(self.spark, state)
        bands = self._messages.coalesce(engine.task_limit(self.spark, shared.size))
        return bands.table(lambda inboxes: (make(band, shared.get()) for band in opened(inboxes)), schema)

    def _gather(self, function: Callable[[Band, Any], R], state: Any, size: int) -> list[R]:
        opened, shared = self._open, engine.share(self.spark, state)
        bands = self._messages.coalesce(engine.task_limit(self.spark, size))
        sent = bands.map(
            lambda inboxes: ((band.first, function(band, shared.get())) for band in opened(inboxes))
        )
        results = dict(sent.collect(size=size))
        self._count_pass()
        return [results[first] for first in sorted(results)]

    def _hold(self) -> None:
        if self._open is not _received:
            opened, height = self._open, self.cut.height
            bands = self._messages.map(lambda inboxes: ((it.first // height, it) for it in opened(inboxes)))
            self._messages, self._open = bands.materialize(), _received
            self._held.append(self._messages)

    def _count_pass(self) -> None:
        self.passes += 1
        self._progress.update(self.passes)
        self._release(keep=1)

    def _release(self, keep: int) -> None:
        while len(self._held) > keep:
            self._held.pop(0).close()


def _received(inboxes: engine.Inboxes) -> Iterator[Band]:
    return (band for _, inbox in inboxes for band in inbox)


def _solved_within(band: Band, algorithm: Callable[[Passes], Any]) -> Band:
    alone = InMemory([band])
    result = algorithm(alone)
    return replace(alone.bands[0], note=(alone.bands[0].note, result, alone.passes))
