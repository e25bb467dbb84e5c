"""Compiling kernels on the driver's machine while Spark plans a job and starts its workers.

A child process runs the job's mathematics on a few rows, which fills the cache, and then lists the entries
that it used. It is no thread, since Numba's compiler holds the GIL and swaps the filters of `warnings`.
Nothing waits for it but a worker that needs the very kernel that it is compiling.
"""

import atexit
import contextlib
import contextvars
import functools
import gc
import hashlib
import importlib.util
import json
import logging
import os
import pkgutil
import subprocess
import sys
import threading
import zlib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from rds_spark.core import jit_store

_CHILD = f"import sys; sys.path[:] = sys.argv[2:]; import {__name__} as it; it._rehearse(sys.argv[1])"
_SENT_BYTES = 512 << 10  # with each task
_request: contextvars.ContextVar[str | None] = contextvars.ContextVar("rds_rehearsal", default=None)


@contextlib.contextmanager
def precompiling(rehearsal: Callable[..., object], *arguments: Any) -> Iterator[None]:
    """Compile what `rehearsal(*arguments)` runs, unless this machine has. The arguments must suit JSON.

    Inside the block, `ready_kernels` returns the code as soon as it is all there.
    """
    request = None
    if _is_plain_interpreter():
        request = json.dumps([f"{rehearsal.__module__}:{rehearsal.__qualname__}", *arguments])
        _start(request)
    token = _request.set(request)
    try:
        yield
    finally:
        _request.reset(token)


def ready_kernels() -> dict[str, bytes]:
    """Return entries for another machine's `jit_store.received`."""
    request = _request.get()
    try:
        return _entries(request) if request else {}
    except OSError:
        return {}


def _is_plain_interpreter() -> bool:
    """In a frozen or embedded Python, `sys.executable` is the application, and would run it again."""
    return not getattr(sys, "frozen", False) and Path(sys.executable or "").name.lower().startswith("python")


@functools.cache
def _start(request: str) -> None:
    try:
        if _listing(request).exists():
            return
        command = [sys.executable, "-c", _CHILD, request, *map(str, sys.path)]
        silent: Any = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.DEVNULL)
        child = subprocess.Popen(command, env={**os.environ, "OPENBLAS_NUM_THREADS": "1"}, **silent)
    except OSError as error:
        logging.getLogger("rds_spark").debug("Cannot compile ahead: %r", error)
        return
    threading.Thread(target=child.wait, daemon=True).start()
    atexit.register(child.terminate)


@functools.lru_cache(maxsize=16)
def _entries(request: str) -> dict[str, bytes]:
    entries, room = {}, _SENT_BYTES
    for name in _listing(request).read_text().split():
        packed = zlib.compress((jit_store.cache_root() / name).read_bytes(), 1)
        if len(packed) <= room:
            entries[name], room = packed, room - len(packed)
    return entries


def _listing(request: str) -> Path:
    numba: Any = importlib.util.find_spec("numba")
    installation = sys.version, os.stat(numba.origin).st_mtime
    digest = hashlib.sha256(repr((request, installation)).encode()).hexdigest()[:20]
    return jit_store.cache_root() / jit_store.source_digest() / f"{digest}.txt"


class _WithoutOptionalImports:
    """PyArrow imports pandas, and Numba cffi, if they are installed."""

    def find_spec(self, name: str, *_: object) -> None:
        if name in ("pandas", "cffi"):
            raise ModuleNotFoundError(name=name)


def _rehearse(request: str) -> None:
    """The child's whole life. It shares the cores with Spark, so it spares all the work that it can."""
    gc.disable()
    sys.meta_path.insert(0, _WithoutOptionalImports())
    name, *arguments = json.loads(request)
    pkgutil.resolve_name(name)(*arguments)
    listing = _listing(request)
    listing.parent.mkdir(exist_ok=True)
    draft = listing.with_suffix(f".{os.getpid()}")
    draft.write_text("\n".join(sorted(jit_store.used)))
    draft.replace(listing)
    os._exit(0)
