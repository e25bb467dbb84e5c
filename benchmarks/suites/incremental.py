"""An incremental update with 1% new rows, beside a bare MERGE, a rebuild and Spark's own aggregate."""

import shutil
import tempfile
from typing import Any

from pyspark.sql import SparkSession
from pyspark.sql import functions as F

import rds_spark as rds
from benchmarks.harness import Bench, Run
from benchmarks.keys import short

TITLE = "Incremental tables"
_ROWS, _DAYS = 200_000_000, 100
_WORK = "`update_sketches`"


def run(bench: Bench) -> None:
    rows = int(_ROWS * bench.scale)
    label = f"{short(rows)} longs in {_DAYS} days and 1% new, MinHash by day, Delta to Delta"
    if not bench.wants(_WORK, label):
        return
    spark = bench.spark
    folder = bench.dataset(f"incremental-{rows}", lambda path: _write(spark, path, rows, bench.seed))
    source = f"{folder}/events"

    def stored(path: str) -> list[Any]:
        return sorted(spark.read.format("delta").load(path).collect())

    with tempfile.TemporaryDirectory(dir=bench.folder) as scratch:
        # Each update starts from its own copy of the table as it was before the new rows.
        copies = range(2 * bench.repeats + 3)
        waiting = [shutil.copytree(f"{folder}/daily", f"{scratch}/{at}") for at in copies]

        def update() -> str:
            target = waiting.pop()
            done = _update(spark, source, target)
            assert done.action == "updated"
            return target

        touched = spark.read.format("delta").load(update()).where(f"day >= {_DAYS - 1}").localCheckpoint()
        touched.createOrReplaceTempView("touched")

        def merge() -> None:
            """The finished sketches are in memory, so this reads no source and builds nothing."""
            spark.sql(
                f"MERGE INTO delta.`{waiting.pop()}` t USING touched s ON t.day = s.day "
                "WHEN MATCHED THEN UPDATE SET * WHEN NOT MATCHED THEN INSERT *"
            )

        def rebuild() -> str:
            _update(spark, source, target := f"{scratch}/rebuilt", overwrite=True)
            return target

        def sparks() -> None:
            sketches = (
                spark.read.format("delta")
                .load(source)
                .groupBy("day")
                .agg(F.theta_sketch_agg("user", 12).alias("users"))
            )
            sketches.write.format("delta").mode("overwrite").save(f"{scratch}/theta")

        def judge(target: str) -> str:
            return "a rebuild's bytes" if stored(target) == stored(rebuild()) else "NOT a rebuild's bytes"

        peers = [Run("a bare MERGE of the touched groups", merge), Run("our rebuild", rebuild)]
        peers.append(Run("`theta_sketch_agg` of all rows", sparks))
        bench.compare(label, [Run(_WORK, update, judge)], peers)


def _update(spark: SparkSession, source: str, target: str, **options: Any) -> Any:
    return rds.update_sketches(spark, source, target, by="day", users=rds.minhash("user"), **options)


def _write(spark: SparkSession, path: str, rows: int, seed: int) -> None:
    """The new rows are of a new day, but for a tenth that come late for the day before."""

    def append(first: int, count: int, day: str) -> None:
        events = spark.range(first, first + count, numPartitions=max(2, count // 10_000_000))
        events = events.selectExpr(f"{day} AS day", f"xxhash64(id, {seed}) AS user")
        events.write.format("delta").mode("append").save(f"{path}/events")

    append(0, rows, f"id * {_DAYS} div {rows}")
    _update(spark, f"{path}/events", f"{path}/daily")
    append(rows, rows // 100, f"{_DAYS} - bigint(id % 10 = 0)")
