import numpy as np
import pyarrow as pa
import pytest
from pyspark import TaskContext
from pyspark.errors import PythonException
from pyspark.ml.linalg import Vectors
from pyspark.sql import functions as F
from pyspark.sql import types as T
from pyspark.sql.types import LongType

import rds_spark as rds
from rds_spark import engine
from rds_spark.engine import tree


def listing():
    """Return a summary that lists its values in order. Defined here so that it is pickled by value."""

    class Listing:
        def __init__(self, partition):
            self.values, self.partitions = [], [partition]

        def update(self, batch):
            if -1 in batch.column("x").to_pylist():
                raise rds.DataError("Column 'x' holds -1.")
            self.values += batch.column("x").to_pylist()

        def merge(self, other):
            self.values += other.values
            self.partitions += other.partitions
            return self

    return Listing


@pytest.mark.parametrize("size", [1, 200 << 20], ids=["on the driver", "three levels"])
def test_partials_merge_in_partition_order(spark, as_on_a_cluster, size):
    result = engine.Rows(spark.range(0, 5, 1, 9), {"x": "id"}).fold(listing(), size=size)
    assert result.values == [0, 1, 2, 3, 4]
    assert result.partitions == [1, 3, 5, 7, 8]  # those that have rows


def test_a_summary_larger_than_the_result_limit_arrives_in_pieces(spark, monkeypatch):
    monkeypatch.setattr(tree, "result_limit", lambda spark: 200_000)
    result = engine.Rows(spark.range(100_000), {"x": "id"}).fold(listing(), size=400_000)
    assert result.values == list(range(100_000))


@pytest.mark.parametrize("size", [1, 200 << 20])
def test_a_workers_error_reaches_the_caller_as_it_is(spark, size):
    with pytest.raises(rds.DataError, match=r"^Column 'x' holds -1\.$"):
        engine.Rows(spark.range(-1, 9), {"x": "id"}).fold(listing(), size=size)


def test_a_plan_without_partitions_folds_to_zero(spark):
    assert engine.Rows(spark.range(9).where("false"), {"x": "id"}).fold(listing(), size=1).values == []


def test_the_byte_cap_is_lifted_only_for_our_own_narrow_batches(spark):
    def cap_seen(df):
        key = "spark.sql.execution.arrow.maxBytesPerBatch"
        summary = listing()
        return engine.Rows(df, {"x": "id"}).fold(
            lambda _: summary(TaskContext.get().getLocalProperty(key)), size=1
        )

    df = spark.range(0, 1, 1, 1)
    assert cap_seen(df).partitions == [str(2**31 - 1)]
    assert cap_seen(df.mapInArrow(lambda batches: batches, df.schema)).partitions == [None]
    assert cap_seen(df.selectExpr("string(id) id")).partitions == [None]


def unrepeatable(spark):
    return spark.range(50).select(F.expr("reflect('java.lang.System', 'nanoTime')").cast("long").alias("t"))


def test_repeated_passes_see_the_same_rows_and_release_only_their_own_cache(spark):
    users = spark.range(3).cache()
    with engine.Rows(unrepeatable(spark), {"x": "t"}, repeat=True) as rows:
        assert rows.fold(listing(), size=1).values == rows.fold(listing(), size=1).values
    assert users.storageLevel.useMemory
    users.unpersist()
    assert spark._jsparkSession.sharedState().cacheManager().isEmpty()


def test_two_folds_of_one_plan_keep_their_caches_apart(spark):
    df = unrepeatable(spark)
    with engine.Rows(df, {"x": "t"}, repeat=True) as outer:
        first = outer.fold(listing(), size=1).values
        with engine.Rows(df, {"x": "t"}, repeat=True) as inner:
            assert inner.fold(listing(), size=1).values != first
        assert outer.fold(listing(), size=1).values == first


def test_rows_that_change_between_passes_are_an_error(spark):
    with engine.Rows(unrepeatable(spark), {"x": "t"}, repeat=True) as rows:
        rows.fold(listing(), size=1)
        spark.catalog.clearCache()
        with pytest.raises(rds.DataError, match="changed between two passes"):
            rows.fold(listing(), size=1)


