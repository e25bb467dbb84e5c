"""Scalar subqueries that differ only in their tables, which Spark takes for one in a Python function."""

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from pyspark.sql import DataFrame, Window
from pyspark.sql import functions as F

import rds_spark as rds
from rds_spark import functions as S
from rds_spark.engine import has_arrow_udfs, is_connect, own_errors

A, B = (f"(SELECT collect_list(u) FROM of_{size})" for size in (2, 8))


@pytest.fixture(scope="module")
def tables(spark, tmp_path_factory):
    """Two tables with one sketch each, of 2 and of 8 keys."""
    folder = tmp_path_factory.mktemp("segments")
    for size in (2, 8):
        sketch = rds.MinHash()
        sketch.update(range(size))
        pq.write_table(pa.table({"u": [sketch.to_bytes()]}), path := str(folder / f"{size}.parquet"))
        spark.read.schema("u binary").parquet(path).createOrReplaceTempView(f"of_{size}")
    rds.register(spark)
    return spark.table("of_2"), spark.table("of_8")


def test_column_functions_keep_sketches_apart(spark, tables):
    named = spark.range(1).select(F.expr(A).alias("a"), F.expr(B).alias("b"))
    assert named.select(S.jaccard("a", "b")).collect() == [(0.25,)]
    a, b = F.expr(A), F.expr(B)
    if hasattr(DataFrame, "scalar"):
        a, b = (table.agg(S.merge_agg("u")).scalar() for table in tables)
    found = spark.range(1).select(S.jaccard(a, b), S.distinct_count(a), S.distinct_count(b))
    assert found.collect() == [(0.25, 2, 8)]
    (short := rds.BloomFilter(9, 1e-6)).update([len(tables[0].first().u)])
    keys = spark.sql("SELECT coalesce((SELECT length(u) FROM of_2), 0) a, (SELECT length(u) FROM of_8) b")
    keys = keys.select("a", F.coalesce("b", F.lit(0)).alias("b"))
    assert keys.select(*(S.might_contain(short, key) for key in "ab")).collect() == [(True, False)]


def test_a_column_that_is_used_twice_is_computed_once(tables, capsys):
    count = S.distinct_count("u", bounds=True)
    tables[0].select(count["lower"].alias("low"), count["upper"].alias("high")).explain()
    assert capsys.readouterr().out.count("distinct_count(") == 1


def test_sql_keeps_sketches_apart(spark, tables):
    if is_connect(spark):
        pytest.skip("Connect does not expose the analyzer")
    calls = [f"rds_jaccard({A}, {B})", "rds_jaccard((SELECT u FROM of_2), (SELECT u FROM of_8))"]
    if hasattr(DataFrame, "scalar"):
        a, b = (f"(SELECT rds_union(collect_list(u)) FROM of_{size})" for size in (2, 8))
        calls.append(f"rds_jaccard(a => {a}, b => {b})")
    query = f"SELECT rds_distinct_count({A}) / rds_distinct_count({B}), {', '.join(calls)}"
    assert set(spark.sql(query).first()) == {0.25}


def test_sql_refuses_sketches_that_spark_confused(spark, tables):
    """The optimizer inlines these aliases after the analyzer has seen the call."""
    calls = ["rds_jaccard(a, b)", *["rds_distinct_count(a) / rds_distinct_count(b)"] * has_arrow_udfs()]
    for call in calls:
        with pytest.raises(rds.ParameterError, match="Put them in FROM"), own_errors():
            spark.sql(f"SELECT {call} FROM (SELECT {A} a, {B} b)").collect()
    advised = f"SELECT {', '.join(calls)}, rds_jaccard(a, rds_union(a)) FROM {A} x(a), {B} y(b)"
    assert spark.sql(advised).collect() == [(*[0.25] * len(calls), 1)]


def test_sketches_over_a_window(spark, tables):
    """Through Connect, a window's worker gets none of the session's artifacts."""
    calls = [S.minhash_agg("id"), *[F.expr("rds_minhash_agg(id)")] * has_arrow_udfs()]
    so_far = [
        S.distinct_count(call.over(Window.partitionBy(F.col("id") < 9).orderBy("id"))) for call in calls
    ]
    assert sorted(spark.range(2).select(*so_far).collect()) == [(1,) * len(calls), (2,) * len(calls)]
