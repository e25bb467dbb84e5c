"""The levels of all effects in one space of ids: a level's hash, with its effect in the two lowest bits."""

from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rds_spark.core.arrays import Longs
from rds_spark.core.keys import hash_keys

MAX_EFFECTS = 3


def level_hashes(column: pa.Array) -> pa.Array:
    """Return the hash of each value. A NaN is missing, as it is in a feature."""
    return hash_keys(
        pc.if_else(pc.is_nan(column), None, column) if pa.types.is_floating(column.type) else column
    )


def level_ids(hashes: Longs, effects: Any) -> Longs:
    return (hashes & ~np.int64(3)) | effects


def effect_of(ids: Longs) -> Longs:
    return ids & 3
