"""Map: compute columns from batches, lazily."""

import functools
import uuid
from collections.abc import Callable, Iterator
from typing import Any, TypeAlias

import pyarrow as pa
from pyspark.sql import DataFrame
from pyspark.sql import functions as F
from pyspark.sql.types import DataType, StructField, StructType

from rds_spark.engine.columns import (
    Inputs,
    arrow_ready,
    arrow_type,
    column,
    lay_out,
    quoted,
    require_new,
    select,
)
from rds_spark.engine.rows import Rows
from rds_spark.engine.source import Batches, Task
from rds_spark.engine.udfs import fit_for_udfs, has_arrow_udfs
from rds_spark.engine.worker import freeze_imports, run_task

ColumnMaker: TypeAlias = Callable[[int], Callable[[pa.RecordBatch], pa.Array]]
"""From a partition's number to the function that is called on each of its batches, in order."""


def with_column(
    df: DataFrame,
    inputs: Inputs,
    make: ColumnMaker,
    output: str,
    data_type: DataType,
    *,
    max_rows: int | None = None,
) -> DataFrame:
    """Return `df` with one more column. For several, return a struct and select its fields.

    Spark evaluates the column once per row, and moves no filter ahead of it, so `make` may count rows.
    `max_rows` cuts batches shorter, for large values.
    """
    require_new(df, output)
    wanted, assembly = lay_out(inputs, native=True)
    columns, result_type = arrow_ready(df, wanted), arrow_type(data_type)

    def pieces(batches: Iterator[Any]) -> Iterator[Any]:
        for batch in batches:
            step = max_rows or max(len(batch), 1)
            yield from (batch.slice(start, step) for start in range(0, len(batch), step))

    if has_arrow_udfs():  # Then only the inputs need to leave the JVM.

        def compute(structs: Iterator[pa.Array]) -> Iterator[pa.Array]:
            function_of = functools.cache(make)
            for struct in pieces(structs):
                *arrays, numbers = struct.flatten()
                yield function_of(numbers[0].as_py())(assembly(arrays)).cast(result_type)
            freeze_imports()

        number = f"partition_{uuid.uuid4().hex}"
        arguments = F.struct(*(column(df, it).alias(f"c{at}") for at, it in enumerate(columns)), number)
        udf = F.arrow_udf(compute, data_type).asNondeterministic()  # type: ignore[call-overload]
        numbered = fit_for_udfs(df).select("*", F.spark_partition_id().alias(number))
        return numbered.select("*", udf(arguments).alias(output)).drop(number)

    kept = len(df.columns)
    schema = StructType([*df.schema.fields, StructField(output, data_type)])

    def append(partition: int, batches: Batches) -> Batches:
        function = make(partition)
        for batch in pieces(batches):
            added = function(assembly(batch.columns[kept:]))
            yield pa.RecordBatch.from_arrays([*batch.columns[:kept], added], schema.names)

    widened = select(df, [*(df[quoted(name)] for name in df.columns), *columns])
    return run_task(widened.toDF(*(f"c{at}" for at in range(kept + len(columns)))), append, schema)


def map_rows(df: DataFrame, inputs: Inputs, task: Task, schema: StructType) -> DataFrame:
    """Return the rows that `task` makes of each partition's batches, read through the best source."""
    return Rows(df, inputs).run(task, schema)