def test_without_a_cache_passes_read_scratch_files_or_else_notice_a_change(refusing, tmp_path):
    with rds.scratch(tmp_path), engine.Rows(unrepeatable(refusing), {"x": "t"}, repeat=True) as rows:
        first = rows.fold(listing(), size=1).values
        assert len(first) == 50
        assert rows.fold(listing(), size=1).values == first
    assert list(tmp_path.iterdir()) == []
    with engine.Rows(unrepeatable(refusing), {"x": "t"}, repeat=True) as rows:
        rows.fold(listing(), size=1)
        with pytest.raises(rds.DataError, match="scratch="):
            rows.fold(listing(), size=1)


@pytest.mark.parametrize("name", ["a.b", "a b", "a`b", "1 + 1", "*", "other${x}"])
def test_a_column_name_stays_text(spark, name):
    df = spark.range(3).select(F.lit(7).alias("other"), F.col("id").alias(name))
    assert engine.Rows(df, {"x": name}).fold(listing(), size=1).values == [0, 1, 2]


def test_a_missing_column_is_named(spark):
    with pytest.raises(rds.ParameterError, match=r"no column 'ids'.*'id'"):
        engine.Rows(spark.range(3), {"x": "ids"}).fold(listing(), size=1)


def test_map_reads_shared_state_and_keeps_the_other_columns(spark):
    squares = engine.share(spark, np.arange(500_000) ** 2)

    def lookup(partition):
        return lambda batch: pa.array(squares.get()[batch.column("x").to_numpy()])

    df = spark.range(4).withColumn("a.b", F.lit("kept"))
    result = engine.with_column(df, {"x": "id"}, lookup, "square", LongType())
    assert [tuple(row) for row in result.collect()] == [(i, "kept", i * i) for i in range(4)]
    with pytest.raises(rds.ParameterError, match="already exists"):
        engine.with_column(df, {"x": "id"}, lookup, "ID", LongType())


def test_map_passes_a_stored_vector_column_through(spark, tmp_path):
    vector = Vectors.sparse(9, {2: 1.0})
    spark.createDataFrame([(1, vector)], ["id", "v"]).write.parquet(str(tmp_path / "t"))
    df = spark.read.parquet(str(tmp_path / "t"))
    result = engine.with_column(df, {"x": "id"}, lambda _: lambda batch: batch.column("x"), "y", LongType())
    assert [tuple(row) for row in result.collect()] == [(1, vector, 1)]


def test_the_error_of_a_lazy_result_is_recovered(spark):
    def refuse(partition):
        raise rds.LimitError("Too much.")

    with pytest.raises(PythonException) as failure:
        engine.with_column(spark.range(1), {"x": "id"}, refuse, "y", LongType()).collect()
    cause = engine.deliberate_cause(failure.value)
    assert (type(cause), str(cause)) == (rds.LimitError, "Too much.")


def test_partitions_know_their_numbers_without_a_task_context(spark, as_on_a_cluster):
    def number_rows(partition, batches):
        return (pa.record_batch([pa.repeat(partition, len(it))], ["p"]) for it in batches)

    def number_column(partition):
        return lambda batch: pa.repeat(partition, len(batch))

    df, schema = spark.range(0, 4, 1, 4), T.StructType([T.StructField("p", T.IntegerType())])
    mapped = engine.map_rows(df, {"id": "id"}, number_rows, schema)
    widened = engine.with_column(df, {"id": "id"}, number_column, "p", T.IntegerType())
    for numbered in (mapped, widened):  # In one task, its context says 0 for all of them.
        assert [row.p for row in numbered.coalesce(1).collect()] == [0, 1, 2, 3]


def test_batches_pass_sparks_check_of_their_schema(spark, tmp_path):
    vectors = [(id, Vectors.dense([id, id % 3]), f"text {id % 5}") for id in range(20)]
    spark.createDataFrame(vectors, ["id", "x", "text"]).write.parquet(str(tmp_path / "t"))
    df, check = (
        spark.read.parquet(str(tmp_path / "t")),
        "spark.sql.execution.arrow.pyspark.validateSchema.enabled",
    )
    spark.conf.set(check, "true")
    try:
        assert rds.sketch(df.where("id > 4"), rds.minhash("id")).distinct_count().value == 15
        assert rds.aggregate(df, by="text", n=rds.count(), ids=rds.minhash("id")).count() == 5
        assert sum(row.leverage for row in rds.leverage_scores(df, "x").collect()) == pytest.approx(3)
        assert rds.sample_rows(df, "x", 20).count() == 20
        assert len(rds.similar_pairs(df, "id", "text").collect()) == 30
    finally:
        spark.conf.unset(check)
