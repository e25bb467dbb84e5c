"""Spark's plans as text, and the size of a plan's tables."""

from pyspark.sql import DataFrame

from rds_spark.engine.jvm.access import is_connect, jvm_of
from rds_spark.engine.jvm.objects import items


def explained(df: DataFrame) -> str:
    """Return EXPLAIN COST: the optimized plan with its statistics, and the physical plan."""
    if is_connect(df.sparkSession):
        return df._explain_string(mode="cost")  # type: ignore[operator]
    jvm = df.sparkSession._jvm
    return str(jvm.PythonSQLUtils.explainString(df._jdf.queryExecution(), "cost"))  # type: ignore[union-attr]


def table_bytes(df: DataFrame) -> int:
    """Return the size of the whole tables that `df` reads. It needs no optimizer, and so no Delta job."""
    with jvm_of(df.sparkSession):
        leaves = items(df._jdf.queryExecution().analyzed().collectLeaves())
        return sum(int(str(leaf.stats().sizeInBytes())) for leaf in leaves)
