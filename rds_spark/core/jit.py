"""Compiling kernels with Numba."""

import functools
import logging
from collections.abc import Callable
from typing import Any, TypeVar, overload

import numba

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
    try:
        from rds_spark.core.jit_cache import KernelCache

        dispatcher._cache = KernelCache(function)
    except Exception as error:  # The cache extends private classes, which any release of Numba may change.
        logging.getLogger("rds_spark").debug("%s is compiled without a cache: %r", function.__name__, error)
    return dispatcher
