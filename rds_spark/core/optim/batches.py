"""Which batches of a stream have been learned."""

import dataclasses
import zlib
from dataclasses import dataclass
from typing import Any

import numpy as np

from rds_spark.core.blocks import Block, is_sparse
from rds_spark.core.optim.online import OnlineGradientDescent
from rds_spark.errors import IncompatibleError

_NO_ROWS = ""


class BatchUpdate:
    """Feeds the blocks of one partition to a learner, and takes their fingerprint if they are a batch."""

    def __init__(self, learner: OnlineGradientDescent, *, is_batch: bool, is_replay: bool) -> None:
        self.learner, self.rows = learner, 0
        self._is_batch, self._is_replay = is_batch, is_replay
        self._checksums = [0, 0, 0, 0]

    @property
    def fingerprint(self) -> str:
        return f"{self.rows}:" + "".join(f"{it:08x}" for it in self._checksums) if self.rows else _NO_ROWS

    def update(self, block: Block) -> None:
        x, y, weights = rows = self.learner.examples(block)
        self.rows += len(block)
        if self._is_batch:
            parts = (y, weights, x.data, x.indices.astype(np.int32)) if is_sparse(x) else (y, weights, x)
            for at, part in enumerate(parts):
                self._checksums[at] = zlib.crc32(np.ascontiguousarray(part).data, self._checksums[at])
        if not self._is_replay:
            self.learner.learn(rows)

    def merge(self, other: "BatchUpdate") -> "BatchUpdate":
        return self if self.rows else other


@dataclass
class Ledger:
    """For each stream, the id and fingerprint of the `last` batch, and of the `first` that had rows.

    Spark numbers a query's batches from 0, and does so again if its checkpoint is lost. Going by the ids
    alone would then skip new rows in silence, so a replay must have the rows that it had before.
    """

    first: dict[str, list[Any]] = dataclasses.field(default_factory=dict)
    last: dict[str, list[Any]] = dataclasses.field(default_factory=dict)

    def latest(self, stream: str) -> int:
        return self.last[stream][0] if stream in self.last else -1

    def note(self, stream: str, batch_id: int, update: BatchUpdate) -> None:
        self.last[stream] = [batch_id, update.fingerprint]
        if update.rows:
            self.first.setdefault(stream, self.last[stream])

    def fingerprint(self, stream: str, batch_id: int) -> str | None:
        """Return what an earlier batch held, or None if that is no longer known."""
        if stream not in self.first or batch_id < self.first[stream][0]:
            return _NO_ROWS
        return dict([self.first[stream], self.last[stream]]).get(batch_id)

    def require_replay(self, stream: str, batch_id: int, update: BatchUpdate) -> None:
        if update.fingerprint != self.fingerprint(stream, batch_id):
            raise IncompatibleError(
                f"Batch {batch_id:,} has new rows, but stream {stream!r} was already learned up to batch "
                f"{self.latest(stream):,}. If this is a new query, give it a new name with stream=."
            )
