"""Saving and loading sketches and models."""

import pkgutil
from abc import ABC, abstractmethod
from typing import Any

from rds_spark.core.envelope import Kind, unseal
from rds_spark.errors import FormatError, ParameterError
from rds_spark.io import Location, PathLike

_CLASS_OF = {
    Kind.BLOOM: "rds_spark.core.sketches.bloom:BloomFilter",
    Kind.COUNT_MIN: "rds_spark.core.sketches.count_min:CountMinSketch",
    Kind.MINHASH: "rds_spark.core.sketches.minhash:MinHash",
    Kind.FREQUENT_ITEMS: "rds_spark.core.sketches.frequent:FrequentItems",
    Kind.LEAST_SQUARES: "rds_spark.models.least_squares:LeastSquaresFit",
    Kind.SGD: "rds_spark.models.sgd:SgdFit",
    Kind.DECOMPOSITION: "rds_spark.models.decomposition:Decomposition",
    Kind.ONLINE_LEARNER: "rds_spark.models.online:OnlineLearner",
    Kind.LSA: "rds_spark.models.topics:TopicModel",
}


class Stored(ABC):
    """A sketch or model that `from_bytes` and `load` read back."""

    @abstractmethod
    def to_bytes(self) -> bytes:
        """Return the stored form, which every later release reads."""

    @classmethod
    @abstractmethod
    def _from_body(cls, body: memoryview) -> Any:
        """Rebuild from the body of an envelope whose checksum is right."""

    def save(self, path: PathLike, *, overwrite: bool = False) -> None:
        """Write to a path or a URI, as Spark resolves it. A failed write leaves an earlier file whole."""
        Location.of(path).write(self.to_bytes(), overwrite=overwrite)


def from_bytes(data: bytes | bytearray | memoryview) -> Any:
    """Return the sketch or model whose `to_bytes` gave `data`."""
    if not isinstance(data, bytes | bytearray | memoryview):
        raise ParameterError(f"from_bytes needs bytes, not {type(data).__name__}.")
    kind, body = unseal(memoryview(data).cast("B"))
    try:
        return pkgutil.resolve_name(_CLASS_OF[kind])._from_body(body)
    except ParameterError as error:
        raise FormatError(f"The stored bytes hold an impossible parameter: {error}") from None


def load(path: PathLike) -> Any:
    """Return the sketch or model that `save` wrote to `path`."""
    return from_bytes(Location.of(path).read())


def exists(path: PathLike) -> bool:
    return Location.of(path).exists()
