"""Every deliberate error. A message gives the cause, the offending value and the way out."""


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
