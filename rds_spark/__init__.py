"""Randomized data science on Spark: fast answers, each with its error bound.

The public names are listed in ``__init__.pyi``. Each is imported on first use, so that a worker or a
program without Spark loads only what it runs.
"""

import ast
import importlib
import pkgutil
import sys
from typing import Any

from rds_spark.io import Location, SparkFileSystem

_MODULE_OF = {
    alias.name: statement.module
    for statement in ast.parse(pkgutil.get_data(__name__, "__init__.pyi") or b"").body
    if isinstance(statement, ast.ImportFrom) and statement.module
    for alias in statement.names
}
__all__ = sorted(_MODULE_OF)


def _active_spark() -> SparkFileSystem | None:
    """Let `save` and `load` see paths as the running session does, without importing Spark for that."""
    return importlib.import_module("rds_spark.engine").file_system() if sys.modules.get("pyspark") else None


Location.active_spark = _active_spark


def __getattr__(name: str) -> Any:
    if name not in _MODULE_OF:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    globals()[name] = getattr(importlib.import_module(_MODULE_OF[name]), name)
    return globals()[name]


def __dir__() -> list[str]:
    return __all__
