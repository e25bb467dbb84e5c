import collections
import contextlib

import pytest
from pyspark.sql import functions as F

import rds_spark as rds
from rds_spark import engine
from rds_spark.joins import cost
from rds_spark.joins.bloom import RuntimeFilter


def same_rows(ours, theirs):
    return ours.dtypes == theirs.dtypes and collections.Counter(ours.collect()) == collections.Counter(
        theirs.collect()
    )


def plan_of(df):
    return df._jdf.queryExecution().executedPlan().toString()


def largest_partition(df):
    return df.groupBy(F.spark_partition_id()).count().agg(F.max("count")).first()[0]


@pytest.fixture(scope="module")
def tables(spark):
    left = spark.range(3000).selectExpr(
        "id AS a",
        "CASE WHEN id % 3 = 0 THEN 7 WHEN id % 7 > 0 THEN int(id) END AS k",
        "string(id % 2) AS `s t`",
    )
    right = spark.range(400).selectExpr(
        "if(id < 40, 10, nullif(id % 300, 50) - 38) k", "string(id % 2) `s t`", "id b"
    )
    return left, right


@contextlib.contextmanager
def settings(spark, values):
    for key, value in values.items():
        spark.conf.set(f"spark.sql.{key}", value)
    try:
        yield
    finally:
        for key in values:
            spark.conf.unset(f"spark.sql.{key}")


@pytest.fixture
def shuffled_joins(spark):
    with settings(spark, {"autoBroadcastJoinThreshold": "-1", "adaptive.enabled": "false"}):
        yield


@pytest.fixture
def scaled_down(monkeypatch, shuffled_joins):
    """Let 100,000 rows stand for 25 million."""
    monkeypatch.setattr(cost, "_LEAST_BYTES", 500_000)
    monkeypatch.setattr(cost, "_STARTING", 6000)


@contextlib.contextmanager
def no_job(spark):
    scheduler = spark.sparkContext._jsc.sc().dagScheduler()
    before = scheduler.numTotalJobs()
    yield
    assert scheduler.numTotalJobs() == before


@pytest.mark.parametrize(
    ("on", "how"), [("k", "inner"), (["s t", "k"], "left_semi"), ("k", "anti"), (["s t", "k"], "anti")]
)
def test_bloom_join_gives_the_plain_joins_rows_despite_false_positives(tables, on, how):
    left, right = tables
    assert same_rows(rds.bloom_join(left, right, on, how, capacity=40, force=True), left.join(right, on, how))


@pytest.mark.parametrize("how", ["inner", "semi", "anti"])
def test_bloom_join_filters_before_the_shuffle(tables, shuffled_joins, how):
    plan = plan_of(rds.bloom_join(*tables, "k", how, capacity=400, force=True))
    assert plan.index("SortMergeJoin") < plan.index("Exchange hash") < plan.index("BroadcastNestedLoopJoin")


def test_the_prefilter_passes_every_key_and_few_others(spark):
    key_hash = F.xxhash64("id")
    keys = RuntimeFilter(spark.range(50_000), key_hash, 50_000)
    passed = spark.range(250_000).join(keys.row, keys.might_match(key_hash), "semi")
    counts = dict(passed.groupBy(F.col("id") < 50_000).count().collect())
    assert counts[True] == 50_000
    assert counts[False] / 200_000 < 0.01  # twice the rate of Poisson(4) masks in a word


def test_a_table_with_two_columns_of_one_name_still_joins(spark):
    left, right = spark.range(5).selectExpr("id k", "id v", "-id v"), spark.range(3).toDF("k")
    assert same_rows(rds.bloom_join(left, right, "k", "anti", force=True), left.join(right, "k", "anti"))


def test_keys_that_spark_coerces_still_join(spark):
    left, right = spark.range(5).selectExpr("concat('0', id) k"), spark.range(3).toDF("k")
    assert [join(left, right, "k", force=True).count() for join in (rds.bloom_join, rds.balanced_join)] == [
        3,
        3,
    ]


@pytest.mark.parametrize(
    ("on", "how"),
    [("k", "inner"), (["k", "s t"], "left"), ("k", "right_outer"), ("k", "semi"), ("k", "anti")],
)
def test_balanced_join_gives_the_plain_joins_rows(tables, on, how):
    left, right = tables
    assert same_rows(rds.balanced_join(left, right, on, how, force=True), left.join(right, on, how))


