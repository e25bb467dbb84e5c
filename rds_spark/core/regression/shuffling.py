"""The interface of rows that can also be regrouped between tasks, on Spark or in memory."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any, Protocol, TypeAlias, TypeVar

from rds_spark.core.blocks import Block
from rds_spark.core.passes import Passes
from rds_spark.core.summary import TransientState

S = TypeVar("S")
Scatter: TypeAlias = Callable[[Iterator[Any]], Iterable[tuple[int, Any]]]
"""From one task's parts to new ones, each with a number."""


class Parts(Protocol):
    """Objects that are spread over tasks."""

    def fold(self, zero: Callable[[int], S], *, size: int) -> S:
        """Return the merged summaries of all parts."""

    def collect(self, function: Callable[[Any], S], *, size: int) -> list[S]:
        """Return `function` of each part. `size` is about the bytes of all results."""

    def regroup(self, scatter: Scatter, routes: int) -> "Parts":
        """Return the lazy shuffle in which the new parts of one number follow each other in one task."""

    def hold(self, split: Scatter, kinds: int) -> list["Parts"]:
        """Compute new parts once, and return those of each number, for any count of passes."""


class ShuffledPasses(Passes, Protocol):
    def regroup(self, scatter: Scatter, routes: int) -> Parts:
        """As in `Parts`, of the blocks."""


class MappedRows:
    """The `ShuffledPasses` of the blocks that `function` makes of `parts`. `rows` counts the passes."""

    def __init__(self, rows: Passes, parts: Parts | ShuffledPasses, function: Callable[[Any], Block]) -> None:
        self._rows, self._parts, self._function = rows, parts, function
        self.width, self.share, self.report = rows.width, rows.share, rows.report

    @property
    def passes(self) -> int:
        return self._rows.passes

    def fold(self, zero: Callable[[int], S], *, size: int) -> S:
        function = self._function
        return self._parts.fold(lambda number: Mapped(function, zero(number)), size=size).summary

    def regroup(self, scatter: Scatter, routes: int) -> Parts:
        function = self._function
        return self._parts.regroup(lambda parts: scatter(filter(len, map(function, parts))), routes)


class Mapped(TransientState):
    """A summary of the blocks that `function` makes of each part."""

    def __init__(self, function: Callable[[Any], Block], summary: Any) -> None:
        self._function, self.summary = function, summary

    def update(self, part: Any) -> None:
        if len(block := self._function(part)):
            self.summary.update(block)

    def merge(self, other: "Mapped") -> "Mapped":
        self.summary = self.summary.merge(other.summary)
        return self
