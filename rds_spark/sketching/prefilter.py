"""Sorting rows into certain misses and possible matches of another table's keys, without leaving the JVM."""

import uuid
from collections.abc import Iterator
from typing import Any

import pyarrow as pa
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from rds_spark import engine
from rds_spark.core.sketches.word_filter import BYTES_PER_KEY, MASK_BITS, WordFilter, masks
from rds_spark.engine.session import result_limit

_MAX_BYTES = 256 << 20  # past this, a filter lets more rows through to the join


def prefilter(df: DataFrame, key_hash: Column, capacity: int) -> DataFrame:
    """Return one row to broadcast, which holds a Bloom filter of `key_hash` over `df`. It takes one pass."""
    spark = df.sparkSession
    words = int(min(capacity * BYTES_PER_KEY, _MAX_BYTES, result_limit(spark) / 2)) // 8 + 1
    built = engine.Rows(df, {"hash": key_hash}).fold(lambda _: WordFilter(words), size=8 * words)
    shared = engine.share(spark, (built.words, masks()))
    names = [f"rds_{uuid.uuid4().hex}" for _ in range(2)]

    def one_row(_: Any) -> Iterator[pa.RecordBatch]:
        yield pa.record_batch([pa.ListArray.from_arrays([0, len(it)], it) for it in shared.get()], names)

    schema = ", ".join(f"{name} array<long>" for name in names)
    return F.broadcast(spark.range(1, numPartitions=1).mapInArrow(one_row, schema))


def might_match(filter_row: DataFrame, key_hash: Column) -> Column:
    """Return the condition of a semi or anti join with the row of `prefilter`."""
    words, patterns = map(F.col, filter_row.columns)
    word = words[(F.shiftrightunsigned(key_hash, MASK_BITS) % F.size(words)).cast("int")]
    mask = patterns[key_hash.bitwiseAND(2**MASK_BITS - 1).cast("int")]
    return F.bitwise_not(word).bitwiseAND(mask) == 0
