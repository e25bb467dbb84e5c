"""The Bloom join: a semi-join reduction that drops rows without a match before the shuffle."""

import math
import uuid
from collections.abc import Sequence

import pyarrow as pa
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F
from pyspark.sql import types as T

from rds_spark import engine
from rds_spark.core.parameters import one_of, whole_number
from rds_spark.core.sketches.register_bloom import BYTES_PER_KEY, MASK_BITS, RegisterBlockedBloom, masks
from rds_spark.engine import Batches, result_limit, run_task
from rds_spark.errors import StorageError
from rds_spark.joins import cost
from rds_spark.joins.keys import join_hash, join_type, key_names, shared_key_type
from rds_spark.sketches.build import sketch
from rds_spark.sketches.specs import minhash

_MAX_BYTES = 256 << 20  # past this, a filter lets more rows through to the join
_MOST_UNCOUNTED = 4_000_000  # a filter for this many rows is small, however few their keys


def bloom_join(
    left: DataFrame,
    right: DataFrame,
    on: str | Sequence[str],
    how: str = "inner",
    *,
    capacity: int | None = None,
    force: bool = False,
) -> DataFrame:
    """Return the rows of ``left.join(right, on, how)``, shuffling only the rows of `left` that might match.

    If the plans and a sample of the keys show that it pays, a Bloom filter of the keys of `right`, the
    smaller table, is built at once. Otherwise this is the plain join. The join removes false positives, so
    "anti" removes exactly the rows on a suppression list, where a filter alone would remove some others too.

    Args:
        how: "inner", "semi" or "anti".
        capacity: The distinct keys of `right`. If known, it can save a pass.
        force: Use the method even where the plain join is expected to be faster.

    >>> users, opted_out = spark.range(5), spark.range(1, 4)
    >>> sorted(row.id for row in rds.bloom_join(users, opted_out, "id", "anti").collect())
    [0, 4]
    """
    how = one_of("how", join_type(how), ("inner", "semi", "anti"))
    capacity = None if capacity is None else whole_number("capacity", capacity, 1)
    names = key_names(on, left, right)
    rows = None if force else cost.rows_worth_filtering(left, right, names, how)
    key_type = shared_key_type(left, right, names) if force or rows is not None else ()
    if not key_type or right.isStreaming or (how == "anti" and left.isStreaming):
        return left.join(right, names, how)
    try:  # Whatever is read twice must have the same rows both times.
        right, left = engine.stabilize(right).df, engine.stabilize(left).df if how == "anti" else left
    except StorageError:
        return left.join(right, names, how)
    left_key, right_key = ([engine.column(table, name) for name in names] for table in (left, right))
    if capacity is None and rows is not None and rows <= _MOST_UNCOUNTED:
        capacity = max(rows, 1)
    capacity = capacity or math.ceil(sketch(right, minhash(names)).distinct_count().value)
    keys = RuntimeFilter(right, join_hash(right_key, key_type), capacity)
    is_candidate = keys.might_match(join_hash(left_key, key_type))
    for part in left_key:
        is_candidate &= part.isNotNull()
    joined = left.join(keys.row, is_candidate, "semi").join(right, names, how)
    return joined.unionByName(left.join(keys.row, is_candidate, "anti")) if how == "anti" else joined


class RuntimeFilter:
    """A Bloom filter of `key_hash` over `df`, held in one broadcast `row` and probed in the JVM."""

    def __init__(self, df: DataFrame, key_hash: Column, capacity: int) -> None:
        spark = df.sparkSession
        words = int(min(capacity * BYTES_PER_KEY, _MAX_BYTES, result_limit(spark) / 2)) // 8 + 1
        hashes = engine.Rows(df, {"hash": key_hash}, numbered=False)
        built = hashes.fold(lambda _: RegisterBlockedBloom(words), size=8 * words)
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
