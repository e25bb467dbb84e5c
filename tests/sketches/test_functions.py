import numpy as np
import pytest
from pyspark.sql import Window
from pyspark.sql import functions as F

import rds_spark as rds
from rds_spark import functions as S
from rds_spark.engine import own_errors
from rds_spark.engine.udfs import has_arrow_udfs


def filled(sketch, keys):
    sketch.update(keys)
    return sketch


@pytest.fixture(scope="module")
def events(spark):
    return spark.range(3000).selectExpr(
        "int(id % 3) day", "nullif(id % 1100, 5) + 9007199254740993 user", "id % 4 n"
    )


@pytest.fixture(scope="module")
def specs():
    return {
        "seen": rds.bloom("user", 2000),
        "counts": rds.count_min("user", 0.01, weight="n"),
        "users": rds.minhash("user", 64),
        "top": rds.frequent_items("n"),
    }


@pytest.fixture(scope="module")
def daily(spark, events, specs):
    result = rds.aggregate(events, by="day", **specs)
    return spark.createDataFrame(result.collect(), result.schema).orderBy("day")


def test_aggregates_give_the_bytes_of_rds_aggregate(events, daily):
    ours = events.groupBy("day").agg(
        S.bloom_agg("user", 2000),
        S.count_min_agg("user", 0.01, weight="n"),
        S.minhash_agg("user", 64),
        S.frequent_items_agg("n"),
    )
    assert list(map(tuple, ours.orderBy("day").collect())) == list(map(tuple, daily.collect()))


def test_a_window_gives_running_unions(daily):
    a, b, c = (rds.from_bytes(row.users) for row in daily.collect())
    running = daily.select("day", S.merge_agg("users").over(Window.orderBy("day").rowsBetween(-1, 0)))
    assert [rds.from_bytes(row[1]) for row in running.orderBy("day").collect()] == [a, a.merge(b), b.merge(c)]


def test_keys_of_every_type_are_found_through_a_udf(typed_table, typed_keys):
    keys = {f"`{kind}`": values for kind, values in typed_keys.items()}
    probes = [
        S.might_contain(filled(rds.BloomFilter(99, 1e-6), values), name) for name, values in keys.items()
    ]
    pairs = filled(rds.CountMinSketch(), list(zip(typed_keys["bigint"], typed_keys["string"], strict=True)))
    *found, counts = zip(
        *typed_table.select(*probes, S.frequency(pairs, ["bigint", "string"])).collect(), strict=True
    )
    assert found == [tuple(value is not None for value in values) for values in keys.values()]
    assert counts == (1, 1, 1, 1, 2, 2)


def test_a_column_of_sketches_answers_as_the_objects_do(spark, daily):
    keys = [None, *(9007199254740993 + np.arange(0, 1500, 50)).tolist()]
    asked = daily.crossJoin(spark.createDataFrame([(key,) for key in keys], "user long"))
    rows = asked.select(
        "*", S.might_contain("seen", "user"), S.frequency("counts", "user", bounds=True)
    ).collect()
    for *_, seen, counts, _, _, user, is_found, count in rows:
        counts = rds.from_bytes(counts)
        assert is_found == (user in rds.from_bytes(seen))
        assert count.value == count.upper == counts.estimate([user])[0]
        assert count.lower == max(0, np.ceil(count.value - counts.error_bound))
    assert {row[-2] for row in rows} == {True, False}


def test_set_functions_compose_over_columns_objects_and_nulls(spark):
    a, b, c = (filled(rds.MinHash(256), range(*span)) for span in [(0, 900), (300, 1500), (500, 600)])
    df = spark.createDataFrame([(a.to_bytes(), b.to_bytes()), (a.to_bytes(), None)], "a binary, b binary")
    present, absent = df.select(
        S.distinct_count(S.difference(S.intersection("a", "b"), c), bounds=True),
        S.jaccard("a", "b", bounds=True, confidence=0.5),
        S.containment(c, "b"),
        S.union("a", "b", c),
    ).collect()
    assert tuple(present[0]) == a.intersection(b).difference(c).distinct_count()
    assert present[0].lower <= 500 <= present[0].upper
    assert (tuple(present[1]), present[2]) == (a.jaccard(b, confidence=0.5), 1.0)
    assert (present[3], absent[3]) == (a.merge(b).to_bytes(), a.merge(c).to_bytes())
    assert absent[2] is None
    assert absent[0] is None or absent[0].value is None


