"""The one place where a path is resolved. A path means what it means to Spark."""

import contextlib
import dataclasses
import os
import posixpath
import re
from collections.abc import Callable, Iterator
from typing import ClassVar, TypeAlias
from urllib.parse import unquote

from rds_spark.errors import ParameterError, StorageError
from rds_spark.io.filesystems import (
    ArrowFileSystem,
    FileSystem,
    LocalFileSystem,
    SparkFileSystem,
    local_path,
)

PathLike: TypeAlias = str | os.PathLike[str]

TABLE_PREFIX = "table:"
_SCHEME = re.compile(r"[a-zA-Z][\w+.-]+:/")
_PASSWORD = re.compile(r"(://[^/:@\s]*:)(?!\d+/)[^@\s]+(?=@)")
_DATABRICKS_MOUNTS = ("/Volumes/", "/dbfs/", "/Workspace/")


def is_on_databricks() -> bool:
    return "DATABRICKS_RUNTIME_VERSION" in os.environ


def glob_escape(path: str) -> str:
    """Escape a path for Spark's file readers, to which a bracket would be a pattern."""
    return re.sub(r"[\\*?\[\]{}]", r"\\\g<0>", path)


def mask_passwords(text: str) -> str:
    """Hide the password of every URL in `text`."""
    return _PASSWORD.sub(r"\1***", text)


@dataclasses.dataclass(frozen=True)
class Location:
    """A resolved path. `name` is Spark's spelling of it.

    `files` is None where only Spark can look at the path: under Spark Connect.
    """

    name: str
    files: FileSystem | None = dataclasses.field(default=None, compare=False)

    active_spark: ClassVar[Callable[[], SparkFileSystem | None]] = lambda: None
    """Returns the file systems of the running session. The package sets it, since `io` knows no Spark."""

    @classmethod
    def of(cls, path: PathLike) -> "Location":
        """Resolve `path` as the running Spark session would, or without one on this machine."""
        return cls.resolve(path, cls.active_spark())

    @classmethod
    def resolve(cls, path: PathLike, spark: SparkFileSystem | None) -> "Location":
        """Resolve `path` against the default file system of `spark`, or against the working folder."""
        text, local = _text(path), LocalFileSystem()
        if text.startswith("file:/"):
            text = text.replace("file://localhost/", "file:/", 1)
            if re.match("file://[^/]", text):
                raise ParameterError(f"{text!r} names a host. Write file:/ before an absolute path.")
            literal = local_path(text)  # Spark escapes nothing in a URI, and `Path.as_uri` does
            return cls("file:" + os.path.realpath(literal if local.exists(text) else unquote(literal)), local)
        if is_on_databricks() and text.startswith(_DATABRICKS_MOUNTS):
            return cls(text if text.startswith("/Volumes/") else f"file:{text}", local)
        with _reported("resolve", text):
            uri = spark and spark.qualify(text)
        if uri:
            return cls(uri, spark)
        if not cls.has_scheme(text):
            return cls(os.path.realpath(os.path.expanduser(text)), local)
        return cls(text, local if is_on_databricks() and text.startswith("dbfs:") else ArrowFileSystem())

    @classmethod
    def on_server(cls, path: PathLike) -> "Location":
        """Leave `path` to a Spark Connect server, which resolves it."""
        return cls(_text(path))

    @staticmethod
    def has_scheme(path: str) -> bool:
        return _SCHEME.match(path) is not None

    def __str__(self) -> str:
        return mask_passwords(self.name)

    def __truediv__(self, child: str) -> "Location":
        return Location(posixpath.join(self.name, child), self.files)

    @property
    def parent(self) -> "Location":
        return Location(posixpath.dirname(self.name), self.files)

    @property
    def base_name(self) -> str:
        return posixpath.basename(self.name)

    @property
    def pattern(self) -> str:
        """The glob that matches this path alone."""
        return glob_escape(self.name)

    @property
    def local_path(self) -> str | None:
        """The operating system's spelling, if the path is on this machine."""
        return local_path(self.name) if isinstance(self.files, LocalFileSystem) else None

    def exists(self) -> bool:
        with self._opened("read") as files:
            return files.exists(self.name)

    def names(self) -> list[str] | None:
        """Return what the folder holds, sorted, or None if this is no folder."""
        with self._opened("list") as files:
            return files.names(self.name)

    def read(self) -> bytes:
        with self._opened("read") as files:
            return files.read(self.name)

    def write(self, data: bytes, *, overwrite: bool) -> None:
        """Write a file atomically. Without `overwrite`, of two writers at once only one succeeds."""
        with self._opened("write") as files:
            if files.names(self.name) is not None:
                raise StorageError(f"{str(self)!r} is a folder. Give the path of a file.")
            try:
                files.write(self.name, data, overwrite=overwrite)
            except FileExistsError:
                raise StorageError(f"{str(self)!r} exists. Pass overwrite=True to replace it.") from None

    def move_to(self, target: "Location") -> None:
        with self._opened("move") as files:
            files.move(self.name, target.name)

    def remove(self) -> None:
        """Delete the file or the folder, if it is there."""
        with self._opened("delete") as files:
            files.remove(self.name)

    @contextlib.contextmanager
    def _opened(self, action: str) -> Iterator[FileSystem]:
        with _reported(action, self.name):
            if self.files is None:
                raise OSError("a Spark Connect client does not see the server's files")
            yield self.files


def _text(path: object) -> str:
    text = os.fspath(path) if isinstance(path, os.PathLike) else path
    if not isinstance(text, str) or not text or text.startswith(TABLE_PREFIX):
        raise ParameterError(f"Expected a path, not {path!r}.")
    return re.sub(r"(?<=[^/:])/+$", "", text)


@contextlib.contextmanager
def _reported(action: str, path: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise StorageError(mask_passwords(f"Cannot {action} {path!r}: {error.strerror or error}")) from None
