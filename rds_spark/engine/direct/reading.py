"""A task's side of the direct scan: from pieces of files to Arrow arrays."""

import contextlib
import functools
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from rds_spark.core.buffers import slices
from rds_spark.engine.direct.datatypes import is_bytes, single
from rds_spark.engine.direct.footers import Layout, check_calendar, match_columns
from rds_spark.engine.direct.locations import open_file, split_uri
from rds_spark.engine.direct.model import File, Partition, Request, Stored
from rds_spark.engine.direct.sizing import Sizing, size_batches
from rds_spark.engine.direct.splits import Piece
from rds_spark.engine.source import ScanSurprise

_BUFFER_BYTES = 32 << 20  # of all columns together
_FIRST_ROWS, _GROWTH = 16, 16

_parquet_file = functools.partial(
    pq.ParquetFile, pre_buffer=False, coerce_int96_timestamp_unit="us", page_checksum_verification=True
)


class Reader:
    """Reads the requested columns. Those at `dictionary_positions` may stay dictionary-encoded."""

    def __init__(self, request: Request, dictionary_positions: frozenset[int]) -> None:
        self._request, self._dictionary_positions = request, dictionary_positions
        self._matched: tuple[pa.Schema, pq.ParquetSchema, Layout] | None = None

    def read(self, pieces: Iterable[Piece]) -> Iterator[list[pa.Array]]:
        """Yield the columns of one batch at a time. No batch is empty."""
        for piece in pieces:
            with _opened(piece.file) as source:
                metadata, layout, groups = self._inspect(source, piece)
                file, encoded = None, None
                for number, sizing in groups:
                    if file is None or encoded != sizing.dictionary_leaves:
                        encoded = sizing.dictionary_leaves
                        file = _parquet_file(
                            source,
                            metadata=metadata,
                            read_dictionary=sorted(encoded),
                            buffer_size=_buffer_size(piece.file, layout),
                        )
                    for batch in _batches(file, number, layout, sizing):
                        yield from self._shaped(batch, piece.file, layout, sizing)

    def check(self, pieces: Iterable[Piece]) -> None:
        """Raise the surprises that `read` would find in the footers."""
        for piece in pieces:
            with _opened(piece.file) as source:
                self._inspect(source, piece)

    def _inspect(
        self, source: pa.NativeFile, piece: Piece
    ) -> tuple[pq.FileMetaData, Layout, list[tuple[int, Sizing]]]:
        file = _parquet_file(source)
        metadata, schemas = file.metadata, (file.schema_arrow, file.schema)
        if self._matched is None or self._matched[:2] != schemas:
            self._matched = (*schemas, match_columns(file, self._request))
        layout = self._matched[2]
        check_calendar(metadata, layout, self._request)
        groups = [metadata.row_group(number) for number in range(metadata.num_row_groups)]
        mine = piece.row_groups([max(group.total_byte_size, 0) for group in groups])
        return (
            metadata,
            layout,
            [(at, size_batches(groups[at], layout)) for at in mine if groups[at].num_rows],
        )

    def _shaped(
        self, batch: pa.RecordBatch, file: File, layout: Layout, sizing: Sizing
    ) -> Iterator[list[pa.Array]]:
        """Cut a batch to size, and give it the requested columns in the bridge's types."""
        step = _rows_that_fit(batch, sizing)
        for start in range(0, batch.num_rows, step):
            part = batch.slice(start, step) if step < batch.num_rows else batch
            stored, arrays = part.columns, []
            for at, column in enumerate(self._request.columns):
                encode = at in self._dictionary_positions
                if not isinstance(column, Stored):
                    is_partition = isinstance(column, Partition)
                    value = file.partition_values[column[0]] if is_partition else column[0]
                    arrays.append(_repeated(value, column.type, part.num_rows, encode))
                elif column.name in layout.position:
                    arrays.append(_as_type(stored[layout.position[column.name]], column.type, encode))
                else:
                    arrays.append(pa.nulls(part.num_rows, column.type))
            yield arrays


@contextlib.contextmanager
def _opened(file: File) -> Iterator[pa.NativeFile]:
    """Open a file. Whatever goes wrong with it, Spark's own reader has the last word."""
    try:
        with open_file(file) as source:
            yield source
    except (ScanSurprise, OSError, pa.ArrowException) as error:
        cause = str(error).partition("\n")[0]
        raise ScanSurprise(f"in the file {split_uri(file.uri)[2]!r}, {cause}") from None


def _buffer_size(file: File, layout: Layout) -> int:
    """Without a buffer, PyArrow reads a whole column chunk at once. Remote reads had better be large."""
    return (
        1 << 14 if file.uri.startswith("file:") else min(_BUFFER_BYTES // (len(layout.leaves) + 1), 8 << 20)
    )


def _batches(file: pq.ParquetFile, group: int, layout: Layout, sizing: Sizing) -> Iterator[pa.RecordBatch]:
    """Read a row group. Where the footer may understate its size, feel the way with small batches."""
    rows = min(sizing.rows, _FIRST_ROWS) if sizing.may_expand else sizing.rows
    remaining = file.metadata.row_group(group).num_rows
    for batch in file.reader.iter_batches(rows, [group], layout.leaves, use_threads=False):
        remaining -= batch.num_rows
        if batch.num_rows:
            yield batch
        if sizing.may_expand:
            fitting = batch.num_rows * sizing.batch_bytes // max(batch.get_total_buffer_size(), 1)
            rows = max(min(fitting, rows * _GROWTH, sizing.rows), 1)
            file.reader.set_batch_size(rows)
    if remaining:
        raise ScanSurprise("a row group has another number of rows than its footer says")


def _rows_that_fit(batch: pa.RecordBatch, sizing: Sizing) -> int:
    """Return how many rows stay within the budget once their dictionaries are decoded."""
    if not sizing.dictionary_leaves:
        return batch.num_rows
    dictionaries = (array.dictionary for array in batch.columns if isinstance(array, pa.DictionaryArray))
    longest = sum(int(np.diff(slices(dictionary)[1]).max(initial=0)) for dictionary in dictionaries)
    return max(sizing.batch_bytes // max(longest, 1), 1)


def _as_type(array: pa.Array, wanted: pa.DataType, encode: bool) -> pa.Array:
    if isinstance(array, pa.DictionaryArray):
        if encode and array.dictionary.type == wanted and len(array.dictionary):
            return array
        array = array.dictionary_decode()
    return array if array.type == wanted else array.cast(wanted)


def _repeated(value: Any, data_type: pa.DataType, rows: int, encode: bool) -> pa.Array:
    if value is None:
        return pa.nulls(rows, data_type)
    if encode and is_bytes(data_type):
        return pa.DictionaryArray.from_arrays(np.zeros(rows, np.int32), single(value, data_type), safe=False)
    return pa.repeat(single(value, data_type)[0], rows)
