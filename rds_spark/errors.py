"""Every deliberate error and warning. A message gives the cause, the offending value and the way out."""

import inspect
import re
import warnings

_LIBRARY = re.compile(r"rds_spark\.(?!pipelines)|contextlib")


class RdsError(Exception):
    """The base of every error that rds_spark raises on purpose."""


class ParameterError(RdsError, ValueError):
    """An argument is out of range, or names a column that is absent or of the wrong type."""


class DataError(RdsError, ValueError):
    """The rows hold something that the method cannot use."""


class IncompatibleError(RdsError, ValueError):
    """Two sketches, or a sketch and a key, do not belong together."""


class LimitError(RdsError):
    """A stated limit or capacity is exceeded."""


class FormatError(RdsError, ValueError):
    """Stored bytes are damaged, foreign, or from a later release."""


class StorageError(RdsError):
    """A path or a table cannot be read or written as asked."""


class ConvergenceWarning(UserWarning):
    """An iterative method ended short of its tolerance. Its result has `converged` false."""


class BucketWarning(UserWarning):
    """Some buckets were too large to search fully."""


def warn(warning: Warning) -> None:
    """Warn at the caller's own line, however deep the call: Python shows a warning once for each line."""
    frame, level = inspect.currentframe(), 1
    while frame is not None and _LIBRARY.match(frame.f_globals.get("__name__", "")):
        frame, level = frame.f_back, level + 1
    warnings.warn(warning, stacklevel=level)
