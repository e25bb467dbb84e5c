import re

import numpy as np
import pytest
from pyspark.sql import functions as F

import rds_spark as rds
from rds_spark import engine
from rds_spark.engine import tree


def local(sketch, keys, *weights):
    sketch.update(keys, *weights)
    return sketch.to_bytes()


@pytest.mark.parametrize("source", ["bridge", "direct"])
def test_a_key_of_any_type_hashes_alike_in_spark_and_without_it(
    spark, typed_table, typed_keys, tmp_path, source
):
    df = typed_table.withColumn("pair", F.struct("int", "string"))
    if source == "direct":
        typed_table.write.parquet(str(tmp_path / "keys"))
        df = spark.read.parquet(str(tmp_path / "keys"))
    wide = [["string", "int"], ["double", "decimal(38,10)", "timestamp"], ["boolean", "date"]]
    columns = [*typed_keys, *wide]
    keys = [*typed_keys.values(), *(list(zip(*map(typed_keys.get, names), strict=True)) for names in wide)]
    if source == "bridge":
        columns, keys = (
            [*columns, "pair"],
            [*keys, list(zip(typed_keys["int"], typed_keys["string"], strict=True))],
        )
    with engine.recording() as passes:
        sketches = rds.sketch(df, *map(rds.minhash, columns), *map(rds.frequent_items, columns))
    assert [each.source for each in passes] == [source]
    expected = [local(kind(), values) for kind in (rds.MinHash, rds.FrequentItems) for values in keys]
    assert [sketch.to_bytes() for sketch in sketches] == expected


@pytest.mark.parametrize("partitions", [1, 7])
def test_bytes_do_not_depend_on_partitioning(spark, as_on_a_cluster, partitions):
    df = spark.range(30_000).selectExpr("int(id % 9000) key", "id % 5 weight").repartition(partitions)
    specs = rds.bloom("key", 9000, seed=5), rds.count_min("key", weight="weight"), rds.minhash("key", 256)
    *sketches, rows, total = rds.sketch(df, *specs, rds.count(), rds.sum("weight"))
    keys, weights = np.arange(30_000) % 9000, np.arange(30_000) % 5
    assert [sketch.to_bytes() for sketch in sketches] == [
        local(rds.BloomFilter(9000, seed=5), keys),
        local(rds.CountMinSketch(), keys, weights),
        local(rds.MinHash(256), keys),
    ]
    assert (rows, total) == (30_000, 60_000)


def test_sparks_own_aggregate_builds_the_very_same_count_min(spark, monkeypatch):
    monkeypatch.delattr(engine.Rows, "fold")
    settings = [(1e-4, 0.01, 0), (0.3, 0.5, 2**32 - 1), (0.003, 1e-9, 12345)]
    df = spark.range(5000).selectExpr("nullif(id % 700, 0) key")
    found = rds.sketch(df, *(rds.count_min("key", eps, delta, seed=seed) for eps, delta, seed in settings))
    keys = [i % 700 or None for i in range(5000)]
    expected = [local(rds.CountMinSketch(eps, delta, seed=seed), keys) for eps, delta, seed in settings]
    assert [sketch.to_bytes() for sketch in found] == expected


def test_a_bloom_filter_is_sized_from_the_data(spark):
    df = spark.range(200_000).select((F.col("id") % 50_000).alias("key"))
    seen = rds.sketch(df, rds.bloom("key"))
    assert 50_000 <= seen.capacity <= 55_000
    assert seen.to_bytes() == local(rds.BloomFilter(seen.capacity), np.arange(50_000))


def test_an_overfull_filter_names_the_capacity_to_use(spark):
    with pytest.raises(rds.LimitError) as refusal:
        rds.sketch(spark.range(300_000), rds.bloom("id", capacity=100))
    assert 300_000 <= int(re.search(r"capacity=(\d+)", str(refusal.value))[1]) <= 350_000


def test_no_rows_give_the_identity(spark):
    nothing = spark.range(0, 4, 1, 16).where("id < 0")
    seen, users, rows, total = rds.sketch(
        nothing, rds.bloom("id"), rds.minhash("id"), rds.count(), rds.sum("id")
    )
    assert (seen, users, rows, total) == (rds.BloomFilter(seen.capacity), rds.MinHash(), 0, None)
    assert rds.sketch(nothing, rds.count_min("id")) == rds.CountMinSketch()
    no_days = rds.aggregate(nothing, by="id", users=rds.minhash("id", 64))
    assert rds.sketch(no_days, rds.merged("users")) == rds.MinHash(64)


def test_1000_partitions_of_an_8_mb_filter_fit_a_small_result_limit(spark, monkeypatch):
    """The driver gets one filter, whether 1,000 partitions run as two tasks or, as on a cluster, as many."""
    monkeypatch.setattr(tree, "local_slots", lambda spark: 12)
    monkeypatch.setattr(tree, "result_limit", lambda spark: 20 << 20)
    fetched, fetch = [], tree.fetch
    monkeypatch.setattr(
        tree, "fetch", lambda *args, **options: fetched.extend(fetch(*args, **options)) or fetched
    )
    seen = rds.sketch(spark.range(0, 2_000_000, 1, 1000), rds.bloom("id", 6_200_000))
    assert seen.to_bytes() == local(rds.BloomFilter(6_200_000), np.arange(2_000_000))
    assert 7e6 < sum(batch.nbytes for batch in fetched) < 9e6


@pytest.mark.parametrize(
    ("expression", "spec", "message"),
    [
        ("array(id)", rds.minhash("x"), r"'x' of type array<bigint> is no key"),
        ("string(id)", rds.count_min("id", weight="x"), "weights must be whole numbers"),
        ("-id", rds.count_min("id", weight="x"), r"negative \(-\d\)"),
        ("id / 2", rds.frequent_items("id", weight="x"), "whole numbers"),
        ("id", rds.merged("x"), "stored sketches"),
        ("binary('junk')", rds.merged("x"), "not an rds_spark sketch"),
        ("cast(null as binary)", rds.merged("x"), "holds no sketch"),
        ("9223372036854775807", rds.sum("x"), "overflows bigint"),
        ("id", rds.minhash("y"), "no column 'y'"),
        ("id", "x", "Expected a spec"),
    ],
)
def test_bad_input_is_one_clear_error(spark, expression, spec, message):
    with pytest.raises(rds.RdsError, match=message):
        rds.sketch(spark.range(4).withColumn("x", F.expr(expression)), spec)


@pytest.mark.skipif(not hasattr(F, "collate"), reason="collations came with Spark 4")
def test_collated_strings_are_refused(spark):
    df = spark.range(1).select(F.collate(F.lit("a"), "UTF8_LCASE").alias("x"))
    with pytest.raises(rds.ParameterError, match="UTF8_BINARY"):
        rds.sketch(df, rds.bloom("x"))
