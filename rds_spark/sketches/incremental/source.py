"""The source table: its commits since a position, and the rows that they added."""

import contextlib
import hashlib
import json
import re
import uuid
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from pyspark.sql import DataFrame

from rds_spark import engine
from rds_spark.engine import Commit, CommitConflict, DeltaTable, is_connect, setting
from rds_spark.errors import RdsError, StorageError
from rds_spark.io import glob_escape
from rds_spark.sketches.incremental.commit_kinds import ADDING, CommitKind, commit_kind
from rds_spark.sketches.incremental.table import Position

RETYPED = "the type of a column changed"
_ONE_BATCH = 2**31 - 1
_CAUSES = {
    "DELTA_SOURCE_IGNORE_DELETE|DELTA_SOURCE_TABLE_IGNORE_CHANGES": "rows were removed",
    r"DELTA_SCHEMA_CHANGED|DELTA_STREAMING_\w*(SCHEMA|COLUMN_MAPPING|TYPE_WIDENING)": "columns changed",
    "FileNotFoundException|FILE_NOT_EXIST|DELTA_FILE_NOT_FOUND": "files were vacuumed before they were read",
    "Cannot time travel|DELTA_VERSION_NOT_FOUND|TIME_TRAVEL_BEYOND|DELTA_MISSING_FILES|DELTA_TRUNCATED_TRANS"
    "|DELTA_LOG_FILE_NOT_FOUND": "the source's earlier versions have expired",
}


class CannotUpdate(Exception):
    """The change since a position cannot be read incrementally. The message gives the cause."""


class AppendedRows(NamedTuple):
    """The rows that `commits` appended, which are all the commits since a position."""

    rows: DataFrame
    commits: list[Commit]


@contextlib.contextmanager
def _raising_cannot_update() -> Iterator[None]:
    """Turn the failures that no retry would fix into `CannotUpdate`."""
    try:
        yield
    except RdsError:
        raise
    except Exception as error:
        for pattern, cause in _CAUSES.items():
            if re.search(pattern, str(error)):
                raise CannotUpdate(cause) from error
        raise


class SourceTable:
    """The id is read first, so a table that is made again meanwhile is taken for a new one next time."""

    def __init__(self, delta: DeltaTable) -> None:
        detail = delta.detail()
        if detail is None:
            raise StorageError(
                f"There is no Delta table at {delta}, and only one can tell which rows are new."
            )
        self.delta, self.id = delta, detail["id"]

    def __str__(self) -> str:
        return str(self.delta)

    def newest(self) -> Commit:
        return next(self.delta.history())

    def position(self, commit: Commit, rows: DataFrame, *, kept: bool) -> Position:
        """`rows` has the columns that the sketches read."""
        source = {"id": self.id, "name": str(self), "version": commit.version}
        digests = {"commit": _commit_digest(commit), "columns": _digest(sorted(rows.dtypes))}
        return {"source": {**source, **digests}, "kept": kept}

    def commits_after(self, position: Position) -> list[Commit]:
        """Return them oldest first, or raise `CannotUpdate` if the log does not go on from `position`."""
        source = position["source"]
        if source["id"] != self.id:
            raise CannotUpdate("the source was dropped and made again")
        commits = list(self.delta.history(back_to=source["version"]))[::-1]
        if commits and commits[0].version == source["version"]:
            is_continued = _commit_digest(commits.pop(0)) == source["commit"]
        else:
            is_continued = bool(commits)
        if not is_continued:
            raise CannotUpdate(f"the source's version {source['version']} is not the one that was read")
        if commits and commits[-1].version - source["version"] != len(commits):
            raise CannotUpdate(f"the source's log after version {source['version']} has expired")
        return commits

    @contextlib.contextmanager
    def appended(
        self,
        position: Position,
        commits: list[Commit],
        narrow: Callable[[DataFrame], DataFrame],
        *,
        strict: bool,
    ) -> Iterator[AppendedRows]:
        """Read the files of `commits` alone. A commit that removed files fails if `strict`, or is skipped."""
        ignores = setting(self.delta.spark, "spark.sql.files.ignoreMissingFiles", "false").lower() == "true"
        if ignores and any(commit_kind(commit) is not CommitKind.APPEND for commit in commits):
            raise CannotUpdate("spark.sql.files.ignoreMissingFiles would hide vacuumed files")
        with _raising_cannot_update(), contextlib.ExitStack() as cleanup:
            options = {"maxFilesPerTrigger": _ONE_BATCH, "skipChangeCommits": not strict}
            stream = narrow(self.delta.stream(startingVersion=commits[0].version, **options))
            if _digest(sorted(stream.dtypes)) != position["source"]["columns"]:
                raise CannotUpdate(RETYPED)
            rows, offset = (_copied if engine.has_scratch() else _captured)(stream, cleanup)
            if offset["reservoirId"] != self.id or offset["index"] >= 0:
                raise CommitConflict
            last = offset["reservoirVersion"] - 1
            if last != commits[-1].version:  # a stream has no ending version
                seen, commits = commits, [it for it in self.commits_after(position) if it.version <= last]
                later = commits[len(seen) :]
                if len(commits) < len(seen) or any(commit_kind(it) not in ADDING for it in later):
                    raise CommitConflict
            yield AppendedRows(rows, commits)


