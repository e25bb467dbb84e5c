"""The size of a plan's tables."""

from pyspark.sql import DataFrame

from rds_spark.engine.jvm.access import jvm_of
from rds_spark.engine.jvm.objects import items


def table_bytes(df: DataFrame) -> int:
    """Return the size of the whole tables that `df` reads. It needs no optimizer, and so no Delta job."""
    with jvm_of(df.sparkSession):
        leaves = items(df._jdf.queryExecution().analyzed().collectLeaves())
        return sum(int(str(leaf.stats().sizeInBytes())) for leaf in leaves)
