"""The bridge's batches held in Spark's cache, so that later passes skip the plan and the conversion."""

import contextlib
import functools
import uuid
from collections.abc import Callable

import pyarrow as pa
from pyspark import StorageLevel
from pyspark.sql import DataFrame
from pyspark.sql.types import StructType

from rds_spark.core.fingerprint import fingerprint
from rds_spark.engine import wire
from rds_spark.engine.bridge import Bridge
from rds_spark.engine.jvm import batches_of_at_most
from rds_spark.engine.scratch_folders import has_scratch
from rds_spark.engine.source import Batches, Source, Task
from rds_spark.engine.stability import materialize
from rds_spark.engine.worker import run_task

# Blocks leave the JVM fastest in batches that fit the processor's cache. The cap grows with the width,
# since it also cuts the bridge's own batches, which have a fixed cost for each column.
_BATCH_BYTES_PER_COLUMN, _MOST_BATCH_BYTES = 512 << 10, 64 << 20
_FINGERPRINT = b"fingerprint"


class CachedBatches(Source):
    """A source that fills the cache on its first pass.

    A scratch folder replaces the cache. Without one, where caching is refused, every pass reads anew.
    """

    def __init__(self, source: Bridge, max_tasks: int) -> None:
        self.explanation = source.explanation
        self._source = source
        self._blocks: DataFrame | None = None
        # The token makes the plan ours alone: releasing an equal plan would evict another's cache.
        blocks, self._tasks = source.run(functools.partial(_pack, uuid.uuid4()), wire.SCHEMA, max_tasks)
        self.release: Callable[[], object] = lambda: None
        if has_scratch():
            with self._sized(blocks):
                held = materialize(blocks, ordered=True)
            self._blocks, self.release = held.df, held.close
        else:
            with contextlib.suppress(Exception):  # Platforms refuse with errors of their own.
                self._blocks = blocks.persist(StorageLevel.MEMORY_AND_DISK_DESER)  # They are bytes already.
                self.release = self._blocks.unpersist

    @property
    def is_held(self) -> bool:
        return self._blocks is not None

    def run(self, task: Task, schema: StructType, max_tasks: int) -> tuple[DataFrame, int]:
        if self._blocks is None:
            return self._source.run(task, schema, max_tasks)

        def unpacked(partition: int, rows: Batches) -> Batches:
            return task(partition, (batch for _, batch in wire.receive(rows)))

        tasks = min(max_tasks, self._tasks)
        return run_task(self._blocks.coalesce(tasks), unpacked, schema), tasks

    def settings(self) -> contextlib.AbstractContextManager[None]:
        """Return the same for every pass, so that lost blocks are cut again as they were at first."""
        return self._source.settings() if self._blocks is None else self._sized(self._blocks)

    def _sized(self, blocks: DataFrame) -> contextlib.AbstractContextManager[None]:
        size = min(_BATCH_BYTES_PER_COLUMN * (2 + self._source.width), _MOST_BATCH_BYTES)
        return batches_of_at_most(blocks.sparkSession, size)

    def verify(self) -> None:
        self._source.verify()


def fingerprint_of(batch: pa.RecordBatch) -> int:
    """Return a batch's fingerprint. A cached batch carries its own, so later passes hash nothing."""
    return int((batch.schema.metadata or {}).get(_FINGERPRINT) or fingerprint(batch))


def _pack(token: uuid.UUID, partition: int, batches: Batches) -> Batches:
    stamped = (batch.replace_schema_metadata({_FINGERPRINT: str(fingerprint(batch))}) for batch in batches)
    return wire.send(partition, ((0, batch) for batch in stamped))
