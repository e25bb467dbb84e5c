"""From a batch of features, label and weight to a block of usable rows."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa

from rds_spark.core.arrays import Floats, Longs, Mask
from rds_spark.core.blocks import Block, numbers
from rds_spark.core.buffers import validity, values
from rds_spark.core.features.decoding import first_length, wrong_length
from rds_spark.core.features.encoding import UNMEASURED, Encoding, MissingCounts, both
from rds_spark.core.summary import TransientState
from rds_spark.errors import DataError


@dataclass(frozen=True)
class BlockReader:
    """Reads batches that hold the features, a second matrix (`partner`), then the other roles by name."""

    encoding: Encoding
    label: str | None = None
    weight: str | None = None
    partner: Encoding | None = None
    frequency: str | None = None
    keys: tuple[str, ...] = ()
    """The columns whose hashes are "key0" and on: `absorbed` fixed effects, and then clusterings."""
    absorbed: int = 0

    def with_length(self, length: int) -> "BlockReader":
        return replace(self, encoding=replace(self.encoding, length=length))

    def without_zero_weights(self, batch: pa.RecordBatch) -> pa.RecordBatch:
        """Leave out the rows of weight zero, whatever else they hold or lack."""
        for key, name in (("weight", self.weight), ("frequency", self.frequency)):
            if name and not (counts := numbers(batch.column(key)) != 0).all():
                batch = batch.filter(pa.array(counts))
        return batch

    def read(self, batch: pa.RecordBatch, gaps: MissingCounts) -> tuple[Block, int]:
        """Return the usable rows of a batch `without_zero_weights`, and how many rows lacked a value."""
        x, usable = self.encoding.encode(batch.columns, gaps)
        partner = None
        if self.partner is not None and self.partner.factors == self.encoding.factors:
            partner = x
        elif self.partner is not None:
            own = MissingCounts(ignored=self.encoding.columns)  # A column on both sides counts once.
            partner, complete = self.partner.encode(batch.columns[len(self.encoding.columns) :], own)
            usable = both(usable, complete)
            gaps.merge(own)
        complete, weights = self.targets(batch, gaps)
        usable = both(usable, complete)
        incomplete = 0 if usable is None else int((~usable).sum())
        label = batch.column("label") if self.label else None
        if usable is not None:
            x, weights = x[usable], None if weights is None else weights[usable]
            label = None if label is None else label.filter(pa.array(usable))
            partner = None if partner is None else partner[usable]
        frequencies = self.frequencies(batch, usable) if self.frequency else None
        if frequencies is not None:
            weights = frequencies if weights is None else weights * frequencies
        keys = self._keys(batch, usable) if self.keys else None
        return Block(x, label, weights, partner, frequencies, keys), incomplete

    def targets(self, batch: pa.RecordBatch, gaps: MissingCounts) -> tuple[Mask | None, Floats | None]:
        """Return which rows have their label and weight, and the weights."""
        complete = None
        roles = {"label": self.label, "weight": self.weight, "frequency": self.frequency}
        for key, name in (roles | {f"key{at}": self.keys[at] for at in range(self.absorbed)}).items():
            if name is not None:
                array = batch.column(key)
                present = np.isfinite(numbers(array)) if pa.types.is_floating(array.type) else validity(array)
                if present is not None and not present.all():
                    gaps.add(name, array.null_count, int((~present).sum()) - array.null_count)
                    complete = both(complete, present)
        weights = numbers(batch.column("weight")) if self.weight else None
        if weights is not None and (weights < 0).any():
            raise DataError(
                f"Column {self.weight!r} has a negative weight, {weights[weights < 0][0]:g}. "
                "Weights must be zero or more."
            )
        return complete, weights

    def frequencies(self, batch: pa.RecordBatch, usable: Mask | None = None) -> Floats:
        counts = numbers(batch.column("frequency"))[slice(None) if usable is None else usable]
        if (wrong := (counts < 0) | (counts != np.floor(counts))).any():
            raise DataError(
                f"Column {self.frequency!r} has the frequency {counts[wrong][0]:g}. Frequencies are whole "
                "numbers, zero or more. Pass other weights as weight=."
            )
        return counts

    def _keys(self, batch: pa.RecordBatch, usable: Mask | None) -> Longs:
        columns = [batch.column(f"key{at}") for at in range(len(self.keys))]
        columns = columns if usable is None else [it.filter(pa.array(usable)) for it in columns]
        for name, column in zip(self.keys, columns, strict=True):
            if column.null_count:
                raise DataError(f"The cluster column {name!r} has a null. Fill it, or filter such rows out.")
        return np.stack([values(column, np.int64) for column in columns]).T


class BlockFeeder(TransientState):
    """Adapts a summary of blocks to Arrow batches, and counts the rows used and dropped."""

    def __init__(self, reader: BlockReader, summary: Any, strict: bool) -> None:
        self.summary, self.gaps, self.rows, self.dropped = summary, MissingCounts(), 0, 0
        self._reader, self.strict, self.name = reader, strict, reader.encoding.columns[0]
        self.length: int | None = None  # of the arrays, if the reader's is UNMEASURED

    def update(self, batch: pa.RecordBatch) -> None:
        reader = self._reader
        if not len(batch := reader.without_zero_weights(batch)):
            return
        if reader.encoding.length == UNMEASURED:
            self.length = self.length or first_length(batch.column(0))
            if self.length == 0:
                raise DataError(empty_row(self.name))
            reader = reader.with_length(self.length or 1)  # Any length suits rows that are all null.
        block, incomplete = reader.read(batch, self.gaps)
        self.rows += len(block)
        self.dropped += incomplete
        if len(block) and not (self.strict and self.dropped):  # A pass that will fail only counts.
            self.summary.update(block)

    def merge(self, other: "BlockFeeder") -> "BlockFeeder":
        self.length = self.length or other.length
        if self.length and other.length not in (None, self.length):
            raise DataError(wrong_length(self.name, f"{other.length:,}", self.length))
        self.rows += other.rows
        self.dropped += other.dropped
        self.gaps.merge(other.gaps)
        if not (self.strict and self.dropped):
            self.summary = self.summary.merge(other.summary)
        return self


def empty_row(name: str) -> str:
    return f"Column {name!r} has a row of length 0, so there is no matrix. Filter such rows out."
