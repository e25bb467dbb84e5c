"""Where compiled kernels are kept: in a folder of the user's, under a digest of all of `core`.

An entry's name depends on the kernel, its argument types, the processor and the compiler's version. So code
from another machine is used only where compiling would have given the same.
"""

import functools
import hashlib
import importlib.resources
import os
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

used: set[str] = set()
"""The entries that this process has loaded or written, as paths under `cache_root`."""
received: dict[str, bytes] = {}
"""Compressed entries that came with a task. They are never written, since other sessions share the folder."""


@functools.cache
def cache_root() -> Path:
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
def source_digest() -> str:
    digest = hashlib.sha256()
    for source in _sources(importlib.resources.files(__package__)):
        digest.update(source)
    return digest.hexdigest()[:20]


def _sources(folder: Any) -> Iterator[bytes]:
    for entry in sorted(folder.iterdir(), key=lambda entry: entry.name):
        if entry.name != "__pycache__":
            yield from _sources(entry) if entry.is_dir() else [entry.read_bytes()]
