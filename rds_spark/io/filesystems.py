"""The operations that the library needs of a file system, on the local disk and through PyArrow."""

import contextlib
import os
import posixpath
import re
import shutil
import uuid
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Protocol


class FileSystem(Protocol):
    """Paths are absolute, and spelled as Spark spells them. Every failure is an `OSError`."""

    def exists(self, path: str) -> bool: ...

    def names(self, path: str) -> list[str] | None:
        """Return what a folder holds, sorted, or None if `path` is no folder."""

    def read(self, path: str) -> bytes: ...

    def write(self, path: str, data: bytes, *, overwrite: bool) -> None:
        """Create a file and its folders atomically. An old one is a `FileExistsError`, unless `overwrite`."""

    def move(self, source: str, target: str) -> None:
        """Rename a file or a folder."""

    def remove(self, path: str) -> None:
        """Delete a file or a folder, if it is there."""


class SparkFileSystem(FileSystem, Protocol):
    """The file systems of a Spark session, with its settings and credentials."""

    def qualify(self, path: str) -> str | None:
        """Return the full URI of `path`, or None if it is on the local disk or no connector serves it."""


class LocalFileSystem:
    def exists(self, path: str) -> bool:
        return os.path.exists(local_path(path))

    def names(self, path: str) -> list[str] | None:
        return sorted(os.listdir(local_path(path))) if os.path.isdir(local_path(path)) else None

    def read(self, path: str) -> bytes:
        return Path(local_path(path)).read_bytes()

    def write(self, path: str, data: bytes, *, overwrite: bool) -> None:
        target = local_path(path)
        with contextlib.suppress(FileExistsError):  # a file in the folder's place, which `open` reports
            os.makedirs(os.path.dirname(target), exist_ok=True)
        with _draft(self, target) as draft:
            with open(draft, "wb") as file:
                file.write(data)
                file.flush()
                os.fsync(file.fileno())
            if not overwrite:
                with contextlib.suppress(OSError):  # the target exists, or a mount has no hard links
                    return os.link(draft, target)
                if os.path.exists(target):
                    raise FileExistsError(path)
            os.replace(draft, target)

    def move(self, source: str, target: str) -> None:
        os.rename(local_path(source), local_path(target))

    def remove(self, path: str) -> None:
        with contextlib.suppress(FileNotFoundError, NotADirectoryError):
            (shutil.rmtree if os.path.isdir(local_path(path)) else os.remove)(local_path(path))


class ArrowFileSystem:
    """Object stores, under this process's own credentials. PyArrow has no exclusive create."""

    def exists(self, path: str) -> bool:
        with _opened(path) as (system, key):
            return system.get_file_info(key).type.name != "NotFound"

    def names(self, path: str) -> list[str] | None:
        with _opened(path) as (system, key):
            from pyarrow.fs import FileSelector

            if system.get_file_info(key).type.name != "Directory":
                return None
            return sorted(entry.base_name for entry in system.get_file_info(FileSelector(key)))

    def read(self, path: str) -> bytes:
        with _opened(path) as (system, key), system.open_input_file(key) as file:
            return file.read()

    def write(self, path: str, data: bytes, *, overwrite: bool) -> None:
        with _opened(path) as (system, key), _draft(self, path) as draft:
            source = posixpath.join(posixpath.dirname(key), posixpath.basename(draft).partition("?")[0])
            with system.open_output_stream(source, compression=None) as stream:
                stream.write(data)
            if not overwrite and self.exists(path):
                raise FileExistsError(path)
            system.move(source, key)

    def move(self, source: str, target: str) -> None:
        with _opened(source) as (system, old), _opened(target) as (_, new):
            system.move(old, new)

    def remove(self, path: str) -> None:
        with _opened(path) as (system, key):
            found = system.get_file_info(key).type.name
            if found != "NotFound":
                (system.delete_dir if found == "Directory" else system.delete_file)(key)


def local_path(path: str) -> str:
    """Spell a local path as the operating system does. Databricks mounts DBFS and volumes."""
    return re.sub(r"^dbfs:/+", "/dbfs/", re.sub(r"^file:/+|^dbfs:/+(?=Volumes/)", "/", path))


@contextlib.contextmanager
def _opened(uri: str) -> Iterator[tuple[Any, str]]:
    from pyarrow import ArrowException, fs  # Importing the package must not need PyArrow.

    if uri.startswith("dbfs:"):
        raise OSError("dbfs: is reached only from Databricks compute")
    try:
        yield fs.FileSystem.from_uri(re.sub(r"^s3[an]:", "s3:", uri).replace(" ", "%20"))
    except ArrowException as error:
        raise OSError(str(error)) from None


@contextlib.contextmanager
def _draft(system: FileSystem, path: str) -> Iterator[str]:
    """Yield a hidden path beside `path`, and leave nothing there."""
    name, mark, options = path.partition("?") if "://" in path else (path, "", "")
    draft = posixpath.join(posixpath.dirname(name), f".{uuid.uuid4().hex}.tmp") + mark + options
    try:
        yield draft
    finally:
        system.remove(draft)
