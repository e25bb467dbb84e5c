"""Running a batch function under Spark Connect, whose process for it sees none of the session's artifacts."""

import atexit
import importlib.resources
import importlib.util
import io
import os
import pickle
import sys
import tempfile
import zipfile
from collections.abc import Callable, Iterator
from typing import Any, TypeAlias

from pyspark.sql import DataFrame

BatchFunction: TypeAlias = Callable[[DataFrame, int], None]
_PACKAGE = "rds_spark"


def with_package(function: BatchFunction) -> BatchFunction:
    """Return `function` in a form that brings this package along, for a server that lacks it."""
    pickled, archive = pickle.dumps(function), io.BytesIO()
    with zipfile.ZipFile(archive, "w", zipfile.ZIP_DEFLATED) as zipped:
        for name, content in _sources(importlib.resources.files(_PACKAGE), _PACKAGE):
            zipped.writestr(name, content)
    package = archive.getvalue()

    def call(batch: DataFrame, number: int) -> None:  # Spark pickles a nested function by value
        if importlib.util.find_spec(_PACKAGE) is None:
            with tempfile.NamedTemporaryFile(suffix=".zip", delete=False) as file:
                file.write(package)
            atexit.register(os.remove, file.name)
            sys.path.append(file.name)
        pickle.loads(pickled)(batch, number)

    return call


def _sources(folder: Any, path: str) -> Iterator[tuple[str, bytes]]:
    for entry in folder.iterdir():
        if entry.is_dir():
            yield from _sources(entry, f"{path}/{entry.name}")
        elif entry.name.endswith((".py", ".pyi")):
            yield f"{path}/{entry.name}", entry.read_bytes()
