"""Our own errors on their way through the report of a failed Spark job, which is only text.

An error travels as the line that ends a Python traceback, so that a worker need do nothing to send it.
Its code is the public class in `rds_spark.errors`; a private subclass arrives as that.
"""

import contextlib
import re
from collections.abc import Iterator

from rds_spark.errors import RdsError

_ENCODED = re.compile(r"^\s*(rds_spark\.[\w.]+): (.+)$", re.MULTILINE)


def encode_error(error: RdsError) -> str:
    """Return the text with which the JVM raises `error`, as through ``raise_error``."""
    return f"\n{_name(_public(type(error)))}: {error}\n"


def decode_error(report: str) -> RdsError | None:
    """Return the first error in `report` that a worker raised or that `encode_error` wrote."""
    codes = {_name(kind): _public(kind) for kind in _family(RdsError)}
    found = _ENCODED.search(report)
    return codes.get(found[1], RdsError)(found[2]) if found else None


def deliberate_cause(error: BaseException) -> RdsError | None:
    """Return the `RdsError` that made a lazy result fail on a worker, if one did."""
    return error if isinstance(error, RdsError) else decode_error(str(error))


@contextlib.contextmanager
def own_errors() -> Iterator[None]:
    """Raise a worker's deliberate error as it is, without Spark's report around it."""
    try:
        yield
    except Exception as error:
        cause = deliberate_cause(error)
        if cause is None or cause is error:
            raise
        raise cause from None


def _public(kind: type[RdsError]) -> type[RdsError]:
    return next(base for base in kind.__mro__ if base.__module__ == RdsError.__module__)


def _family(kind: type[RdsError]) -> list[type[RdsError]]:
    return [kind, *(member for child in kind.__subclasses__() for member in _family(child))]


def _name(kind: type) -> str:
    return f"{kind.__module__}.{kind.__qualname__}"
