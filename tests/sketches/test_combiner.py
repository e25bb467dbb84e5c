"""What the JVM reduces must give the bytes that all rows give, from far fewer rows."""

import datetime as dt
import time

import numpy as np
import pytest
from pyspark.sql import functions as F

import rds_spark as rds
from rds_spark import engine
from rds_spark.sketches import combiner, pilot

ROWS, K = 60_000, 32
IDS = np.arange(ROWS)


@pytest.fixture(autouse=True)
def small_scale(monkeypatch):
    monkeypatch.setattr(combiner, "LEAST_BYTES", 1)
    monkeypatch.setattr(combiner, "_FEW_KEYS", 2048)
    monkeypatch.setattr(pilot, "ROWS", 1024)


@pytest.fixture
def crossing(monkeypatch):
    """The reduced DataFrames that were put in the place of the rows."""
    found, read_instead = [], engine.Rows.read_instead

    def record(rows, df, inputs):
        found.append(df)
        read_instead(rows, df, inputs)

    monkeypatch.setattr(engine.Rows, "read_instead", record)
    return found


def local(sketch, keys):
    sketch.update(keys)
    return sketch.to_bytes()


@pytest.mark.parametrize(
    ("key", "keys"),
    [
        ("nullif(id, 5)", IDS[IDS != 5]),
        ("id % 20", IDS % 20),
        ("id % 1500", IDS % 1500),  # the first rows are all distinct, and so promise far too many keys
    ],
)
def test_a_lone_minhash_needs_no_python_worker(spark, monkeypatch, key, keys):
    monkeypatch.delattr(engine.Rows, "fold")
    found = rds.sketch(spark.range(ROWS), rds.minhash(F.expr(key), K, seed=2**32 - 7))
    assert found.to_bytes() == local(rds.MinHash(K, seed=2**32 - 7), keys)


def test_large_small_and_keyless_groups_get_the_bytes_of_all_their_rows(spark, crossing):
    edges = [0, 40_000, 58_000, 59_500, 59_990, ROWS]
    group = np.searchsorted(edges, IDS, side="right")
    df = spark.range(ROWS).selectExpr(
        f"date_from_unix_date(nullif({' + '.join(f'int(id >= {edge})' for edge in edges)}, 3)) AS day",
        "if(id < 59990, id, NULL) AS user",
        "id * 140000000000 * if(id % 2 = 0, 1, -1) AS swing",
        "cast(id / 100 AS decimal(9, 2)) AS price",
    )
    specs = {"users": rds.minhash("user", K), "hits": rds.count_min("user", 0.01), "n": rds.count("user")}
    found = rds.aggregate(df, "day", **specs, swing=rds.sum("swing"), price=rds.sum("price")).collect()
    assert len(found) == 5
    for row in found:
        ids = IDS[group == (row.day.day - 1 if row.day else 3)]
        users = ids[ids < 59_990]
        assert row.users == local(rds.MinHash(K), users) or not len(users)
        assert rds.from_bytes(row.users).distinct_count().value > 0 or not len(users)
        assert rds.from_bytes(row.hits).total == row.n == len(users)
        assert row.hits == local(rds.CountMinSketch(0.01), users) or not len(users)
        assert row.swing == sum(int(it) * 140_000_000_000 * (-1) ** int(it) for it in ids)
        assert row.price * 100 == int(ids.sum())
    assert crossing[0].count() < ROWS / 15


def test_groups_that_are_all_large_take_one_scan(spark, crossing):
    rds.aggregate(spark.range(ROWS), F.col("id") % 3, users=rds.minhash("id", K))
    (reduced,) = crossing
    assert len(reduced.collect()) < ROWS / 40
    final_plan = reduced._jdf.queryExecution().executedPlan().executedPlan().toString()
    assert final_plan.count(f"Range (0, {ROWS}") == 1


def test_repeats_of_few_keys_stay_in_the_jvm(spark, crossing):
    df = spark.range(ROWS).selectExpr("int(sqrt(hash(id) & 65535)) AS key")
    keys = df.toPandas().key.to_numpy()
    seen, users, rows = rds.sketch(df, rds.bloom("key", 300), rds.minhash("key"), rds.count())
    assert (seen.to_bytes(), users.to_bytes()) == (
        local(rds.BloomFilter(300), keys),
        local(rds.MinHash(), keys),
    )
    assert rows == ROWS
    assert crossing[0].count() == 2 * len(set(keys)) + 1


def test_a_native_sum_overflows_with_an_error(spark):
    with pytest.raises(rds.LimitError, match="overflows bigint"):
        rds.sketch(spark.range(3), rds.sum(F.lit(2**62)))


def test_a_latest_time_does_not_depend_on_the_drivers_zone(spark):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TZ", "America/New_York")
        time.tzset()
        latest = rds.sketch(spark.range(61), rds.max(F.timestamp_seconds("id")))
    time.tzset()
    assert latest == dt.datetime(1970, 1, 1, 0, 1, tzinfo=dt.timezone.utc)


def test_only_cheap_and_repeatable_plans_are_run_again(spark, tmp_path):
    rows = spark.range(1000)
    rows.write.parquet(str(tmp_path / "rows"))
    files, small = spark.read.parquet(str(tmp_path / "rows")), spark.createDataFrame([(1,)], "id long")
    cheap = [
        rows.where("id > 3").union(rows),
        files.selectExpr("id + 1"),
        files.join(F.broadcast(small), "id"),
    ]
    assert all(engine.rescan_bytes(df) > 1000 for df in cheap)
    costly = [
        rows.distinct().limit(5),
        files.join(rows.hint("merge"), "id"),
        small.join(F.broadcast(files), "id"),
        rows.where("rand() < 0.5"),
        rows.sample(0.5),
        rows.select(F.udf(str, useArrow=False)("id")),
        spark.read.schema("id long").csv(str(tmp_path / "rows")),
    ]
    assert [engine.rescan_bytes(df) for df in costly] == [0] * len(costly)


@pytest.mark.parametrize(
    ("draw", "low", "high"),
    [
        (lambda random: random.integers(0, 100, 16_384), 100, 100),
        (lambda random: random.zipf(1.2, 16_384), 80_000, 200_000),  # a million rows hold about 130,000
        (lambda random: random.integers(0, 100_000, 16_384), 80_000, 125_000),
        (
            lambda _: np.arange(16_384) // 10,
            10**5,
            np.inf,
        ),  # sorted by key, so the table goes on with new ones
    ],
)
def test_the_pilot_guesses_the_distinct_keys(draw, low, high):
    assert low <= pilot.Sample(draw(np.random.default_rng(0)).tolist()).population() <= high
