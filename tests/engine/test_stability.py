import pyarrow.parquet as pq
import pytest
from pyspark.ml.linalg import Vectors
from pyspark.sql import Window
from pyspark.sql import functions as F

import rds_spark as rds
from rds_spark import engine


def rows(df):
    return sorted(tuple(row) for row in df.select("*").collect())


def stable(df):
    return engine.stabilize(df).df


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
    "a snapshot": lambda df: stable(df.limit(2)),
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
    assert stable(df) is df


@pytest.mark.parametrize("case", UNREPEATABLE)
def test_other_rows_are_materialized(files, case):
    assert is_checkpoint(stable(UNREPEATABLE[case](files)))


def test_materialized_rows_repeat(spark):
    df = spark.range(5).select(F.expr("reflect('java.lang.System', 'nanoTime')").alias("t"))
    held = stable(df)
    assert rows(held) == rows(held) != rows(df)


def test_closing_frees_a_checkpoint(spark):
    with engine.materialize(spark.range(5)) as held:
        number = held._jdf.queryExecution().analyzed().rdd().id()
        assert number in spark.sparkContext._jsc.getPersistentRDDs()
    assert number not in spark.sparkContext._jsc.getPersistentRDDs()


def test_a_fault_of_the_plan_is_not_taken_for_a_refusal(spark):
    with pytest.raises(Exception, match="bad row"):
        stable(spark.range(5).select(F.raise_error("bad row"), F.rand()).repartition(2)).collect()


def test_without_checkpoints_or_scratch_only_repeatable_rows_pass(refusing, files):
    assert stable(files) is files
    with pytest.raises(rds.StorageError, match="Pass scratch="):
        stable(files.limit(2))


def test_a_copy_keeps_names_types_and_values_until_its_block_ends(refusing, tmp_path):
    folder = tmp_path / "a [b]*{c}"
    df = refusing.createDataFrame([(Vectors.sparse(3, {1: 2.0}), {"k": [1]})], ["a.b `c`", "position"])
    now = F.expr("reflect('java.lang.System', 'nanoTime')")
    df = df.coalesce(1).select("*", F.lit(None).alias("t"), now.alias("t", metadata={"unit": "ns"}))
    with rds.scratch(folder):
        held = stable(df)
        assert held.schema == df.schema
        assert rows(held) == rows(held)
        assert rows(held)[0][:3] == rows(df)[0][:3]
    assert list(folder.iterdir()) == []
    with pytest.raises(Exception, match="not exist"):
        rows(held)


def test_a_copy_answers_to_the_columns_and_the_alias_of_its_original(spark, tmp_path):
    df = spark.range(9).limit(3).alias("a")
    with rds.scratch(tmp_path):
        assert rows(stable(df).select(df["id"], "a.id")) == [(0, 0), (1, 1), (2, 2)]


def test_an_ordered_copy_keeps_partitions_whole_and_outlives_the_call(refusing, tmp_path):
    df = refusing.range(0, 3000, 1, 3).withColumn("r", F.rand())
    with engine.holding_in(tmp_path), engine.holding_in(None):
        held = engine.materialize(df, ordered=True)
    ids = [row.id for row in held.df.collect()]
    assert sorted(ids[at : at + 1000] for at in (0, 1000, 2000)) == [
        list(range(at, at + 1000)) for at in (0, 1000, 2000)
    ]
    held.close()
    assert list(tmp_path.iterdir()) == []


def test_a_bad_folder_is_told_from_bad_rows(refusing, tmp_path):
    (tmp_path / "file").touch()
    df = refusing.range(0, 2, 1, 1).withColumn("r", F.rand())
    with rds.scratch(tmp_path / "file"), pytest.raises(rds.StorageError, match="Cannot hold rows in scratch"):
        stable(df)
    with rds.scratch(tmp_path), pytest.raises(Exception, match="bad row"):
        stable(df.withColumn("e", F.raise_error("bad row").cast("int")))
    assert [path.name for path in tmp_path.iterdir()] == ["file"]
    with pytest.raises(rds.ParameterError, match="path of a folder"), rds.scratch(True):
        pass


@pytest.mark.parametrize("layout", ["delta", "parquet", "parquet PARTITIONED BY (k)"])
def test_a_table_is_pinned_without_a_copy(spark, layout):
    spark.sql(f"CREATE TABLE pinned USING {layout} AS SELECT 1 AS id, 0 AS k")
    try:
        df = spark.table("pinned")
        held, joined = stable(df), stable(df.join(spark.range(9), "id", "inner"))
        spark.sql("INSERT INTO pinned VALUES (2, 1)")
        assert rows(spark.table("pinned")) == [(1, 0), (2, 1)]
        assert rows(held) == rows(joined) == [(1, 0)]
        assert not is_checkpoint(held)
        assert not is_checkpoint(joined)
        assert engine.explain(held, df["id"]).source == "direct"
        assert is_checkpoint(stable(spark.table("pinned").cache()))
    finally:
        spark.sql("DROP TABLE pinned")


SHUFFLED = {
    "grouped": lambda df: df.groupBy("id").agg(F.max("x").alias("x"), F.min("pad").alias("pad")),
    "dealt": lambda df: df.repartition(7),
}


@pytest.mark.parametrize("case", SHUFFLED)
def test_a_sample_is_the_same_in_every_action(spark, case):
    df = spark.range(5000).selectExpr("id", "sin(id) AS x", "md5(string(id)) AS pad")
    sample = rds.sample_rows(SHUFFLED[case](df), ["x"], 100)
    ids = sorted(row.id for row in sample.collect())
    assert 50 < len(ids) < 150  # five standard deviations
    assert sorted(row.id for row in sample.select("id").collect()) == ids
    assert sorted(row.id for row in sample.coalesce(1).where("id % 2 = 0").collect()) == [
        id for id in ids if id % 2 == 0
    ]


def test_rows_in_scratch_outlive_every_block_of_the_executors(spark, tmp_path):
    now = F.expr("reflect('java.lang.System', 'nanoTime')")
    texts = spark.range(40).select("id", F.expr("concat('text ', id % 20)").alias("text"), now.alias("t"))
    before = set(spark.sparkContext._jsc.getPersistentRDDs())
    kept = rds.drop_near_duplicates(texts, "id", "text", scratch=tmp_path)
    first = rows(kept)
    for number, rdd in spark.sparkContext._jsc.getPersistentRDDs().items():
        if number not in before:
            rdd.unpersist(True)
    assert rows(kept) == first
    assert [row[0] for row in first] == list(range(20))


def test_where_the_client_cannot_reach_scratch_spark_empties_it(spark, tmp_path, monkeypatch):
    monkeypatch.setattr("rds_spark.engine.paths.file_system", lambda spark: None)
    monkeypatch.setattr("rds_spark.io.LocalFileSystem.remove", lambda self, path: None)
    with rds.scratch(tmp_path):
        held = stable(spark.range(9).limit(5))
        assert held.count() == 5
    assert sum(pq.read_metadata(path).num_rows for path in tmp_path.rglob("*.parquet")) == 0
    with pytest.raises(Exception, match="not exist"):
        rows(held)
