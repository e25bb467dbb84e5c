"""Specs as native aggregates, whose results Python takes as partial summaries."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F
from pyspark.sql import types as T

from rds_spark import engine
from rds_spark.core.buffers import offsets_of, run_sums, validity
from rds_spark.core.sketches.column import sketch_from_bytes
from rds_spark.core.sketches.frequent_items import FrequentLayout
from rds_spark.core.sketches.hll import HllLayout
from rds_spark.sketches import specs
from rds_spark.sketches.aggregators import Columns, KeyAggregator, Offsets, SpecAggregator, interleave
from rds_spark.sketches.binding import refusing_sketches
from rds_spark.sketches.native import native_aggregate

_MOST_BYTES = 8 << 20  # one task merges the states of all partitions
_PLAIN_KEYS = {("long",), ("string",), ("binary",)}
_LIMB_BITS = 22
_MOST_SUMMED_DIGITS = 20  # of 38


@dataclass
class StateAggregator(SpecAggregator):
    """Reads native states, which `convert` turns into partials of `inner`. Nulls stand for no state."""

    inner: SpecAggregator
    convert: Callable[[pa.Array], pa.Array] | None

    def __post_init__(self) -> None:
        self.partial_type, self.max_bytes = self.inner.partial_type, self.inner.max_bytes

    def field(self, name: str) -> T.StructField:
        return self.inner.field(name)

    def fold(
        self, columns: Columns, rows: Offsets, partials: pa.Array, offsets: Offsets, *, final: bool
    ) -> pa.Array:
        for states in columns:
            if (valid := validity(states)) is not None:
                states, rows = states.drop_null(), offsets_of(run_sums(valid, rows))
            if len(states):
                converted = (self.convert(states) if self.convert else states).cast(self.partial_type)
                partials, offsets = interleave([converted], rows, partials, offsets)
        return self.inner.fold([], np.zeros_like(offsets), partials, offsets, final=final)

    def result(self) -> Any:
        value = super().result()
        return sketch_from_bytes(memoryview(value)) if isinstance(self.inner, KeyAggregator) else value


class NativeState(NamedTuple):
    column: Column
    finisher: StateAggregator


def native_state(
    df: DataFrame, spec: specs.Spec, names: tuple[str, ...], aggregator: SpecAggregator, name: str
) -> NativeState | None:
    """Return the aggregate of the spec over the columns `names`, if there is one, to be read as `name`."""
    columns, convert, state = list(map(F.col, names)), None, None
    if isinstance(spec, specs.CountSpec):
        state = F.count(*columns or [F.lit(1)])
    elif isinstance(spec, specs.SumSpec):
        state = _sum(columns[0], df.schema[names[0]].dataType)
    elif isinstance(spec, specs.ExtremeSpec):
        state = (F.max if isinstance(spec, specs.MaxSpec) else F.min)(*columns)
    elif isinstance(aggregator, KeyAggregator) and spec.weight is None:
        layout, key = aggregator.header.layout, engine.Key.of(df, names)
        columns = list(map(refusing_sketches, columns)) if key.type == ("binary",) else columns
        is_fast = key.hashes_natively and not key.struct  # Other keys would pass through Python first.
        if isinstance(layout, FrequentLayout | HllLayout):
            is_fast = is_fast and key.type in _PLAIN_KEYS
        if is_fast and layout.max_bytes <= _MOST_BYTES and (native := native_aggregate(layout, columns)):
            state, convert = native.state, partial(_finish, native.finish, aggregator.header.key_type)
    return None if state is None else NativeState(state, StateAggregator([name], aggregator, convert))


def _finish(finish: Any, key_type: Any, states: pa.Array) -> pa.Array:
    return finish(states, key_type)


def _sum(values: Column, kind: T.DataType) -> Column | None:
    """Return a sum that cannot overflow. Outside ANSI mode Spark's own wraps around, or gives null."""
    if isinstance(kind, T.DecimalType):
        return (
            F.sum(values.cast(f"decimal(38, {kind.scale})"))
            if kind.precision <= _MOST_SUMMED_DIGITS
            else None
        )
    if not isinstance(kind, T.IntegralType):
        return F.sum(values)
    low, middle, high = (F.shiftright(values.cast("long"), at * _LIMB_BITS) for at in range(3))
    limbs = high, middle.bitwiseAND(2**_LIMB_BITS - 1), low.bitwiseAND(2**_LIMB_BITS - 1)
    high, middle, low = (F.sum(limb).cast("decimal(20, 0)") for limb in limbs)
    return (high * 2**_LIMB_BITS + middle) * 2**_LIMB_BITS + low
