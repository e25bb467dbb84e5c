"""`bloom_join` and `balanced_join` beside the plain join, where they pay and where they do not."""

import contextlib
import functools
from collections.abc import Callable, Iterator

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

import rds_spark as rds
from benchmarks.everyday_inputs import SMALL, stored
from benchmarks.harness import Bench, Run, drain
from benchmarks.keys import KeyTable, keys_of, short

TITLE = "Joins"
_ROWS = 12_000_000
_NO_BROADCAST = {"spark.sql.autoBroadcastJoinThreshold": "-1"}
_RUNTIME_FILTER = "spark.sql.optimizer.runtime.bloomFilter."


def run(bench: Bench) -> None:
    rows = int(_ROWS * bench.scale)

    def tables(hot: int = 0) -> tuple[DataFrame, DataFrame]:
        """`hot` percent of the left rows have one key, which matches."""
        ranks = np.arange(rows // 10)
        right = pa.table({"long": keys_of(ranks, "long"), "flag": np.ones(len(ranks))})
        path = bench.dataset(f"join-{rows}", functools.partial(pq.write_table, right))
        left = KeyTable(bench, rows, "uniform").read("Parquet")
        left = left.selectExpr(f"if(g1k < {10 * hot}, 0, long) AS long", *left.columns[1:]) if hot else left
        return left, bench.spark.read.parquet(path).where("flag = 1")

    def events() -> tuple[DataFrame, DataFrame]:
        df = bench.spark.read.format("delta").load(stored(bench, "events", SMALL))
        return df, df.where("day = '2026-01-01'")

    # Spark's runtime filter needs a filter on the small side, and its size thresholds lifted.
    limits = {"creationSideThreshold": "1g", "applicationSideScanSizeThreshold": "0"}
    limits |= {"expectedNumItems": str(rows // 10), "numBits": str(rows)}
    runtime_filter = {_RUNTIME_FILTER + name: value for name, value in limits.items()}
    bloom, balanced = rds.bloom_join, rds.balanced_join
    for join, how, case, make, settings in [
        (bloom, "inner", "10% match", tables, {}),
        (bloom, "anti", "10% match", tables, {}),
        (bloom, "inner", "10% match, Spark's runtime filter on", tables, runtime_filter),
        (balanced, "left", "30% on one key", lambda: tables(30), {}),
        (bloom, "inner", "80% match", lambda: tables(78), {}),
    ]:
        label = f"{short(rows)} rows of 35 bytes, {case}, Parquet"
        _compare(bench, join, how, label, make, _NO_BROADCAST | settings)
    for join in (bloom, balanced):
        _compare(bench, join, "anti", f"{SMALL:,} events, Delta", events, {})
    _forced(bench, f"{short(rows)} rows, 30% on one key, 200 partitions, Parquet", lambda: tables(30))


def _forced(bench: Bench, label: str, make: Callable[[], tuple[DataFrame, DataFrame]]) -> None:
    """On a cluster the largest partition sets the time."""
    if not bench.wants(work := "`balanced_join`, forced", label):
        return
    left, right = make()

    def largest(joined: DataFrame) -> str:
        rows = joined.groupBy(F.spark_partition_id()).count().agg(F.max("count")).collect()[0][0]
        return f"largest partition {rows:,} rows"

    ours = Run(work, lambda: largest(rds.balanced_join(left, right, "long", "left", force=True)), str)
    fixed = {"spark.sql.shuffle.partitions": "200", "spark.sql.adaptive.enabled": "false"}
    with _settings(bench, _NO_BROADCAST | fixed):
        bench.compare(label, [ours], [Run("`join`", lambda: largest(left.join(right, "long", "left")), str)])


def _compare(
    bench: Bench,
    join: Callable[..., DataFrame],
    how: str,
    label: str,
    make: Callable[[], tuple[DataFrame, DataFrame]],
    settings: dict[str, str],
) -> None:
    if not bench.wants(work := f"`{join.__name__}`, {how}", label):
        return
    left, right = make()
    key = "user" if "user" in left.columns else "long"

    def ours() -> DataFrame:
        drain(joined := join(left, right, key, how))
        return joined

    def route(joined: DataFrame) -> str:
        return "took the plain join" if joined.sameSemantics(left.join(right, key, how)) else ""

    with _settings(bench, settings):
        plain = Run("`join`", lambda: drain(left.join(right, key, how)))
        bench.compare(label, [Run(work, ours, route)], [plain])


@contextlib.contextmanager
def _settings(bench: Bench, settings: dict[str, str]) -> Iterator[None]:
    before = {key: bench.spark.conf.get(key) for key in settings}
    for key, value in settings.items():
        bench.spark.conf.set(key, value)
    yield
    for key, value in before.items():
        bench.spark.conf.set(key, value)
