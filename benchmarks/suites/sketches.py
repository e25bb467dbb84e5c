"""Sketches of a whole table, beside Spark's own aggregates."""

from collections.abc import Callable
from typing import Any

import numpy as np
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F
from pyspark.sql.internal import InternalFunction

import rds_spark as rds
from benchmarks.harness import Bench, Run, coalesced_too
from benchmarks.keys import KeyTable, keys_of, short

TITLE = "Sketches of a whole table"
EPS, DELTA, FPP, K = 1e-4, 0.01, 0.01, 4096
_PROBES, _COUNTED, _TOP = 100_000, 300, 100
_THREE = ["Bloom", "Count-Min", "MinHash"]


def run(bench: Bench) -> None:
    for rows, shape, kind, source, works in [
        (2e7, "uniform", "long", "Parquet", [*_THREE, "All three"]),
        (2e7, "Zipf", "string", "Delta", ["Count-Min", "Heavy hitters"]),
        (1e8, "uniform", "long", "Connect", ["Bloom", "Count-Min", "All three"]),
        (1e8, "Zipf", "long", "Connect", ["Bloom", "MinHash", "Heavy hitters"]),
    ]:
        table = KeyTable(bench, int(rows * bench.scale), shape)
        label = f"{short(table.rows)} {kind}s, {shape}, {source}"
        if wanted := [work for work in works if bench.wants(work, label)]:
            with bench.session(label) as spark:
                df = table.read(source, spark).select(F.col(kind).alias("key"))
                pairs = _Contest(bench, table, kind, df).pairs(wanted)
                bench.compare_each(label, pairs, None if source == "Connect" else bench.read_floor(df))


class _Contest:
    def __init__(self, bench: Bench, table: KeyTable, kind: str, df: DataFrame) -> None:
        self.bench, self.table, self.kind, self.df = bench, table, kind, df

    def pairs(self, works: list[str]) -> list[tuple[Run, list[Run]]]:
        distinct = self.table.distinct
        bits = F.lit(int(-distinct * np.log(FPP) / np.log(2) ** 2)).cast("long")
        contenders: dict[str, tuple[Any, Callable[[Any], str], str, Column, Callable[[Any], str]]] = {
            "Bloom": (
                rds.bloom("key", distinct, FPP),
                self._our_rate,
                "`stat.bloomFilter`",  # which runs this aggregate
                InternalFunction._invoke_internal_function_over_columns(
                    "bloom_filter_agg", F.col("key"), F.lit(distinct).cast("long"), bits
                ),
                lambda stored: f"{self._jvm('BloomFilter', stored).expectedFpp():.2%} false",
            ),
            "Count-Min": (
                rds.count_min("key", EPS, DELTA),
                lambda counts: self._excess(counts.estimate),
                "`count_min_sketch`",
                F.expr(f"count_min_sketch(key, {EPS}D, {1 - DELTA}D, 0)"),
                self._spark_excess,
            ),
            "MinHash": (
                rds.minhash("key", K),
                lambda keys: self._miscount(keys.distinct_count().value),
                "`theta_sketch_agg`",
                F.expr("theta_sketch_estimate(theta_sketch_agg(key, 12))"),
                self._miscount,
            ),
            "Heavy hitters": (
                rds.frequent_items("key"),
                lambda items: self._top_error({key: count.value for key, count in items.top(_TOP)}),
                "`approx_top_k`",
                F.expr(f"approx_top_k(key, {_TOP}, 10000)"),
                lambda top: self._top_error(dict(top)),
            ),
        }
        pairs = []
        for work in works:
            if work == "All three":
                specs, _, _, columns, _ = zip(*map(contenders.get, _THREE), strict=True)
                pairs.append(
                    (Run(work, self._ours(*specs)), [self._theirs("the three in one `agg`", columns)])
                )
            else:
                spec, judge, name, column, peer_judge = contenders[work]
                pairs.append((Run(work, self._ours(spec), judge), [self._theirs(name, [column], peer_judge)]))
        return pairs

    def _ours(self, *specs: Any) -> Callable[[], Any]:
        return lambda: rds.sketch(self.df, *specs)

    def _theirs(self, name: str, columns: Any, judge: Callable[[Any], str] = lambda _: "") -> Run:
        return coalesced_too(name, self.df, lambda df: df.agg(*columns).collect()[0][0], judge)

    def _jvm(self, name: str, stored: bytes) -> Any:
        return getattr(self.bench.spark._jvm.org.apache.spark.util.sketch, name).readFrom(bytes(stored))

    def _our_rate(self, bloom: Any) -> str:
        absent = keys_of(self.table.rows + np.arange(_PROBES), self.kind)
        return f"{bloom.contains(absent).mean():.2%} false"

    def _excess(self, estimate: Callable[[Any], Any]) -> str:
        ranks = np.arange(_COUNTED)
        excess = np.asarray(estimate(keys_of(ranks, self.kind))) - self.table.counts[ranks]
        return f"{excess.mean() / (EPS * self.table.rows):.3f} of the bound"

    def _spark_excess(self, stored: bytes) -> str:
        counts = self._jvm("CountMinSketch", stored)
        return self._excess(lambda keys: [counts.estimateCount(key) for key in keys.to_pylist()])

    def _miscount(self, estimate: float) -> str:
        return f"{estimate / self.table.distinct - 1:+.1%}"

    def _top_error(self, top: dict[Any, float]) -> str:
        ranks = np.argsort(-self.table.counts[: 10 * _TOP])[:_TOP]
        found = np.array([top.get(key, 0) for key in keys_of(ranks, self.kind).to_pylist()])
        return f"top {_TOP} off by at most {np.abs(found - self.table.counts[ranks]).max():.0f}"
