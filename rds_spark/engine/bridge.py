"""The source that works for any DataFrame on any platform: the JVM turns rows into Arrow batches."""

import contextlib

from pyspark.sql import DataFrame
from pyspark.sql.types import BooleanType, DateType, NumericType, StructType, TimestampType

from rds_spark.engine import wire
from rds_spark.engine.columns import Inputs, arrow_ready, lay_out, select
from rds_spark.engine.jvm import Unavailable, batches_of_at_most, has_python_udf
from rds_spark.engine.source import Batches, Explanation, Source, Task
from rds_spark.engine.worker import run_task

_NARROW_COLUMNS = 500
_UNCHECKED = 2**31 - 1
_FIXED_WIDTH = (NumericType, BooleanType, DateType, TimestampType)


class Bridge(Source):
    def __init__(self, df: DataFrame, inputs: Inputs, reason: str, numbered: bool) -> None:
        self._numbered = numbered
        self.explanation = Explanation("bridge", reason)
        columns, self._assembly = lay_out(inputs, native=True)
        self.width = len(columns)
        self._selected = select(df, arrow_ready(df, columns)).toDF(*(f"c{at}" for at in range(len(columns))))

    def settings(self) -> contextlib.AbstractContextManager[None]:
        """Spare narrow rows Spark 4's check of a batch's bytes after every row, half the bridge's cost."""
        spark = self._selected.sparkSession
        return batches_of_at_most(spark, _UNCHECKED) if self._is_narrow() else super().settings()

    def _is_narrow(self) -> bool:
        """Whether every Arrow batch of the job is small whatever its values. A UDF's may not be."""
        fields = self._selected.schema.fields
        if len(fields) > _NARROW_COLUMNS or not all(isinstance(x.dataType, _FIXED_WIDTH) for x in fields):
            return False
        try:
            return not has_python_udf(self._selected)
        except Unavailable:
            return False

    def run(self, task: Task, schema: StructType, max_tasks: int) -> tuple[DataFrame, int]:
        assembly = self._assembly

        def assembled(partition: int, batches: Batches) -> Batches:
            return task(partition, (assembly(batch.columns) for batch in batches))

        numbered = self._numbered or schema is not wire.SCHEMA
        rows = run_task(self._selected.coalesce(max_tasks), assembled, schema, numbered=numbered)
        return rows if numbered else wire.with_senders(rows), max_tasks

    def verify(self) -> None:
        """Spark itself reads the rows, so there is nothing to check."""
