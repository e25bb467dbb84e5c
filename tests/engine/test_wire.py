import numpy as np
import pyarrow as pa
import pytest

from rds_spark.engine import wire


@pytest.mark.parametrize("rows_per_batch", [1, 7, 10_000])
def test_messages_arrive_whole_and_usable_however_spark_batches_their_rows(rows_per_batch):
    rng = np.random.default_rng(0)
    odd, matrix = rng.integers(0, 255, 5_000_001, np.uint8), np.asfortranarray(rng.random((700, 300)))
    batch = pa.record_batch([np.arange(200_000)], ["x"])
    messages = [(3, "small"), (3, (odd, matrix, matrix[::2], batch)), (5, bytes(40_000)), (9, None)]
    rows = pa.Table.from_batches(wire.send(2, messages)).combine_chunks()
    first, (_, arrays), *rest = wire.receive(rows.to_batches(rows_per_batch))
    assert [first, *rest] == [messages[0], *messages[2:]]
    for arrived, sent in zip(arrays[:3], (odd, matrix, matrix[::2]), strict=True):
        assert np.array_equal(arrived, sent)
        assert arrived.flags.aligned
        assert arrived.flags.writeable
    assert arrays[3].equals(batch)