def test_the_largest_partition_is_predicted_and_then_levelled(spark, shuffled_joins):
    keys = "CASE WHEN id % 10 < 5 THEN 1 WHEN id % 10 = 5 THEN null WHEN id % 10 = 6 THEN 2 ELSE id END"
    left, right = spark.range(100_000).selectExpr("id", f"{keys} k"), spark.range(100_000).toDF("k")
    report = rds.skew_report(left, "k", partitions=16)
    assert {key for key, _ in report.hot_keys} == {1, 2, None}
    before = largest_partition(left.repartition(16, "k"))
    assert report.largest_partition.lower <= before <= report.largest_partition.upper < 1.05 * before
    assert "times the average" in repr(report)
    # About 180 pieces of 390 rows fall on 16 partitions: twice the mean is over four deviations away.
    salted = rds.balanced_join(left, right, "k", "left", partitions=16, force=True)
    assert largest_partition(salted) < 2 * 100_000 / 16


def test_bad_joins_are_refused(tables):
    with pytest.raises(rds.ParameterError, match="how must be one of"):
        rds.bloom_join(*tables, "k", "full")
    with pytest.raises(rds.ParameterError, match="no column 'a'"):
        rds.balanced_join(*tables, "a")


@pytest.mark.parametrize("join", [rds.bloom_join, rds.balanced_join])
def test_the_plans_alone_rule_out_small_broadcast_and_computed_tables(spark, tables, join):
    large, few, many = spark.range(10**9), spark.range(10), spark.range(10**8)
    with no_job(spark):
        for left, right, on in [
            (*tables, "k"),
            (large, few, "id"),
            (large.distinct(), many.limit(10**7), "id"),
        ]:
            assert join(left, right, on).sameSemantics(left.join(right, on))


def test_sparks_own_runtime_filter_is_left_to_work(spark, scaled_down):
    left, right = spark.range(100_000), spark.range(5000).where("id % 2 = 0")
    lifted = {"optimizer.runtime.bloomFilter.applicationSideScanSizeThreshold": "0"}
    with settings(spark, lifted), no_job(spark):
        assert "might_contain" in plan_of(rds.bloom_join(left, right, "id"))


@pytest.mark.parametrize(
    ("key", "how", "matches"),
    [
        ("id", "inner", 5000),
        ("if(id < 90000, null, id)", "anti", 100_000),  # Null keys are shuffled too.
        ("if(id < 90000, null, id)", "inner", None),  # But not here.
        ("if(id < 10000, -id, id % 5000)", "inner", None),  # The first rows would mislead.
    ],
)
def test_a_filter_is_built_if_few_rows_match(spark, scaled_down, key, how, matches):
    left, right = spark.range(100_000).selectExpr(f"{key} k"), spark.range(5000).toDF("k")
    joined = rds.bloom_join(left, right, "k", how)
    assert joined.sameSemantics(left.join(right, "k", how)) == (matches is None)
    assert matches is None or joined.count() == matches


@pytest.mark.parametrize(
    ("cores", "partners", "adaptive", "pays"),
    [(2, 1, "false", False), (2, 300, "false", True), (64, 1, "false", True), (64, 1, "true", False)],
)
def test_keys_are_salted_if_one_task_would_hold_up_the_rest(
    spark, scaled_down, monkeypatch, cores, partners, adaptive, pays
):
    monkeypatch.setattr(engine, "parallelism", lambda spark: cores)
    left = spark.range(100_000).selectExpr("if(id % 5 < 3, 0, id) k")
    right = spark.range(1000).selectExpr(f"if(id < {partners}, 0, id) k")
    split = {"adaptive.enabled": adaptive, "adaptive.skewJoin.skewedPartitionThresholdInBytes": "100k"}
    with settings(spark, split):
        assert cost.is_worth_salting(left, right, ["k"], "inner") == pays


def test_sizes_and_cores_are_read_from_the_plans(spark, tmp_path, monkeypatch):
    spark.range(1000, numPartitions=1).write.parquet(str(tmp_path / "rows"))
    (file,) = (tmp_path / "rows").glob("*.parquet")
    stored, size = spark.read.parquet(str(file)), pytest.approx(file.stat().st_size, rel=0.03)
    assert engine.size_of(stored.where("id > 5")) == (size, True)
    assert engine.size_of(stored.distinct()) == (size, False)
    assert not engine.size_of(spark.read.schema("id long").csv(str(file))).is_scan
    cached = spark.range(100).distinct().cache()
    assert engine.rescan_bytes(cached.where("id > 5")) == engine.size_of(cached).bytes > 0
    cached.unpersist()
    assert engine.rescan_bytes(stored.where("string(id) != '\\n' AND rand() < 0.5")) == 0
    assert [engine.reads_less_than(stored, file.stat().st_size + it) for it in (0, 1)] == [False, True]
    monkeypatch.setattr("rds_spark.engine.statistics.local_slots", lambda spark: None)
    assert engine.parallelism(spark) == spark.sparkContext.defaultParallelism
