"""What an algorithm of several passes needs of its rows, so that it runs alike on Spark and in memory."""

from collections.abc import Callable
from typing import Any, Protocol, TypeVar

from rds_spark.core.matrix.blocks import Block

S = TypeVar("S", bound="BlockSummary")


class BlockSummary(Protocol):
    def update(self, block: Block) -> None:
        """Take in one block, which is never empty."""

    def merge(self: S, other: S) -> S:
        """Return the summary of both. Either may be changed."""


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


class Travelling:
    """A summary whose private attributes serve only `update`, and stay behind when it is sent on."""

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if not name.startswith("_")}
