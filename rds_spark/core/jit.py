"""Compile kernels with Numba, and keep the machine code between processes.

Numba's own ``cache=True`` writes beside the source, which fails in a zip or a read-only install, and it
misses edits to a kernel's callees in other files. This cache lives in a folder of the user's, under a
digest of all the source that a kernel can reach.
"""

import functools
import hashlib
import os
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from types import ModuleType
from typing import Any, TypeVar, overload

import numba
from numba.core import caching

F = TypeVar("F", bound=Callable[..., Any])


@overload
def kernel(function: F, /) -> F: ...
@overload
def kernel(**options: Any) -> Callable[[F], F]: ...
def kernel(function: Any = None, /, **options: Any) -> Any:
    """Compile on first call: single-threaded, since Spark owns the cores. Options go to `numba.njit`."""
    if function is None:
        return functools.partial(kernel, **options)
    dispatcher = numba.njit(**{"nogil": True, "error_model": "numpy", **options})(function)
    if _cache_root() is not None and not numba.config.DISABLE_JIT:  # type: ignore[attr-defined]
        dispatcher._cache = _Cache(function)
    return dispatcher


@functools.cache
def _cache_root() -> Path | None:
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
    return None


@functools.cache
def _source_digest(module_name: str) -> str:
    """Digest a module's source, and that of each module of this package that it draws on."""
    reached, waiting = set(), [module_name]
    while waiting:
        name = waiting.pop()
        if name not in reached:
            reached.add(name)
            for value in list(vars(sys.modules[name]).values()):
                origin = value.__name__ if isinstance(value, ModuleType) else getattr(value, "__module__", "")
                if isinstance(origin, str) and origin.startswith("rds_spark."):
                    waiting.append(origin)
    digest = hashlib.sha256(numba.__version__.encode())
    for name in sorted(reached):
        module: Any = sys.modules[name]
        digest.update(module.__loader__.get_data(module.__file__))
    return digest.hexdigest()[:20]


class _Locator(caching._CacheLocator):
    def __init__(self, function: Any, source_file: str) -> None:
        self._py_file = source_file
        self._digest = _source_digest(function.__module__)
        self._line = function.__code__.co_firstlineno

    @classmethod
    def from_function(cls, function: Any, source_file: str) -> "_Locator":
        return cls(function, source_file)

    def get_cache_path(self) -> str:
        return os.path.join(str(_cache_root()), self._digest)

    def get_source_stamp(self) -> str:
        return self._digest

    def get_disambiguator(self) -> str:
        return str(self._line)


class _CacheImpl(caching.CompileResultCacheImpl):
    _locator_classes = (_Locator,)  # type: ignore[assignment]


class _CacheFile(caching.IndexDataCacheFile):
    """Names each entry after its signature. Numba numbers them, so that two workers that compile
    different signatures at the same moment can each end up loading the other's code."""

    def _entry(self, key: object) -> str:
        return self._data_name_pattern.replace(":d}", "}").format(
            number=hashlib.sha256(repr(key).encode()).hexdigest()[:20]
        )

    def save(self, key: object, data: object) -> None:
        self._save_data(self._entry(key), data)

    def load(self, key: object) -> object:
        try:
            return self._load_data(self._entry(key))
        except OSError:
            return None


class _Cache(caching.FunctionCache):
    _impl_class = _CacheImpl

    def __init__(self, function: Any) -> None:
        super().__init__(function)
        self._cache_file = _CacheFile(self._cache_path, self._impl.filename_base, None)
