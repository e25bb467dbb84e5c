"""A lazy column of scores that may depend on a row's position, and the sample of rows that have one."""

from collections.abc import Callable, Iterator
from typing import TypeAlias

import pyarrow as pa
from pyspark.sql import DataFrame
from pyspark.sql.types import StructField, StructType

from rds_spark import engine
from rds_spark.core.arrays import Floats, Mask
from rds_spark.core.blocks import Matrix
from rds_spark.core.features.decoding import to_arrow
from rds_spark.core.features.encoding import Encoding, both
from rds_spark.features.columns import DOUBLE, inputs_of

Scorer: TypeAlias = Callable[[Matrix], tuple[Floats, Mask | None]]
"""From successive rows of one partition to their scores, and which of them have one (None for all)."""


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

    # The direct scan sends whole rows to the JVM. That is faster if they are few, or mostly features.
    is_mostly_features = len(names) <= len(encoding.columns) + encoding.width
    if (sampled or is_mostly_features) and engine.can_pass_through(df):
        rows = engine.Rows(df, inputs | {f"kept{at}": name for at, name in enumerate(names)})
        if rows.explanation.source == "direct":
            return rows.run(append, schema)
    scored = engine.with_column(df, inputs, scorer, output, DOUBLE)
    if not sampled:
        return scored
    # Draws depend on a row's position, which only the direct scan fixes. So the sample is materialized.
    return engine.materialize(scored.where(engine.column(scored, output).isNotNull()), eager=False).df
