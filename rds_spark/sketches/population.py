"""Population size from DataFrames of samples: by collisions in one, or by capture-recapture in two."""

from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from rds_spark import engine
from rds_spark.core.estimate import Estimate
from rds_spark.core.keys import unify
from rds_spark.core.parameters import fraction
from rds_spark.core.population import from_collisions, from_overlap
from rds_spark.engine import Key, KeyColumns, listed
from rds_spark.errors import DataError


def estimate_population(
    df: DataFrame, col: KeyColumns, *, other: DataFrame | None = None, confidence: float = 0.99
) -> Estimate:
    """Estimate the size of a set from a uniform sample of it, with replacement: about sqrt(size) draws do.

    With `other`, a second and independent sample with the same columns, the estimate comes from their
    overlap, and repeats within a sample are ignored. Until some element is met twice, the value and the upper
    bound are infinite. Null keys are skipped.

    >>> tagged, caught = spark.range(0, 200), spark.range(150, 450)
    >>> rds.estimate_population(tagged, "id", other=caught).value
    1200.0
    """
    confidence = fraction("confidence", confidence)
    draws = _draws(df, col, 0)
    if other is not None:
        unify(Key.of(df, listed(col)).type, Key.of(other, listed(col)).type)
        draws = draws.union(_draws(other, col, 1))
    elements = draws.groupBy("key").agg(
        F.count("*").alias("draws"), F.min("side").alias("low"), F.max("side").alias("high")
    )
    ((total, first, second, distinct),) = elements.selectExpr(
        "sum(draws)", "count_if(low = 0)", "count_if(high = 1)", "count(*)"
    ).collect()
    if not first or (other is not None and not second):
        raise DataError(f"A sample has no key in {col!r}, so it tells nothing of the population.")
    if other is None:
        return from_collisions(total, distinct, confidence)
    return from_overlap(first, second, first + second - distinct, confidence)


def _draws(df: DataFrame, col: KeyColumns, side: int) -> DataFrame:
    parts = [engine.column(df, wanted) for wanted in Key.of(df, listed(col)).columns]
    key = parts[0] if len(parts) == 1 else F.struct(*(part.alias(f"c{at}") for at, part in enumerate(parts)))
    return df.select(key.alias("key"), F.lit(side).alias("side")).where("key IS NOT NULL")
