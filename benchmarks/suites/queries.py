"""Distinct counts behind filters, joins, groups, Delta's features and Connect, beside `theta_sketch_agg`."""

import functools
import os
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F

import rds_spark as rds
from benchmarks.harness import Bench, Run, coalesced_too
from benchmarks.keys import short
from rds_spark import functions as S

TITLE = "Distinct counts of real queries"
_FILE_ROWS, _DAYS = 2_000_000, 30
_MOST_COUNTED = 20_000_000  # rows whose distinct keys are also counted exactly
_NEW_YEAR = 1_767_225_600
_EVENTS = pa.array(["view", "click", "cart", "buy", "share", "search"])
_FILTER = "event IN ('view', 'click', 'buy') AND ms < 900"
_DELTA = {"deletion vectors": "enableDeletionVectors = true", "column mapping": "columnMapping.mode = 'name'"}


def run(bench: Bench) -> None:
    period = "ts >= '2026-01-05' AND ts < '2026-01-25'"
    by_day = ["to_date(ts)", "geo.country"]
    _run(bench, 16e6, "`event IN (...) AND ms < 900`", where=_FILTER)
    _run(bench, 16e6, "a range of timestamps", where=period)
    _run(bench, 16e6, "struct fields as key and filter", "geo.device", where="geo.country != 'c0'")
    for feature in _DELTA:
        _run(bench, 16e6, f"Delta with {feature}", delta=feature)
    _run(bench, 16e6, "filtered, by day and a field", by=by_day, where=_FILTER)
    for rows in (16e6, 1e8):
        _run(bench, rows, "after a join", joined=True)
        _run(bench, rows, "after a join, by 3 groups", by=["kind"], joined=True)
        _run(bench, rows, "strings, Connect")
        _run(bench, rows, "filtered, Connect", where=_FILTER)
        _run(bench, rows, "longs, Connect", "geo.device")


def _run(
    bench: Bench,
    size: float,
    query: str,
    key: str = "session",
    by: Sequence[str] = (),
    *,
    where: str = "true",
    delta: str | None = None,
    joined: bool = False,
) -> None:
    rows = int(size * bench.scale)
    if not bench.wants("MinHash", label := f"{short(rows)} events, {query}"):
        return
    name = f"events-{short(rows)}"
    path = bench.dataset(name, lambda path: _write_events(bench, rows, path))
    if delta:
        write = functools.partial(_write_delta, bench.spark, path, delta)
        path = bench.dataset(f"{name}-{delta.replace(' ', '-')}", write)
    with bench.session(label) as spark:
        df = spark.read.load(path, "delta" if delta else "parquet").where(where)
        if joined:
            kinds = pa.table({"event": _EVENTS, "kind": list("aabbcc")})
            df = df.join(F.broadcast(spark.createDataFrame(kinds)), "event", "inner")
        _compare(bench, label, df, key, by, rows <= _MOST_COUNTED)


def _compare(bench: Bench, label: str, df: DataFrame, key: str, by: Sequence[str], is_counted: bool) -> None:
    def count(path: str) -> None:
        Path(path).write_text(str(df.select(*groups, key).distinct().count()))

    groups = [F.expr(it).alias(f"group{at}") for at, it in enumerate(by)]
    name = "distinct-" + "".join(filter(str.isalnum, label))
    exact = int(Path(bench.dataset(name, count)).read_text()) if is_counted else None

    def ours() -> float:
        if not by:
            return rds.sketch(df, rds.minhash(key)).distinct_count().value
        return rds.aggregate(df, groups, s=rds.minhash(key)).agg(F.sum(S.distinct_count("s"))).first()[0]

    def theirs(rows: DataFrame) -> float:
        estimate = F.expr(f"theta_sketch_estimate(theta_sketch_agg({key}, 12))").alias("n")
        return sum(row.n for row in rows.groupBy(*groups).agg(estimate).collect())

    def miscount(found: float) -> str:
        return f"{found / exact - 1:+.1%}" if exact else f"{found / 1e6:.2f}M keys"

    peer = coalesced_too("`theta_sketch_agg`", df, theirs, miscount)
    bench.compare(label, [Run("MinHash", ours, miscount)], [peer])


def _write_delta(spark: SparkSession, events: str, feature: str, path: str) -> None:
    spark.read.parquet(events).createOrReplaceTempView("events")
    table = f"delta.`{path}`"
    spark.sql(f"CREATE TABLE {table} USING delta TBLPROPERTIES (delta.{_DELTA[feature]}) AS TABLE events")
    if feature == "deletion vectors":
        spark.sql(f"DELETE FROM {table} WHERE ms % 50 = 7")


def _write_events(bench: Bench, rows: int, path: str) -> None:
    """Write a month of events in time order. Spark writes them last, so the files are as users have them."""
    files = max(rows // _FILE_ROWS, 2)
    random, size, draft = np.random.default_rng(bench.seed), rows // files, f"{path}-arrow"
    for part in range(files):
        seconds = _NEW_YEAR + (part + np.sort(random.random(size))) * (_DAYS * 86_400 / files)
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
