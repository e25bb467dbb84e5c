"""The Delta table behind a `DuplicateIndex`. docs/similarity.md describes its layout."""

import itertools
import json
import uuid
from typing import Any, NamedTuple

from pyspark.errors import AnalysisException
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import types as T

from rds_spark.engine import ABSENT, CommitConflict, DeltaTable, raising_conflicts
from rds_spark.errors import FormatError, StorageError
from rds_spark.io import PathLike

FORMAT_VERSION = 1
_SETTINGS = "rds_spark.duplicate_index"


class IndexHead(NamedTuple):
    """The table's latest `version`, and that of its latest batch. OPTIMIZE and removals do not count."""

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


class IndexTable:
    """A Delta table at a path, or "table:NAME" in the catalog."""

    def __init__(self, spark: SparkSession, location: PathLike) -> None:
        self.spark, self._table = spark, DeltaTable(spark, location, "index's location")
        self.read, self.until_committed = self._table.read, self._table.until_committed

    def __str__(self) -> str:
        return str(self._table)

    def settings(self) -> dict[str, Any] | None:
        """Return the stored settings, or None if there is no table yet."""
        try:
            schema = self.read().schema
        except AnalysisException as error:
            if ABSENT.search(str(error)):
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
            if self._table.is_path and self._table.is_occupied():
                raise StorageError(
                    f"The folder {self} holds files that are no index. Choose another location."
                )
            rows = self.spark.createDataFrame([], stored_schema(id_type, settings)).limit(0)
            self._table.write(rows, "ignore", userMetadata=_SETTINGS)
        except Exception:  # Each catalog reports a lost race in its own way.
            if self.settings() is None:
                raise

    def head(self) -> IndexHead:
        history = self._table.history()
        newest = next(history)
        for commit in itertools.chain([newest], history):  # Delta forgets old commits, so there may be none.
            if (commit.note or "").startswith(_SETTINGS):
                break
        return IndexHead(newest.version, commit.version)

    def append(self, rows: DataFrame, checked: IndexHead) -> bool:
        """Append a batch, unless another has come since the version that it was `checked` against.

        Writers that saw the same last batch share a transaction number, and Delta commits only one of them.
        """
        detail = self._table.detail()
        if detail is None:
            raise StorageError(f"The index {self} was dropped meanwhile, and nothing was written.")
        note = f"{_SETTINGS} {uuid.uuid4().hex}"
        transaction = f"{_SETTINGS} {detail['id']}", checked.last_batch + 1  # a clone starts anew
        try:
            self._table.commit_once(
                rows, "append", transaction=transaction, note=note, back_to=checked.version + 1
            )
        except CommitConflict:
            return False
        return True

    def delete(self, ids: DataFrame) -> int:
        target = self._table.sql_name.replace("{", "{{").replace("}", "}}")
        merge = f"MERGE INTO {target} held USING {{ids}} gone ON held.id = gone.id WHEN MATCHED THEN DELETE"

        def attempt() -> int:
            with raising_conflicts():  # Inside foreachBatch, the ids belong to a session of their own.
                (metrics,) = ids.sparkSession.sql(merge, ids=ids.distinct()).collect()
            return int(metrics["num_deleted_rows"])

        return self.until_committed(attempt)
