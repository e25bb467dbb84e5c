"""Holding rows as files in a scratch folder, for platforms that refuse caches and checkpoints."""

import atexit
import contextlib
import contextvars
import os
import re
import time
import uuid
import warnings
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, TypeAlias

from pyarrow import fs
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F
from pyspark.sql.types import NullType

from rds_spark.engine.session import is_connect
from rds_spark.errors import ParameterError, StorageError
from rds_spark.io import glob_escape

Scratch: TypeAlias = str | os.PathLike[str] | None

_PARTITION_BITS = 33  # `monotonically_increasing_id` has the partition's number above these


@dataclass
class _Folder:
    """`copies` are those to delete when its block ends."""

    path: str
    copies: list["Copy"] = field(default_factory=list)


_folder: contextvars.ContextVar[_Folder | None] = contextvars.ContextVar("rds_scratch", default=None)


@contextlib.contextmanager
def scratch(folder: Scratch) -> Iterator[None]:
    """Give every call inside the block `scratch=folder`, and delete their files when the block ends.

    Files are written only where the platform refuses to hold rows itself, as serverless compute does.
    Collect or save lazy results inside the block.

    >>> with rds.scratch(getfixture("tmp_path")):
    ...     rds.leverage_scores(spark.range(9).limit(4), ["id"]).count()
    4
    """
    with holding_in(folder):
        own = None if folder is None else _folder.get()
        try:
            yield
        finally:
            for copy in own.copies if own else []:
                copy.delete()


@contextlib.contextmanager
def holding_in(folder: Scratch) -> Iterator[None]:
    """Apply a function's `scratch=` option. Its lazy result may read the files until Python exits."""
    token = _folder.set(_folder.get() if folder is None else _Folder(_absolute(folder)))
    try:
        yield
    finally:
        _folder.reset(token)


def has_scratch() -> bool:
    return _folder.get() is not None


class Copy:
    """The rows of a DataFrame, written now to a new folder inside the scratch folder."""

    def __init__(self, df: DataFrame, *, ordered: bool) -> None:
        folder = _folder.get()
        if folder is None:
            raise StorageError(
                "This platform refuses checkpoints, and the result could be wrong unless its rows are held "
                "still. Pass scratch=, or call inside `with rds.scratch(...)`, with a folder that the whole "
                "cluster can write, such as a volume."
            )
        self._spark = df.sparkSession
        self.path = f"{folder.path}/rds_spark-{time.strftime('%Y%m%d', time.gmtime())}-{uuid.uuid4().hex}"
        self._is_deleted = False
        folder.copies.append(self)
        atexit.register(self.delete)
        try:
            self.rows = _through_files(df, self.path, ordered)
        except Exception:
            try:
                _require_usable(self._spark, self.path, folder.path)
            finally:
                self.delete()
            raise

    def delete(self) -> None:
        """Remove the files. Reading `rows` after that is an error."""
        if self._is_deleted:
            return
        self._is_deleted = True
        atexit.unregister(self.delete)
        try:
            _remove(self._spark, self.path)
        except Exception as error:  # Each file system fails in its own way, and the result stands.
            warnings.warn(f"Delete {self.path} yourself: {_first_line(error)}", stacklevel=2)


def _through_files(df: DataFrame, path: str, ordered: bool) -> DataFrame:
    """Parquet takes neither repeated names nor columns without a type, so those are put back afterwards."""
    fields = {f"c{at}": each for at, each in enumerate(df.schema.fields)}
    typed = [name for name, each in fields.items() if not isinstance(each.dataType, NullType)]
    df.toDF(*fields).select(*typed, F.monotonically_increasing_id().alias("position")).write.parquet(path)
    rows = _read(df.sparkSession, path)
    if ordered:
        rows = rows.repartition(F.shiftright("position", _PARTITION_BITS)).sortWithinPartitions("position")
    columns = {name: F.col(name) if name in typed else F.lit(None) for name in fields}
    return rows.select(*(columns[name].alias(x.name, metadata=x.metadata) for name, x in fields.items()))


def _read(spark: SparkSession, path: str) -> DataFrame:
    """With no schema given, this fails if the executors wrote to disks of their own."""
    rows = spark.read.options(ignoreMissingFiles=False, ignoreCorruptFiles=False).parquet(glob_escape(path))
    _ = rows.schema  # Connect looks only when asked
    return rows


def _require_usable(spark: SparkSession, path: str, folder: str) -> None:
    """Tell a fault of the folder from one of the rows."""
    try:
        spark.range(1).write.parquet(f"{path}/probe")
        _read(spark, f"{path}/probe")
    except Exception as error:
        raise StorageError(
            f"Cannot hold rows in scratch={folder!r}. Give a folder that the whole cluster can write."
        ) from error


def _remove(spark: SparkSession, path: str) -> None:
    if not is_connect(spark):
        jvm: Any = spark._jvm
        place = jvm.org.apache.hadoop.fs.Path(path)
        place.getFileSystem(spark._jsparkSession.sessionState().newHadoopConf()).delete(place, True)
        return
    local = re.sub(r"^file:/+|^dbfs:/(?=Volumes/)", "/", path)
    filesystem, location = (fs.LocalFileSystem(), local) if local[0] == "/" else fs.FileSystem.from_uri(path)
    filesystem.delete_dir(location)


def _absolute(folder: object) -> str:
    text = os.fspath(folder) if isinstance(folder, os.PathLike) else folder
    if not isinstance(text, str) or not text or text.startswith("table:"):
        raise ParameterError(f"scratch must be the path of a folder, not {folder!r}.")
    return text.rstrip("/") if ":/" in text else os.path.abspath(os.path.expanduser(text))


def _first_line(error: Exception) -> str:
    return str(error).partition("\n")[0]
