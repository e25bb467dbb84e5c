"""Starting a Python task."""

import functools
import gc
import itertools

from pyspark.sql import DataFrame
from pyspark.sql.types import StructType

from rds_spark.core import jit_store
from rds_spark.core.precompiling import ready_kernels
from rds_spark.engine.columns import arrow_schema, conform
from rds_spark.engine.session import local_slots
from rds_spark.engine.source import Batches, Task


def run_task(df: DataFrame, task: Task, schema: StructType, *, numbered: bool = True) -> DataFrame:
    """Return the lazy output of `task` on each partition of `df` that has rows, in the types of `schema`.

    The partition's number travels as a column. A platform may have no `TaskContext`, and after a later
    `coalesce` that would give several partitions one number. Unless `numbered`, every task gets 0.
    """
    output = arrow_schema(schema)
    kernels = ready_kernels()
    if kernels and local_slots(df.sparkSession):  # these workers share the driver's cache
        kernels = {}

    def start(batches: Batches) -> Batches:
        _freeze_once()
        jit_store.received.update(kernels)
        filled: Batches = (batch for batch in batches if batch.num_rows)
        if (first := next(filled, None)) is not None:
            number = first.columns[-1][0].as_py() if numbered else 0
            columns = range(first.num_columns - numbered)
            filled, first = itertools.chain([first], filled), None
            for batch in task(number, (it.select(columns) for it in filled)):
                yield conform(batch, output)
        freeze_imports()

    return (df.selectExpr("*", "spark_partition_id()") if numbered else df).mapInArrow(start, schema)


@functools.cache
def _freeze_once() -> None:
    """Spare the first task's own collections, and that of `freeze_imports`, the objects of PySpark."""
    gc.freeze()


@functools.cache
def freeze_imports() -> None:
    """Spark runs a full garbage collection after every task. Over the objects of NumPy, pandas and Numba
    that takes longer than a small task itself, so exempt those that are alive after a worker's first."""
    gc.collect()
    gc.freeze()
