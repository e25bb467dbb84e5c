"""What an algorithm of several passes needs of its rows, so that it runs alike on Spark and in memory."""

from collections.abc import Callable
from typing import Any, Protocol, TypeVar

from rds_spark.core.blocks import Block
from rds_spark.core.summary import Summary

S = TypeVar("S", bound=Summary[Block])


class Passes(Protocol):
    @property
    def width(self) -> int:
        """How many features a row has."""

    @property
    def passes(self) -> int:
        """How many have been made."""

    def fold(self, zero: Callable[[int], S], *, size: int) -> S:
        """Make one pass. `zero` gives a partition's empty summary, which grows to about `size` bytes."""

    def share(self, value: Any) -> Any:
        """Return a handle for closures, whose `get()` gives `value`."""

    def report(self, state: str) -> None:
        """Say how far the algorithm has come."""
