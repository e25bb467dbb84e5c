"""Running a function without Spark Connect's artifacts, which reach neither foreachBatch nor a window."""

import atexit
import functools
import importlib.resources
import importlib.util
import io
import os
import pickle
import sys
import tempfile
import zipfile
from collections.abc import Callable, Iterator
from typing import Any

from pyspark import cloudpickle

_PACKAGE = "rds_spark"


def with_package(function: Callable[..., Any]) -> Callable[..., Any]:
    """Return `function` in a form that brings this package along, for a server that lacks it."""
    pickled, package, loaded = cloudpickle.dumps(function), _archive(), list[Any]()

    def call(*arguments: Any, **named: Any) -> Any:  # Spark pickles a nested function by value
        if not loaded:
            if importlib.util.find_spec(_PACKAGE) is None:
                with tempfile.NamedTemporaryFile(suffix=".zip", delete=False) as file:
                    file.write(package)
                atexit.register(os.remove, file.name)
                sys.path.append(file.name)
            loaded.append(pickle.loads(pickled))
        return loaded[0](*arguments, **named)

    return call


@functools.cache
def _archive() -> bytes:
    archive = io.BytesIO()
    with zipfile.ZipFile(archive, "w", zipfile.ZIP_DEFLATED) as zipped:
        for name, content in _sources(importlib.resources.files(_PACKAGE), _PACKAGE):
            zipped.writestr(name, content)
    return archive.getvalue()


def _sources(folder: Any, path: str) -> Iterator[tuple[str, bytes]]:
    for entry in folder.iterdir():
        if entry.is_dir():
            yield from _sources(entry, f"{path}/{entry.name}")
        elif entry.name.endswith((".py", ".pyi")):
            yield f"{path}/{entry.name}", entry.read_bytes()
