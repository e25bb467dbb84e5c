"""All that an online learner remembers: it changes by whole batches, and is stored as one record."""

import dataclasses
import os
from dataclasses import dataclass
from typing import Any

from rds_spark.core.matrix.encoding import Encoding
from rds_spark.core.optim.batches import Ledger, Lesson
from rds_spark.core.optim.learner import Learner
from rds_spark.core.parameters import whole_number
from rds_spark.errors import FormatError, StorageError
from rds_spark.optim.checkpoint import load_if_present
from rds_spark.optim.sequence import Source


@dataclass
class OnlineState:
    learner: Learner
    ledger: Ledger = dataclasses.field(default_factory=Ledger)
    encoding: Encoding | None = None  # of the DataFrames that it has seen

    def learn(self, source: Source, batch_id: int | None, stream: str) -> None:
        """Learn all of the rows, or none of them if they are a replay or something fails."""
        number = None if batch_id is None else whole_number("batch_id", batch_id, 0)
        is_replay = number is not None and number <= self.ledger.latest(stream)
        if number is not None and is_replay and self.ledger.fingerprint(stream, number) is None:
            return
        lesson = Lesson(self.learner.copy(), is_batch=number is not None, is_replay=is_replay)
        lesson, encoding = source.teach(lesson, self.encoding)
        if number is not None and is_replay:
            self.ledger.require_replay(stream, number, lesson)
            return
        self.learner, self.encoding = lesson.learner, encoding
        if number is not None:
            self.ledger.note(stream, number, lesson)

    def saved_at(self, path: str | os.PathLike[str]) -> "OnlineState | None":
        """Return the state of the learner at `path`, which must have the same settings, if there is one."""
        if (found := load_if_present(path)) is None:
            return None
        saved = getattr(found, "_state", None)
        if not isinstance(saved, OnlineState):
            raise StorageError(f"{os.fspath(path)!r} exists and is not a learner. Give another path.")
        self.learner.require_same_settings(saved.learner)
        saved.learner.restore(self.learner.constraint)
        return saved

    def to_record(self) -> dict[str, Any]:
        return {
            "learner": self.learner.to_record(),
            "ledger": vars(self.ledger),
            "encoding": self.encoding and dataclasses.asdict(self.encoding),
        }

    @classmethod
    def from_record(cls, record: dict[str, Any]) -> "OnlineState":
        try:
            encoding = record["encoding"] and Encoding(**record["encoding"])
            return cls(Learner.from_record(record["learner"]), Ledger(**record["ledger"]), encoding)
        except (KeyError, TypeError, AttributeError) as error:
            raise FormatError(f"The stored learner has other fields than this release's: {error}.") from None
