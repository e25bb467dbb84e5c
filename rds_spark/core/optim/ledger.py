"""Which batches of a stream have been learned, so that a retry is skipped and nothing else is."""

from dataclasses import dataclass, field
from typing import Any

from rds_spark.errors import IncompatibleError

MAX_BATCHES = 1000  # remembered for each stream


@dataclass
class StreamLedger:
    """The fingerprint of each recent batch, by id. An id above `floor` that is not here was never learned.

    `floor` starts at 0, where Spark numbers a new query from: after other batches, that is no backfill.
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
