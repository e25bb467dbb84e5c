"""Python objects in transit between tasks, as rows of small chunks.

Spark 3.5 cuts Arrow batches at 10,000 rows whatever their size, so only small rows bound them in bytes.
Pickle serves here as it does for Spark's own closures; nothing that is stored goes through it.
"""

import pickle
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import pyarrow as pa
from pyspark import cloudpickle
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql.types import BinaryType, IntegerType, LongType, StructField, StructType

from rds_spark.core.buffers import slices
from rds_spark.engine.source import Batches

SCHEMA = StructType(
    [
        StructField("route", IntegerType(), False),
        StructField("place", LongType(), False),  # the sender, then the chunk's number among all it sends
        StructField("remaining", IntegerType(), False),  # how many chunks of the message follow
        StructField("chunk", BinaryType(), False),
    ]
)
_CHUNK_BYTES = 16 << 10
_CHUNKS_PER_BATCH = 256


def send(sender: int, messages: Iterable[tuple[int, object]]) -> Batches:
    """Turn (route, object) pairs into rows."""
    place = sender << 32
    for route, message in messages:
        data = pa.py_buffer(cloudpickle.dumps(message, protocol=5))
        count = -(-data.size // _CHUNK_BYTES)
        for first in range(0, count, _CHUNKS_PER_BATCH):
            numbers = np.arange(first, min(first + _CHUNKS_PER_BATCH, count), dtype=np.int64)
            part = data[first * _CHUNK_BYTES : min((first + len(numbers)) * _CHUNK_BYTES, data.size)]
            offsets = np.minimum(np.arange(len(numbers) + 1) * _CHUNK_BYTES, part.size).astype(np.int32)
            columns = [
                pa.array(np.full(len(numbers), route, np.int32)),
                pa.array(place + numbers),
                pa.array((count - 1 - numbers).astype(np.int32)),
                pa.Array.from_buffers(pa.binary(), len(numbers), [None, pa.py_buffer(offsets), part]),
            ]
            yield pa.RecordBatch.from_arrays(columns, SCHEMA.names)
        place += count


def constant(spark: SparkSession, message: object) -> DataFrame:
    """Return the row of one small message from the driver, on route 0 and ahead of all others."""
    return spark.range(0, 1, 1, 1).selectExpr("0", "-1L", "0", f"X'{pickle.dumps(message).hex()}'")


def receive(batches: Iterable[pa.RecordBatch]) -> Iterator[tuple[int, Any]]:
    """Turn rows, in the order of `deliver`, back into (route, object) pairs, one at a time."""
    parts: list[Any] = []
    for batch in batches:
        data, offsets = slices(batch.column("chunk"))
        start = 0
        for last in np.flatnonzero(batch.column("remaining").to_numpy() == 0):
            parts.append(data[offsets[start] : offsets[last + 1]])
            yield batch.column("route")[last].as_py(), _load(parts)
            start = int(last) + 1
        if start < batch.num_rows:
            parts.append(data[offsets[start] : offsets[-1]])


def deliver(rows: DataFrame, tasks: int | None = None) -> DataFrame:
    """Shuffle rows so that each route reaches one task, with its messages whole and in sender order."""
    if tasks is None:
        shuffled = rows.repartition("route")
    else:  # From Spark 4.1 routes can be dealt out evenly, where a hash may leave tasks idle.
        shuffled = getattr(rows, "repartitionById", rows.repartition)(tasks, "route")
    return shuffled.sortWithinPartitions("route", "place")


def _load(parts: list[Any]) -> Any:
    whole: Any = parts[0] if len(parts) == 1 else np.concatenate(parts)
    parts.clear()
    return pickle.loads(whole)
