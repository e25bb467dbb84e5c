"""Count-Min without Python workers: over the keys' hashes, Spark's own aggregate builds the same table."""

import struct
from collections.abc import Sequence

import numpy as np
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from rds_spark.core.sketches.base import restore
from rds_spark.core.sketches.count_min import CountMinLayout, CountMinSketch
from rds_spark.core.sketches.count_min_kernels import multipliers
from rds_spark.core.sketches.layout import Header
from rds_spark.engine import Key
from rds_spark.sketches.specs import KeySpec, Spec

_MAX_BYTES = 8 << 20  # one task merges the tables of all partitions
_SPARK_HEADER = struct.Struct(">iqii")  # version, total, depth, width


def native_count_mins(df: DataFrame, specs: Sequence[Spec]) -> list[CountMinSketch]:
    """Return the sketches, or none unless Spark can build every one of them."""
    wanted = []
    for spec in specs:
        if not isinstance(spec, KeySpec) or not isinstance(spec.layout, CountMinLayout):
            return []
        key = Key.of(df, spec.columns)
        if spec.weight is not None or not key.hashes_natively or spec.layout.max_bytes > _MAX_BYTES:
            return []
        wanted.append((key, spec.layout))
    hashes = df.select(*(key.native_hash().alias(f"h{at}") for at, (key, _) in enumerate(wanted)))
    (tables,) = hashes.agg(*(_aggregate(f"h{at}", layout) for at, (_, layout) in enumerate(wanted))).collect()
    sketches = [_from_spark(table, key, layout) for table, (key, layout) in zip(tables, wanted, strict=True)]
    return [sketch for sketch in sketches if sketch is not None] if all(sketches) else []


def _aggregate(name: str, layout: CountMinLayout) -> Column:
    # Spark rounds 2 / eps up to the width, and -log2(1 - confidence) up to the depth.
    eps, confidence = 2 / (layout.width - 0.5), 1 - 2 ** (0.5 - layout.depth)
    seed = layout.seed - 2**32 * (layout.seed >= 2**31)
    return F.expr(f"count_min_sketch({name}, {eps!r}D, {confidence!r}D, cast({seed} as int))")


def _from_spark(stored: bytes, key: Key, layout: CountMinLayout) -> CountMinSketch | None:
    """Convert Spark's bytes, unless some release of it lays out or seeds its table otherwise."""
    version, total, depth, width = _SPARK_HEADER.unpack_from(stored)
    words = np.frombuffer(stored, ">u8", offset=_SPARK_HEADER.size).astype("<u8")
    is_ours = (version, depth, width) == (1, layout.depth, layout.width)
    if not is_ours or not np.array_equal(words[:depth], multipliers(layout.seed, depth)):
        return None
    dense = np.concatenate([np.array([8], np.uint8), words[depth:].view(np.uint8)])
    return restore(Header(layout, key.type), dense if total else dense[:0])
