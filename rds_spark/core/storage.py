"""The interface of everything that can be saved. `models.loading` reads it back."""

from abc import ABC, abstractmethod
from typing import Any

from rds_spark.io import Location, PathLike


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
