"""A mergeable summary, which is what every fold builds."""

import operator
from collections.abc import Iterable
from typing import Any, Protocol, TypeVar

Input = TypeVar("Input", contravariant=True)
S = TypeVar("S", bound="Summary[Any]")
A = TypeVar("A", bound="Additive")


class Summary(Protocol[Input]):
    """A monoid over parts of a table. It is pickled between tasks."""

    def update(self, part: Input, /) -> None:
        """Add a part of at least one row."""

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


class Additive(TransientState):
    """A summary whose public attributes are sums, so that it merges by `+=`."""

    def merge(self: A, other: A) -> A:
        for name, value in other.__getstate__().items():
            setattr(self, name, operator.iadd(getattr(self, name), value))
        return self
