"""Mergeable sketches, one at a time or a whole column at once.

A new sketch is one module here, with a `Layout` (its parameters, its input, and its mathematics on stored
payloads) and a `Sketch` (the object that users hold), and a line in `SKETCHES` under a new `Kind`. Storage,
folds, merges and incremental tables then work for it. Its spec goes in `rds_spark.sketches.specs`.
"""

import functools
import pkgutil
from typing import Any

from rds_spark.core.envelope import Kind
from rds_spark.errors import FormatError

# By name, so that reading one kind of sketch imports no other.
SKETCHES = {
    Kind.BLOOM: f"{__name__}.bloom:BloomFilter",
    Kind.COUNT_MIN: f"{__name__}.count_min:CountMinSketch",
    Kind.MINHASH: f"{__name__}.minhash:MinHash",
    Kind.FREQUENT_ITEMS: f"{__name__}.frequent_items:FrequentItems",
}


@functools.cache
def sketch_class(kind: Kind) -> Any:
    if kind not in SKETCHES:
        raise FormatError(f"The bytes hold a model ({kind.name.lower()}), not a sketch.")
    return pkgutil.resolve_name(SKETCHES[kind])
