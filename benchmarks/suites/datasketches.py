"""Theta, HLL and KLL sketches beside Spark's own aggregates, which write the same formats."""

import functools
import itertools
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F

import rds_spark as rds
from benchmarks.harness import Bench, Run, drain
from benchmarks.keys import keys_of, short

TITLE = "DataSketches' formats"
ROWS, GROUPS, FILES = 16_000_000, 1000, 4
_FILTER = "percent < 90"
_SHARES = np.arange(1, 100) / 100
_ACCURACY = 75  # percentile_approx's ranks are within 1 / 75, as those of KLL at k = 200 are
_WORKS = {
    "Theta": (rds.theta, "theta_sketch_agg", "long"),
    "HLL": (rds.hll, "hll_sketch_agg", "long"),
    "Quantiles": (rds.quantiles, "kll_sketch_agg_double", "double"),
}
_SOURCES = (("Parquet", None), ("Delta", "group"), ("Parquet, Connect", None))


def run(bench: Bench) -> None:
    table = _Table(bench, int(ROWS * bench.scale))
    cases = [(work, _WORKS[work][2], *source) for source, work in itertools.product(_SOURCES, _WORKS)]
    for work, column, source, by in [("HLL", "string", "Parquet", None), *cases]:
        label = f"{short(table.rows)} {column}s, {f'{GROUPS:,} groups, ' if by else ''}filtered {source}"
        if bench.wants(work, label):
            with bench.session(label) as spark:
                _contest(table, table.read(spark, source), work, column, by, label)


def _contest(table: "_Table", df: DataFrame, work: str, column: str, by: Any, label: str) -> None:
    (spec, native, _), bench = _WORKS[work], table.bench
    is_bridge, approximate = "Connect" in label, F.percentile_approx(column, _SHARES.tolist(), _ACCURACY)

    def spark(aggregate: Any) -> Callable[[], Any]:
        return lambda: drain(df.groupBy(by).agg(aggregate)) if by else df.agg(aggregate).collect()[0][0]

    def ours() -> Any:
        return drain(rds.aggregate(df, by, s=spec(column))) if by else rds.sketch(df, spec(column))

    peer = Run(f"`{native}`", spark(F.expr(f"{native}(`{column}`)")), table.error)
    pairs = [(Run(work, ours, table.error), [peer])]
    if work == "Quantiles" and not is_bridge:
        pairs.append((pairs[0][0], [Run("`percentile_approx`", spark(approximate), table.error)]))
    bench.compare_each(
        label, pairs, None if is_bridge else bench.read_floor(df.select(column, *[by] * bool(by)))
    )


class _Table:
    def __init__(self, bench: Bench, rows: int) -> None:
        self.bench, self.rows = bench, rows

    def read(self, spark: SparkSession, source: str) -> DataFrame:
        name = f"measures-{self.rows}"
        df = spark.read.parquet(self.bench.dataset(name, self._write))
        if source == "Delta":
            df = spark.read.format("delta").load(
                self.bench.dataset(f"{name}-delta", df.write.format("delta").save)
            )
        return df.where(_FILTER)

    def error(self, result: Any) -> str:
        """Return the error of a distinct count, or the largest error in the rank of a percentile."""
        if result is None:
            return ""
        result = rds.from_bytes(result) if isinstance(result, bytes | bytearray) else result
        if hasattr(result, "distinct_count"):
            return f"{result.distinct_count().value / self._truth[0] - 1:+.1%}"
        found = result if isinstance(result, list) else [it.value for it in result.quantile(_SHARES)]
        ranks = np.searchsorted(self._truth[1], found, "right") / len(self._truth[1])
        return f"{abs(ranks - _SHARES).max():.2%} in rank"

    @functools.cached_property
    def _truth(self) -> tuple[int, Any]:
        seen, numbers = np.zeros(self.rows, bool), []
        for ranks, doubles, percent, _ in map(self._draw, range(FILES)):
            seen[ranks[percent < 90]] = True
            numbers.append(doubles[percent < 90])
        return int(seen.sum()), np.sort(np.concatenate(numbers))

    def _draw(self, part: int) -> tuple[Any, ...]:
        rng, size = np.random.default_rng([self.bench.seed, part]), self.rows // FILES
        small = (rng.integers(0, top, size, np.int32) for top in (100, GROUPS))
        return rng.integers(0, self.rows, size), rng.lognormal(size=size), *small

    def _write(self, path: str) -> None:
        Path(path).mkdir()
        for part in range(FILES):
            ranks, *others = self._draw(part)
            columns = [keys_of(ranks, "long"), keys_of(ranks, "string"), *others]
            table = pa.table(columns, ["long", "string", "double", "percent", "group"])
            pq.write_table(table, f"{path}/{part}.parquet", write_page_checksum=True)
