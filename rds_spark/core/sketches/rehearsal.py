"""Building sketches of a few keys, which compiles the kernels that a job will need, in that order."""

import pickle

import numpy as np
import pyarrow as pa

from rds_spark.core.buffers import one_run
from rds_spark.core.codes import grouped
from rds_spark.core.envelope import Kind
from rds_spark.core.grouping import group_hashes
from rds_spark.core.keys import Keys, hash_keys
from rds_spark.core.sketches import sketch_class
from rds_spark.core.sketches.column import build_groups
from rds_spark.core.sketches.layout import Additions, Header

_KEYS = 10_000


def rehearse(kinds: list[int], by_group: bool) -> None:
    numbers = pa.array(np.arange(_KEYS))
    keys = Keys.of(numbers)
    if by_group:
        group_hashes([numbers])
        grouped(np.zeros(1, np.int32), 1)
    for kind in map(Kind, kinds):
        sketch = sketch_class(kind)(*[_KEYS] * (kind == Kind.BLOOM))
        header, additions = Header(sketch.layout, keys.type), Additions.of(sketch.layout.encode(keys))
        if by_group:
            partial = build_groups(header, additions, pa.array([], "large_binary"), one_run(0), final=False)
            build_groups(header, Additions.none(1), partial, one_run(1), final=True)
        else:
            sketch._add(additions, keys.type)
            sketch.merge(pickle.loads(pickle.dumps(sketch)))
    hash_keys(numbers.cast("string"))
