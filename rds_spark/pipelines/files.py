"""The four things that jobs ask of a filesystem, on this machine and wherever Hadoop reaches."""

import contextlib
import os
import shutil
from typing import Any, Protocol

from pyspark.sql import SparkSession


class Files(Protocol):
    def exists(self, path: str) -> bool: ...

    def names(self, path: str) -> list[str] | None:
        """Return what a folder holds, or None if `path` is no folder."""

    def move(self, source: str, target: str) -> None:
        """Rename a file or a folder. Raise `OSError` if that fails."""

    def remove(self, path: str) -> None:
        """Delete a file or a folder, if it is there."""


class LocalFiles:
    """Works before Spark starts."""

    def exists(self, path: str) -> bool:
        return os.path.exists(path)

    def names(self, path: str) -> list[str] | None:
        return sorted(os.listdir(path)) if os.path.isdir(path) else None

    def move(self, source: str, target: str) -> None:
        os.rename(source, target)

    def remove(self, path: str) -> None:
        if os.path.isdir(path):
            shutil.rmtree(path, ignore_errors=True)
        else:
            with contextlib.suppress(FileNotFoundError):
                os.remove(path)


class HadoopFiles:
    """Sees paths as Spark does, with its credentials. It needs the JVM, which Spark Connect hides."""

    def __init__(self, spark: SparkSession) -> None:
        session: Any = spark
        self._path = session._jvm.org.apache.hadoop.fs.Path
        self._settings = session._jsparkSession.sessionState().newHadoopConf()

    @property
    def default_is_local(self) -> bool:
        """Whether a path without a scheme is one of the driver's machine."""
        return str(self._settings.get("fs.defaultFS")).startswith("file:")

    def exists(self, path: str) -> bool:
        return bool(self._system(path).exists(self._path(path)))

    def names(self, path: str) -> list[str] | None:
        if not self._system(path).isDirectory(self._path(path)):
            return None
        return sorted(entry.getPath().getName() for entry in self._system(path).listStatus(self._path(path)))

    def move(self, source: str, target: str) -> None:
        if not self._system(source).rename(self._path(source), self._path(target)):
            raise OSError(f"{source} could not be renamed")

    def remove(self, path: str) -> None:
        self._system(path).delete(self._path(path), True)

    def _system(self, path: str) -> Any:
        return self._path(path).getFileSystem(self._settings)
