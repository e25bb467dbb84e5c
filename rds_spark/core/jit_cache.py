"""Numba's side of the cache of compiled kernels, which processes share.

Numba's own ``cache=True`` writes beside the source, which fails in a zip or a read-only install. It misses
edits to a kernel's callees and constants in other files, and lets all workers compile a kernel at once.
"""

import contextlib
import hashlib
import logging
import pickle
import time
import zlib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import IO, Any

import llvmlite
import numba
import numpy as np
from numba.core import caching
from numba.core.runtime import rtsys

from rds_spark.core.jit_store import cache_root, received, source_digest, used

_VERSIONS = numba.__version__, llvmlite.__version__, np.__version__
_log = logging.getLogger("rds_spark")
_PATIENCE_SECONDS = 30  # with another process's compilation, which may be suspended


class _Locator(caching._CacheLocator):
    def __init__(self, function: Any, source_file: str) -> None:
        self._py_file = source_file
        self._place = f"{function.__module__}-{function.__code__.co_firstlineno}"

    @classmethod
    def from_function(cls, function: Any, source_file: str) -> "_Locator":
        return cls(function, source_file)

    def get_cache_path(self) -> str:
        return str(cache_root() / source_digest())

    def get_source_stamp(self) -> str:
        return source_digest()

    def get_disambiguator(self) -> str:
        return self._place


class _CacheImpl(caching.CompileResultCacheImpl):
    _locator_classes = (_Locator,)  # type: ignore[assignment]


class _CacheFile(caching.IndexDataCacheFile):
    """Names each entry after its signature. Numba numbers them, so that two workers that compile
    different signatures at the same moment can each end up loading the other's code."""

    def _entry(self, key: object) -> str:
        number = hashlib.sha256(repr((key, _VERSIONS)).encode()).hexdigest()[:20]
        return self._data_name_pattern.replace(":d}", "}").format(number=number)

    def path(self, key: object) -> Path:
        return Path(self._cache_path, self._entry(key))

    def name(self, key: object) -> str:
        return self.path(key).relative_to(cache_root()).as_posix()

    def save(self, key: object, data: object) -> None:
        self._save_data(self._entry(key), data)
        used.add(self.name(key))

    def load(self, key: object) -> object:
        if sent := received.get(self.name(key)):
            return pickle.loads(zlib.decompress(sent))
        data = self._load_data(self._entry(key))
        used.add(self.name(key))
        return data


class KernelCache(caching.FunctionCache):
    """Any failure is a miss: an absent or damaged entry, a full disk, or a change in Numba."""

    _impl_class = _CacheImpl

    def __init__(self, function: Any) -> None:
        super().__init__(function)
        self._cache_file = _CacheFile(self._cache_path, self._impl.filename_base, None)

    @contextlib.contextmanager
    def claim(self, signature: Any, context: Any) -> Iterator[None]:
        """Wait until the entry exists or no other process compiles it, and then keep the others waiting."""
        with contextlib.ExitStack() as held:
            try:
                key = self._index_key(signature, context.codegen())
                if not (path := self._cache_file.path(key)).exists():
                    path.parent.mkdir(exist_ok=True)
                    _lock(held.enter_context(path.with_suffix(".lock").open("w")), until=path.exists)
            except Exception as error:
                _log.debug("Cannot lock %s: %r", self, error)
            yield

    def load_overload(self, signature: Any, context: Any) -> Any:
        """Numba would first import all that its compiler needs. Machine code needs only the runtime."""
        try:
            rtsys.initialize(context)
            return self._load_overload(signature, context)
        except Exception as error:
            _log.debug("Compiling %s: %r", self, error)
            return None

    def save_overload(self, *arguments: Any) -> None:
        try:
            super().save_overload(*arguments)
        except Exception as error:
            _log.debug("Cannot cache %s: %r", self, error)


def _lock(file: IO[str], until: Callable[[], bool]) -> None:
    """The system releases the lock when the file is closed, also if its process is killed."""
    import fcntl

    deadline = time.monotonic() + _PATIENCE_SECONDS
    while not until() and time.monotonic() < deadline:
        with contextlib.suppress(BlockingIOError):
            return fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        time.sleep(0.01)
