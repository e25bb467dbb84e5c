"""Starting a Python task."""

import contextlib
import functools
import gc
import inspect
import os
import socket

from pyspark import TaskContext
from pyspark.sql import DataFrame
from pyspark.sql.types import StructType

from rds_spark.engine.source import Batches, Task


def run_task(df: DataFrame, task: Task, schema: StructType) -> DataFrame:
    """Return the lazy output of `task` on each partition of `df`."""

    def start(batches: Batches) -> Batches:
        _acknowledge()
        yield from task(partition_number(), batches)
        freeze_imports()

    return df.mapInArrow(start, schema)


def partition_number() -> int:
    context = TaskContext.get()
    return context.partitionId() if context else 0


@functools.cache
def freeze_imports() -> None:
    """Spark runs a full garbage collection after every task. Over the objects of NumPy, pandas and Numba
    that takes longer than a small task itself, so exempt those that are alive after a worker's first."""
    gc.collect()
    gc.freeze()


def _acknowledge() -> None:
    """Acknowledge what the JVM has sent so far, where the worker's socket can be found.

    The JVM holds a task's last small packet back until the one before is acknowledged, and Linux delays that
    by 40 ms: nearly half of a small job.
    """
    frame = inspect.currentframe()
    while frame is not None and "infile" not in frame.f_code.co_varnames:
        frame = frame.f_back
    if frame is not None and socket.getdefaulttimeout() is None:  # a timeout would unblock the socket
        with (
            contextlib.suppress(OSError, AttributeError, KeyError),
            socket.socket(fileno=os.dup(frame.f_locals["infile"].fileno())) as connection,
        ):
            connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_QUICKACK, 1)
