"""Compiling kernels with Numba, which a process imports only when it runs its first."""

import contextlib
import functools
import gc
import logging
from collections.abc import Callable, Iterator
from typing import Any, TypeVar, overload

F = TypeVar("F", bound=Callable[..., Any])

_log = logging.getLogger("rds_spark")


@overload
def kernel(function: F, /) -> F: ...
@overload
def kernel(**options: Any) -> Callable[[F], F]: ...
def kernel(function: Any = None, /, **options: Any) -> Any:
    """Compile on first call: single-threaded, since Spark owns the cores. Options go to `numba.njit`."""
    return functools.partial(kernel, **options) if function is None else _Kernel(function, options)


def intrinsic(definition: Callable[..., Any]) -> Any:
    """As `numba.extending.intrinsic`. Import Numba's types inside the definition."""
    return _Intrinsic(definition)


@contextlib.contextmanager
def _collector_paused() -> Iterator[None]:
    """Imports and compilation make many objects that live on, and collections would only revisit them."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


class _Kernel:
    """Python calls one compiled form, and other kernels link to a second that is cheaper to make."""

    def __init__(self, function: Any, options: dict[str, Any]) -> None:
        functools.update_wrapper(self, function)
        # Numba's inliner reads these two.
        self.py_func = function
        self.targetoptions = {"nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True, **options}

    def __call__(self, *arguments: Any, **keywords: Any) -> Any:
        return self.dispatcher(*arguments, **keywords)

    def __reduce__(self) -> str:
        return self.py_func.__qualname__

    @functools.cached_property
    def dispatcher(self) -> Any:
        with _collector_paused():
            import numba

            dispatcher = numba.njit(**self.targetoptions)(self.py_func)
        try:
            from rds_spark.core.jit_cache import KernelCache

            cache, compile_for = KernelCache(self.py_func), dispatcher.compile
        except (
            Exception
        ) as error:  # The cache extends private classes, which any release of Numba may change.
            _log.debug("%s is compiled without a cache: %r", self.py_func.__name__, error)
            return dispatcher

        def compile_once(signature: Any) -> Any:
            with cache.claim(signature, dispatcher.targetctx), _collector_paused():
                return compile_for(signature)

        dispatcher._cache, dispatcher.compile = cache, compile_once
        return dispatcher

    @property
    def _numba_type_(self) -> Any:
        return self._callee._numba_type_

    @functools.cached_property
    def _callee(self) -> Any:
        import numba

        options: Any = {**self.targetoptions, "no_cpython_wrapper": True}
        return numba.njit(**options)(self.py_func)


class _Intrinsic:
    def __init__(self, definition: Callable[..., Any]) -> None:
        self._definition = definition

    @functools.cached_property
    def _numba_type_(self) -> Any:
        from numba.core.registry import cpu_target
        from numba.extending import intrinsic

        self._registered = intrinsic(self._definition)  # Numba refers to it weakly
        cpu_target.typing_context.refresh()
        return cpu_target.typing_context.resolve_value_type(self._registered)
