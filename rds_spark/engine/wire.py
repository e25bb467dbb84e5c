"""Python objects in transit between tasks, as rows of small chunks.

Spark 3.5 cuts Arrow batches at 10,000 rows whatever their size, so only small rows bound them in bytes.
Pickle serves here as it does for Spark's own closures; nothing that is stored goes through it.
"""

import pickle
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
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
_LARGE_BYTES = 1 << 20
_ALIGNMENT = 64


def send(sender: int, messages: Iterable[tuple[int, object]]) -> Batches:
    """Turn (route, object) pairs into rows."""
    place = sender << 32
    for route, message in messages:
        step = _CHUNK_BYTES * _CHUNKS_PER_BATCH
        pieces = [part[at : at + step] for part in _dump(message) for at in range(0, len(part), step)]
        remaining = sum(-(-len(piece) // _CHUNK_BYTES) for piece in pieces)
        for piece in pieces:
            offsets = np.append(np.arange(0, len(piece), _CHUNK_BYTES), len(piece)).astype(np.int32)
            numbers = np.arange(len(offsets) - 1, dtype=np.int64)
            buffers = [None, pa.py_buffer(offsets), pa.py_buffer(piece)]
            columns = [
                _integers(np.full(len(numbers), route, np.int32)),
                _integers(place + numbers),
                _integers((remaining - 1 - numbers).astype(np.int32)),
                pa.Array.from_buffers(pa.binary(), len(numbers), buffers),
            ]
            yield pa.RecordBatch.from_arrays(columns, SCHEMA.names)
            place, remaining = place + len(numbers), remaining - len(numbers)


def constant(spark: SparkSession, message: object) -> DataFrame:
    """Return the row of one small message from the driver, on route 0 and ahead of all others."""
    return spark.range(0, 1, 1, 1).selectExpr("0", "-1L", "0", f"X'{b''.join(_dump(message)).hex()}'")


def receive(batches: Iterable[pa.RecordBatch]) -> Iterator[tuple[int, Any]]:
    """Turn rows, in the order of `deliver`, back into (route, object) pairs, one at a time."""
    whole, filled = np.empty(0, np.uint8), 0
    for batch in batches:
        data, offsets = slices(batch.column("chunk"))
        remaining, row = batch.column("remaining").to_numpy(), 0
        while row < batch.num_rows:
            after = row + int(remaining[row]) + 1
            part = data[offsets[row] : offsets[min(after, batch.num_rows)]]
            if not filled:
                whole = np.empty(len(part) + max(after - batch.num_rows, 0) * _CHUNK_BYTES, np.uint8)
            whole[filled : filled + len(part)] = part
            filled += len(part)
            if after <= batch.num_rows:
                loaded, whole, filled = [_load(whole.data)], np.empty(0, np.uint8), 0
                yield batch.column("route")[row].as_py(), loaded.pop()  # so that nothing here keeps it alive
            row = after


def with_senders(rows: DataFrame) -> DataFrame:
    """Add the partition's number to the sender of its rows, for tasks that did not know it."""
    return rows.selectExpr(
        "route", "place + shiftleft(bigint(spark_partition_id()), 32) AS place", "remaining", "chunk"
    )


def routed_by_sender(rows: DataFrame, senders: int) -> DataFrame:
    """Give each run of so many senders one route."""
    return rows.selectExpr(
        f"int(shiftright(place, 32) DIV {senders}) AS route", "place", "remaining", "chunk"
    )


def deliver(rows: DataFrame, tasks: int | None = None) -> DataFrame:
    """Shuffle rows so that each route reaches one task, with its messages whole and in sender order."""
    if tasks is None:
        shuffled = rows.repartition("route")
    else:  # From Spark 4.1 routes can be dealt out evenly, where a hash may leave tasks idle.
        shuffled = getattr(rows, "repartitionById", rows.repartition)(tasks, "route")
    return shuffled.sortWithinPartitions("route", "place")


def _integers(numbers: NDArray[Any]) -> pa.Array:
    """As `pa.array`, which would have each new worker import pandas."""
    return pa.Array.from_buffers(
        pa.from_numpy_dtype(numbers.dtype), len(numbers), [None, pa.py_buffer(numbers)]
    )


def _dump(message: object) -> list[memoryview]:
    """Return a message in parts: their sizes and the pickle, then its large arrays, which are not copied."""
    large: list[memoryview] = []

    def is_inline(buffer: pickle.PickleBuffer) -> bool:
        if buffer.raw().nbytes >= _LARGE_BYTES:
            large.append(buffer.raw())
        return buffer.raw().nbytes < _LARGE_BYTES

    pickled = cloudpickle.dumps(message, protocol=5, buffer_callback=is_inline)
    sizes = np.array([len(large), len(pickled), *map(len, large)], np.int64)
    parts = [memoryview(sizes.tobytes() + pickled)]
    for array in large:
        parts += [memoryview(bytes(-sum(map(len, parts)) % _ALIGNMENT)), array]
    return parts


def _load(whole: memoryview) -> Any:
    count = int.from_bytes(whole[:8], "little")
    pickled_size, *sizes = np.frombuffer(whole, np.int64, count + 1, 8).tolist()
    start = 8 * (count + 2)
    large, at = [], start + pickled_size
    for size in sizes:
        at += -at % _ALIGNMENT + size
        large.append(whole[at - size : at])
    return pickle.loads(whole[start : start + pickled_size], buffers=large)
