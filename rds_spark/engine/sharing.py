"""Share: large read-only state, sent once and kept by each worker."""

import atexit
import functools
import hashlib
import os
import pickle
import shutil
import tempfile
import uuid
from collections import OrderedDict
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

from pyspark.sql import SparkSession

from rds_spark.engine.jvm import is_connect

T = TypeVar("T")

_INLINE_BYTES = 32 << 20  # a Connect message holds 128 MB, and a plan may hold several shared values
_KEPT_BYTES = 256 << 20  # a worker keeps this much, and always the latest value
_kept: OrderedDict[str, tuple[Any, int]] = OrderedDict()


@dataclass(frozen=True)
class Shared(Generic[T]):
    """A handle for closures. It holds the pickled value, or else `name` is a file of the session's."""

    name: str
    size: int
    pickled: bytes | None

    def get(self) -> T:
        """Return the value, which must not be changed. A worker decodes it once."""
        return self._value

    def __reduce__(self) -> tuple[Any, ...]:
        return Shared, (self.name, self.size, self.pickled)

    @functools.cached_property
    def _value(self) -> T:
        """The handle holds on to it for its task, or two large values would evict each other every batch."""
        if self.name not in _kept:
            while _kept and self.size + sum(size for _, size in _kept.values()) > _KEPT_BYTES:
                _kept.popitem(last=False)
            _kept[self.name] = self._decode(), self.size
        _kept.move_to_end(self.name)
        return _kept[self.name][0]

    def _decode(self) -> T:
        if self.pickled is not None:
            return pickle.loads(self.pickled)
        from pyspark import SparkFiles

        with open(SparkFiles.get(self.name), "rb") as file:
            return pickle.load(file)


def share(spark: SparkSession, value: T) -> Shared[T]:
    """Return a handle on `value` as it is now.

    Classic Spark broadcasts a large closure in chunks by itself. Under Connect a closure must fit in one
    message, so a large value is uploaded in chunks as a file of the session.
    """
    pickled = pickle.dumps(value, protocol=5)
    if len(pickled) <= _INLINE_BYTES or not is_connect(spark):
        return Shared(uuid.uuid4().hex, len(pickled), pickled)
    # Named after its content, so that sharing the same value again takes no more room on the cluster.
    name = f"rds_spark-{hashlib.sha256(pickled).hexdigest()}"
    path = os.path.join(_staging_folder(), name)
    with open(path, "wb") as file:
        file.write(pickled)
    try:
        spark.addArtifact(path, file=True)
    finally:
        os.remove(path)
    return Shared(name, len(pickled), None)


@functools.cache
def _staging_folder() -> str:
    folder = tempfile.mkdtemp(prefix="rds_spark-")
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    return folder
