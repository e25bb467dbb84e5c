"""Sketches by group, beside Spark's own aggregates."""

from pyspark.sql import DataFrame
from pyspark.sql import functions as F

import rds_spark as rds
from benchmarks.harness import Bench, Run, coalesced_too
from benchmarks.keys import KeyTable, short

TITLE = "Sketches by group"
_WORKS = {
    "Count-Min": (rds.count_min("long"), "count_min_sketch(long, 1e-4D, 0.99D, 0)"),
    "MinHash": (rds.minhash("long"), "theta_sketch_agg(long, 12)"),
}
_GROUPS = {30: "g1k % 30", 1000: "g1k", 10**6: "g1m"}


def run(bench: Bench) -> None:
    for work, rows, groups, source in [
        ("Count-Min", 2e7, 1000, "Parquet"),
        ("MinHash", 2e7, 1000, "Parquet"),
        ("MinHash", 2e7, 10**6, "Parquet"),
        ("Count-Min", 1e8, 30, "Connect"),
        ("MinHash", 1e8, 30, "Connect"),
        ("MinHash", 1e8, 1000, "Connect"),
    ]:
        table = KeyTable(bench, int(rows * bench.scale), "uniform")
        if bench.wants(work, label := f"{short(table.rows)} longs, {short(groups)} groups, {source}"):
            with bench.session(label) as spark:
                df = table.read(source, spark).selectExpr(f"{_GROUPS[groups]} AS g", "long")
                _compare(bench, df, label, work)


def _compare(bench: Bench, df: DataFrame, label: str, work: str) -> None:
    def stored(result: DataFrame) -> int:
        return result.agg(F.sum(F.length("sketch"))).collect()[0][0]

    def describe(size: int) -> str:
        return f"same parameters, {size / 1e6:.0f} MB"

    spec, peer = _WORKS[work]
    ours = Run(work, lambda: stored(rds.aggregate(df, "g", sketch=spec)), describe)
    theirs = coalesced_too(
        f"`{peer.partition('(')[0]}`",
        df,
        lambda rows: stored(rows.groupBy("g").agg(F.expr(peer).alias("sketch"))),
        describe,
    )
    bench.compare(label, [ours], [theirs], None if "Connect" in label else bench.read_floor(df))
