"""A Delta table, reached through SQL and reader and writer options alone."""

import contextlib
import os
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, TypeVar

from pyspark.errors import AnalysisException
from pyspark.sql import DataFrame, Row, SparkSession

from rds_spark.engine.columns import quoted
from rds_spark.engine.failures import own_errors
from rds_spark.engine.identifiers import name_parts
from rds_spark.engine.paths import locate
from rds_spark.errors import ParameterError, StorageError
from rds_spark.io import TABLE_PREFIX, PathLike, glob_escape, mask_passwords

R = TypeVar("R")

_ATTEMPTS = 8  # at a commit that conflicts with other writers
ABSENT = re.compile(
    "PATH_NOT_FOUND|TABLE_OR_VIEW_NOT_FOUND|DELTA_PATH_DOES_NOT_EXIST|DELTA_TABLE_NOT_FOUND"
    "|DELTA_MISSING_DELTA_TABLE|DELTA_FILE_NOT_FOUND"
)
_CONFLICT = re.compile(
    r"\[DELTA_(CONCURRENT_|PROTOCOL_CHANGED|METADATA_CHANGED|PATH_EXISTS)|TABLE_OR_VIEW_ALREADY_EXISTS"
    r"|(Concurrent(Append|Delete\w+|Transaction|Write)|ProtocolChanged|MetadataChanged)Exception"
)
_NEEDS_COLUMN_MAPPING = re.compile(r"[ ,;{}()\n\t=]")
_FIRST_PAGE = 16


class CommitConflict(Exception):
    """Another writer committed since the table was read, and this one committed nothing."""


class Commit(NamedTuple):
    """A row of a table's history."""

    version: int
    operation: str
    parameters: Mapping[str, str]
    metrics: Mapping[str, str]
    is_blind_append: bool = False
    note: str | None = None

    def __str__(self) -> str:
        return f"{self.operation or 'a commit'} at version {self.version}"


