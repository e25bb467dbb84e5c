"""The last micro-batch of a stream as a batch query on its files."""

from typing import Any

from pyspark.sql import DataFrame

from rds_spark.engine.jvm.access import Unavailable, jvm_of
from rds_spark.engine.jvm.objects import class_name
from rds_spark.engine.jvm.rewriting import arguments, with_leaves


def last_batch(stream: DataFrame, query: Any) -> DataFrame:
    """Return the rows that `query`, which ran the stateless `stream`, last gave its sink.

    What `foreachBatch` gets is an RDD, which hides its files from the direct scan.
    """
    with jvm_of(stream.sparkSession):
        plan = query._jsq.streamingQuery().lastExecution().analyzed()
        if not class_name(plan).endswith(".WriteToMicroBatchDataSourceV1"):
            raise Unavailable("the stream has an unknown sink")
        return with_leaves(stream, plan.child(), _as_batch)


def _as_batch(leaf: Any) -> Any:
    if not class_name(leaf).endswith(".LogicalRelation"):
        raise Unavailable("the batch has no files")
    relation, output, table, _, *stream = arguments(leaf)
    return leaf.copy(relation, output, table, False, *stream)
