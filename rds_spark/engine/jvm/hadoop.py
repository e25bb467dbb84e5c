"""Hadoop's file systems, as a Spark session has them set up."""

import contextlib
from collections.abc import Iterator
from typing import Any

from py4j.protocol import Py4JJavaError
from pyspark.sql import SparkSession

from rds_spark.engine.jvm.access import jvm_of
from rds_spark.engine.jvm.objects import class_name, fetch
from rds_spark.io import Location

_CHUNK_BYTES = 8 << 20  # Py4J sends bytes as text, in one message
# These show an object only once it is whole, and rename by deleting and copying.
_OBJECT_STORES = ("s3:", "s3a:", "s3n:", "gs:")
_STREAMING = "org.apache.spark.sql.execution.streaming."


class HadoopFileSystem:
    """Implements `io.SparkFileSystem`."""

    def __init__(self, spark: SparkSession) -> None:
        with jvm_of(spark) as jvm:
            self._spark, self._jvm, self._hadoop = spark, jvm, jvm.org.apache.hadoop.fs
            self._settings = spark._jsparkSession.sessionState().newHadoopConf()

    def qualify(self, path: str) -> str | None:
        if Location.has_scheme(path):
            try:
                self._hadoop.FileSystem.getFileSystemClass(path.partition(":")[0], self._settings)
            except Py4JJavaError:
                is_s3 = path.startswith(("s3:", "s3n:")) and "?" not in path  # PyArrow's URIs take options
                return self.qualify("s3a:" + path.partition(":")[2]) if is_s3 else None
        elif self._settings.get("fs.defaultFS").startswith("file:"):
            return None
        with self._opened(path) as (system, place):
            return str(system.makeQualified(place).toString())

    def connector(self, path: str) -> str:
        """Return the name of the class that serves `path`."""
        with jvm_of(self._spark), self._opened(path) as (system, _):
            return class_name(system)

    def changed_settings(self, path: str, pattern: str) -> list[dict[str, str]]:
        """Return the settings that match `pattern` and are not Hadoop's defaults.

        Those of the session come first, then those of the connector of `path`, which Hadoop may have cached.
        """
        with jvm_of(self._spark) as jvm, self._opened(path) as (system, _):
            defaults = jvm.org.apache.hadoop.conf.Configuration(False)
            defaults.addResource("core-default.xml")
            usual, *used = (
                fetch(self._spark, it.getValByRegex(pattern))
                for it in (defaults, self._settings, system.getConf())
            )
        return [{key: it for key, it in each.items() if it.strip() and it != usual.get(key)} for each in used]

    def exists(self, path: str) -> bool:
        with self._opened(path) as (system, place):
            return bool(system.exists(place))

    def names(self, path: str) -> list[str] | None:
        with self._opened(path) as (system, place):
            if not system.isDirectory(place):
                return None
            return sorted(entry.getPath().getName() for entry in system.listStatus(place))

    def read(self, path: str) -> bytes:
        with self._opened(path) as (system, place), contextlib.closing(system.open(place)) as stream:
            commons, chunks = self._jvm.org.apache.commons.io, []
            while chunk := commons.IOUtils.toByteArray(
                commons.input.BoundedInputStream(stream, _CHUNK_BYTES)
            ):
                chunks.append(chunk)
            return b"".join(chunks)

    def write(self, path: str, data: bytes, *, overwrite: bool) -> None:
        with self._opened(path) as (system, place):
            if path.startswith(_OBJECT_STORES):
                builder = system.createFile(place).overwrite(overwrite).recursive()
                # If-None-Match, where the connector knows it.
                exclusive = str(not overwrite).lower()
                stream = builder.opt("fs.option.create.conditional.overwrite", exclusive).build()
            else:
                system.mkdirs(place.getParent())
                stream = self._atomic_writer(place).createAtomic(place, overwrite)
            try:
                for start in range(0, len(data), _CHUNK_BYTES):
                    stream.write(data[start : start + _CHUNK_BYTES])
            except BaseException:
                with contextlib.suppress(Exception):  # closing would publish half a file
                    stream.abort() if path.startswith(_OBJECT_STORES) else stream.cancel()
                raise
            stream.close()

    def move(self, source: str, target: str) -> None:
        with self._opened(source) as (system, place):
            if not system.rename(place, self._hadoop.Path(target)):
                raise OSError("the file system refused")

    def remove(self, path: str) -> None:
        with self._opened(path) as (system, place):
            system.delete(place, True)

    def _atomic_writer(self, place: Any) -> Any:
        """Return Spark's writer of stream checkpoints, which renames a finished draft. It moved in 4.1."""
        try:
            return getattr(self._jvm, _STREAMING + "CheckpointFileManager").create(place, self._settings)
        except TypeError:  # Py4J takes an unknown class for a package
            manager = getattr(self._jvm, _STREAMING + "checkpointing.CheckpointFileManager")
            return manager.create(place, self._settings)

    @contextlib.contextmanager
    def _opened(self, path: str) -> Iterator[tuple[Any, Any]]:
        """Yield the file system and Hadoop's path, and turn Java's exceptions into `OSError`."""
        try:
            place = self._hadoop.Path(path)
            yield place.getFileSystem(self._settings), place
        except Py4JJavaError as error:
            cause = error.java_exception.toString().partition("\n")[0]
            is_taken = "FileAlreadyExistsException" in cause or "RemoteFileChangedException" in cause
            raise (FileExistsError if is_taken else OSError)(cause) from None
