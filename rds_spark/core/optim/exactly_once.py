"""Exactly-once learning of a stream's batches: a retry is recognised by its id and a checksum of its rows."""

import zlib
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from rds_spark.core.blocks import Block, is_sparse
from rds_spark.core.optim.online import OnlineGradientDescent
from rds_spark.errors import IncompatibleError

MAX_BATCHES = 1000  # remembered for each stream


class BatchUpdate:
    """Feeds one partition to a learner, unless it is a replay. A numbered batch also gets a fingerprint."""

    def __init__(self, learner: OnlineGradientDescent, *, is_batch: bool, is_replay: bool) -> None:
        self.learner, self.rows = learner, 0
        self._is_batch, self._is_replay = is_batch, is_replay
        self._checksums = [0, 0, 0, 0]

    @property
    def fingerprint(self) -> str:
        return f"{self.rows}:" + "".join(f"{it:08x}" for it in self._checksums) if self.rows else ""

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
class StreamLedger:
    """The fingerprint of each recent batch, by id. An id above `floor` that is not here was never learned.

    `floor` starts at 0, since a batch 0 after others means a new query, not a backfill.
    """

    batches: dict[int, str] = field(default_factory=dict)
    floor: int = 0

    def has_learned(self, stream: str, batch_id: int) -> bool:
        if self.batches and batch_id <= self.floor and batch_id not in self.batches:
            raise IncompatibleError(
                f"Stream {stream!r} is at batch {max(self.batches):,}, and has no record of whether batch "
                f"{batch_id:,} was learned. If its rows are new, give the stream a new name with stream=."
            )
        return batch_id in self.batches

    def require_same_rows(self, stream: str, batch_id: int, fingerprint: str) -> None:
        if fingerprint != self.batches[batch_id]:
            raise IncompatibleError(
                f"Batch {batch_id:,} has new rows: stream {stream!r} already had that batch, with others. "
                "To learn these too, give the batch another id, or the stream a new name with stream=."
            )

    def with_batch(self, batch_id: int, fingerprint: str) -> "StreamLedger":
        batches = self.batches | {batch_id: fingerprint}
        if len(batches) <= MAX_BATCHES:
            return StreamLedger(batches, self.floor)
        oldest = min(batches)
        del batches[oldest]
        return StreamLedger(batches, max(self.floor, oldest))


def to_record(ledgers: dict[str, StreamLedger]) -> dict[str, Any]:
    return {
        "batches": {stream: sorted(it.batches.items()) for stream, it in ledgers.items()},
        "floor": {stream: it.floor for stream, it in ledgers.items()},
    }


def from_record(record: dict[str, Any]) -> dict[str, StreamLedger]:
    if "last" in record:  # Release 0.1 kept two batches, so nothing is known of those below the last.
        return {
            stream: StreamLedger(dict([record["first"].get(stream, last), last]), last[0])
            for stream, last in record["last"].items()
        }
    return {
        stream: StreamLedger(dict(batches), record["floor"][stream])
        for stream, batches in record["batches"].items()
    }
