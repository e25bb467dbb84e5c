"""The aggregator of each kind of spec: by group into a column, or over a whole table into an object."""

import dataclasses
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
import pyarrow as pa
from pyspark.sql import types as T

from rds_spark.core.arrays import Longs
from rds_spark.core.buffers import offsets_of, one_run, run_sums, validity
from rds_spark.core.group_extremes import extremes
from rds_spark.core.group_sums import sum_groups
from rds_spark.core.sketches.column import NOTHING, build_groups, merge_groups, sketch_from_bytes
from rds_spark.core.sketches.layout import Additions, Header
from rds_spark.engine import arrow_type
from rds_spark.errors import DataError, LimitError

Offsets: TypeAlias = Longs
Columns: TypeAlias = Sequence[pa.Array]
HEADER_KEY = "rds_spark.header"  # in a column's metadata, which Parquet and Delta keep
_LARGE_SKETCH_BYTES = 64 << 10


@dataclass
class SpecAggregator(ABC):
    """An `engine.Aggregator` of groups. A fresh copy is also the `Summary` of a whole table, in `state`."""

    reads: Sequence[str]
    state: Any = dataclasses.field(default=None, init=False)

    partial_type = pa.large_binary()
    partial_bytes = 16
    least_bytes = 0
    max_bytes = 16

    @abstractmethod
    def field(self, name: str) -> T.StructField: ...

    @abstractmethod
    def fold(
        self, columns: Columns, rows: Offsets, partials: pa.Array, offsets: Offsets, *, final: bool
    ) -> pa.Array: ...

    def update(self, batch: pa.RecordBatch) -> None:
        self._update([batch.column(name) for name in self.reads])

    def merge(self, other: "SpecAggregator") -> "SpecAggregator":
        self._merge_in(other.state)
        return self

    def result(self) -> Any:
        return self._fold_one([], self.state, final=True)[0].as_py()

    def _update(self, columns: Columns) -> None:
        self.state = self._fold_one(columns, self.state)

    def _merge_in(self, state: Any) -> None:
        self.state = self._fold_one([], self.state, state)

    def _fold_one(self, columns: Columns, *states: pa.Array | None, final: bool = False) -> pa.Array:
        partials = pa.concat_arrays([pa.array([], self.partial_type), *filter(None, states)])
        rows = one_run(len(columns[0]) if columns else 0)
        return self.fold(columns, rows, partials, one_run(len(partials)), final=final)


@dataclass
class SketchAggregator(SpecAggregator):
    """Its `state` is a sketch object, updated in place. `header` is that of its results, if known."""

    header: Header | None

    def __post_init__(self) -> None:
        if self.header:
            self.max_bytes = self.header.layout.max_bytes

    def field(self, name: str) -> T.StructField:
        metadata = {HEADER_KEY: self.header.to_bytes().hex()} if self.header else None
        return T.StructField(name, T.BinaryType(), metadata=metadata)

    def result(self) -> Any:
        sketch = self.header.layout.new() if self.state is None and self.header else self.state
        sketch._finish()
        return sketch

    def _merge_in(self, state: Any) -> None:
        if self.state is None:
            self.state = state
        elif state is not None:
            self.state._merge_in(state)


@dataclass
class KeyAggregator(SketchAggregator):
    """Reads encoded keys, and perhaps their weights."""

    header: Header

    def __post_init__(self) -> None:
        self.max_bytes, self.partial_bytes = self.header.layout.max_bytes, self.header.layout.typical_bytes

    def fold(
        self, columns: Columns, rows: Offsets, partials: pa.Array, offsets: Offsets, *, final: bool
    ) -> pa.Array:
        additions = Additions.of(*columns, offsets=rows) if columns else Additions.none(len(rows) - 1)
        return build_groups(self.header, additions, partials, offsets, final=final)

    def _update(self, columns: Columns) -> None:
        self.state = self.state or self.header.layout.new()
        self.state._add(Additions.of(*columns), self.header.key_type)


