import datasketches
import numpy as np
import pyarrow as pa
import pytest

import rds_spark as rds
from rds_spark.core.keys import Keys, hash_keys
from rds_spark.core.sketches import native_states as states
from rds_spark.core.sketches.murmur import theta_hashes
from rds_spark.core.sketches.theta_carrier import preimages


def test_preimages_hash_to_the_ranks_of_a_minhash():
    keys, sketch = pa.array([*range(100), None]), rds.MinHash(seed=7)
    sketch.update(keys)
    hashed = theta_hashes(Keys.of(preimages(sketch.layout, hash_keys(keys))))
    assert hashed.null_count == 1
    assert np.array_equal(np.sort(hashed.drop_null()) - 1, sketch._payload().view(np.int64)[1:])


def test_a_purged_sketch_keeps_certain_bounds():
    keys = np.random.default_rng(0).zipf(1.2, 20_000).astype(str)
    theirs = datasketches.frequent_strings_sketch(7)
    for key in keys:
        theirs.update(key)
    top = states.SparkTopK.read(pa.array([theirs.serialize()]), ("string",))
    (cell,) = states.frequent_cells(rds.FrequentItems(1 / 32).layout, top, np.array([len(keys)]), ("string",))
    ours = rds.from_bytes(cell.as_py())
    assert (ours.total, ours.top(1)[0][0]) == (len(keys), "1")
    assert 0 < top.slacks[0] <= ours.error_bound < len(keys) / 32
    assert all(count.lower <= (keys == key).sum() <= count.upper for key, count in ours.top())
    with pytest.raises(rds.LimitError, match="at least 1,500,000"):
        states.bloom_cells(rds.BloomFilter(9).layout, top, np.array([len(keys)]), ("string",))


def test_foreign_or_truncated_states_are_refused():
    theirs, layout = datasketches.frequent_strings_sketch(4), rds.CountMinSketch(0.5, 0.5).layout
    theirs.update("a")
    stored = theirs.serialize()
    for damaged in [b"x" * 50, *(stored[:size] for size in range(len(stored)))]:
        with pytest.raises(rds.FormatError, match="approx_top_k_accumulate"):
            states.SparkTopK.read(pa.array([damaged]), ("string",))
        with pytest.raises(rds.FormatError, match="count_min_sketch"):
            states.count_min_cells(layout, pa.array([damaged]), ("long",))
