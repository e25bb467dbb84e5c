"""Sketches by group, heavy hitters, probes and joins, beside Spark's own operators."""

import contextlib
import functools
from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

import rds_spark as rds
from benchmarks.harness import Bench, Run, drain
from benchmarks.keys import KeyTable, keys_of, short
from rds_spark import functions as S

TITLE = "Sketches by group, probes and joins"
_ROWS = 20_000_000
_TOP = 100


def run(bench: Bench) -> None:
    rows = int(_ROWS * bench.scale)
    uniform, zipf = KeyTable(bench, rows, "uniform"), KeyTable(bench, rows, "Zipf")
    count_min, theta = "count_min_sketch(long, 1e-4D, 0.99D, 0)", "theta_sketch_agg(long, 12)"
    for work, groups, spec, peer, goal in [
        ("Count-Min by group", "g1k", rds.count_min("long"), count_min, 3),
        ("MinHash by group", "g1k", rds.minhash("long"), theta, 2),
        ("MinHash by group", "g1m", rds.minhash("long"), theta, 2),
    ]:
        label = f"{short(rows)} longs, {'1,000' if groups == 'g1k' else '1M'} groups, Parquet"
        if bench.wants(work, label):
            _by_group(bench, uniform.read("Parquet").select(groups, "long"), label, work, spec, peer, goal)
    for kind in ("long", "string"):
        _heavy_hitters(bench, zipf, kind)
        _probes(bench, uniform, kind)
    _aggregates(bench, uniform)
    _bloom_join(bench, uniform)
    _balanced_join(bench, zipf)


def _by_group(bench: Bench, df: DataFrame, label: str, work: str, spec: Any, peer: str, goal: float) -> None:
    def stored(result: DataFrame) -> int:
        return result.agg(F.sum(F.length("sketch"))).collect()[0][0]

    def describe(size: int) -> str:
        return f"same parameters, {size / 1e6:.0f} MB"

    by = df.columns[0]
    ours = Run(work, lambda: stored(rds.aggregate(df, by, sketch=spec)), describe, goal)
    name = f"`{peer.partition('(')[0]}`"
    theirs = Run(name, lambda: stored(df.groupBy(by).agg(F.expr(peer).alias("sketch"))), describe)
    bench.compare(label, [ours], [theirs], bench.read_floor(df))


def _heavy_hitters(bench: Bench, table: KeyTable, kind: str) -> None:
    label = f"{short(table.rows)} {kind}s, Zipf, Parquet"
    if not bench.wants("Heavy hitters", label):
        return
    df, ranks = table.read("Parquet").select(kind), np.argsort(-table.counts[: 10 * _TOP])[:_TOP]

    def judge(top: dict[Any, float]) -> str:
        found = np.array([top.get(key, 0) for key in keys_of(ranks, kind).to_pylist()])
        return f"top {_TOP} off by at most {np.abs(found - table.counts[ranks]).max():.0f}"

    def ours() -> dict[Any, float]:
        return {key: count.value for key, count in rds.sketch(df, rds.frequent_items(kind)).top(_TOP)}

    def theirs() -> dict[Any, float]:
        return dict(df.selectExpr(f"approx_top_k({kind}, {_TOP}, 10000)").collect()[0][0])

    runs = [Run("Heavy hitters", ours, judge, 2)], [Run("`approx_top_k`", theirs, judge)]
    bench.compare(label, *runs, bench.read_floor(df))


def _probes(bench: Bench, table: KeyTable, kind: str) -> None:
    label = f"{short(table.rows)} {kind}s, Parquet"
    if not bench.wants("Bloom probe", label):
        return
    df = table.read("Parquet").select(kind)
    seen = rds.sketch(df, rds.bloom(kind, table.distinct))
    rds.register(bench.spark, seen=seen)

    def identity(keys: pa.Array) -> pa.Array:
        return keys

    ours = [
        Run("Bloom probe", lambda: drain(df.select(S.might_contain(seen, kind))), target=1 / 1.3),
        Run("Bloom probe, SQL", lambda: drain(df.selectExpr(f"rds_might_contain('seen', {kind})"))),
    ]
    bench.compare(
        label,
        ours,
        [Run("an identity Arrow UDF", lambda: drain(df.select(F.arrow_udf(identity, kind)(kind))))],
    )


