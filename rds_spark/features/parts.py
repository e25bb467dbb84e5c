"""Objects spread over Spark's tasks: the Spark side of `core.regression.shuffling.Parts`."""

import contextlib
import dataclasses
from collections.abc import Callable
from typing import Any, TypeVar

from rds_spark import engine
from rds_spark.core.regression.shuffling import Parts, Scatter

S = TypeVar("S")


@dataclasses.dataclass(frozen=True)
class SparkParts:
    messages: engine.Messages
    cleanup: contextlib.ExitStack
    """Frees what is held."""
    count_pass: Callable[[], None]
    is_held: bool = False
    """Whether reading them is a pass of its own."""

    def fold(self, zero: Callable[[int], S], *, size: int) -> S:
        return self._read().fold(zero, size=size)

    def collect(self, function: Callable[[Any], S], *, size: int) -> list[S]:
        sent = self._sent(lambda parts: ((0, function(part)) for part in parts))
        return [result for _, result in sent.collect(size=size)]

    def regroup(self, scatter: Scatter, routes: int) -> Parts:
        return SparkParts(engine.shuffle(self._sent(scatter), routes), self.cleanup, self.count_pass)

    def hold(self, split: Scatter, kinds: int) -> list[Parts]:
        held = self._sent(split).materialize()
        self.cleanup.callback(held.close)
        of_kinds = (engine.Messages(held.df.where(f"route = {kind}"), held.tasks) for kind in range(kinds))
        return [SparkParts(it, self.cleanup, self.count_pass, is_held=True) for it in of_kinds]

    def _sent(self, scatter: Scatter) -> engine.Messages:
        return self._read().map(lambda inboxes: scatter(part for _, inbox in inboxes for part in inbox))

    def _read(self) -> engine.Messages:
        if self.is_held:
            self.count_pass()
        return self.messages
