"""The state of an online learner. It changes by whole batches, and is stored as one record."""

import dataclasses
from dataclasses import dataclass

from rds_spark.core import records
from rds_spark.core.envelope import Kind, seal
from rds_spark.core.features.encoding import Encoding
from rds_spark.core.optim import exactly_once
from rds_spark.core.optim.exactly_once import BatchUpdate, StreamLedger
from rds_spark.core.optim.online import OnlineGradientDescent
from rds_spark.core.parameters import whole_number
from rds_spark.errors import FormatError
from rds_spark.models.sequence import Source


@dataclass
class OnlineState:
    learner: OnlineGradientDescent
    ledgers: dict[str, StreamLedger] = dataclasses.field(default_factory=dict)
    encoding: Encoding | None = None  # of the DataFrames that it has seen
    version: str | None = None  # of the file that it was last read from or saved to; not stored

    def after(self, source: Source, batch_id: int | None, stream: str) -> "OnlineState":
        """Return the state that has learned the rows: this very one, if they are a retry."""
        number = None if batch_id is None else whole_number("batch_id", batch_id, 0)
        known = self.ledgers.get(stream, StreamLedger())
        is_retry = number is not None and known.has_learned(stream, number)
        update = BatchUpdate(self.learner.copy(), is_batch=number is not None, is_replay=is_retry)
        update, encoding = source.feed(update, self.encoding)
        if number is not None and is_retry:
            known.require_same_rows(stream, number, update.fingerprint)
            return self
        noted = {} if number is None else {stream: known.with_batch(number, update.fingerprint)}
        return OnlineState(update.learner, self.ledgers | noted, encoding, self.version)

    def to_bytes(self) -> bytes:
        learner, ledger = self.learner.to_record(), exactly_once.to_record(self.ledgers)
        encoding = self.encoding and self.encoding.to_record()
        record = {"learner": learner, "ledger": ledger, "encoding": encoding}
        return seal(Kind.ONLINE_LEARNER, records.pack(record))

    @classmethod
    def from_body(cls, body: memoryview) -> "OnlineState":
        record = records.unpack(body)
        try:
            learner = OnlineGradientDescent.from_record(record["learner"])
            encoding = record["encoding"] and Encoding(**record["encoding"])
            return cls(learner, exactly_once.from_record(record["ledger"]), encoding)
        except (KeyError, TypeError, AttributeError) as error:
            raise FormatError(f"The stored learner has other fields than this release's: {error}.") from None
