"""Rows that are the same each time they are read: pinned to their files, or computed once."""

import contextlib
from collections.abc import Callable
from dataclasses import dataclass

from pyspark.sql import DataFrame, SparkSession

from rds_spark.engine.columns import require_batch
from rds_spark.engine.failures import own_errors
from rds_spark.engine.jvm import Unavailable, is_connect, pinned, unpersist_checkpoint
from rds_spark.engine.scratch_folders import ScratchFolder, has_scratch, needs_scratch


@dataclass(frozen=True)
class Held:
    """`df` has the same rows in every action, until `close` frees what was stored for it.

    Unclosed, a checkpoint goes when nothing refers to it, and files with their `scratch` block or Python.
    """

    df: DataFrame
    close: Callable[[], object] = lambda: None

    def __enter__(self) -> DataFrame:
        return self.df

    def __exit__(self, *exception: object) -> None:
        self.close()


def stabilize(df: DataFrame) -> Held:
    """Pin the tables of a plan that provably gives the same rows twice, and materialize any other.

    The rows are the same; their order and their partitions need not be.
    """
    require_batch(df)
    with contextlib.suppress(Unavailable):
        return Held(pinned(df))
    held = materialize(df, eager=False)
    if has_scratch() and not is_connect(df.sparkSession):
        # A union has the attributes of its first input, so `df["x"]` and aliases resolve as on a checkpoint.
        return Held(df.limit(0).union(held.df), held.close)
    return held


def materialize(df: DataFrame, *, eager: bool = True, ordered: bool = False) -> Held:
    """Compute `df` only once: now, or unless `eager` perhaps in its first action.

    The rows go to the scratch folder if there is one, where they outlive an executor, and otherwise to a
    local checkpoint. A cache would not do: Spark silently computes it again after a loss, or a write to its
    table. With `ordered`, each partition stays whole and in order.
    """
    with own_errors():
        return _in_files(df, ordered) if has_scratch() else _in_checkpoint(df, eager)


def _in_files(df: DataFrame, ordered: bool) -> Held:
    folder = ScratchFolder(df.sparkSession)
    return Held(folder.copy(df, ordered=ordered), folder.delete)


def _in_checkpoint(df: DataFrame, eager: bool) -> Held:
    try:
        held = df.localCheckpoint(eager=eager)
    except Exception:
        if _allows_checkpoints(df.sparkSession):  # Then the plan itself failed.
            raise
        raise needs_scratch("This platform refuses checkpoints, and these rows must be held still") from None
    return Held(held, lambda: unpersist_checkpoint(held))


def _allows_checkpoints(spark: SparkSession) -> bool:
    with contextlib.suppress(Exception):  # Platforms refuse with errors of their own.
        spark.range(0).localCheckpoint(eager=False)
        return True
    return False
