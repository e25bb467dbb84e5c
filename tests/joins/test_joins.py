import collections

import pytest
from pyspark.sql import functions as F

import rds_spark as rds
from rds_spark.joins.bloom import RuntimeFilter


def same_rows(ours, theirs):
    return ours.dtypes == theirs.dtypes and collections.Counter(ours.collect()) == collections.Counter(
        theirs.collect()
    )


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


@pytest.fixture
def shuffled_joins(spark):
    settings = {"spark.sql.autoBroadcastJoinThreshold": "-1", "spark.sql.adaptive.enabled": "false"}
    for key, value in settings.items():
        spark.conf.set(key, value)
    yield
    for key in settings:
        spark.conf.unset(key)


@pytest.mark.parametrize(
    ("on", "how"), [("k", "inner"), (["s t", "k"], "left_semi"), ("k", "anti"), (["s t", "k"], "anti")]
)
def test_bloom_join_gives_the_plain_joins_rows_despite_false_positives(tables, on, how):
    left, right = tables
    assert same_rows(rds.bloom_join(left, right, on, how, capacity=40), left.join(right, on, how))


@pytest.mark.parametrize("how", ["inner", "semi", "anti"])
def test_bloom_join_filters_before_the_shuffle(tables, shuffled_joins, how):
    plan = rds.bloom_join(*tables, "k", how, capacity=400)._jdf.queryExecution().executedPlan().toString()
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
    assert same_rows(rds.bloom_join(left, right, "k", "anti"), left.join(right, "k", "anti"))


def test_keys_that_spark_coerces_still_join(spark):
    left, right = spark.range(5).selectExpr("concat('0', id) k"), spark.range(3).toDF("k")
    assert rds.bloom_join(left, right, "k").count() == rds.balanced_join(left, right, "k").count() == 3


@pytest.mark.parametrize(
    ("on", "how"),
    [("k", "inner"), (["k", "s t"], "left"), ("k", "right_outer"), ("k", "semi"), ("k", "anti")],
)
def test_balanced_join_gives_the_plain_joins_rows(tables, on, how):
    left, right = tables
    assert same_rows(rds.balanced_join(left, right, on, how), left.join(right, on, how))


def test_the_largest_partition_is_predicted_and_then_levelled(spark, shuffled_joins):
    keys = "CASE WHEN id % 10 < 5 THEN 1 WHEN id % 10 = 5 THEN null WHEN id % 10 = 6 THEN 2 ELSE id END"
    left, right = spark.range(100_000).selectExpr("id", f"{keys} k"), spark.range(100_000).toDF("k")
    report = rds.skew_report(left, "k", partitions=16)
    assert {key for key, _ in report.hot_keys} == {1, 2, None}
    before = largest_partition(left.repartition(16, "k"))
    assert report.largest_partition.lower <= before <= report.largest_partition.upper < 1.05 * before
    assert "times the average" in repr(report)
    # About 180 pieces of 390 rows fall on 16 partitions: twice the mean is over four deviations away.
    assert largest_partition(rds.balanced_join(left, right, "k", "left", partitions=16)) < 2 * 100_000 / 16


def test_bad_joins_are_refused(tables):
    with pytest.raises(rds.ParameterError, match="how must be one of"):
        rds.bloom_join(*tables, "k", "full")
    with pytest.raises(rds.ParameterError, match="no column 'a'"):
        rds.balanced_join(*tables, "a")
