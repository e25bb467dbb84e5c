"""Spark's own aggregates that can carry a sketch's state: each partition is reduced in the JVM."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeAlias

import pyarrow as pa
from pyspark.sql import Column
from pyspark.sql import functions as F

from rds_spark.core.buffers import long_array, validity
from rds_spark.core.keys import Keys, KeyType, canonical
from rds_spark.core.sketches import native_states as states
from rds_spark.core.sketches.column import adopt_cells
from rds_spark.core.sketches.count_min import CountMinLayout
from rds_spark.core.sketches.frequent_items import FrequentLayout
from rds_spark.core.sketches.hll import HllLayout
from rds_spark.core.sketches.interchange import InterchangeLayout
from rds_spark.core.sketches.kll import NEEDS_NUMBERS, KllLayout
from rds_spark.core.sketches.layout import Layout
from rds_spark.core.sketches.theta import ThetaLayout
from rds_spark.sketches.key_expressions import (
    INTEGERS,
    NUMBERS,
    TEXT,
    choose,
    encoded,
    has_type,
    if_number,
    key_hash,
    projected,
    refusal,
)

Finish: TypeAlias = Callable[[pa.Array, KeyType], pa.Array]

_MAX_COUNT_MIN_BYTES = 64 << 20  # a task holds a dense table for each of up to 128 groups
_ESCAPE = "\x00"


@dataclass(frozen=True)
class NativeAggregate:
    """An aggregate column, and the function from its results and the key's type to stored sketches."""

    state: Column
    finish: Finish
    is_sketch: bool = False
    """Whether the state is a valid stored sketch as it is."""


def native_aggregate(
    layout: Layout, key: Sequence[Column], weight: Column | None = None
) -> NativeAggregate | None:
    """Return the aggregate that builds this sketch, or None if this Spark has none for these options.

    Keys of most types stay in the JVM. The others, such as decimals, pass through a Python function first.
    """
    build = _BUILDERS.get(type(layout))
    return build(layout, key) if build and weight is None else None


def has_datasketches() -> bool:
    """Theta, KLL and ``approx_top_k_accumulate`` all came with Spark 4.1."""
    return hasattr(F, "theta_sketch_agg")


def top_k(item: Column, key: Sequence[Column], tracked: int) -> Column:
    """Return a struct of DataSketches' frequent-items sketch, and the number of keys that it was given."""
    sketch = F.call_function("approx_top_k_accumulate", item, F.lit(tracked))["sketch"]
    return F.struct(sketch.alias("sketch"), F.count(key[0] if len(key) == 1 else F.lit(1)).alias("keys"))


def _count_min(layout: CountMinLayout, key: Sequence[Column]) -> NativeAggregate | None:
    if layout.max_bytes > _MAX_COUNT_MIN_BYTES:
        return None
    state = F.count_min_sketch(projected(key_hash(key)), *map(F.lit, states.count_min_arguments(layout)))
    return NativeAggregate(state, partial(states.count_min_cells, layout))


def _frequent_items(layout: FrequentLayout, key: Sequence[Column]) -> NativeAggregate | None:
    """Spark counts integers as longs, and every other key as a string that spells its canonical bytes."""
    tracked = states.items_to_track(layout)
    if not has_datasketches() or tracked > states.MAX_TRACKED:
        return None
    item = encoded(layout.encode, key)
    if len(key) == 1:
        item = choose(has_type(key[0], f"{TEXT}|binary"), key[0], item)
    text = item.cast("string")
    is_plain = F.is_valid_utf8(text) & ~text.startswith(_ESCAPE)
    item = F.when(is_plain, text).otherwise(F.concat(F.lit(_ESCAPE), F.hex(item)))
    if len(key) == 1:
        item = choose(has_type(key[0], INTEGERS), if_number(key[0]).cast("long"), item)

    def finish(results: pa.Array, key_type: KeyType) -> pa.Array:
        sketches, rows = results.flatten()
        top = states.SparkTopK.read(sketches, key_type, _unescape)
        return states.frequent_cells(layout, top, rows.to_numpy(), key_type)

    return NativeAggregate(top_k(projected(item), key, tracked), finish)


def _unescape(item: bytes) -> bytes:
    return bytes.fromhex(item[1:].decode()) if item.startswith(_ESCAPE.encode()) else item


def _theta(layout: ThetaLayout, key: Sequence[Column]) -> NativeAggregate | None:
    """Spark's cell does not state its lg_k, so it serves as it is only for the default."""
    if not has_datasketches():
        return None
    state = F.call_function("theta_sketch_agg", _datasketches_key(key, "|float|double"), F.lit(layout.lg_k))
    return _adopted(layout, state, is_sketch=not layout.is_stated)


def _hll(layout: HllLayout, key: Sequence[Column]) -> NativeAggregate:
    return _adopted(layout, F.hll_sketch_agg(_datasketches_key(key), layout.lg_k))


def _quantiles(layout: KllLayout, key: Sequence[Column]) -> NativeAggregate | None:
    if not has_datasketches():
        return None
    is_number = has_type(key[0], f"{NUMBERS}|void") if len(key) == 1 else F.lit(False)
    refused = refusal(f"These values are no numbers, but {NEEDS_NUMBERS}.")
    value = F.when(is_number, if_number(key[0]).cast("double")).otherwise(refused)
    state = F.call_function("kll_sketch_agg_double", value, F.lit(layout.k))
    return _adopted(layout, F.overlay(state, F.lit(b"\x01"), 8))  # byte 7 says that the items are doubles


def _adopted(layout: InterchangeLayout, state: Column, *, is_sketch: bool = True) -> NativeAggregate:
    return NativeAggregate(state, lambda cells, _: adopt_cells(layout, cells), is_sketch)


def _datasketches_key(key: Sequence[Column], more_types: str = "") -> Column:
    """Return the key if Spark's aggregate takes its type, and else the long that stands for it."""
    if len(key) > 1:
        return projected(key_hash(key))
    return choose(has_type(key[0], f"int|bigint|binary|{TEXT}{more_types}"), key[0], encoded(_as_long, key))


def _as_long(keys: Keys) -> pa.Array:
    """DataSketches hashes a double as the long of its bits. A type that it lacks enters as our hash."""
    if keys.type not in (("long",), ("double",)):
        return keys.hashed()
    words: Any = canonical(keys.columns[0])
    return long_array(words, validity(keys.columns[0]))


_BUILDERS: dict[type, Callable[..., NativeAggregate | None]] = {
    CountMinLayout: _count_min,
    FrequentLayout: _frequent_items,
    ThetaLayout: _theta,
    HllLayout: _hll,
    KllLayout: _quantiles,
}