def _captured(stream: DataFrame, cleanup: contextlib.ExitStack) -> tuple[DataFrame, dict[str, Any]]:
    """Return the stream's one batch, unread, and its end offset, which is known only after the batch."""
    spark, view, batches = stream.sparkSession, f"rds_spark_{uuid.uuid4().hex}", []
    if not is_connect(spark):
        query, offset = _drain(stream.writeStream.foreachBatch(lambda batch, _: batches.append(batch)))
        with contextlib.suppress(engine.Unavailable):
            return engine.last_batch(stream, query), offset
        return batches[0], offset
    _, offset = _drain(stream.writeStream.foreachBatch(lambda batch, _: batch.createTempView(view)))
    if not spark.catalog.tableExists(view):
        raise _needs_scratch()
    cleanup.callback(spark.catalog.dropTempView, view)
    return spark.table(view), offset


def _copied(stream: DataFrame, cleanup: contextlib.ExitStack) -> tuple[DataFrame, dict[str, Any]]:
    """Like `_captured`, through files."""
    folder = engine.ScratchFolder(stream.sparkSession)
    cleanup.callback(folder.delete)
    path = f"{folder.location.name}/rows"
    writer = stream.writeStream.format("parquet").option("path", path)
    _, offset = _drain(writer.option("checkpointLocation", f"{folder.location.name}/checkpoint"))
    return stream.sparkSession.read.schema(stream.schema).parquet(glob_escape(path)), offset


def _drain(writer: Any) -> tuple[Any, dict[str, Any]]:
    """Run a stream up to the table's present version. Return its query, and Delta's offset of its end."""
    try:
        query = writer.trigger(availableNow=True).start()
    except Exception as error:
        if "TEMP_CHECKPOINT_LOCATION_NOT_SUPPORTED" in str(error):
            raise _needs_scratch() from None
        raise
    try:
        query.awaitTermination()
        ends = {
            it["batchId"]: it["sources"][0]["endOffset"]
            for it in query.recentProgress
            if "addBatch" in it["durationMs"]
        }
    finally:
        query.stop()
    if list(ends) != [0]:
        raise CannotUpdate(f"the new rows came in {len(ends)} batches")
    return query, json.loads(ends[0]) if isinstance(ends[0], str) else ends[0]


def _needs_scratch() -> StorageError:
    return StorageError("This platform needs a folder to read new rows. Pass scratch=, such as a volume.")


def _commit_digest(commit: Commit) -> str:
    """Tell a version from another of the same number, after a table's files were put back from a backup."""
    return _digest([commit.operation, sorted(commit.metrics.items())])


def _digest(facts: object) -> str:
    return hashlib.sha256(json.dumps(facts).encode()).hexdigest()[:16]
