"""The interface of a matrix that is read in passes, on Spark or in memory."""

from collections.abc import Callable
from typing import Any, Protocol, TypeVar

from rds_spark.core.blocks import Block
from rds_spark.core.summary import Summary

S = TypeVar("S", bound=Summary[Block])


class Passes(Protocol):
    @property
    def width(self) -> int:
        """The number of features."""

    @property
    def passes(self) -> int:
        """The number of passes so far."""

    def fold(self, zero: Callable[[int], S], *, size: int) -> S:
        """Make one pass. `zero` gives a partition's empty summary, which grows to about `size` bytes."""

    def share(self, value: Any) -> Any:
        """Return a handle for closures, whose `get()` gives `value`."""

    def report(self, state: str) -> None:
        """Set the note that progress reports show."""
