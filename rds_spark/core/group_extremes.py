"""The least or greatest value of each group, in Spark's order."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rds_spark.core.arrays import Longs
from rds_spark.core.buffers import contiguous, offsets_of, run_sums, validity


def extremes(column: pa.Array, offsets: Longs, *, greatest: bool) -> pa.Array:
    """Skip nulls, and give null for a run of nothing else. NaN is greater than every number."""
    if (valid := validity(column)) is not None:
        column, offsets = column.drop_null(), offsets_of(run_sums(valid, offsets))
    lengths = np.diff(offsets)
    filled, name = lengths > 0, "max" if greatest else "min"
    if not len(column):
        return pa.nulls(len(lengths), column.type)
    if pa.types.is_floating(column.type) or pa.types.is_integer(column.type):
        found = pa.array(
            (np.maximum if greatest else np.fmin).reduceat(column.to_numpy(), offsets[:-1][filled])
        )
    elif filled.sum() == 1:
        found = pa.repeat(pc.min_max(column)[name], 1)
    else:
        rows = pa.table({"group": np.repeat(np.arange(len(lengths)), lengths), "value": column})
        groups = rows.group_by("group", use_threads=False).aggregate([("value", name)])
        found = contiguous(groups.sort_by("group")[f"value_{name}"])
    return found.take(pa.array(np.cumsum(filled) - 1, mask=~filled))
