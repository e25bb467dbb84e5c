"""From a batch of features, label and weight to a block of usable rows."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa

from rds_spark.core.arrays import Floats, Mask, Words
from rds_spark.core.blocks import Block, Matrix, is_sparse, numbers
from rds_spark.core.buffers import frozen, validity
from rds_spark.core.features.decoding import first_length, wrong_length
from rds_spark.core.features.encoding import UNMEASURED, Encoding, MissingCounts, both
from rds_spark.core.hashing import chain
from rds_spark.errors import DataError


@dataclass(frozen=True)
class BlockReader:
    """Reads batches that hold the features, then the partner's, then "label" and "weight" if named."""

    encoding: Encoding
    label: str | None = None
    weight: str | None = None
    partner: Encoding | None = None

    def with_length(self, length: int) -> "BlockReader":
        return replace(self, encoding=replace(self.encoding, length=length))

    def without_zero_weights(self, batch: pa.RecordBatch) -> pa.RecordBatch:
        """Leave out the rows of weight zero, whatever else they hold or lack."""
        counts = numbers(batch.column("weight")) != 0 if self.weight else None
        return batch if counts is None or counts.all() else batch.filter(pa.array(counts))

    def read(self, batch: pa.RecordBatch, gaps: MissingCounts) -> tuple[Block, int]:
        """Return the usable rows of a batch `without_zero_weights`, and how many rows lacked a value."""
        x, usable = self.encoding.encode(batch.columns, gaps)
        partner = None
        if self.partner is not None and self.partner.columns == self.encoding.columns:
            partner = x
        elif self.partner is not None:
            of_partner = MissingCounts()
            partner, complete = self.partner.encode(batch.columns[len(self.encoding.columns) :], of_partner)
            usable = both(usable, complete)
            gaps.merge(of_partner.without(self.encoding.columns))
        complete, weights = self.targets(batch, gaps)
        usable = both(usable, complete)
        incomplete = 0 if usable is None else int((~usable).sum())
        label = batch.column("label") if self.label else None
        if usable is not None:
            x, weights = x[usable], None if weights is None else weights[usable]
            label = None if label is None else label.filter(pa.array(usable))
            partner = None if partner is None else partner[usable]
        return Block(x, label, weights, partner), incomplete

    def targets(self, batch: pa.RecordBatch, gaps: MissingCounts) -> tuple[Mask | None, Floats | None]:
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


class BlockFeeder:
    """Feeds a summary of blocks from batches, and counts what it had to leave out."""

    def __init__(self, reader: BlockReader, summary: Any, strict: bool, fingerprinted: bool = False) -> None:
        self.summary, self.gaps, self.rows, self.dropped = summary, MissingCounts(), 0, 0
        self._reader: BlockReader | None = reader
        self._strict = strict
        self._name = reader.encoding.columns[0]
        self.fingerprint = 0 if fingerprinted else None
        self.length: int | None = None  # as found, if the reader came without one

    def update(self, batch: pa.RecordBatch) -> None:
        reader = self._reader
        assert reader is not None
        if not len(batch := reader.without_zero_weights(batch)):
            return
        if reader.encoding.length == UNMEASURED:
            self.length = self.length or first_length(batch.column(0))
            if self.length == 0:
                raise DataError(empty_row(self._name))
            reader = reader.with_length(self.length or 1)  # Any length suits rows that are all null.
        block, incomplete = reader.read(batch, self.gaps)
        self.rows += len(block)
        self.dropped += incomplete
        if self.fingerprint is not None:
            self.fingerprint = (self.fingerprint + _fingerprint(block)) % 2**64
        if len(block) and not (self._strict and self.dropped):  # A doomed pass only counts.
            self.summary.update(block)

    def merge(self, other: "BlockFeeder") -> "BlockFeeder":
        self.length = self.length or other.length
        if self.length and other.length not in (None, self.length):
            raise DataError(wrong_length(self._name, f"{other.length:,}", self.length))
        self.rows += other.rows
        self.dropped += other.dropped
        self.gaps.merge(other.gaps)
        if self.fingerprint is not None and other.fingerprint is not None:
            self.fingerprint = (self.fingerprint + other.fingerprint) % 2**64
        if not (self._strict and self.dropped):
            self.summary = self.summary.merge(other.summary)
        return self

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_reader": None}


def empty_row(name: str) -> str:
    return f"Column {name!r} has a row of length 0, so there is no matrix. Filter such rows out."


def _fingerprint(block: Block) -> int:
    """Return a sum of hashes of the rows, so it depends on neither their order nor their blocks."""
    hashes = np.zeros(len(block), np.uint64)
    for part in (block.x, block.partner, None if block.label is None else block.y, block.weights):
        if part is not None:
            chain(hashes, frozen(part.view(np.uint64) if part.ndim == 1 else _row_words(part)))
    return int(hashes.sum())


def _row_words(x: Matrix) -> Words:
    odd = 2 * np.arange(x.shape[1], dtype=np.uint64) + np.uint64(1)
    if not is_sparse(x):
        return np.einsum("ij,j->i", x.view(np.uint64), odd)
    running = np.zeros(x.nnz + 1, np.uint64)
    np.cumsum(x.data.view(np.uint64) * odd[x.indices], out=running[1:])
    return np.diff(running[x.indptr])
