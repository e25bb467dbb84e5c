"""Decoding one row group into batches of bounded size."""

import tempfile
from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from rds_spark.core.buffers import slices
from rds_spark.engine.scan.sizing import Sizing
from rds_spark.engine.source import Batches, ScanFallback

_FIRST_ROWS, _GROWTH = 16, 16
_PAGE_ROWS = 100  # Spark's writer ends no page before this many


def decode(file: pq.ParquetFile, group: int, sizing: Sizing) -> Batches:
    """Yield the rows of a row group. No batch is empty, or over budget once its dictionaries are decoded."""
    remaining = file.metadata.row_group(group).num_rows
    for batch in (_side_by_side if len(sizing.sweeps) == 1 else _through_disk)(file, group, sizing):
        remaining -= batch.num_rows
        step = max(sizing.batch_bytes // _longest_entries(batch), 1) if sizing.dictionary_leaves else 1 << 62
        yield from (batch.slice(start, step) for start in range(0, batch.num_rows, step))
    if remaining:
        raise ScanFallback("a row group has another number of rows than its footer says")


def _side_by_side(file: pq.ParquetFile, group: int, sizing: Sizing) -> Batches:
    """Where the footer may understate the size of the values, feel the way with small batches."""
    rows = min(sizing.rows, _FIRST_ROWS) if sizing.may_expand else sizing.rows
    for batch in file.reader.iter_batches(rows, [group], sizing.sweeps[0], use_threads=False):
        yield batch
        if sizing.rows < _PAGE_ROWS:  # Pages are then huge, and the allocator would keep the freed ones.
            pa.default_memory_pool().release_unused()
        if sizing.may_expand:
            fitting = batch.num_rows * sizing.batch_bytes // max(batch.get_total_buffer_size(), 1)
            rows = max(min(fitting, rows * _GROWTH, sizing.rows), 1)
            file.reader.set_batch_size(rows)


def _through_disk(file: pq.ParquetFile, group: int, sizing: Sizing) -> Batches:
    """Decode a few columns at a time into a temporary file, and read that back by rows.

    A reader keeps a page of every column open, which is gigabytes for a thousand long columns.
    """
    with tempfile.TemporaryFile() as spill:

        def write(leaves: list[int]) -> Iterator[tuple[pa.Schema, int, int]]:
            schema = None
            for batch in file.reader.iter_batches(sizing.rows, [group], leaves, use_threads=False):
                schema = schema or batch.schema
                yield schema, spill.tell(), spill.write(batch.serialize())

        def read(schema: pa.Schema, start: int, size: int) -> pa.RecordBatch:
            message = pa.allocate_buffer(size)
            spill.seek(start)
            spill.readinto(message)
            return pa.ipc.read_record_batch(message, schema)

        for places in zip(*[list(write(leaves)) for leaves in sizing.sweeps], strict=True):
            arrays = [array for place in places for array in read(*place).columns]
            yield pa.RecordBatch.from_arrays(arrays, [""] * len(arrays))


def _longest_entries(batch: pa.RecordBatch) -> int:
    def longest(array: pa.Array) -> int:
        if isinstance(array, pa.StructArray):
            return sum(longest(array.field(at)) for at in range(array.type.num_fields))
        is_encoded = isinstance(array, pa.DictionaryArray)
        return int(np.diff(slices(array.dictionary)[1]).max(initial=0)) if is_encoded else 0

    return sum(map(longest, batch.columns)) or 1
