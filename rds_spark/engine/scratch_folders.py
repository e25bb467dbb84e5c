"""Holding rows as files in a scratch folder, where they need no checkpoint and outlive an executor."""

import atexit
import contextlib
import contextvars
import os
import time
import uuid
import warnings
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import TypeAlias

from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F
from pyspark.sql.types import NullType

from rds_spark.engine.paths import locate
from rds_spark.errors import ParameterError, StorageError
from rds_spark.io import TABLE_PREFIX, Location, PathLike

Scratch: TypeAlias = PathLike | None

_PARTITION_BITS = 33  # `monotonically_increasing_id` has the partition's number above these


@dataclass
class _Root:
    """The user's folder, and those inside it to delete when its block ends."""

    path: str
    folders: list["ScratchFolder"] = field(default_factory=list)


_root: contextvars.ContextVar[_Root | None] = contextvars.ContextVar("rds_scratch", default=None)


@contextlib.contextmanager
def scratch(folder: Scratch) -> Iterator[None]:
    """Give every call inside the block `scratch=folder`, and delete their files when the block ends.

    Rows that must be held then go to files, which serverless compute allows and no executor can lose.
    Collect or save lazy results inside the block.

    >>> with rds.scratch(getfixture("tmp_path")):
    ...     rds.leverage_scores(spark.range(9).limit(4), ["id"]).count()
    4
    """
    with holding_in(folder):
        own = None if folder is None else _root.get()
        try:
            yield
        finally:
            for made in own.folders if own else []:
                made.delete()


@contextlib.contextmanager
def holding_in(folder: Scratch) -> Iterator[None]:
    """Apply a function's `scratch=` option. Its lazy result may read the files until Python exits."""
    token = _root.set(_root.get() if folder is None else _Root(_checked(folder)))
    try:
        yield
    finally:
        _root.reset(token)


def has_scratch() -> bool:
    return _root.get() is not None


def needs_scratch(cause: str) -> StorageError:
    return StorageError(
        f"{cause}. Pass scratch=, or call inside `with rds.scratch(...)`, with a folder that the whole "
        "cluster can write, such as a volume."
    )


class ScratchFolder:
    """A new folder inside the scratch folder. Files go below `location`, and not right into it."""

    def __init__(self, spark: SparkSession) -> None:
        root = _root.get()
        assert root is not None
        name = f"rds_spark-{time.strftime('%Y%m%d', time.gmtime())}-{uuid.uuid4().hex}"
        self._spark, self.location = spark, locate(spark, root.path) / name
        self._cleanup = contextlib.ExitStack()
        self._cleanup.callback(self._remove)
        root.folders.append(self)
        atexit.register(self.delete)

    def copy(self, df: DataFrame, *, ordered: bool) -> DataFrame:
        """Write the rows now, and return them as they are read back.

        Parquet takes neither repeated names nor columns without a type, so those are put back afterwards.
        """
        fields = {f"c{at}": each for at, each in enumerate(df.schema.fields)}
        typed = [name for name, each in fields.items() if not isinstance(each.dataType, NullType)]
        position = F.monotonically_increasing_id().alias("position")
        try:
            rows = self._through_files(df.toDF(*fields).select(*typed, position), "rows")
        except Exception:
            with self._cleanup:
                self._require_usable()
                raise
        if ordered:
            rows = rows.repartition(F.shiftright("position", _PARTITION_BITS)).sortWithinPartitions(
                "position"
            )
        columns = {name: F.col(name) if name in typed else F.lit(None) for name in fields}
        rows = rows.select(*(columns[name].alias(x.name, metadata=x.metadata) for name, x in fields.items()))
        if ordered:  # The cache spares each pass the shuffle. What it loses comes back from the files.
            with contextlib.suppress(Exception):  # Platforms refuse with errors of their own.
                self._cleanup.push(contextlib.suppress(Exception))
                self._cleanup.callback(rows.persist().unpersist)
        return rows

    def delete(self) -> None:
        """Remove the files. Reading them after that is an error."""
        self._cleanup.close()

    def _through_files(self, df: DataFrame, name: str) -> DataFrame:
        """With no schema given, reading fails if the executors wrote to disks of their own."""
        place = self.location / name
        df.write.parquet(place.name)
        reader = self._spark.read.options(ignoreMissingFiles=False, ignoreCorruptFiles=False)
        rows = reader.parquet(place.pattern)
        _ = rows.schema  # Connect looks only when asked
        return rows

    def _require_usable(self) -> None:
        """Tell a fault of the folder from one of the rows."""
        try:
            self._through_files(self._spark.range(1), "probe")
        except Exception as error:
            raise StorageError(
                f"Cannot hold rows in scratch={str(self.location.parent)!r}. "
                "Give a folder that the whole cluster can write."
            ) from error

    def _remove(self) -> None:
        atexit.unregister(self.delete)
        try:
            if self.location.files is not None:
                self.location.remove()
            else:
                self._remove_on_server()
        except Exception as error:  # Each file system fails in its own way, and the result stands.
            cause = str(error).partition("\n")[0]
            warnings.warn(f"Delete {self.location} yourself: {cause}", stacklevel=2)

    def _remove_on_server(self) -> None:
        """A Connect client cannot delete the server's files. An overwrite does, while the session lasts."""
        in_reach = Location.resolve(self.location.name, None)
        try:
            self._spark.range(0).write.parquet(self.location.name, mode="overwrite")
        except Exception:
            if not in_reach.exists():
                raise
            in_reach.remove()
        with contextlib.suppress(StorageError):
            in_reach.remove()  # the empty folder


def _checked(folder: object) -> str:
    text = os.fspath(folder) if isinstance(folder, os.PathLike) else folder
    if not isinstance(text, str) or not text or text.startswith(TABLE_PREFIX):
        raise ParameterError(f"scratch must be the path of a folder, not {folder!r}.")
    return text
