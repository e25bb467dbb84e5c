"""Which batches of a stream have been learned."""

import dataclasses
from dataclasses import dataclass

import numpy as np

from rds_spark.core.matrix.blocks import Block, is_sparse
from rds_spark.core.optim.learner import Learner
from rds_spark.errors import IncompatibleError


class Lesson:
    """Feeds blocks to a learner, or to none, and takes an order-free fingerprint of their features."""

    def __init__(self, learner: Learner | None) -> None:
        self.learner, self.rows, self._bits = learner, 0, 0

    @property
    def fingerprint(self) -> str:
        return f"{self.rows}:{self._bits % 2**64:016x}"

    def update(self, block: Block) -> None:
        words = (block.x.data if is_sparse(block.x) else block.x).view(np.uint64)
        self.rows += len(block)
        self._bits += int((words ^ (words >> np.uint64(32))).sum())
        if is_sparse(block.x):
            self._bits += int(block.x.indices.sum(dtype=np.int64))
        if self.learner is not None:
            self.learner.update(block)

    def merge(self, other: "Lesson") -> "Lesson":
        self.rows, self._bits = self.rows + other.rows, self._bits + other._bits
        self.learner = self.learner and other.learner and self.learner.merge(other.learner)
        return self


@dataclass
class Ledger:
    """For each stream, the id of the last batch that was learned, and the fingerprint of batch 0.

    Spark numbers a query's batches from 0, and does so again if its checkpoint is lost. Going by the ids
    alone would then skip new rows in silence, so a second batch 0 must be the first one over again.
    """

    last: dict[str, int] = dataclasses.field(default_factory=dict)
    first: dict[str, str] = dataclasses.field(default_factory=dict)

    def has(self, stream: str, batch_id: int) -> bool:
        return batch_id <= self.last.get(stream, -1)

    def note(self, stream: str, batch_id: int, lesson: Lesson) -> None:
        self.last[stream] = batch_id
        if batch_id == 0:
            self.first[stream] = lesson.fingerprint

    def require_replay(self, stream: str, lesson: Lesson) -> None:
        if self.first.get(stream) != lesson.fingerprint:
            raise IncompatibleError(
                f"Batch 0 has new rows, but stream {stream!r} was already learned up to batch "
                f"{self.last[stream]:,}. If this is a new query, give it a new name with stream=."
            )
