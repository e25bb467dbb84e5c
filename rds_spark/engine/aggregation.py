"""The rows and partial summaries that a task of a grouped fold holds, and how they are folded."""

from collections.abc import Iterator, Sequence
from typing import Protocol

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from pyspark.sql.types import StructField

from rds_spark.core.buffers import contiguous, frozen, offsets_of, rows_of
from rds_spark.core.grouping import group_codes
from rds_spark.core.sorting import order_by_code

ROWS, PARTIALS = 0, 1
_STEP_BYTES = 4 << 20  # what aggregators get and give in one call, unless a single group is larger


class Aggregator(Protocol):
    """Summarizes many groups in one call."""

    reads: Sequence[str]
    """The names of its inputs."""
    partial_type: pa.DataType
    partial_bytes: int
    """About what a full partial takes. Until a group's rows take more, they are themselves its partial."""
    least_bytes: int
    """What the result of even one row takes, if that is much."""

    def field(self, name: str) -> StructField:
        """Describe the result's column."""

    def fold(
        self,
        columns: Sequence[pa.Array],
        row_offsets: NDArray[np.int64],
        partials: pa.Array,
        partial_offsets: NDArray[np.int64],
        /,
        *,
        final: bool,
    ) -> pa.Array:
        """Return, from each group's run of rows and its run of partials, its partial or its final value."""


class AggregationBuffer:
    """Batches of two kinds, which both start with the `keys` columns that name a group."""

    def __init__(self, keys: int, aggregators: Sequence[Aggregator]) -> None:
        self.keys, self._aggregators = keys, aggregators
        self._batches: tuple[list[pa.RecordBatch], list[pa.RecordBatch]] = ([], [])
        self.bytes = [0, 0]
        self.worth_folding = sum(aggregator.partial_bytes for aggregator in aggregators)
        """The bytes of rows from which `compact` folds a group."""

    def add(self, kind: int, batch: pa.RecordBatch) -> None:
        if batch.num_rows:
            self._batches[kind].append(batch)
            self.bytes[kind] += batch.nbytes

    def take(self, kind: int) -> pa.RecordBatch | None:
        """Remove all batches of a kind, and return them as one."""
        batches, self.bytes[kind] = self._batches[kind], 0
        if not batches:
            return None
        table = pa.Table.from_batches(batches)
        batches.clear()
        return pa.RecordBatch.from_arrays(
            [contiguous(column) for column in table.columns], table.column_names
        )

    def compact(self) -> None:
        """Fold each group that has a partial, or rows enough to outweigh one. The others keep their rows."""
        for batch in self._fold(final=False):
            self.add(PARTIALS, batch)

    def finish(self) -> Iterator[pa.RecordBatch]:
        """Remove all groups, and yield their final values."""
        return self._fold(final=True)

    def _fold(self, *, final: bool) -> Iterator[pa.RecordBatch]:
        held = [self.take(ROWS), self.take(PARTIALS)]
        present = [batch for batch in held if batch is not None]
        if not present:
            return
        keys = [_joined([batch.column(at) for batch in present]) for at in range(self.keys)]
        codes, groups = group_codes(keys)
        rows, partials = held
        split = rows.num_rows if rows is not None else 0
        sides = _Side(rows, codes[:split], groups), _Side(partials, codes[split:], groups)
        is_due = final | (sides[ROWS].weights >= self.worth_folding) | (sides[PARTIALS].counts > 0)
        if rows is not None and not is_due.all():
            self.add(ROWS, rows.filter(pa.array(~is_due[codes[:split]])) if is_due.any() else rows)
        due = np.flatnonzero(is_due)
        if not len(due):
            return
        a_row_of = np.empty(groups, np.int64)
        a_row_of[codes] = np.arange(len(codes))
        least = sum(aggregator.least_bytes for aggregator in self._aggregators)
        steps = (
            np.cumsum((sides[ROWS].weights[due] + sides[PARTIALS].weights[due]).clip(least)) // _STEP_BYTES
        )
        for chosen in np.split(due, np.flatnonzero(np.diff(steps)) + 1):
            columns = [key.take(a_row_of[chosen]) for key in keys] + self._fold_step(*sides, chosen, final)
            yield pa.RecordBatch.from_arrays(columns, [str(at) for at in range(len(columns))])

    def _fold_step(
        self, rows: "_Side", partials: "_Side", groups: NDArray[np.intp], final: bool
    ) -> list[pa.Array]:
        (inputs, row_offsets), (earlier, offsets) = (
            rows.runs(groups, self.keys),
            partials.runs(groups, self.keys),
        )
        return [
            aggregator.fold(
                [inputs[name] for name in aggregator.reads] if inputs else [],
                row_offsets,
                earlier[str(at)] if earlier else pa.array([], aggregator.partial_type),
                offsets,
                final=final,
            )
            for at, aggregator in enumerate(self._aggregators, self.keys)
        ]


class _Side:
    """One kind's batch, seen by group."""

    def __init__(self, batch: pa.RecordBatch | None, codes: NDArray[np.int32], groups: int) -> None:
        self._batch, self._codes = batch, frozen(codes)
        self.counts = np.bincount(codes, minlength=groups)
        self.weights = self.counts * (batch.nbytes // len(codes) + 1 if batch is not None else 0)
        self._offsets = offsets_of(self.counts)
        self._order: NDArray[np.int32] | None = None

    def runs(self, groups: NDArray[np.intp], keys: int) -> tuple[dict[str, pa.Array], NDArray[np.int64]]:
        """Return the columns after the keys, with a run for each of `groups`, and the runs' offsets."""
        places, offsets = rows_of(self._offsets, groups)
        if self._batch is None:
            return {}, offsets
        if self._order is None:
            self._order = order_by_code(self._codes, self._offsets)
        rows = pa.array(self._order[places])
        return {
            name: self._batch.column(name).take(rows) for name in self._batch.schema.names[keys:]
        }, offsets


def _joined(arrays: list[pa.Array]) -> pa.Array:
    return arrays[0] if len(arrays) == 1 else pa.concat_arrays(arrays)
