"""From a batch of features, label and weight to a block of usable rows."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from rds_spark.core.buffers import validity
from rds_spark.core.matrix.blocks import Block, Floats, Mask
from rds_spark.core.matrix.decoding import numbers
from rds_spark.core.matrix.encoding import Encoding, Gaps, both
from rds_spark.errors import DataError


@dataclass(frozen=True)
class Reader:
    """Reads batches that hold the features, then the partner's, then "label" and "weight" if named."""

    encoding: Encoding
    label: str | None = None
    weight: str | None = None
    partner: Encoding | None = None

    def read(self, batch: pa.RecordBatch, gaps: Gaps) -> tuple[Block, Mask | None, int]:
        """Return the usable rows, their mask (None for all), and how many rows lacked a value."""
        x, usable = self.encoding.encode(batch.columns, gaps)
        partner = None
        if self.partner is not None and self.partner.columns == self.encoding.columns:
            partner = x
        elif self.partner is not None:
            of_partner = Gaps()
            partner, complete = self.partner.encode(batch.columns[len(self.encoding.columns) :], of_partner)
            usable = both(usable, complete)
            gaps.merge(of_partner.without(self.encoding.columns))
        complete, weights = self.targets(batch, gaps)
        usable = both(usable, complete)
        incomplete = 0 if usable is None else int((~usable).sum())
        usable = both(usable, None if weights is None else weights > 0)
        label = batch.column("label") if self.label else None
        if usable is not None:
            x, weights = x[usable], None if weights is None else weights[usable]
            label = None if label is None else label.filter(pa.array(usable))
            partner = None if partner is None else partner[usable]
        return Block(x, label, weights, partner), usable, incomplete

    def targets(self, batch: pa.RecordBatch, gaps: Gaps) -> tuple[Mask | None, Floats | None]:
        """Return which rows have their label and weight, and the weights."""
        complete = None
        for key, name in (("label", self.label), ("weight", self.weight)):
            if name is not None:
                array = batch.column(key)
                present = np.isfinite(numbers(array)) if pa.types.is_floating(array.type) else validity(array)
                if present is not None and not present.all():
                    gaps.note(name, array, int((~present).sum()))
                    complete = both(complete, present)
        weights = numbers(batch.column("weight")) if self.weight else None
        if weights is not None and (weights < 0).any():
            raise DataError(
                f"Column {self.weight!r} has a negative weight, {weights[weights < 0][0]:g}. "
                "Weights must be zero or more."
            )
        return complete, weights


class Reading:
    """Feeds a summary of blocks from batches, and counts what it had to leave out."""

    def __init__(self, reader: Reader, summary: Any, strict: bool) -> None:
        self.summary, self.gaps, self.rows, self.dropped = summary, Gaps(), 0, 0
        self._reader: Reader | None = reader
        self._strict = strict

    def update(self, batch: pa.RecordBatch) -> None:
        assert self._reader is not None
        block, _, incomplete = self._reader.read(batch, self.gaps)
        self.rows += len(block)
        self.dropped += incomplete
        if len(block) and not (self._strict and self.dropped):  # A doomed pass only counts.
            self.summary.update(block)

    def merge(self, other: "Reading") -> "Reading":
        self.rows += other.rows
        self.dropped += other.dropped
        self.gaps.merge(other.gaps)
        if not (self._strict and self.dropped):
            self.summary = self.summary.merge(other.summary)
        return self

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_reader": None}
