"""One sketch of a whole table, beside Spark's own operators."""

import itertools
from collections.abc import Callable
from typing import Any

import numpy as np
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

import rds_spark as rds
from benchmarks.harness import Bench, Run
from benchmarks.keys import KeyTable, keys_of, short

TITLE = "Sketches of a whole table"
EPS, DELTA, FPP, K = 1e-4, 0.01, 0.01, 4096
_PROBES = 100_000
_COUNTED = 300


def run(bench: Bench) -> None:
    for rows, shape in itertools.product(bench.keys, ("uniform", "Zipf")):
        table = KeyTable(bench, rows, shape)
        for kind, source in itertools.product(("long", "string"), ("Parquet", "Delta", "computed")):
            if source != "Delta" or shape == "uniform":
                _Contest(bench, table, kind, source).run()
    if bench.wants("Count-Min", "1,000 longs, uniform, Parquet"):
        _Contest(bench, KeyTable(bench, 1000, "uniform"), "long", "Parquet").run(only="Count-Min")


class _Contest:
    def __init__(self, bench: Bench, table: KeyTable, kind: str, source: str) -> None:
        self.bench, self.table, self.kind, self.source = bench, table, kind, source
        self.label = f"{short(table.rows)} {kind}s, {table.shape}, {source}"

    def run(self, only: str = "") -> None:
        works = [
            x
            for x in ("Bloom", "Count-Min", "MinHash", "All three")
            if only in x and self.bench.wants(x, self.label)
        ]
        if not works:
            return
        df, is_computed = (
            self.table.read(self.source).select(F.col(self.kind).alias("key")),
            self.source == "computed",
        )
        specs = {
            "Bloom": rds.bloom("key", self.table.distinct, FPP),
            "Count-Min": rds.count_min("key", EPS, DELTA),
            "MinHash": rds.minhash("key", K),
        }
        judges = {
            "Bloom": self._our_rate,
            "Count-Min": self._our_excess,
            "MinHash": lambda x: self._miscount(x.distinct_count().value),
        }
        peers = {
            "Bloom": Run(
                "`stat.bloomFilter`",
                lambda: df._jdf.stat().bloomFilter("key", self.table.distinct, FPP),
                self._spark_rate,
            ),
            "Count-Min": Run(
                "`count_min_sketch`",
                _aggregate(df, f"count_min_sketch(key, {EPS}D, {1 - DELTA}D, 0)"),
                self._spark_excess,
            ),
            "MinHash": Run(
                "`theta_sketch_agg`",
                _aggregate(df, "theta_sketch_estimate(theta_sketch_agg(key, 12))"),
                self._miscount,
            ),
        }
        goals = {"Bloom": (4, 1.5), "Count-Min": (3, 1), "MinHash": (2, None), "All three": (4, 1.5)}
        # The bridge sends a hash for each key, so its floor is an empty mapInArrow over those.
        floor = _empty_map(df.select(F.xxhash64("key"))) if is_computed else self.bench.read_floor(df)
        pairs = []
        for work in works:
            chosen = list(specs) if work == "All three" else [work]
            call = _sketch(df, [specs[name] for name in chosen])
            ours = Run(work, call, judges.get(work, lambda _: ""), None if only else goals[work][is_computed])
            pairs.append((ours, [peers[name] for name in chosen]))
        self.bench.compare_each(self.label, pairs, floor)

    def _absent(self) -> Any:
        return keys_of(self.table.rows + np.arange(_PROBES), self.kind)

    def _our_rate(self, bloom: Any) -> str:
        return f"{bloom.contains(self._absent()).mean():.2%} false"

    def _spark_rate(self, bloom: Any) -> str:
        return f"{bloom.expectedFpp():.2%} false"

    def _excess(self, estimate: Callable[[Any], Any]) -> str:
        ranks = np.arange(_COUNTED)
        excess = np.asarray(estimate(keys_of(ranks, self.kind))) - self.table.counts[ranks]
        return f"{excess.mean() / (EPS * self.table.rows):.3f} of the bound"

    def _our_excess(self, counts: Any) -> str:
        return self._excess(counts.estimate)

    def _spark_excess(self, stored: bytes) -> str:
        counts = self.bench.spark._jvm.org.apache.spark.util.sketch.CountMinSketch.readFrom(stored)
        return self._excess(lambda keys: [counts.estimateCount(key) for key in keys.to_pylist()])

    def _miscount(self, estimate: float) -> str:
        return f"{estimate / self.table.distinct - 1:+.1%}"


def _sketch(df: DataFrame, specs: list[Any]) -> Callable[[], Any]:
    return lambda: rds.sketch(df, *specs)


def _empty_map(df: DataFrame) -> Callable[[], Any]:
    return lambda: df.mapInArrow(lambda batches: (x for x in batches if not x.num_rows), df.schema).collect()


def _aggregate(df: DataFrame, expression: str) -> Callable[[], Any]:
    return lambda: df.selectExpr(expression).collect()[0][0]