def _aggregates(bench: Bench, table: KeyTable) -> None:
    label = f"{short(table.rows)} longs, 1,000 groups, Parquet"
    if bench.wants("`S.minhash_agg`", label):
        grouped = table.read("Parquet").groupBy("g1k")
        ours = Run("`S.minhash_agg`", lambda: drain(grouped.agg(S.minhash_agg("long"))))
        bench.compare(
            label,
            [ours],
            [Run("`theta_sketch_agg`", lambda: drain(grouped.agg(F.theta_sketch_agg("long", 12))))],
        )


def _bloom_join(bench: Bench, table: KeyTable) -> None:
    """Spark's runtime filter needs a filter on the small side, and its size thresholds lifted."""
    label = f"{short(table.rows)} rows of 35 bytes, 10% match, Parquet"
    if not bench.wants("`bloom_join`", label):
        return
    left = table.read("Parquet")
    small = pa.table(
        {"long": keys_of(np.arange(table.rows // 10), "long"), "flag": np.ones(table.rows // 10)}
    )
    path = bench.dataset(f"join-{table.rows}", functools.partial(pq.write_table, small))
    right = bench.spark.read.parquet(path).where("flag = 1")
    runtime_filter = {
        "spark.sql.optimizer.runtime.bloomFilter.creationSideThreshold": "1g",
        "spark.sql.optimizer.runtime.bloomFilter.applicationSideScanSizeThreshold": "0",
        "spark.sql.optimizer.runtime.bloomFilter.expectedNumItems": str(table.rows // 10),
        "spark.sql.optimizer.runtime.bloomFilter.numBits": str(table.rows),
    }

    def plain(how: str) -> None:
        with _settings(bench, runtime_filter):
            drain(left.join(right, "long", how))

    with _settings(bench, {"spark.sql.autoBroadcastJoinThreshold": "-1"}):
        for how in ("inner", "anti"):
            ours = Run(
                f"`bloom_join`, {how}", lambda how=how: drain(rds.bloom_join(left, right, "long", how))
            )
            peers = [Run("`join`, runtime filter on", functools.partial(plain, how))]
            if how == "inner":
                peers.append(Run("`join`, default settings", lambda: drain(left.join(right, "long"))))
            bench.compare(label, [ours], peers)


def _balanced_join(bench: Bench, table: KeyTable) -> None:
    label = f"{short(table.rows)} rows, Zipf, 200 partitions, Parquet"
    if not bench.wants("`balanced_join`", label):
        return
    left = table.read("Parquet").select("long", "g1m")
    right = bench.spark.createDataFrame(pa.table({"long": keys_of(np.arange(100_000), "long")}))

    def largest(joined: DataFrame) -> int:
        return joined.groupBy(F.spark_partition_id()).count().agg(F.max("count")).collect()[0][0]

    def describe(rows: int) -> str:
        return f"largest partition {rows:,} rows"

    fixed = {"spark.sql.shuffle.partitions": "200", "spark.sql.adaptive.enabled": "false"}
    with _settings(bench, {**fixed, "spark.sql.autoBroadcastJoinThreshold": "-1"}):
        ours = Run(
            "`balanced_join`", lambda: largest(rds.balanced_join(left, right, "long", "left")), describe
        )
        bench.compare(
            label, [ours], [Run("`join`", lambda: largest(left.join(right, "long", "left")), describe)]
        )


@contextlib.contextmanager
def _settings(bench: Bench, settings: dict[str, str]) -> Iterator[None]:
    before = {key: bench.spark.conf.get(key) for key in settings}
    for key, value in settings.items():
        bench.spark.conf.set(key, value)
    yield
    for key, value in before.items():
        bench.spark.conf.set(key, value)
