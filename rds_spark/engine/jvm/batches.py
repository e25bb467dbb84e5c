"""The size of the Arrow batches that the JVM sends to Python."""

import contextlib
from collections.abc import Iterator

from pyspark.sql import DataFrame, SparkSession

from rds_spark.engine.jvm.access import Unavailable, jvm_of

_BATCH_BYTES = "spark.sql.execution.arrow.maxBytesPerBatch"


@contextlib.contextmanager
def batches_of_at_most(spark: SparkSession, size: int) -> Iterator[None]:
    """Cap the bytes of a batch in this thread's jobs, from Spark 4 and where there is a JVM to ask.

    It is a property of the jobs, and yields to the session's own setting.
    """
    with contextlib.ExitStack() as restore:
        with contextlib.suppress(Unavailable), jvm_of(spark):
            context = spark._jsparkSession.sparkContext()
            before = context.getLocalProperty(_BATCH_BYTES)
            context.setLocalProperty(_BATCH_BYTES, before or str(size))
            restore.callback(context.setLocalProperty, _BATCH_BYTES, before)
        yield


def has_python_udf(df: DataFrame) -> bool:
    with jvm_of(df.sparkSession) as jvm:
        udfs = jvm.org.apache.spark.sql.catalyst.trees.TreePattern.PYTHON_UDF()
        return bool(df._jdf.queryExecution().analyzed().containsPattern(udfs))
