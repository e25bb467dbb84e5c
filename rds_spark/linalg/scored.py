"""A score that passes over a DataFrame made possible, added lazily to the very same rows."""

import functools
import uuid
from collections.abc import Callable, Iterator
from typing import TypeAlias

import pyarrow as pa
from pyspark.sql import DataFrame
from pyspark.sql import functions as F
from pyspark.sql.types import StructField, StructType

from rds_spark import engine
from rds_spark.core.matrix.blocks import Floats, Mask, Matrix
from rds_spark.core.matrix.decoding import to_arrow
from rds_spark.core.matrix.encoding import Encoding, both
from rds_spark.engine.columns import require_table
from rds_spark.linalg.features import DOUBLE, inputs_of

Scorer: TypeAlias = Callable[[Matrix], tuple[Floats, Mask | None]]
"""From successive rows of one partition to their scores, and which of them have one (None for all)."""


def held_still(df: DataFrame, output: str, scratch: engine.Scratch) -> DataFrame:
    """Return `df` with its rows fixed, for a column `output` that is computed from passes over them."""
    require_table(df)
    engine.require_new(df, output)
    with engine.holding_in(scratch):
        return engine.snapshot(df)


def with_score(
    df: DataFrame, encoding: Encoding, make: Callable[[int], Scorer], output: str, *, sampled: bool = False
) -> DataFrame:
    """Return `df` with a score from each partition's scorer. A row without one is null, unless `sampled`."""
    inputs, names = inputs_of(encoding, df), df.columns
    schema = StructType([*df.schema.fields, StructField(output, DOUBLE)])

    def scorer(partition: int) -> Callable[[pa.RecordBatch], pa.Array]:
        function = make(partition)

        def score(batch: pa.RecordBatch) -> pa.Array:
            x, usable = encoding.encode(batch.columns)
            scores, present = function(x)
            return to_arrow(scores, both(present, usable))

        return score

    def append(partition: int, batches: Iterator[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        score = scorer(partition)
        for batch in batches:
            scores = score(batch)
            whole = pa.RecordBatch.from_arrays([*batch.columns[-len(names) :], scores], schema.names)
            yield whole.filter(scores.is_valid()) if sampled else whole

    # Where the features are most of a table of files, sending it to the JVM beats fetching them from there.
    is_mostly_features = len(names) <= len(encoding.columns) + encoding.width
    if is_mostly_features and len({name.lower() for name in names}) == len(names):
        rows = engine.Rows(df, inputs | {f"kept{at}": name for at, name in enumerate(names)})
        if rows.explanation.source == "direct":
            return rows.run(append, schema)
    if not sampled:
        return engine.with_column(df, inputs, scorer, output, DOUBLE)

    # The partition's number travels with its rows. After a later coalesce, one task's number would stand
    # for several partitions, and give them all the same draws.
    def by_number(_: int) -> Callable[[pa.RecordBatch], pa.Array]:
        scorer_of = functools.cache(scorer)
        return lambda batch: scorer_of(batch.column("partition")[0].as_py())(batch)

    number = f"partition_{uuid.uuid4().hex}"
    numbered = df.withColumn(number, F.spark_partition_id())
    scored = engine.with_column(numbered, inputs | {"partition": number}, by_number, output, DOUBLE)
    return scored.where(engine.column(scored, output).isNotNull()).drop(number)
