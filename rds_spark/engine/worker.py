"""Starting a Python task."""

import functools
import gc

from pyspark import TaskContext
from pyspark.sql import DataFrame
from pyspark.sql.types import StructType

from rds_spark.engine.source import Batches, Task


def run_task(df: DataFrame, task: Task, schema: StructType) -> DataFrame:
    """Return the lazy output of `task` on each partition of `df`."""

    def start(batches: Batches) -> Batches:
        yield from task(partition_number(), batches)
        _freeze_imports()

    return df.mapInArrow(start, schema)  # type: ignore[arg-type]


def partition_number() -> int:
    context = TaskContext.get()
    return context.partitionId() if context else 0


@functools.cache
def _freeze_imports() -> None:
    """Spark runs a full garbage collection after every task. Over the objects of NumPy, pandas and Numba
    that takes longer than a small task itself, so exempt those that are alive after a worker's first."""
    gc.collect()
    gc.freeze()
