"""Sorting rows into certain misses and possible matches of another table's keys, without leaving the JVM."""

import uuid

import pyarrow as pa
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F
from pyspark.sql import types as T

from rds_spark import engine
from rds_spark.core.sketches.register_bloom import BYTES_PER_KEY, MASK_BITS, RegisterBlockedBloom, masks
from rds_spark.engine import Batches, result_limit, run_task

_MAX_BYTES = 256 << 20  # past this, a filter lets more rows through to the join


class Prefilter:
    """A Bloom filter of `key_hash` over `df`, built in one pass, and held in one `row` to broadcast."""

    def __init__(self, df: DataFrame, key_hash: Column, capacity: int) -> None:
        spark = df.sparkSession
        words = int(min(capacity * BYTES_PER_KEY, _MAX_BYTES, result_limit(spark) / 2)) // 8 + 1
        built = engine.Rows(df, {"hash": key_hash}).fold(
            lambda _: RegisterBlockedBloom(words), size=8 * words
        )
        shared = engine.share(spark, (built.words, masks()))
        names = [f"rds_{uuid.uuid4().hex}" for _ in range(2)]

        def one_row(_: int, batches: Batches) -> Batches:
            lists = [pa.ListArray.from_arrays([0, len(it)], it) for it in shared.get()]
            return (pa.record_batch(lists, names) for _ in batches)  # Spark kills a worker with unread input.

        schema = T.StructType([T.StructField(name, T.ArrayType(T.LongType())) for name in names])
        self.row = F.broadcast(run_task(spark.range(1, numPartitions=1), one_row, schema))
        self._names, self._words = names, words

    def might_match(self, key_hash: Column) -> Column:
        """Return the condition of a semi or anti join with `row`."""
        words, patterns = self._names
        word = F.get(words, (F.shiftrightunsigned(key_hash, MASK_BITS) % self._words).cast("int"))
        mask = F.get(patterns, key_hash.bitwiseAND(2**MASK_BITS - 1).cast("int"))
        return F.bitwise_not(word).bitwiseAND(mask) == 0
