"""When `Rows` fills its cache."""

import secrets

import pytest
from pyspark.sql import functions as F

from rds_spark import engine
from rds_spark.core.summary import Summaries


@pytest.mark.parametrize(("uncached", "changing", "readings"), [(2, False, 3), (2, True, 3), (9, False, 4)])
def test_rows_are_cached_after_their_uncached_passes(spark, uncached, changing, readings):
    computed = spark.sparkContext.accumulator(0)
    value = F.udf(lambda: computed.add(1) or changing * secrets.randbits(30), "long").asNondeterministic()
    df = spark.range(0, 10, 1, 1).select(value().alias("x"))
    with engine.Rows(df, {"x": "x"}, repeat=True, uncached_passes=uncached) as rows:
        rows.restartable(lambda: [rows.fold(lambda _: Summaries([]), size=1) for _ in range(4)])
    assert (rows.passes, computed.value) == (4 + 2 * changing, 10 * readings)
