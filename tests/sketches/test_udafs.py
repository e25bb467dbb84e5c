"""Sketches inside `agg`, against sketch objects that were built without Spark."""

from collections import Counter

import numpy as np
import pytest
from pyspark.errors import AnalysisException
from pyspark.sql import Window
from pyspark.sql import functions as F

import rds_spark as rds
from rds_spark import functions as S
from rds_spark.engine import own_errors
from rds_spark.engine.udfs import has_arrow_udfs
from rds_spark.sketches.native import has_datasketches

ROWS = 3000
IDS = np.arange(ROWS)


def filled(sketch, *arguments):
    sketch.update(*arguments)
    return sketch


def plan_of(df, capsys):
    df.explain()
    return capsys.readouterr().out


@pytest.fixture(scope="module")
def events(spark):
    return spark.range(0, ROWS, 1, 2).selectExpr("int(id % 3) day", "int(id % 1100) user", "id % 4 n")


def test_keys_of_every_type_give_the_bytes_of_the_objects(typed_table, typed_keys):
    keys = {f"`{kind}`": values for kind, values in typed_keys.items()}
    pairs = list(zip(typed_keys["int"], typed_keys["decimal(38,10)"], strict=True))
    cases = [*keys.items(), (["int", "`decimal(38,10)`"], pairs)]
    if has_arrow_udfs():
        cases.append((F.struct("int", "`decimal(38,10)`"), pairs))
    cases.append((F.lit("\x0041"), ["\x0041"] * 6))  # reads as an escaped "A"
    calls, expected = [], []
    for key, values in cases:
        calls += S.count_min_agg(key, 0.1), S.frequent_items_agg(key), S.theta_agg(key), S.hll_agg(key)
        sketches = rds.CountMinSketch(0.1), rds.FrequentItems(), rds.Theta(), rds.HyperLogLog()
        expected += (filled(sketch, values) for sketch in sketches)
    assert list(map(rds.from_bytes, typed_table.coalesce(1).agg(*calls).first())) == expected


def test_all_kinds_stand_beside_a_sum_under_rollup_with_a_partial_step(events, capsys):
    built = events.rollup("day").agg(
        F.sum("n"),
        S.count_min_agg("user", 0.01, seed=2**32 - 1),
        S.count_min_agg("user", 0.01, weight="n"),
        S.frequent_items_agg("n"),
        S.frequent_items_agg("day", weight="n"),
        S.bloom_agg("user", 2000),
        S.minhash_agg("user", 64),
        S.minhash_agg("user", 100, seed=3),
        S.minhash_agg("n"),
        S.theta_agg("user", 6),
        S.theta_agg("user"),
        S.quantiles_agg("user", 4000),
    )
    assert built.columns[2] == "count_min_agg(user)"
    plan = plan_of(built, capsys)
    assert "partial_count_min_sketch(" in plan
    for native in ("approx_top_k_accumulate", "theta_sketch_agg", "kll_sketch_agg_double"):
        assert (f"partial_{native}(" in plan) == has_datasketches()
    assert ("collect_set" in plan) != has_datasketches()
    rows = built.collect()
    assert {row.day for row in rows} == {0, 1, 2, None}
    for day, total, *cells, quantiles in rows:
        ids = IDS if day is None else IDS[day::3]
        users, n = ids % 1100, ids % 4
        assert total == n.sum()
        assert list(map(rds.from_bytes, cells)) == [
            filled(rds.CountMinSketch(0.01, seed=2**32 - 1), users),
            filled(rds.CountMinSketch(0.01), users, n),
            filled(rds.FrequentItems(), n),
            filled(rds.FrequentItems(), ids % 3, n),
            filled(rds.BloomFilter(2000), users),
            filled(rds.MinHash(64), users),
            filled(rds.MinHash(100, seed=3), users),
            filled(rds.MinHash(), n),
            filled(rds.Theta(6), users),
            filled(rds.Theta(), users),
        ]
        assert rds.from_bytes(quantiles).quantile(0.5).value == np.quantile(users, 0.5, method="inverted_cdf")


def test_no_rows_give_empty_sketches(events):
    calls = (
        S.count_min_agg("user", 0.1),
        S.frequent_items_agg("n"),
        S.bloom_agg("user", 9),
        S.minhash_agg("user"),
    )
    row = events.where("user < 0").agg(*calls, S.count_min_agg("user", 0.1, weight="n")).first()
    empty = rds.CountMinSketch(0.1), rds.FrequentItems(), rds.BloomFilter(9), rds.MinHash()
    assert list(map(rds.from_bytes, row)) == [*empty, empty[0]]


