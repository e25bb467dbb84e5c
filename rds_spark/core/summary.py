"""A mergeable summary, which is what every fold builds."""

from collections.abc import Iterable
from typing import Any, Protocol, TypeVar

Input = TypeVar("Input", contravariant=True)
S = TypeVar("S", bound="Summary[Any]")


class Summary(Protocol[Input]):
    """It is pickled between tasks, so `__getstate__` can leave working state behind."""

    def update(self, part: Input, /) -> None:
        """Take in some rows, never none."""

    def merge(self: S, other: S, /) -> S:
        """Return the summary of both. `other` has the later partitions. Either may be changed."""


class Summaries(tuple[Any, ...]):
    """Several summaries of the same rows, built in one pass: the product of their monoids."""

    def __new__(cls, summaries: Iterable[Summary[Any]]) -> "Summaries":
        return super().__new__(cls, summaries)

    def update(self, part: Any) -> None:
        for summary in self:
            summary.update(part)

    def merge(self, other: "Summaries") -> "Summaries":
        return Summaries(one.merge(two) for one, two in zip(self, other, strict=True))


class TransientState:
    """A summary whose private attributes serve only `update`, and are not pickled."""

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if not name.startswith("_")}
