"""Saving and loading sketches and models, on any filesystem that PyArrow reaches."""

import contextlib
import os
import pkgutil
import posixpath
import uuid
from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import Any

import pyarrow as pa
from pyarrow import fs

from rds_spark.core.envelope import Kind, unseal
from rds_spark.errors import FormatError, ParameterError, StorageError

_CLASS_OF = {
    Kind.BLOOM: "rds_spark.core.sketches.bloom:BloomFilter",
    Kind.COUNT_MIN: "rds_spark.core.sketches.count_min:CountMinSketch",
    Kind.MINHASH: "rds_spark.core.sketches.minhash:MinHash",
    Kind.FREQUENT_ITEMS: "rds_spark.core.sketches.frequent:FrequentItems",
    Kind.LEAST_SQUARES: "rds_spark.linalg.fit:LeastSquaresFit",
    Kind.SGD: "rds_spark.optim.model:SgdFit",
    Kind.DECOMPOSITION: "rds_spark.linalg.decomposition:Decomposition",
    Kind.ONLINE_LEARNER: "rds_spark.optim.online:OnlineLearner",
    Kind.LSA: "rds_spark.graph.topics:TopicModel",
}


class Stored(ABC):
    """A sketch or model that `from_bytes` and `load` read back."""

    @abstractmethod
    def to_bytes(self) -> bytes:
        """Return the stored form, which every later release reads."""

    @classmethod
    @abstractmethod
    def _from_body(cls, body: memoryview) -> Any:
        """Rebuild from the body of an envelope whose checksum is right."""

    def save(self, path: str | os.PathLike[str], *, overwrite: bool = False) -> None:
        """Write to a local path or a URI. A failed write leaves an earlier file whole."""
        write_file(path, self.to_bytes(), overwrite=overwrite)


def from_bytes(data: bytes | bytearray | memoryview) -> Any:
    """Return the sketch or model whose `to_bytes` gave `data`."""
    if not isinstance(data, bytes | bytearray | memoryview):
        raise ParameterError(f"from_bytes needs bytes, not {type(data).__name__}.")
    kind, body = unseal(memoryview(data).cast("B"))
    try:
        return pkgutil.resolve_name(_CLASS_OF[kind])._from_body(body)
    except ParameterError as error:
        raise FormatError(f"The stored bytes hold an impossible parameter: {error}") from None


def load(path: str | os.PathLike[str]) -> Any:
    """Return the sketch or model that `save` wrote to `path`."""
    with _reported("read", path) as (filesystem, location), filesystem.open_input_file(location) as file:
        data = file.read()
    return from_bytes(data)


def exists(path: str | os.PathLike[str]) -> bool:
    with _reported("read", path) as (filesystem, location):
        return filesystem.get_file_info(location).type != fs.FileType.NotFound


def write_file(path: str | os.PathLike[str], data: bytes, *, overwrite: bool) -> None:
    """Write `data` beside `path` and then move it there, so that readers never see half a file."""
    with _reported("write", path) as (filesystem, location):
        found = filesystem.get_file_info(location).type
        if found == fs.FileType.Directory:
            raise StorageError(f"{os.fspath(path)!r} is a folder. Give the path of a file.")
        if found != fs.FileType.NotFound and not overwrite:
            raise StorageError(f"{os.fspath(path)!r} exists. Pass overwrite=True to replace it.")
        folder = posixpath.dirname(location)
        if filesystem.get_file_info(folder).type == fs.FileType.NotFound:
            filesystem.create_dir(folder)
        draft = posixpath.join(folder, f".{uuid.uuid4().hex}.tmp")
        with filesystem.open_output_stream(draft, compression=None) as stream:
            stream.write(data)
        filesystem.move(draft, location)


@contextlib.contextmanager
def _reported(action: str, path: str | os.PathLike[str]) -> Iterator[tuple[fs.FileSystem, str]]:
    """Yield the path's filesystem and its place there, and turn what goes wrong into a `StorageError`."""
    text = os.fspath(path)
    try:
        if ":/" in text:
            yield fs.FileSystem.from_uri(text)
        else:
            yield fs.LocalFileSystem(), os.path.abspath(os.path.expanduser(text))
    except (OSError, pa.ArrowException) as error:
        raise StorageError(f"Cannot {action} {text!r}: {error}") from None
