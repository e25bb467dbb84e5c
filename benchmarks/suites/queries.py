"""Distinct counts behind filters, struct fields, groups and Delta's features, beside `theta_sketch_agg`."""

import os
from collections.abc import Callable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

import rds_spark as rds
from benchmarks.harness import Bench, Run
from benchmarks.keys import short
from rds_spark import functions as S

TITLE = "Distinct counts of real queries"
_ROWS, _FILES, _DAYS = 16_000_000, 8, 30
_NEW_YEAR = 1_767_225_600
_EVENTS = pa.array(["view", "click", "cart", "buy", "share", "search"])
_FILTER = "event IN ('view', 'click', 'buy') AND ms < 900"
_DELTA = {"deletion vectors": "enableDeletionVectors = true", "column mapping": "columnMapping.mode = 'name'"}


def run(bench: Bench) -> None:
    rows = int(_ROWS * bench.scale)
    name, spark = f"events-{short(rows)}", bench.spark

    def events() -> DataFrame:
        return spark.read.parquet(bench.dataset(name, lambda path: _write_events(bench, rows, path)))

    def delta(feature: str) -> DataFrame:
        def write(path: str) -> None:
            events().createOrReplaceTempView("events")
            table = f"delta.`{path}`"
            spark.sql(
                f"CREATE TABLE {table} USING delta TBLPROPERTIES (delta.{_DELTA[feature]}) AS TABLE events"
            )
            if feature == "deletion vectors":
                spark.sql(f"DELETE FROM {table} WHERE ms % 50 = 7")

        return spark.read.format("delta").load(bench.dataset(f"{name}-{feature.replace(' ', '-')}", write))

    def joined() -> DataFrame:
        kinds = spark.createDataFrame(
            zip(_EVENTS.to_pylist(), "aabbcc", strict=True), "event string, kind string"
        )
        return events().join(F.broadcast(kinds), "event", "inner")

    period = "ts >= '2026-01-05' AND ts < '2026-01-25'"
    queries: list[tuple[str, Callable[[], DataFrame], str, list[str], float]] = [
        ("`event IN (...) AND ms < 900`", lambda: events().where(_FILTER), "session", [], 2.5),
        ("a range of timestamps", lambda: events().where(period), "session", [], 2.5),
        (
            "struct fields as key and filter",
            lambda: events().where("geo.country != 'c0'"),
            "geo.device",
            [],
            2.5,
        ),
        *((f"Delta with {it}", lambda it=it: delta(it), "session", [], 2.5) for it in _DELTA),
        (
            "filtered, by day and a field",
            lambda: events().where(_FILTER),
            "session",
            ["to_date(ts)", "geo.country"],
            2.5,
        ),
        ("after a join", joined, "session", [], 1.2),
        ("after a join, by 3 groups", joined, "session", ["kind"], 1),
    ]
    for query, make, key, by, goal in queries:
        if bench.wants("MinHash", label := f"{short(rows)} events, {query}"):
            _compare(bench, label, make(), key, by, goal)


def _compare(bench: Bench, label: str, df: DataFrame, key: str, by: list[str], goal: float) -> None:
    groups = [F.expr(it).alias(f"group{at}") for at, it in enumerate(by)]
    exact = df.select(*groups, key).distinct().count()

    def ours() -> float:
        if not by:
            return rds.sketch(df, rds.minhash(key)).distinct_count().value
        return rds.aggregate(df, groups, s=rds.minhash(key)).agg(F.sum(S.distinct_count("s"))).first()[0]

    def theirs() -> float:
        estimate = F.expr(f"theta_sketch_estimate(theta_sketch_agg({key}, 12))").alias("n")
        return sum(row.n for row in df.groupBy(*groups).agg(estimate).collect())

    def miscount(found: float) -> str:
        return f"{found / exact - 1:+.1%}"

    bench.compare(
        label, [Run("MinHash", ours, miscount, goal)], [Run("`theta_sketch_agg`", theirs, miscount)]
    )


def _write_events(bench: Bench, rows: int, path: str) -> None:
    """Write a month of events in time order. Spark writes them last, so the files are as users have them."""
    random, size, draft = np.random.default_rng(bench.seed), rows // _FILES, f"{path}-arrow"
    for part in range(_FILES):
        seconds = _NEW_YEAR + (part + np.sort(random.random(size))) * (_DAYS * 86_400 / _FILES)
        country = pa.array([f"c{at}" for at in range(12)]).take(random.zipf(1.5, size) % 12)
        geo = pa.StructArray.from_arrays(
            [country, random.integers(0, rows // 8, size)], ["country", "device"]
        )
        session = pa.array(random.integers(0, rows // 4, size) * 2_654_435_761).cast(pa.string())
        events = {
            "ts": pa.array((seconds * 1e6).astype(np.int64), pa.timestamp("us", "UTC")),
            "user": random.zipf(1.2, size),
            "session": pc.binary_join_element_wise("s-", session, ""),
            "event": _EVENTS.take(random.integers(0, len(_EVENTS), size)),
            "ms": random.integers(0, 1000, size, np.int32),
            "geo": geo,
        }
        pq.write_table(pa.table(events), draft)
        bench.spark.read.parquet(draft).coalesce(1).write.parquet(path, mode="append")
    os.remove(draft)
