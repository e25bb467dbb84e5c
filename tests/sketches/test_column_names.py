"""A name picks the same column in `rds` and in `rds_spark.functions`."""

import pytest
from pyspark.errors import AnalysisException

import rds_spark as rds
from rds_spark import functions as S

VALUE_OF = {
    "a b": 1,
    "`a b`": 1,
    "A B": 1,
    "t.a b": 1,
    "`a.b`": 2,
    "a`b": 3,
    "No.": 4,
    "*": 5,
    "`s t`.`x.y`": 8,
    "s t.x": 6,
    "s t.x`y": 7,
}


@pytest.fixture(scope="module")
def table(spark):
    return spark.sql(
        """SELECT 1 AS `a b`, 2 AS `a.b`, 3 AS `a``b`, 4 AS `No.`, 5 AS `*`,
                  named_struct('x', 6, 'x`y', 7, 'x.y', 8) AS `s t`"""
    ).alias("t")


def counted(value):
    counts = rds.CountMinSketch(0.1)
    counts.update([value], weights=value)
    return counts


def test_keys_and_weights(table):
    expected = [counted(value) for value in VALUE_OF.values()]
    assert list(rds.sketch(table, *(rds.count_min(name, 0.1, weight=name) for name in VALUE_OF))) == expected
    built = table.agg(*(S.count_min_agg(name, 0.1, weight=name) for name in VALUE_OF)).first()
    assert list(map(rds.from_bytes, built)) == expected
    assert table.select(*map(S.frequency, expected, VALUE_OF)).first() == tuple(VALUE_OF.values())


def test_a_column_of_sketches(spark):
    stored = spark.createDataFrame([(counted(7).to_bytes(), 7)], "`a``b` binary, key long")
    assert rds.sketch(stored, rds.merged("a`b")) == counted(7)
    assert stored.select(S.frequency("a`b", "key")).first()[0] == 7


def test_a_column_function_needs_backticks_around_a_dot_in_a_name(table):
    assert table.select(S.frequency(counted(8), "`s t`.`x.y`")).first()[0] == 8
    with pytest.raises(AnalysisException, match=r"`a\.b`"):
        table.select(S.frequency(counted(2), "a.b")).first()
