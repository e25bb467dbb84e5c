import pytest
from pyspark.sql import Window
from pyspark.sql import functions as F

from rds_spark import engine


def rows(df):
    return sorted(tuple(row) for row in df.select("*").collect())


def is_checkpoint(df):
    return "LogicalRDD" in df._jdf.queryExecution().analyzed().toString()


@pytest.fixture(scope="module")
def files(spark, tmp_path_factory):
    path = str(tmp_path_factory.mktemp("snapshots") / "t")
    spark.range(6).selectExpr("id", "id % 2 AS k", "id / 3 AS x").write.parquet(path)
    return spark.read.parquet(path)


REPEATABLE = {
    "files": lambda df: df,
    "expressions": lambda df: df.where("id > 1").select(F.explode(F.array("id", "k"))).repartition(3),
    "join": lambda df: df.join(df.sparkSession.range(3), "id", "left").union(df),
    "values": lambda df: df.sparkSession.sql("VALUES (1), (2)"),
    "exact aggregates": lambda df: df.groupBy("k").agg(F.count("*"), F.sum("id"), F.max("id")),
    "distinct": lambda df: df.select("k").distinct(),
    "a snapshot": lambda df: engine.snapshot(df.limit(2)),
}
UNREPEATABLE = {
    "rand": lambda df: df.withColumn("r", F.rand()),
    "now": lambda df: df.withColumn("t", F.current_timestamp()),
    "limit": lambda df: df.limit(2),
    "sample": lambda df: df.repartition(2).sample(0.5),
    "first": lambda df: df.groupBy("k").agg(F.first("id")),
    "rounded sum": lambda df: df.groupBy("k").agg(F.sum("x")),
    "one row a key": lambda df: df.dropDuplicates(["k"]),
    "ties": lambda df: df.withColumn("n", F.row_number().over(Window.partitionBy("k").orderBy("k"))),
    "subquery": lambda df: df.where("id = (SELECT * FROM range(9) LIMIT 1)"),
}


@pytest.mark.parametrize("case", REPEATABLE)
def test_repeatable_rows_are_left_alone(files, case):
    df = REPEATABLE[case](files)
    assert engine.snapshot(df) is df


@pytest.mark.parametrize("case", UNREPEATABLE)
def test_other_rows_are_materialized(files, case):
    assert is_checkpoint(engine.snapshot(UNREPEATABLE[case](files)))


def test_materialized_rows_repeat(spark):
    df = spark.range(5).select(F.expr("reflect('java.lang.System', 'nanoTime')").alias("t"))
    held = engine.snapshot(df)
    assert rows(held) == rows(held) != rows(df)


def test_a_refused_checkpoint_is_survived(spark, monkeypatch):
    def refuse(*args, **kwargs):
        raise RuntimeError("not supported here")

    df = spark.range(5).limit(2)
    monkeypatch.setattr(type(df), "localCheckpoint", refuse)
    assert engine.snapshot(df) is df


@pytest.mark.parametrize("layout", ["delta", "parquet", "parquet PARTITIONED BY (k)"])
def test_a_table_is_pinned_without_a_copy(spark, layout):
    spark.sql(f"CREATE TABLE pinned USING {layout} AS SELECT 1 AS id, 0 AS k")
    try:
        df = spark.table("pinned")
        held, joined = engine.snapshot(df), engine.snapshot(df.join(spark.range(9), "id", "inner"))
        spark.sql("INSERT INTO pinned VALUES (2, 1)")
        assert rows(spark.table("pinned")) == [(1, 0), (2, 1)]
        assert rows(held) == rows(joined) == [(1, 0)]
        assert not is_checkpoint(held)
        assert not is_checkpoint(joined)
        assert engine.explain(held, df["id"]).source == "direct"
        assert is_checkpoint(engine.snapshot(spark.table("pinned").cache()))
    finally:
        spark.sql("DROP TABLE pinned")