def test_the_wrong_kind_or_key_type_is_an_error(spark):
    seen = filled(rds.BloomFilter(9), [1])
    with pytest.raises(rds.IncompatibleError, match=r"distinct_count needs a MinHash.*, not a Bloom"):
        S.distinct_count(seen)
    with pytest.raises(Exception, match="long keys cannot be used with string keys"):
        spark.range(1).select(S.might_contain(seen, F.lit("1"))).collect()


@pytest.mark.skipif(not hasattr(F, "collate"), reason="collations came with Spark 4")
def test_a_collated_key_is_an_error(spark):
    seen = filled(rds.BloomFilter(9), ["a"])
    rds.register(spark, seen=seen, counts=rds.CountMinSketch())
    words = spark.sql("SELECT word COLLATE UTF8_LCASE AS word FROM VALUES ('a'), ('A') AS t(word)")
    calls = [S.might_contain(seen, "word"), S.minhash_agg(F.struct("word"))]
    calls += map(F.expr, ["rds_might_contain('seen', word)", "rds_frequency_bounds('counts', 1, word)"])
    if has_arrow_udfs():
        calls += map(F.expr, ["rds_minhash_agg(word)", "rds_bloom_agg(struct(1, word), capacity => 9)"])
    for call in calls:
        with pytest.raises(rds.ParameterError, match="collate it as UTF8_BINARY"), own_errors():
            words.select(call).collect()
    advised = "lower(word) COLLATE UTF8_BINARY"
    probes = S.might_contain(seen, F.expr(advised)), F.expr(f"rds_might_contain('seen', {advised})")
    assert words.select(*probes).collect() == [(True, True)] * 2
    assert rds.sketch(words, rds.minhash(F.expr(advised))).distinct_count().value == 1
    assert rds.bloom_join(words, words.where("ascii(word) = 97"), "word", "semi", force=True).count() == 2


def test_sql_functions_answer_as_the_objects_do(spark, daily):
    _, seen, counts, users, top = (x if x == 0 else rds.from_bytes(x) for x in daily.first())
    rds.register(spark, monday=users, known=seen)
    daily.createOrReplaceTempView("daily")
    user = 9007199254740993 + 3
    row = spark.sql(
        f"""SELECT rds_might_contain(seen, {user}), rds_might_contain('known', {user}),
                   rds_frequency(counts, {user}),
                   rds_distinct_count_bounds(rds_intersection(users, 'monday'), 0.9),
                   rds_jaccard(users, 'monday'), rds_top_items(top, 1)
            FROM daily WHERE day = 0"""
    ).first()
    assert row[:3] == (True, True, counts.estimate([user])[0])
    assert (tuple(row[3]), row[4]) == (users.distinct_count(confidence=0.9), 1.0)
    assert [tuple(item) for item in row[5]] == [(str(key), *count) for key, count in top.top(1)]


@pytest.mark.skipif(not has_arrow_udfs(), reason="SQL aggregates need Spark 4.1")
def test_sql_aggregates_give_the_same_bytes(spark, events, daily, specs):
    rds.register(spark)
    built = spark.sql(
        """SELECT day, rds_bloom_agg(user, 2000), rds_count_min_agg(user, 0.01, weight => n),
                  rds_minhash_agg(user, k => 64) AS users, rds_frequent_items_agg(n)
           FROM {events} GROUP BY day ORDER BY day""",
        events=events,
    )
    assert list(map(tuple, built.collect())) == list(map(tuple, daily.collect()))
    assert (
        built.selectExpr("rds_merge_agg(users)").first()[0] == rds.sketch(events, specs["users"]).to_bytes()
    )


