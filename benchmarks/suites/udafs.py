"""The aggregates of `rds_spark.functions` inside ``agg``, beside Spark's own."""

from collections.abc import Callable
from typing import Any

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

import rds_spark as rds
from benchmarks.harness import Bench, Run, drain
from benchmarks.keys import KeyTable, short
from rds_spark import functions as S

TITLE = "Aggregates inside agg"
ROWS, LARGE_GROUP, WORKER_BYTES = 16_000_000, 100_000_000, 10**9
Aggregate = Callable[[str], Column]


def _sql(call: str) -> tuple[str, Aggregate]:
    return f"`{call.partition('(')[0]}`", lambda key: F.expr(call.format(key))


# Our aggregate, Spark's at the same accuracy, and the key's types.
_CONTESTS = [
    ("count_min_agg", _sql("count_min_sketch({}, 1e-4D, 0.99D, 0)"), ("long", "string")),
    ("theta_agg", _sql("theta_sketch_agg({}, 12)"), ("long", "string")),
    ("hll_agg", _sql("hll_sketch_agg({}, 12)"), ("long",)),
    ("quantiles_agg", _sql("kll_sketch_agg_double({}, 200)"), ("double",)),
    ("frequent_items_agg", _sql("approx_top_k_accumulate({}, 30000)"), ("long",)),
]


def run(bench: Bench) -> None:
    table = KeyTable(bench, int(ROWS * bench.scale), "uniform")
    for name, (peer, theirs), kinds in _CONTESTS:
        for kind in kinds:
            label = f"{short(table.rows)} {kind}s, Parquet"
            if bench.wants(f"`S.{name}`", label):
                df = table.read("Parquet").withColumn("double", F.col("long").cast("double"))
                ours = Run(f"`S.{name}`", _whole(df, getattr(S, name), kind))
                bench.compare(label, [ours], [Run(peer, _whole(df, theirs, kind))])
    _one_large_group(bench)


def _whole(df: DataFrame, aggregate: Aggregate, key: str) -> Callable[[], None]:
    """The time includes building the column."""
    return lambda: drain(df.agg(aggregate(key)))


def _one_large_group(bench: Bench) -> None:
    """No worker may hold the group: each must stay below 1 GB, which serverless compute gives a UDF."""
    rows = int(LARGE_GROUP * bench.scale)
    label = f"one group of {short(rows)} distinct longs"

    def build(aggregate: Callable[[], Column]) -> Callable[[], Any]:
        return lambda: rds.from_bytes(bench.spark.range(rows).agg(aggregate()).first()[0])

    runs = [
        Run(
            "`S.minhash_agg`",
            build(lambda: S.minhash_agg("id")),
            lambda keys: f"{keys.distinct_count().value / rows - 1:+.1%}",
        ),
        Run(
            "`S.bloom_agg`",
            build(lambda: S.bloom_agg("id", rows)),
            lambda seen: f"{seen.false_positive_rate:.2%} false",
        ),
    ]
    for each in runs:
        if bench.wants(each.name, label):
            bench.compare(label, [each], [])
            if each.peak_bytes > WORKER_BYTES:
                raise SystemExit(f"{each.name} took {each.peak_bytes / 1e6:,.0f} MB in a worker, past 1 GB.")