@dataclass
class MergeAggregator(SketchAggregator):
    """Reads stored sketches. Its `header` is only a hint."""

    label: str

    partial_bytes = 0

    def fold(
        self, columns: Columns, rows: Offsets, partials: pa.Array, offsets: Offsets, *, final: bool
    ) -> pa.Array:
        stored = [column.cast(pa.large_binary()) for column in columns]
        return merge_groups(*interleave(stored, rows, partials, offsets), final=final)

    def result(self) -> Any:
        if self.state is None and self.header is None:
            raise DataError(f"Column {self.label!r} holds no sketch, so the kind of their union is unknown.")
        return super().result()

    def _update(self, columns: Columns) -> None:
        (stored,) = columns
        if stored.nbytes < _LARGE_SKETCH_BYTES * len(stored):
            stored = merge_groups(stored, one_run(len(stored)), final=False)
        for cell in stored.drop_null():
            if (data := memoryview(cell.as_buffer()).cast("B")) != NOTHING:
                self._merge_in(sketch_from_bytes(data))


@dataclass
class CountAggregator(SpecAggregator):
    """Counts the rows in which its input is not null."""

    partial_type = pa.int64()

    def field(self, name: str) -> T.StructField:
        return T.StructField(name, T.LongType())

    def fold(
        self, columns: Columns, rows: Offsets, partials: pa.Array, offsets: Offsets, *, final: bool
    ) -> pa.Array:
        valid = validity(columns[0]) if columns else None
        counts = np.diff(rows) if valid is None else run_sums(valid, rows)
        return pa.array(counts + run_sums(partials.to_numpy(), offsets))


@dataclass
class SumAggregator(SpecAggregator):
    label: str
    result_type: T.DataType

    def __post_init__(self) -> None:
        exact = pa.decimal128(38, getattr(self.result_type, "scale", 0))
        self.partial_type = pa.float64() if isinstance(self.result_type, T.DoubleType) else exact

    def field(self, name: str) -> T.StructField:
        return T.StructField(name, self.result_type)

    def fold(
        self, columns: Columns, rows: Offsets, partials: pa.Array, offsets: Offsets, *, final: bool
    ) -> pa.Array:
        sums = sum_groups(*interleave([x.cast(self.partial_type) for x in columns], rows, partials, offsets))
        try:
            if final:
                sums = sums.cast(arrow_type(self.result_type))
                sums.validate(full=True)
        except pa.ArrowInvalid:
            raise LimitError(
                f"A sum of {self.label!r} overflows {self.result_type.simpleString()}. Cast it wider."
            ) from None
        return sums


@dataclass
class ExtremeAggregator(SpecAggregator):
    result_type: T.DataType
    greatest: bool

    def __post_init__(self) -> None:
        self.partial_type = arrow_type(self.result_type)

    def field(self, name: str) -> T.StructField:
        return T.StructField(name, self.result_type)

    def fold(
        self, columns: Columns, rows: Offsets, partials: pa.Array, offsets: Offsets, *, final: bool
    ) -> pa.Array:
        found = [extremes(x.cast(self.partial_type), rows, greatest=self.greatest) for x in columns]
        return extremes(*interleave(found, np.arange(len(rows)), partials, offsets), greatest=self.greatest)


def interleave(
    columns: Columns, rows: Offsets, partials: pa.Array, offsets: Offsets
) -> tuple[pa.Array, Offsets]:
    """Join each group's run of rows to its run of partials, which have the same type."""
    if not columns or not len(partials):
        return (columns[0], rows) if columns else (partials, offsets)
    groups = np.concatenate([np.repeat(np.arange(len(rows) - 1), np.diff(runs)) for runs in (rows, offsets)])
    both = pa.concat_arrays([columns[0], partials]).take(np.argsort(groups, kind="stable"))
    return both, offsets_of(np.diff(rows + offsets))
