"""The Delta table behind a `DuplicateIndex`. docs/similarity.md describes its layout."""

import json
import os
import re
import uuid
from typing import Any, NamedTuple

from pyspark.errors import AnalysisException
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import types as T

from rds_spark import engine
from rds_spark.engine.session import is_connect
from rds_spark.errors import FormatError, ParameterError, StorageError

FORMAT_VERSION = 1
ATTEMPTS = 8  # at a write that others keep getting ahead of
_SETTINGS = "rds_spark.duplicate_index"
_TABLE_PREFIX = "table:"
_ABSENT = (
    "PATH_NOT_FOUND",
    "TABLE_OR_VIEW_NOT_FOUND",
    "DELTA_PATH_DOES_NOT_EXIST",
    "DELTA_TABLE_NOT_FOUND",
    "DELTA_MISSING_DELTA_TABLE",
)
_CONFLICT = re.compile(r"DELTA_CONCURRENT_|Concurrent\w+Exception")


class Head(NamedTuple):
    """The table's latest `version`, and that of its latest batch. Upkeep and removals are no batches."""

    version: int
    last_batch: int


def stored_id_type(id_type: T.DataType) -> T.DataType:
    """Integers are stored as longs, so that later batches may have wider ones."""
    return T.LongType() if isinstance(id_type, T.IntegralType) else id_type


def stored_schema(id_type: T.DataType, settings: dict[str, Any] | None = None) -> T.StructType:
    metadata = {} if settings is None else {_SETTINGS: json.dumps({"format": FORMAT_VERSION, **settings})}
    return T.StructType(
        [
            T.StructField("id", stored_id_type(id_type)),
            T.StructField("digest", T.LongType()),
            T.StructField("bands", T.BinaryType(), metadata=metadata),
            T.StructField("shingles", T.BinaryType()),
        ]
    )


class Store:
    """A Delta table at a path, or "table:NAME" in the catalog."""

    def __init__(self, spark: SparkSession, location: "str | os.PathLike[str]") -> None:
        name = os.fspath(location) if isinstance(location, str | os.PathLike) else ""
        if name in ("", _TABLE_PREFIX):
            raise ParameterError(f"The index's location must be a path or table:NAME, not {location!r}.")
        if "${" in name:  # Spark's SQL would fill in a variable, even inside quotes.
            raise ParameterError(f"The index's location {name!r} holds '${{'. Choose one without.")
        self.spark, self._is_path = spark, not name.startswith(_TABLE_PREFIX)
        if self._is_path:
            is_relative = ":/" not in name and not is_connect(spark)
            self._name = os.path.abspath(os.path.expanduser(name)) if is_relative else name
            self._sql_name = f"delta.{engine.quoted(self._name)}"
        else:
            self._name = self._sql_name = ".".join(
                map(engine.quoted, _name_parts(name.removeprefix(_TABLE_PREFIX)))
            )
        self._shown = name

    def __str__(self) -> str:
        return self._shown

    def settings(self) -> dict[str, Any] | None:
        """Return the stored settings, or None if there is no table yet."""
        try:
            schema = self.read().schema
        except AnalysisException as error:
            if any(code in str(error) for code in _ABSENT):
                return None
            raise
        text = schema["bands"].metadata.get(_SETTINGS) if "bands" in schema.names else None
        if text is None:
            raise StorageError(f"The table {self} is not a duplicate index. Choose another location.")
        settings = json.loads(text)
        if (version := settings.pop("format")) != FORMAT_VERSION:
            raise FormatError(
                f"The index {self} has format {version}, and this release reads {FORMAT_VERSION}. "
                "Upgrade rds_spark."
            )
        return settings

    def create(self, id_type: T.DataType, settings: dict[str, Any]) -> None:
        """Create the table, unless another writer is first."""
        try:
            if self._is_path and self._holds_files():
                raise StorageError(
                    f"The folder {self} holds files that are no index. Choose another location."
                )
            rows = self.spark.createDataFrame([], stored_schema(id_type, settings)).limit(0)
            self._save(rows.write.mode("ignore").option("userMetadata", _SETTINGS))
        except Exception:  # Each catalog reports a lost race in its own way.
            if self.settings() is None:
                raise

    def head(self) -> Head:
        count = 2
        while True:
            commits = self._history(count)
            batches = [version for version, note in commits.items() if note.startswith(_SETTINGS)]
            if batches or len(commits) < count:  # Delta forgets old commits, so there may be none.
                return Head(max(commits), max(batches, default=min(commits)))
            count *= 16

    def read(self, version: int | None = None) -> DataFrame:
        reader = self.spark.read.format("delta").options(
            **({} if version is None else {"versionAsOf": str(version)})
        )
        return reader.load(self._name) if self._is_path else reader.table(self._name)

    def append(self, rows: DataFrame, checked: Head) -> bool:
        """Append a batch, unless another has come since the version that it was `checked` against.

        Writers that saw the same last batch share a transaction number, and Delta commits only one of them.
        """
        (table,) = self.spark.sql(f"DESCRIBE DETAIL {self._sql_name}").select("id").collect()[0]
        note = f"{_SETTINGS} {uuid.uuid4().hex}"
        once = {
            "txnAppId": f"{_SETTINGS} {table}",
            "txnVersion": str(checked.last_batch + 1),
        }  # a clone starts anew
        try:
            self._save(rows.write.mode("append").options(userMetadata=note, **once))
        except Exception as error:
            if _CONFLICT.search(str(error)):
                return False
            raise
        count = 2
        while min(commits := self._history(count)) > checked.version + 1 and len(commits) == count:
            count *= 16
        return note in commits.values()

    def delete(self, ids: DataFrame) -> int:
        target = self._sql_name.replace("{", "{{").replace("}", "}}")
        statement = (
            f"MERGE INTO {target} held USING {{ids}} gone ON held.id = gone.id WHEN MATCHED THEN DELETE"
        )
        for _ in range(ATTEMPTS):
            try:  # Inside foreachBatch, the ids belong to a session of their own.
                return int(
                    ids.sparkSession.sql(statement, ids=ids.distinct()).collect()[0]["num_deleted_rows"]
                )
            except Exception as error:
                if not _CONFLICT.search(str(error)):
                    raise
        raise self.too_busy()

    def too_busy(self) -> StorageError:
        return StorageError(
            f"Other writers changed the index {self} during each of {ATTEMPTS} attempts, and nothing was "
            "written. Try again, with fewer at a time."
        )

    def _history(self, count: int) -> dict[int, str]:
        commits = self.spark.sql(f"DESCRIBE HISTORY {self._sql_name} LIMIT {count}")
        return {version: note or "" for version, note in commits.select("version", "userMetadata").collect()}

    def _save(self, writer: Any) -> None:
        writer = writer.format("delta")
        writer.save(self._name) if self._is_path else writer.saveAsTable(self._name)

    def _holds_files(self) -> bool:
        try:
            literal = re.sub(r"[\\*?\[\]{}]", r"\\\g<0>", self._name)  # or Spark would take it for a pattern
            files = self.spark.read.format("binaryFile").option("recursiveFileLookup", "true").load(literal)
            return not files.select("path").isEmpty()
        except AnalysisException:
            return False


def _name_parts(name: str) -> list[str]:
    """Split catalog.schema.table, whose parts may be in backticks."""
    parts = re.findall(r"`(?:``|[^`])+`|[^.]+", name)
    return [part[1:-1].replace("``", "`") if part[0] == part[-1] == "`" else part for part in parts]
