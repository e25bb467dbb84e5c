"""The interface that the bridge and the direct scan share."""

import contextlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Protocol, TypeAlias

import pyarrow as pa
from pyspark.sql import DataFrame
from pyspark.sql.types import StructType

from rds_spark.errors import RdsError

Batches: TypeAlias = Iterator[pa.RecordBatch]
Task: TypeAlias = Callable[[int, Batches], Batches]
"""Runs on a worker: from a partition's number and its batches to the batches that it sends on."""


@dataclass(frozen=True)
class Explanation:
    """Which source reads the rows, "direct" or "bridge", and why."""

    source: str
    reason: str

    def __str__(self) -> str:
        return f"{self.source}: {self.reason}"


class ScanFallback(RdsError):
    """A direct scan met a file that Spark might read differently. The pass restarts on the bridge."""


class Source(Protocol):
    """Delivers the inputs of a DataFrame's rows to tasks, as Arrow batches."""

    explanation: Explanation

    def run(self, task: Task, schema: StructType, max_tasks: int) -> tuple[DataFrame, int]:
        """Return the lazy output of `task` over all rows, and an upper bound on the number of tasks."""

    def verify(self) -> None:
        """Raise now any `ScanFallback` that can be foreseen, for a lazy result that cannot restart."""

    def settings(self) -> contextlib.AbstractContextManager[None]:
        """Return a block for the jobs of one eager pass, inside which they may run faster."""
        return contextlib.nullcontext()
