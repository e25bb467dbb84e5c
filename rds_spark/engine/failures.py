"""Finding our own error inside the report of a failed Spark job."""

import re

from rds_spark import errors

_RAISED = re.compile(r"^\s*rds_spark\.[\w.]*\.(\w+): (.+)$", re.MULTILINE)


def deliberate_cause(error: BaseException) -> errors.RdsError | None:
    """Return the `RdsError` that made a lazy result fail on a worker, if one did."""
    if isinstance(error, errors.RdsError):
        return error
    found = _RAISED.search(str(error))
    return getattr(errors, found[1], errors.RdsError)(found[2]) if found else None
