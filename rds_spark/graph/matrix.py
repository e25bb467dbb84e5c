"""A sparse symmetric matrix whose row blocks are held on the executors."""

import itertools
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any, TypeAlias, TypeVar

import pyarrow as pa
from pyspark.sql import DataFrame
from pyspark.sql.types import StructType

from rds_spark import engine
from rds_spark.core.graph.row_blocks import LocalMatrix, RowBlock, RowBlockMatrix, RowPartitioner

R = TypeVar("R")
Opener: TypeAlias = Callable[[engine.Inboxes], Iterator[RowBlock]]

ENTRIES_PER_BLOCK = 1 << 22


def partitioner_for(size: int, entries: float) -> RowPartitioner:
    """Return a partitioner that gives each block about `ENTRIES_PER_BLOCK` of so many entries."""
    return RowPartitioner.into(size, engine.route_count(entries, ENTRIES_PER_BLOCK))


class DistributedMatrix:
    """The `RowBlockMatrix` of the `entries` that `partitioner.scatter` routed. It is a context manager.

    The entries are shuffled once. After that a pass sends its state to each task and gets each row back once,
    so what reaches the driver does not grow with the entries or with the tasks.
    """

    def __init__(self, entries: engine.Messages, partitioner: RowPartitioner, title: str) -> None:
        self.spark, self.partitioner = entries.df.sparkSession, partitioner
        self.size, self.is_distributed, self.passes = partitioner.size, len(partitioner) > 1, 0
        self._progress, self._messages = engine.Progress(title), engine.shuffle(entries, len(partitioner))
        self._open: Opener = lambda inboxes: itertools.starmap(partitioner.collect, inboxes)
        self._held: list[engine.Messages] = []

    def __enter__(self) -> "DistributedMatrix":
        return self

    def __exit__(self, *exception: object) -> None:
        self._progress.close()
        self._release(keep=0)

    def solve(self, algorithm: Callable[[RowBlockMatrix], R], *, rewrites: bool = False) -> R:
        """Run an algorithm of many passes: from the driver, or inside the task of a matrix of one block.

        There a pass costs milliseconds and no Spark job. With `rewrites`, its changed block is kept.
        """
        if self.is_distributed:
            return algorithm(self)
        self.rewrite(lambda block, _: _solved_locally(block, algorithm), None)
        if rewrites:
            self._hold()
        ((result, passes),) = self._gather(lambda block, _: block.payload[1:], None, 1)
        self.rewrite(lambda block, _: replace(block, payload=block.payload[0]), None)
        self.passes = passes
        return result

    def gather(self, function: Callable[[RowBlock, Any], R], state: Any, *, size: int) -> list[R]:
        self._hold()
        return self._gather(function, state, size)

    def fold(self, zero: Callable[[int], R], *, size: int) -> R:
        self._hold()
        summary = self._messages.fold(zero, size=size)
        self._count_pass()
        return summary

    def rewrite(self, function: Callable[[RowBlock, Any], RowBlock], state: Any) -> None:
        """Lazy: the next pass computes the new blocks, and holds them in place of the old."""
        opened, shared = self._open, engine.share(self.spark, state)
        self._open = lambda inboxes: (function(block, shared.get()) for block in opened(inboxes))

    def report(self, state: str) -> None:
        self._progress.note = state

    def send(self, produce: Callable[[RowBlock], engine.Routed], stream: int = 0) -> engine.Messages:
        """Return the lazy messages that `produce` makes of each block."""
        self._hold()
        return self._messages.map(lambda it: (sent for one in _received(it) for sent in produce(one)), stream)

    def table(
        self, make: Callable[[RowBlock, Any], list[pa.Array]], state: Any, schema: StructType
    ) -> DataFrame:
        """Return lazy rows with the columns `make(block, state)`, valid until the blocks are replaced."""
        opened, shared = self._open, engine.share(self.spark, state)
        blocks = self._messages.coalesce(engine.task_limit(self.spark, shared.size))
        return blocks.table(lambda inboxes: (make(block, shared.get()) for block in opened(inboxes)), schema)

    def _gather(self, function: Callable[[RowBlock, Any], R], state: Any, size: int) -> list[R]:
        opened, shared = self._open, engine.share(self.spark, state)
        blocks = self._messages.coalesce(engine.task_limit(self.spark, size))
        sent = blocks.map(
            lambda inboxes: ((block.first, function(block, shared.get())) for block in opened(inboxes))
        )
        results = dict(sent.collect(size=size))
        self._count_pass()
        return [results[first] for first in sorted(results)]

    def _hold(self) -> None:
        if self._open is not _received:
            opened, height = self._open, self.partitioner.height
            blocks = self._messages.map(lambda inboxes: ((it.first // height, it) for it in opened(inboxes)))
            self._messages, self._open = blocks.materialize(), _received
            self._held.append(self._messages)

    def _count_pass(self) -> None:
        self.passes += 1
        self._progress.update(self.passes)
        self._release(keep=1)

    def _release(self, keep: int) -> None:
        while len(self._held) > keep:
            self._held.pop(0).close()


def _received(inboxes: engine.Inboxes) -> Iterator[RowBlock]:
    return (block for _, inbox in inboxes for block in inbox)


def _solved_locally(block: RowBlock, algorithm: Callable[[RowBlockMatrix], Any]) -> RowBlock:
    local = LocalMatrix([block])
    result = algorithm(local)
    return replace(local.blocks[0], payload=(local.blocks[0].payload, result, local.passes))