def test_frequent_items_keep_certain_bounds_through_purges(spark):
    """Groups of 1 to 60 unique keys include those that Java's sketch purges to nothing, and then forgets."""
    skewed = np.random.default_rng(0).zipf(1.3, 3000).tolist()
    groups = {size: list(range(size)) for size in range(1, 61)} | {0: skewed}
    df = spark.createDataFrame([(g, key) for g, keys in groups.items() for key in keys], "g int, key long")
    for group, *cells in (
        df.groupBy("g").agg(*(S.frequent_items_agg("key", eps) for eps in (0.25, 0.02))).collect()
    ):
        truth = Counter(groups[group])
        for top in map(rds.from_bytes, cells):
            held = dict(top.top())
            assert top.total == len(groups[group])
            assert top.error_bound < top.eps * top.total
            assert all(count.lower <= truth[key] <= count.upper for key, count in held.items())
            assert all(count <= top.error_bound for key, count in truth.items() if key not in held)


def test_a_large_bloom_filter_streams_its_group(spark, capsys):
    df = spark.range(25_003).selectExpr("id < 3 AS few", "int(id) AS key")  # three batches, and one
    built = dict(df.groupBy("few").agg(S.bloom_agg("key", 1_000_001)).collect())
    assert rds.from_bytes(built[True]) == filled(rds.BloomFilter(1_000_001), range(3))
    assert rds.from_bytes(built[False]) == filled(rds.BloomFilter(1_000_001), range(3, 25_003))


def test_an_overfull_filter_names_the_capacity(events):
    with pytest.raises(rds.LimitError, match=r"capacity=1[12]00 "), own_errors():
        events.agg(S.bloom_agg("user", 100)).collect()


def test_sketching_sketches_or_the_quantiles_of_text_is_an_error(spark):
    ours, theta = (filled(sketch, [1, 2]).to_bytes() for sketch in (rds.MinHash(), rds.Theta()))
    df = spark.createDataFrame(
        [(None, None, "1"), (ours, theta, "2")], "ours binary, theta binary, text string"
    )
    rds.register(spark)
    slips = [S.minhash_agg("ours"), S.hll_agg("theta"), *[F.expr("rds_theta_agg(theta)")] * has_arrow_udfs()]
    for call, advice in [*((slip, "merge_agg") for slip in slips), (S.quantiles_agg("text"), "need numbers")]:
        with pytest.raises(rds.ParameterError, match=advice), own_errors():
            df.coalesce(1).agg(call).collect()


def test_sql_finishes_sparks_own_aggregates(spark, events):
    rds.register(spark)
    calls = ["rds_count_min(count_min_sketch(rds_hash(user), 6.3246e-5, 0.9D, 0), first(user, true))"]
    expected = [filled(rds.CountMinSketch(), IDS % 1100)]
    if has_datasketches():
        calls += [
            "rds_frequent_items(approx_top_k_accumulate(n, 30000), count(n))",
            "rds_frequent_items(approx_top_k_accumulate(string(n)), count(n), eps => 0.01)",
        ]
        expected += (
            filled(rds.FrequentItems(), IDS % 4),
            filled(rds.FrequentItems(0.01), (IDS % 4).astype(str)),
        )
    total, *cells = events.selectExpr("sum(n)", *calls).first()
    assert (total, list(map(rds.from_bytes, cells))) == ((IDS % 4).sum(), expected)


def test_columns_are_named_after_their_calls_and_a_slip_is_sparks_own_error(events):
    counted = events.agg(S.distinct_count(S.theta_agg("user")), S.quantile(S.quantiles_agg("n"), 0.5))
    assert counted.columns == ["distinct_count(theta_agg(user))", "quantile(quantiles_agg(n), 0.5)"]
    with pytest.raises(AnalysisException, match="`usr`"), own_errors():
        events.agg(S.count_min_agg("usr")).collect()


@pytest.mark.skipif(not has_datasketches(), reason="Spark reads KLL sketches from 4.1")
def test_quantiles_of_doubles_that_look_like_integers_open_here_and_in_spark(spark):
    cells = spark.range(1, 4).agg(S.quantiles_agg(F.col("id") * 1e-300).alias("q"))
    medians = cells.select(S.quantile("q", 0.5), F.expr("kll_sketch_get_quantile_double(q, 0.5D)"))
    assert medians.collect() == [(2e-300, 2e-300)]


def test_windows(spark):
    last_two = Window.orderBy("id").rowsBetween(-1, 0)
    calls = S.count_min_agg("id", 0.1), S.minhash_agg("id"), F.sum("id")
    rows = spark.range(3).select("id", *(call.over(last_two) for call in calls)).orderBy("id").collect()
    for frame, (_, counts, keys, total) in zip([[0], [0, 1], [1, 2]], rows, strict=True):
        assert rds.from_bytes(counts) == filled(rds.CountMinSketch(0.1), frame)
        assert (rds.from_bytes(keys), total) == (filled(rds.MinHash(), frame), sum(frame))
