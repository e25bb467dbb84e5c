"""Roll-ups of stored sketches as analysts write them, against Python's sets."""

import pyarrow as pa
import pytest
from pyspark.sql import functions as F

import rds_spark as rds
from rds_spark import functions as S
from rds_spark.sketches import lookups

USERS = {(1, "de"): range(10), (1, "fr"): range(5, 30), (2, "de"): range(8, 40), (3, "fr"): range(100, 103)}


def distinct(wanted):
    return {user for (day, country), users in USERS.items() if wanted(day, country) for user in users}


def cell(keys, sketch=None):
    sketch = sketch or rds.MinHash()
    sketch.update(keys)
    return sketch.to_bytes()


@pytest.fixture(scope="module")
def daily(spark):
    rows = [(*group, cell(users), len(users)) for group, users in USERS.items()]
    df = spark.createDataFrame(rows, "day int, country string, users binary, events long").coalesce(2)
    df.createOrReplaceTempView("days")
    rds.register(spark)
    return df


def test_beside_a_sum_and_with_a_filter(spark, daily):
    users = S.distinct_count(S.merge_agg("users"))
    german = S.distinct_count(S.merge_agg(F.when(F.col("country") == "de", F.col("users"))))
    in_python = daily.groupBy("day").agg(users, F.coalesce(german, F.lit(0.0)), F.sum("events"))
    in_sql = spark.sql(
        """SELECT day, rds_distinct_count(collect_list(users)),
                  rds_distinct_count(collect_list(users) FILTER (WHERE country = 'de')), sum(events)
           FROM days GROUP BY day"""
    )
    for df in (in_python, in_sql):
        assert sorted(df.collect()) == [(1, 30, 10, 35), (2, 32, 32, 32), (3, 3, 0, 3)]


def test_under_a_pivot(spark, daily):
    by_country = daily.groupBy("day").pivot("country", ["de", "fr"])
    in_sql = spark.sql(
        """SELECT * FROM (SELECT day, country, users FROM days)
           PIVOT (rds_distinct_count(collect_list(users)) FOR country IN ('de', 'fr'))"""
    )
    cells = by_country.agg(S.merge_agg("users")).select("day", *map(S.distinct_count, ["de", "fr"]))
    for df in (by_country.agg(S.distinct_count(S.merge_agg("users"))), in_sql, cells):
        counts = sorted((day, de or 0, fr or 0) for day, de, fr in df.collect())
        assert counts == [(1, 10, 25), (2, 32, 0), (3, 0, 3)]


def test_two_ungrouped_roll_ups_in_one_query(spark, daily):
    de, fr = distinct(lambda _, country: country == "de"), distinct(lambda _, country: country == "fr")
    in_sql = spark.sql(
        """SELECT (SELECT rds_distinct_count(collect_list(users)) FROM days WHERE day = 2)
                  / (SELECT rds_distinct_count(collect_list(users)) FROM days),
                  rds_jaccard((SELECT collect_list(users) FROM days WHERE country = 'de'),
                              (SELECT collect_list(users) FROM days WHERE country = 'fr'))"""
    )
    conditions = {"today": "day = 2", "ever": "true", "de": "country = 'de'", "fr": "country = 'fr'"}
    a, b, c, d = (daily.where(x).agg(S.merge_agg("users").alias(name)) for name, x in conditions.items())
    in_python = a.crossJoin(b).crossJoin(c).crossJoin(d)
    in_python = in_python.select(S.distinct_count("today") / S.distinct_count("ever"), S.jaccard("de", "fr"))
    for df in (in_python, in_sql):
        assert df.collect() == [(32 / len(de | fr), len(de & fr) / len(de | fr))]


def test_a_roll_up_of_no_rows_counts_zero(spark, daily):
    nothing = daily.where("day > 9").agg(
        S.merge_agg("users").alias("users"), F.collect_list("users").alias("all")
    )
    in_sql = ["rds_distinct_count(all)", "rds_distinct_count(rds_intersection(all, rds_union(all, all)))"]
    counts = nothing.select(S.distinct_count("users"), S.frequency("users", F.lit("x")), *map(F.expr, in_sql))
    assert counts.collect() == [(0, 0, 0, 0)]


def test_arrays_that_are_empty_null_or_hold_nulls():
    a, b = cell(range(4)), cell(range(2, 8))
    left = pa.array([[a, None, b], [], None, [None], [a], [lookups.NOTHING, a], []])
    right = pa.array([[a], [a], [a], [], [], [b], None])

    def ask(function):
        call = lookups.Call(function, [left, right], len(left))
        if function == "jaccard":
            return lookups.estimate(call, confidence=None).to_pylist()
        counting = lookups.Call("distinct_count", [lookups.combine(call)], len(left))
        return lookups.estimate(counting, confidence=None).to_pylist()

    assert ask("jaccard") == [0.5, 0, None, 1, 0, 0.25, None]
    assert ask("union") == [8, 4, 4, 0, 4, 8, 0]
    assert ask("intersection") == [4, 0, None, 0, 0, 2, None]
    assert ask("difference") == [4, 0, None, 0, 4, 2, None]


def test_an_array_of_any_kind():
    keys = [pa.array([1, 1])]
    blooms = pa.array([[cell([key], rds.BloomFilter(9)) for key in (1, 2)], []])
    counts = pa.array([[cell([1], rds.CountMinSketch())] * 3, []])
    assert lookups.might_contain(lookups.Call("might_contain", [blooms], 2, keys)).to_pylist() == [
        True,
        False,
    ]
    assert lookups.frequency(lookups.Call("frequency", [counts], 2, keys), bounds=False).to_pylist() == [3, 0]
    with pytest.raises(rds.IncompatibleError, match="Bloom filter"):
        lookups.united(pa.array([[cell([1]), blooms[0][0].as_py()]]))


@pytest.mark.skipif(not hasattr(F, "theta_sketch_agg"), reason="Spark reads theta sketches from 4.1")
def test_a_permanent_view_of_theta_cells_needs_none_of_our_functions(spark, tmp_path):
    visits = spark.range(900).selectExpr("id % 3 AS day", "id DIV 2 AS user")
    rds.aggregate(visits, by="day", users=rds.theta("user")).write.parquet(path := str(tmp_path / "days"))
    spark.sql(
        f"CREATE VIEW reach AS SELECT theta_sketch_estimate(theta_union_agg(users)) n FROM parquet.`{path}`"
    )
    other = spark.newSession()
    try:
        assert not other.catalog.functionExists("rds_distinct_count")
        assert other.table("reach").collect() == [(450,)]
    finally:
        spark.sql("DROP VIEW reach")
