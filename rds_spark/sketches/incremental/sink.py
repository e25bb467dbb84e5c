"""An exactly-once Structured Streaming sink: `foreachBatch`, with the batch number as Delta's txnVersion."""

import os
from collections.abc import Sequence
from dataclasses import dataclass

from pyspark.sql import DataFrame
from pyspark.sql.streaming import DataStreamWriter

from rds_spark import engine
from rds_spark.engine import CommitConflict, DeltaTable, is_connect, require_table, with_package
from rds_spark.errors import ParameterError, StorageError
from rds_spark.io import PathLike, glob_escape
from rds_spark.sketches.incremental.definition import Definition
from rds_spark.sketches.incremental.table import SketchTable, TypesChanged
from rds_spark.sketches.specs import Spec

_START_AGAIN = "start with a new target and a new checkpoint"


def stream_sketches(
    stream: DataFrame,
    target: PathLike,
    /,
    by: str | Sequence[str] | None = None,
    *,
    checkpoint: PathLike,
    scratch: engine.Scratch = None,
    **specs: Spec,
) -> DataStreamWriter:
    """Return a writer that folds each row of a stream into a Delta table of sketches, exactly once.

    Choose its trigger and start it. A batch that Spark repeats after a failure is skipped. The table and the
    checkpoint belong together: another checkpoint, or one that is ahead of the table, is an error.

    Args:
        stream: Any stream in append mode.
        target: A path, or table:NAME. The first batch makes it.
        by: Column names or SQL expressions. The columns of the specs are read in the same way.
        checkpoint: The folder in which Spark keeps the stream's progress.
        scratch: A folder for held rows, in place of the executors' own storage.

    >>> events, daily, progress = (str(getfixture("tmp_path") / name) for name in ("in", "out", "progress"))
    >>> spark.range(100).selectExpr("id % 2 AS day", "id AS user").write.parquet(events)
    >>> stream = spark.readStream.schema("day long, user long").parquet(events)
    >>> writer = rds.stream_sketches(stream, daily, by="day", checkpoint=progress, users=rds.minhash("user"))
    >>> writer.trigger(availableNow=True).start().awaitTermination()
    >>> rds.sketch(spark.read.format("delta").load(daily), rds.merged("users")).distinct_count().value
    100.0
    """
    require_table(stream)
    if not stream.isStreaming:
        raise ParameterError("This DataFrame is no stream. Use spark.readStream, or rds.update_sketches.")
    if not isinstance(checkpoint, str | os.PathLike) or not os.fspath(checkpoint):
        raise ParameterError(f"checkpoint must be the path of a folder, not {checkpoint!r}.")
    spark, definition = stream.sparkSession, Definition.of(by, None, specs)
    delta, folder = DeltaTable(spark, target, "target"), engine.locate(spark, checkpoint).name
    # Check the definition and the target now, before a checkpoint exists.
    definition.aggregate(spark.createDataFrame([], stream.schema))
    delta.until_committed(lambda: _require_usable(SketchTable(delta, definition)))
    fold = _Sink(definition, delta.place, folder, scratch).fold
    writer = definition.narrowed(stream).writeStream.option("checkpointLocation", folder)
    return writer.foreachBatch(with_package(fold) if is_connect(spark) else fold)


@dataclass(frozen=True)
class _Sink:
    """Under Spark Connect it is pickled, and runs beside the server."""

    definition: Definition
    target: str
    checkpoint: str
    scratch: engine.Scratch

    def fold(self, batch: DataFrame, number: int) -> None:
        spark = batch.sparkSession
        delta = DeltaTable(spark, self.target, "target")
        metadata = spark.read.schema("id string").json(glob_escape(f"{self.checkpoint}/metadata"))
        query = metadata.collect()[0].id
        with engine.scratch(self.scratch):
            delta.until_committed(
                lambda: self._attempt(SketchTable(delta, self.definition, query), batch, number)
            )

    def _attempt(self, table: SketchTable, batch: DataFrame, number: int) -> None:
        _require_usable(table)
        if table.stored and table.stored["query"] != table.query:
            raise StorageError(
                f"{table} was fed from another checkpoint than {self.checkpoint}, so rows would count twice. "
                f"Use that one, or {_START_AGAIN}."
            )
        last = -1 if table.is_new else table.position["batch"] if table.position else None
        if last == number:
            batch.count()  # a stateful step upstream commits its state only when it has run to its end
            return
        if last is not None and last != number - 1:
            raise StorageError(
                f"{table} holds {last + 1:,} batches, but {self.checkpoint} is at batch {number:,}. Put back "
                f"the one that was changed, or {_START_AGAIN}."
            )
        sketches = self.definition.aggregate(batch)
        try:
            if table.is_new:
                table.replace(sketches, {"batch": number}, self.definition.time_zone(batch))
            else:
                table.add(sketches, {"batch": number})
        except TypesChanged:
            raise ParameterError(
                f"The stream's types are not those of {table}. Cast them, or {_START_AGAIN}."
            ) from None
        except CommitConflict as conflict:
            # Once the log has expired, only txnVersion has the last batch, and Delta skips a repeat.
            if last is not None or conflict.__cause__:
                raise


def _require_usable(table: SketchTable) -> None:
    if table.is_new:
        return
    if table.stored and not table.stored["query"]:
        raise ParameterError(
            f"{table} is kept by update_sketches, and not by a stream. Choose another target."
        )
    table.require_ours(_START_AGAIN)
    if table.position is None and table.last_change:
        raise StorageError(
            f"After {table.last_change}, {table} does not say which batches it holds, so {_START_AGAIN}."
        )