class DeltaTable:
    """The table at a path, or "table:NAME" in the catalog. It need not exist."""

    def __init__(self, spark: SparkSession, place: PathLike, role: str) -> None:
        text = os.fspath(place) if isinstance(place, str | os.PathLike) else ""
        if text in ("", TABLE_PREFIX):
            raise ParameterError(f"The {role} must be a path or table:NAME, not {place!r}.")
        if "${" in text:  # SQL substitutes variables even inside quotes
            raise ParameterError(f"The {role} {text!r} holds '${{'. Choose one without.")
        self.spark, self.is_path = spark, not text.startswith(TABLE_PREFIX)
        if self.is_path:
            self.place = self._name = locate(spark, text).name
            self.sql_name = f"delta.{quoted(self._name)}"
        else:
            self.place, self._parts = text, name_parts(text.removeprefix(TABLE_PREFIX))
            self._name = self.sql_name = ".".join(map(quoted, self._parts))

    def __str__(self) -> str:
        return mask_passwords(self.place)  # it is shown, and stored in other tables' logs

    def detail(self) -> Row | None:
        """Return the row of DESCRIBE DETAIL, or None if there is no Delta table."""
        try:
            (detail,) = self.spark.sql(f"DESCRIBE DETAIL {self.sql_name}").collect()
        except Exception as error:
            if ABSENT.search(str(error)) or (isinstance(error, AnalysisException) and self._is_view()):
                return None
            raise
        return detail if detail["id"] else None

    def history(self, *, back_to: int | None = None) -> Iterator[Commit]:
        """Yield the commits that the log still has, newest first, fetching little more than is consumed."""
        limit, oldest = _FIRST_PAGE, float("inf")
        while True:
            page = self.spark.sql(f"DESCRIBE HISTORY {self.sql_name} LIMIT {limit}").collect()
            for row in sorted(page, key=lambda row: -row["version"]):
                if back_to is not None and row["version"] < back_to:
                    return
                if row["version"] < oldest:
                    oldest = row["version"]
                    yield _commit(row)
            if len(page) < limit or oldest in (0, back_to):
                return
            limit = 8 * limit if back_to is None else _FIRST_PAGE + page[0]["version"] - back_to

    def read(self, version: int | None = None) -> DataFrame:
        reader = self.spark.read
        return self._load(reader if version is None else reader.option("versionAsOf", str(version)))

    def stream(self, **options: Any) -> DataFrame:
        return self._load(self.spark.readStream.options(**options))

    def write(self, rows: DataFrame, mode: str, partitions: Sequence[str] = (), **options: Any) -> None:
        writer = rows.write.format("delta").mode(mode).options(partitionOverwriteMode="static", **options)
        if any(map(_NEEDS_COLUMN_MAPPING.search, rows.columns)):
            writer = writer.option("delta.columnMapping.mode", "name")
        if partitions:
            writer = writer.partitionBy(*partitions)
        if self.is_path:
            writer.save(self._name)
        else:
            writer.saveAsTable(self._name)

    def commit_once(
        self,
        rows: DataFrame,
        mode: str,
        *,
        transaction: tuple[str, int],
        note: str,
        back_to: int | None = None,
        **options: Any,
    ) -> tuple[Commit, Iterator[Commit]]:
        """Write `rows`, and return their commit and those before it, or raise `CommitConflict`.

        Writers that read the same state pass the same `transaction`, (txnAppId, txnVersion), and Delta
        commits only the first. It skips the others without an error, so each looks for its unique `note`.
        """
        application, version = transaction
        with raising_conflicts():
            self.write(rows, mode, userMetadata=note, txnAppId=application, txnVersion=version, **options)
        history = self.history(back_to=back_to)
        own = next((commit for commit in history if commit.note == note), None)
        if own is None:
            raise CommitConflict
        return own, history

    def until_committed(self, attempt: Callable[[], R]) -> R:
        """Repeat `attempt` while it raises `CommitConflict`. A worker's own error is raised as it is."""
        for _ in range(_ATTEMPTS):
            with contextlib.suppress(CommitConflict), own_errors():
                return attempt()
        raise StorageError(
            f"Other writers got in first {_ATTEMPTS} times, so {self} was left alone. Try again, with fewer "
            "at a time."
        )

    def is_occupied(self) -> bool:
        """Say whether the place, which has no Delta table, holds something else."""
        if not self.is_path:
            return self.spark.catalog.tableExists(self._name)
        # A first write that was killed leaves data files beside an empty log.
        files = self._files(self._name)
        return files is not None and self._files(f"{self._name}/_delta_log") is None and not files.isEmpty()

    def default_folder(self) -> "DeltaTable | None":
        """Return where the catalog would put this table, if that is known."""
        *schema, name = self._parts
        catalog = self.spark.catalog
        try:
            folder = catalog.getDatabase(".".join(map(quoted, schema or [catalog.currentDatabase()])))
        except AnalysisException:  # the write will report it
            return None
        has_folder = folder.locationUri and folder.catalog in (None, "spark_catalog")
        return DeltaTable(self.spark, f"{folder.locationUri}/{name.lower()}", "table") if has_folder else None

    def _load(self, reader: Any) -> DataFrame:
        return reader.format("delta").load(self._name) if self.is_path else reader.table(self._name)

    def _is_view(self) -> bool:
        return not self.is_path and self.spark.catalog.getTable(self._name).tableType in ("VIEW", "TEMPORARY")

    def _files(self, folder: str) -> DataFrame | None:
        reader = self.spark.read.format("binaryFile").option("recursiveFileLookup", "true")
        try:
            files = reader.load(glob_escape(folder)).select("path")
            _ = files.schema  # Connect analyzes lazily
        except AnalysisException as error:
            if ABSENT.search(str(error)):
                return None
            raise
        return files


@contextlib.contextmanager
def raising_conflicts() -> Iterator[None]:
    """Raise `CommitConflict` for each way in which Delta or a catalog reports a lost race."""
    try:
        yield
    except Exception as error:
        if _CONFLICT.search(str(error)):
            raise CommitConflict from error
        raise


def _commit(row: Row) -> Commit:
    maps = row["operationParameters"] or {}, row["operationMetrics"] or {}
    return Commit(
        row["version"], row["operation"] or "", *maps, bool(row["isBlindAppend"]), row["userMetadata"]
    )
