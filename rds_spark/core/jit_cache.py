"""The cache of compiled kernels, shared between processes.

Numba's own ``cache=True`` writes beside the source, which fails in a zip or a read-only install, and it
misses edits to a kernel's callees and constants in other files. This cache lives in a folder of the user's,
under a digest of all of `core`.
"""

import functools
import hashlib
import importlib.resources
import logging
import os
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numba
from numba.core import caching

_log = logging.getLogger("rds_spark")


@functools.cache
def _cache_root() -> Path:
    """Return the first usable folder. It holds code, so nobody else may be able to write to it."""
    user = os.getuid() if hasattr(os, "getuid") else 0
    chosen = os.environ.get("NUMBA_CACHE_DIR") or os.environ.get("XDG_CACHE_HOME")
    home = Path(chosen or os.path.expanduser("~/.cache"), "rds_spark")
    for folder in (home.absolute(), Path(tempfile.gettempdir(), f"rds_spark-{user}")):
        try:
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            tempfile.TemporaryFile(dir=folder).close()
        except OSError:
            continue
        status = folder.lstat()
        if os.name == "nt" or (status.st_uid == user and not status.st_mode & 0o022):
            return folder
    raise OSError("No private folder can hold the cache. Set NUMBA_CACHE_DIR.")


@functools.cache
def _source_digest() -> str:
    digest = hashlib.sha256(numba.__version__.encode())
    for source in _sources(importlib.resources.files(__package__)):
        digest.update(source)
    return digest.hexdigest()[:20]


def _sources(folder: Any) -> Iterator[bytes]:
    for entry in sorted(folder.iterdir(), key=lambda entry: entry.name):
        if entry.name != "__pycache__":
            yield from _sources(entry) if entry.is_dir() else [entry.read_bytes()]


class _Locator(caching._CacheLocator):
    def __init__(self, function: Any, source_file: str) -> None:
        self._py_file = source_file
        self._place = f"{function.__module__}-{function.__code__.co_firstlineno}"

    @classmethod
    def from_function(cls, function: Any, source_file: str) -> "_Locator":
        return cls(function, source_file)

    def get_cache_path(self) -> str:
        return str(_cache_root() / _source_digest())

    def get_source_stamp(self) -> str:
        return _source_digest()

    def get_disambiguator(self) -> str:
        return self._place


class _CacheImpl(caching.CompileResultCacheImpl):
    _locator_classes = (_Locator,)  # type: ignore[assignment]


class _CacheFile(caching.IndexDataCacheFile):
    """Names each entry after its signature. Numba numbers them, so that two workers that compile
    different signatures at the same moment can each end up loading the other's code."""

    def _entry(self, key: object) -> str:
        number = hashlib.sha256(repr(key).encode()).hexdigest()[:20]
        return self._data_name_pattern.replace(":d}", "}").format(number=number)

    def save(self, key: object, data: object) -> None:
        self._save_data(self._entry(key), data)

    def load(self, key: object) -> object:
        return self._load_data(self._entry(key))


class KernelCache(caching.FunctionCache):
    """Any failure is a miss: an absent or damaged entry, a full disk, or a change in Numba."""

    _impl_class = _CacheImpl

    def __init__(self, function: Any) -> None:
        super().__init__(function)
        self._cache_file = _CacheFile(self._cache_path, self._impl.filename_base, None)

    def load_overload(self, *arguments: Any) -> Any:
        try:
            return super().load_overload(*arguments)
        except Exception as error:
            _log.debug("Compiling %s: %r", self, error)
            return None

    def save_overload(self, *arguments: Any) -> None:
        try:
            super().save_overload(*arguments)
        except Exception as error:
            _log.debug("Cannot cache %s: %r", self, error)
