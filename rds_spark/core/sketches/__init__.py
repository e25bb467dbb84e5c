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
    Kind.THETA: f"{__name__}.theta:Theta",
    Kind.HLL: f"{__name__}.hll:HyperLogLog",
    Kind.KLL: f"{__name__}.kll:Quantiles",
    Kind.REGRESSION: "rds_spark.models.regression_summary:RegressionSummary",  # Its fit is a model.
}
FAMILIES = {3: Kind.THETA, 7: Kind.HLL, 15: Kind.KLL}
"""Apache DataSketches' number for each kind that is stored in its format."""
FAMILY_BYTE = 2


def is_interchange(data: bytes | memoryview) -> bool:
    """Say whether the bytes start as a cell of DataSketches, and not as our envelope."""
    return len(data) > FAMILY_BYTE and data[FAMILY_BYTE] in FAMILIES


@functools.cache
def sketch_class(kind: Kind) -> Any:
    if kind not in SKETCHES:
        raise FormatError(f"The bytes hold a model ({kind.name.lower()}), not a sketch.")
    return pkgutil.resolve_name(SKETCHES[kind])
