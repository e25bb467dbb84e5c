"""How each spec is folded: over a whole table into an object, or by group into a column."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
import pyarrow as pa
from pyspark.sql import types as T

from rds_spark.core.arrays import Longs
from rds_spark.core.buffers import offsets_of, run_sums, validity
from rds_spark.core.group_sums import sum_groups
from rds_spark.core.sketches.cell_table import CellLayout
from rds_spark.core.sketches.column import build_groups, merge_groups, sketch_from_bytes
from rds_spark.core.sketches.layout import Additions, Header
from rds_spark.engine import arrow_type
from rds_spark.errors import DataError, LimitError

Offsets: TypeAlias = Longs
Columns: TypeAlias = Sequence[pa.Array]
HEADER_KEY = "rds_spark.header"  # in a column's metadata, which Parquet and Delta keep
_LARGE_SKETCH_BYTES = 64 << 10


@dataclass
class SpecAggregator(ABC):
    """An `engine.Aggregator` that can also fold a whole table: `start`, `update`, `merge`, `result`."""

    reads: Sequence[str]

    partial_type = pa.large_binary()
    partial_bytes = 16
    max_bytes = 16

    @abstractmethod
    def field(self, name: str) -> T.StructField: ...

    @abstractmethod
    def fold(
        self, columns: Columns, rows: Offsets, partials: pa.Array, offsets: Offsets, *, final: bool
    ) -> pa.Array: ...

    def start(self) -> Any:
        return pa.array([], self.partial_type)

    def update(self, state: Any, columns: Columns) -> Any:
        return self.fold(columns, _one_run(len(columns[0])), state, _one_run(len(state)), final=False)

    def merge(self, left: Any, right: Any) -> Any:
        return self._fold_partials(pa.concat_arrays([left, right]), final=False)

    def result(self, state: Any) -> Any:
        return self._fold_partials(state, final=True)[0].as_py()

    def _fold_partials(self, partials: pa.Array, *, final: bool) -> pa.Array:
        return self.fold([], _one_run(0), partials, _one_run(len(partials)), final=final)


@dataclass
class KeyAggregator(SpecAggregator):
    """Reads encoded keys, and perhaps their weights."""

    header: Header

    def __post_init__(self) -> None:
        layout = self.header.layout
        self.max_bytes = layout.max_bytes
        is_counters = isinstance(layout, CellLayout) and layout.ADDS  # which are stored in a byte or two each
        self.partial_bytes = layout.max_bytes // (4 if is_counters else 1)

    def field(self, name: str) -> T.StructField:
        return _sketch_field(name, self.header)

    def fold(
        self, columns: Columns, rows: Offsets, partials: pa.Array, offsets: Offsets, *, final: bool
    ) -> pa.Array:
        additions = Additions.of(*columns, offsets=rows) if columns else Additions.none(len(rows) - 1)
        return build_groups(self.header, additions, partials, offsets, final=final)

    def start(self) -> Any:
        return self.header.layout.new()

    def update(self, state: Any, columns: Columns) -> Any:
        state._add(Additions.of(*columns), self.header.key_type)
        return state

    def merge(self, left: Any, right: Any) -> Any:
        left._merge_in(right)
        return left

    def result(self, state: Any) -> Any:
        state._finish()
        return state


@dataclass
class MergeAggregator(SpecAggregator):
    """Reads stored sketches. `expected` is what they probably are, if that is known."""

    label: str
    expected: Header | None

    partial_bytes = 0

    def __post_init__(self) -> None:
        self.max_bytes = self.expected.layout.max_bytes if self.expected else self.max_bytes

    def field(self, name: str) -> T.StructField:
        return _sketch_field(name, self.expected)

    def fold(
        self, columns: Columns, rows: Offsets, partials: pa.Array, offsets: Offsets, *, final: bool
    ) -> pa.Array:
        stored = [column.cast(pa.large_binary()) for column in columns]
        return merge_groups(*_interleave(stored, rows, partials, offsets), final=final)

    def start(self) -> Any:
        return None

    def update(self, state: Any, columns: Columns) -> Any:
        (stored,) = columns
        if stored.nbytes < _LARGE_SKETCH_BYTES * len(stored):
            stored = merge_groups(stored, _one_run(len(stored)), final=False)
        for cell in stored.drop_null():
            state = self.merge(state, sketch_from_bytes(memoryview(cell.as_buffer())))
        return state

    def merge(self, left: Any, right: Any) -> Any:
        if left is None or right is None:
            return right if left is None else left
        left._merge_in(right)
        return left

    def result(self, state: Any) -> Any:
        if state is not None:
            state._finish()
            return state
        if self.expected is None:
            raise DataError(f"Column {self.label!r} holds no sketch, so the kind of their union is unknown.")
        return self.expected.layout.new()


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
        is_exact = not isinstance(self.result_type, T.DoubleType)
        self.partial_type = (
            pa.decimal128(38, getattr(self.result_type, "scale", 0)) if is_exact else pa.float64()
        )

    def field(self, name: str) -> T.StructField:
        return T.StructField(name, self.result_type)

    def fold(
        self, columns: Columns, rows: Offsets, partials: pa.Array, offsets: Offsets, *, final: bool
    ) -> pa.Array:
        sums = sum_groups(*_interleave([x.cast(self.partial_type) for x in columns], rows, partials, offsets))
        try:
            if final:
                sums = sums.cast(arrow_type(self.result_type))
                sums.validate(full=True)
        except pa.ArrowInvalid:
            raise LimitError(
                f"A sum of {self.label!r} overflows {self.result_type.simpleString()}. Cast it wider."
            ) from None
        return sums


def _one_run(length: int) -> Offsets:
    return offsets_of(np.array([length]))


def _sketch_field(name: str, header: Header | None) -> T.StructField:
    return T.StructField(
        name, T.BinaryType(), metadata={HEADER_KEY: header.to_bytes().hex()} if header else None
    )


def _interleave(
    columns: Columns, rows: Offsets, partials: pa.Array, offsets: Offsets
) -> tuple[pa.Array, Offsets]:
    """Return one run for each group out of two, when rows and partials are of one type."""
    if not columns or not len(partials):
        return (columns[0], rows) if columns else (partials, offsets)
    groups = np.concatenate([np.repeat(np.arange(len(rows) - 1), np.diff(runs)) for runs in (rows, offsets)])
    both = pa.concat_arrays([columns[0], partials]).take(np.argsort(groups, kind="stable"))
    return both, offsets_of(np.diff(rows + offsets))
