"""Sketches inside ``agg``: a native aggregate carries the state, and a Python function finishes each group.

Spark gives an aggregate written in Python no partial step, and admits none beside a native one, under a pivot
or twice in one subquery. So one serves only over a window, and for a Bloom filter too large to be carried.
"""

import itertools
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

import pyarrow as pa
from pyspark.sql import Column
from pyspark.sql import functions as F
from pyspark.sql.types import BinaryType

from rds_spark import engine
from rds_spark.core.buffers import Slices, one_run
from rds_spark.core.keys import Keys, KeyType
from rds_spark.core.sketches import native_states as states
from rds_spark.core.sketches.bloom import BloomLayout
from rds_spark.core.sketches.column import seal_column
from rds_spark.core.sketches.layout import Additions, Layout
from rds_spark.core.sketches.minhash import MinHashLayout
from rds_spark.core.sketches.theta_carrier import carrying_lg_k, minhash_cells, preimages
from rds_spark.sketches import lookups, specs
from rds_spark.sketches.expressions import as_column, key_columns, labelled
from rds_spark.sketches.key_expressions import (
    encoded,
    encoded_type,
    has_type,
    key_hash,
    projected,
    uncollated,
)
from rds_spark.sketches.native import NativeAggregate, has_datasketches, native_aggregate, top_k


def build(name: str, spec: specs.Spec) -> Column:
    """Return the aggregate that builds the sketch of each group's keys."""
    layout, key = specs.sized_layout(spec), key_columns(spec.columns)
    weight = None if spec.weight is None else as_column(spec.weight)
    if isinstance(layout, BloomLayout) and layout.capacity > states.MAX_TRACKED:
        arguments = [key_hash(key), *map(_sample, key)]
        grouped = engine.aggregate_column(name, partial(_streamed, layout), arguments, streams=True)
    else:
        native = (
            native_aggregate(layout, key, weight) or _carried(layout, key) or _collected(layout, key, weight)
        )
        grouped = _finished(name, native, key)

    def whole_frames() -> Column:
        arguments = [*map(uncollated, key), *([] if weight is None else [weight])]
        return engine.aggregate_column(name, partial(_build_frame, layout, len(key)), arguments)

    return _named(name, spec.columns, grouped, whole_frames)


def merge(name: str, col: engine.ColumnLike) -> Column:
    """Return the aggregate that unites each group's stored sketches: null if it has rows, but only nulls."""
    stored = as_column(col)
    cells = F.when((F.count(stored) > 0) | (F.count(F.lit(1)) == 0), F.collect_list(stored))
    grouped = engine.scalar_column(name, lookups.united, [cells], BinaryType(), plain=1)
    return _named(name, [col], grouped, lambda: engine.aggregate_column(name, _merge_frame, [stored]))


def _named(
    name: str, columns: Sequence[engine.ColumnLike], grouped: Column, whole_frames: Callable[[], Column]
) -> Column:
    """A function of an aggregate is no window function, so `over` takes an aggregate in Python instead."""
    column: Any = labelled(grouped, name, columns)
    column.over = lambda window: labelled(whole_frames().over(window), name, columns)
    return column


def _sample(column: Column) -> Column:
    """Return nulls that show Python the key's type. A binary key stays, since it might be a sketch."""
    return F.when(has_type(column, "binary"), column)


def _finished(name: str, native: NativeAggregate, key: Sequence[Column]) -> Column:
    finish, firsts = native.finish, [F.first(part, ignorenulls=True) for part in key]

    def on_batch(results: pa.Array, *samples: pa.Array) -> pa.Array:
        return finish(results, lookups.key_type_of(Keys.of(*samples))).cast(pa.binary())

    arguments = [native.state, *map(_sample, firsts)]
    finished = engine.scalar_column(name, on_batch, arguments, BinaryType(), plain=1)
    if native.is_sketch:  # only a binary key is left to be checked
        return F.when(has_type(firsts[0], "binary"), finished).otherwise(native.state)
    return finished


def _carried(layout: Layout, key: Sequence[Column]) -> NativeAggregate | None:
    """Spark builds neither our MinHash nor our Bloom filter, but its own sketches can hold their hashes."""
    if not has_datasketches():
        return None
    if isinstance(layout, BloomLayout):
        state = top_k(projected(key_hash(key)), key, states.MAX_TRACKED)
        return NativeAggregate(state, partial(_bloom_cells, layout))
    if isinstance(layout, MinHashLayout):
        keys = engine.scalar_column("preimage", partial(preimages, layout), [key_hash(key)], BinaryType())
        state = F.call_function("theta_sketch_agg", keys, F.lit(carrying_lg_k(layout)))
        return NativeAggregate(state, partial(minhash_cells, layout))
    return None


def _bloom_cells(layout: BloomLayout, results: pa.Array, key_type: KeyType) -> pa.Array:
    sketches, rows = results.flatten()
    return states.bloom_cells(layout, states.SparkTopK.read(sketches, ("long",)), rows.to_numpy(), key_type)


def _collected(layout: Layout, key: Sequence[Column], weight: Column | None) -> NativeAggregate:
    """Gather a group's encoded keys in an array, from which Python builds the sketch."""
    value = key_hash(key) if layout.encode is Keys.hashed else encoded(layout.encode, key)
    value_type, is_weighted = encoded_type(layout.encode), weight is not None
    if weight is not None:
        value = F.when(
            value.isNotNull() & weight.isNotNull(), F.struct(value.alias("key"), weight.alias("n"))
        )

    def finish(arrays: pa.Array, key_type: KeyType) -> pa.Array:
        values, offsets = lookups.runs_of(arrays)
        if not len(values):
            return states.built_cells(layout, pa.array([], value_type), None, offsets, key_type)
        keys, weights = (values.field("key"), values.field("n")) if is_weighted else (values, None)
        return states.built_cells(layout, keys.cast(value_type), weights, offsets, key_type)

    return NativeAggregate((F.collect_set if layout.IDEMPOTENT else F.collect_list)(value), finish)


def _streamed(layout: Layout, batches: Iterator[Sequence[pa.Array]]) -> bytes:
    """Build a sketch from batches of hashes, holding two at most."""
    hashes, *samples = first = next(batches)
    key_type = lookups.key_type_of(Keys.of(*samples))
    if (second := next(batches, None)) is None:  # a small group need not touch the whole table
        (cell,) = states.built_cells(layout, hashes.cast(pa.int64()), None, one_run(len(hashes)), key_type)
        return cell.as_py()
    sketch = layout.new()
    for hashes, *_ in itertools.chain([first, second], batches):
        sketch._add(Additions.of(hashes), key_type)
    sketch._finish()
    (cell,) = seal_column(sketch._header, Slices.single(sketch._payload()))
    del sketch  # at most two copies of the table at a time
    return cell.as_py()


def _build_frame(layout: Layout, width: int, batches: Iterator[Sequence[pa.Array]]) -> bytes:
    (arrays,) = batches
    return lookups.build_one(layout, Keys.of(*arrays[:width]), *arrays[width:])


def _merge_frame(batches: Iterator[Sequence[pa.Array]]) -> bytes | None:
    ((stored,),) = batches
    return lookups.merge_one(stored)
