"""Passes over rows that are in memory."""

from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

from rds_spark.core.blocks import Block


class LocalPasses:
    """`Passes` over one block in this process."""

    def __init__(self, block: Block) -> None:
        self._block, self.width, self.passes = block, block.x.shape[1], 0

    def fold(self, zero: Callable[[int], Any], *, size: int) -> Any:
        self.passes += 1
        summary = zero(0)
        summary.update(self._block)
        return summary

    def share(self, value: Any) -> Any:
        return SimpleNamespace(get=lambda: value)

    def report(self, state: str) -> None:
        """A fit in memory shows no progress."""
