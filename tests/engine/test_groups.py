import numpy as np
import pyarrow as pa

from rds_spark.core.sketches.bloom import BloomLayout
from rds_spark.core.sketches.layout import Header
from rds_spark.engine import groups
from rds_spark.engine.aggregation import PARTIALS, ROWS, AggregationBuffer
from rds_spark.sketches.aggregators import KeyAggregator


def test_a_hot_group_is_folded_in_its_task_even_if_its_sketch_outweighs_the_rows_held():
    layout, held_bytes, rng = BloomLayout.sized(400_000, 0.01, 0), 300_000, np.random.default_rng(0)
    pending = AggregationBuffer(1, [KeyAggregator(["key"], Header(layout, ("long",)))])
    batches = (
        pa.record_batch([np.zeros(1000, np.int64), rng.integers(0, 2**62, 1000)], ["group", "key"])
        for _ in range(300)
    )
    sent = [message for _, message in groups._scatter(batches, pending, held_bytes, routes=8)]
    assert [kind for kind, _ in sent].count(PARTIALS) == 1
    assert sum(batch.nbytes for kind, batch in sent if kind == ROWS) < layout.max_bytes + 2 * held_bytes
