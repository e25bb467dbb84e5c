"""Randomized data science on Spark: fast answers, each with its error bound.

The public names are listed in ``__init__.pyi``. Each is imported on first use, so that a worker or a
program without Spark loads only what it runs.
"""

import ast
import importlib
import pkgutil
from typing import Any

_MODULE_OF = {
    alias.name: statement.module
    for statement in ast.parse(pkgutil.get_data(__name__, "__init__.pyi") or b"").body
    if isinstance(statement, ast.ImportFrom) and statement.module
    for alias in statement.names
}
__all__ = sorted(_MODULE_OF)


def __getattr__(name: str) -> Any:
    if name not in _MODULE_OF:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    globals()[name] = getattr(importlib.import_module(_MODULE_OF[name]), name)
    return globals()[name]


def __dir__() -> list[str]:
    return __all__
