"""Finding our own error inside the report of a failed Spark job."""

import contextlib
import re
from collections.abc import Iterator

from rds_spark import errors

_RAISED = re.compile(r"^\s*rds_spark\.[\w.]*\.(\w+): (.+)$", re.MULTILINE)


def deliberate_cause(error: BaseException) -> errors.RdsError | None:
    """Return the `RdsError` that made a lazy result fail on a worker, if one did."""
    if isinstance(error, errors.RdsError):
        return error
    found = _RAISED.search(str(error))
    return getattr(errors, found[1], errors.RdsError)(found[2]) if found else None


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
