"""Passes over rows that are in memory."""

from collections.abc import Callable, Sequence
from types import SimpleNamespace
from typing import Any

from rds_spark.core.blocks import Block


class LocalPasses:
    """`Passes` over blocks in this process, each of them a partition."""

    def __init__(self, blocks: Sequence[Block]) -> None:
        self.blocks, self.width, self.passes = blocks, blocks[0].x.shape[1], 0

    def fold(self, zero: Callable[[int], Any], *, size: int) -> Any:
        self.passes += 1
        merged = None
        for partition, block in enumerate(self.blocks):
            summary = zero(partition)
            summary.update(block)
            merged = summary if merged is None else merged.merge(summary)
        return merged

    def share(self, value: Any) -> Any:
        return SimpleNamespace(get=lambda: value)

    def report(self, state: str) -> None:
        """A fit in memory shows no progress."""
