"""The bridge's batches held in Spark's cache, so that later passes skip the plan and the conversion."""

import uuid
from collections.abc import Callable

from pyspark import StorageLevel
from pyspark.sql import DataFrame
from pyspark.sql import functions as F
from pyspark.sql.types import StructType

from rds_spark.engine import wire
from rds_spark.engine.source import Batches, Source, Task
from rds_spark.engine.spilling import Copy, has_scratch
from rds_spark.engine.worker import run_task


class CachedBlocks(Source):
    """A source that fills the cache on its first pass.

    Where caching is refused the blocks go to the scratch folder, and without one every pass reads anew.
    """

    def __init__(self, source: Source, max_tasks: int) -> None:
        self.explanation = source.explanation
        self._source = source
        self._blocks: DataFrame | None
        blocks, self._tasks = source.run(_pack, wire.SCHEMA, max_tasks)
        # The literal makes the plan ours alone: releasing an equal plan would evict another's cache.
        blocks = blocks.withColumn("owner", F.lit(uuid.uuid4().int >> 65))
        try:
            self._blocks = blocks.persist(StorageLevel.MEMORY_AND_DISK)
            self.release: Callable[[], object] = self._blocks.unpersist
        except Exception:  # Platforms refuse with errors of their own.
            copy = Copy(blocks, ordered=True) if has_scratch() else None
            self._blocks, self.release = (copy.rows, copy.delete) if copy else (None, lambda: None)
            self._tasks = max_tasks

    def run(self, task: Task, schema: StructType, max_tasks: int) -> tuple[DataFrame, int]:
        if self._blocks is None:
            return self._source.run(task, schema, max_tasks)

        def unpacked(partition: int, rows: Batches) -> Batches:
            return task(partition, (batch for _, batch in wire.receive(rows)))

        blocks = self._blocks.coalesce(max_tasks) if max_tasks < self._tasks else self._blocks
        return run_task(blocks, unpacked, schema), min(max_tasks, self._tasks)

    def verify(self) -> None:
        self._source.verify()


def _pack(partition: int, batches: Batches) -> Batches:
    return wire.send(partition, ((0, batch) for batch in batches))