def test_quantiles_and_ranks_in_python_and_sql(spark):
    delays = filled(rds.Quantiles(50), np.random.default_rng(0).exponential(size=5000))
    cells = [
        (delays.to_bytes(), 0.25),
        (delays.to_bytes(), None),
        (rds.Quantiles().to_bytes(), 0.5),
        (None, 0.5),
    ]
    df = spark.createDataFrame([(at, *row) for at, row in enumerate(cells)], "at int, d binary, q double")
    rds.register(spark)
    in_python = [
        S.quantile("d", "q"),
        S.rank("d", "q"),
        S.quantile("d", [0.5, 1]),
        S.quantile("d", 0.9, bounds=True, confidence=0.5),
    ]
    in_sql = (
        "rds_quantile(d, q)",
        "rds_rank(d, q)",
        "rds_quantiles(d, array(0.5, 1))",
        "rds_quantile_bounds(d, 0.9, 0.5)",
    )
    rows = sorted(df.select("at", *in_python, *map(F.expr, in_sql)).collect())
    expected = [
        delays.quantile(0.25).value,
        delays.rank(0.25).value,
        [it.value for it in delays.quantile([0.5, 1])],
        delays.quantile(0.9, confidence=0.5),
    ]
    assert rows[0][1:] == (*expected, *expected)
    assert [row[1:3] + row[5:7] for row in rows[1:]] == [(None,) * 4] * 3
    with pytest.raises(rds.ParameterError, match="between 0 and 1, not 95"):
        S.quantile("d", [0.5, 95])


def test_top_items_in_their_own_type(spark, typed_keys):
    day, moment = typed_keys["date"][1], typed_keys["timestamp"][0]
    items = {"bigint": 2**53 + 1, "date": day, "timestamp": moment, "binary": b"\xff"}
    rds.register(spark, **{kind: filled(rds.FrequentItems(), [item]) for kind, item in items.items()})
    calls = [S.top_items(filled(rds.FrequentItems(), [item]), item_type=kind) for kind, item in items.items()]
    calls += (F.expr(f"rds_top_items_{kind}('{kind}')") for kind in items)
    found = [top[0].item for top in spark.range(1).select(*calls).first()]
    assert found == [2**53 + 1, day, moment.astimezone().replace(tzinfo=None), b"\xff"] * 2


def test_sketches_of_different_k_and_of_other_systems(spark):
    """Spark's HLL is in every release. Theta comes from DataSketches' own library."""
    datasketches = pytest.importorskip("datasketches")
    theirs = datasketches.update_theta_sketch()
    for key in range(50, 200):
        theirs.update(key)
    cells = spark.range(100).agg(F.hll_sketch_agg("id", 14).alias("hll"), S.theta_agg("id", 9).alias("theta"))
    small, large = filled(rds.MinHash(64), range(500)), filled(rds.MinHash(256), range(250, 750))
    row = cells.select(
        S.distinct_count(S.union("hll", filled(rds.HyperLogLog(), range(50, 150)))),
        S.jaccard("theta", F.lit(theirs.compact().serialize())),
        S.union(F.lit(large.to_bytes()), small),
    ).first()
    assert row == (150, 0.25, filled(rds.MinHash(64), range(750)).to_bytes())


@pytest.mark.skipif(not hasattr(F, "collate"), reason="named arguments of Python functions came with Spark 4")
def test_named_arguments_and_a_second_registration(spark):
    users = filled(rds.MinHash(16), range(500))
    rds.register(spark, first=users)
    rds.register(spark, second=filled(rds.FrequentItems(), [1, 1, 2]))
    calls = "rds_distinct_count_bounds('first', confidence => 0.95)", "size(rds_top_items('second', n => 1))"
    assert spark.range(1).selectExpr(*calls).first() == (users.distinct_count(confidence=0.95), 1)
    with pytest.raises(rds.ParameterError, match=r"rds_jaccard\(a, b, confidence\).*'level'"), own_errors():
        spark.sql("SELECT rds_jaccard('first', 'first', level => 0.95)").collect()
