"""A task's side of the direct scan: from pieces of files to the columns that the bridge would give."""

import contextlib
import functools
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from rds_spark.engine.jvm import DataColumn, File, Literal, PartitionColumn
from rds_spark.engine.scan import int96
from rds_spark.engine.scan.arrays import is_bytes, single
from rds_spark.engine.scan.decoding import decode
from rds_spark.engine.scan.footers import LeafLayout, check_calendar, check_footer_size, match_columns
from rds_spark.engine.scan.request import Request
from rds_spark.engine.scan.sizing import Sizing, size_batches
from rds_spark.engine.scan.splits import Piece
from rds_spark.engine.scan.storage import open_file, split_uri
from rds_spark.engine.source import ScanFallback

CHECKS_PAGES = int(pa.__version__.partition(".")[0]) >= 15
_LOCAL_BUFFER_BYTES = 16 << 10
_REMOTE_BUFFERS_BYTES = 32 << 20  # of all columns together

_parquet_file = functools.partial(
    pq.ParquetFile,
    pre_buffer=False,
    coerce_int96_timestamp_unit="us",
    **({"page_checksum_verification": True} if CHECKS_PAGES else {}),
)


class ParquetReader:
    """Reads the requested columns. Those at `dictionary_positions` may stay dictionary-encoded."""

    def __init__(self, request: Request, dictionary_positions: frozenset[int] = frozenset()) -> None:
        self._request, self._dictionary_positions = request, dictionary_positions
        self._matched: tuple[pa.Schema, pq.ParquetSchema, LeafLayout] | None = None

    def read(self, pieces: Iterable[Piece]) -> Iterator[list[pa.Array]]:
        """Yield the columns of one batch at a time. No batch is empty."""
        for piece in pieces:
            with _opened(piece.file, self._request) as source:
                metadata, layout = self._checked(source)
                readable = int96.as_bytes(metadata) if layout.has_int96 else metadata
                file, encoded = None, None
                for number, sizing in _row_groups(metadata, layout, piece):
                    if file is None or encoded != sizing.dictionary_leaves:
                        encoded = sizing.dictionary_leaves
                        file = _parquet_file(
                            source,
                            metadata=readable,
                            read_dictionary=sorted(encoded),
                            buffer_size=_buffer_size(piece.file, layout),
                        )
                    for batch in decode(file, number, sizing):
                        yield self._columns(batch, piece.file, layout)

    def check(self, pieces: Iterable[Piece]) -> None:
        """Raise the fallbacks that `read` would find in the footers."""
        for piece in pieces:
            with _opened(piece.file, self._request) as source:
                self._checked(source)

    def _checked(self, source: pa.NativeFile) -> tuple[pq.FileMetaData, LeafLayout]:
        check_footer_size(source)
        file = _parquet_file(source)
        schemas = file.schema_arrow, file.schema
        if self._matched is None or self._matched[:2] != schemas:
            self._matched = (*schemas, match_columns(file, self._request))
        check_calendar(file.metadata, self._matched[2], self._request)
        if not self._request.may_spill:
            groups = map(file.metadata.row_group, range(file.num_row_groups))
            if any(len(size_batches(it, self._matched[2]).sweeps) > 1 for it in groups if it.num_rows):
                raise ScanFallback("a row group is too wide for memory, and local files must be encrypted")
        return file.metadata, self._matched[2]

    def _columns(self, batch: pa.RecordBatch, file: File, layout: LeafLayout) -> list[pa.Array]:
        stored, arrays = dict(zip(layout.leaves, batch.columns, strict=True)), []
        for at, column in enumerate(self._request.columns):
            encode = at in self._dictionary_positions
            if isinstance(column, DataColumn) and column.name in stored:
                arrays.append(_as_type(stored[column.name], column.type, encode))
            else:
                arrays.append(_repeated(_constant(column, file), column.type, batch.num_rows, encode))
        return arrays


@contextlib.contextmanager
def _opened(file: File, request: Request) -> Iterator[pa.NativeFile]:
    """Open a file. Whatever goes wrong with it, Spark's own reader has the last word."""
    try:
        with open_file(file, request.buckets) as source:
            yield source
    except Exception as error:
        cause = str(error).partition("\n")[0] or type(error).__name__
        raise ScanFallback(f"in the file {split_uri(file.uri)[2]!r}, {cause}") from None


def _row_groups(metadata: pq.FileMetaData, layout: LeafLayout, piece: Piece) -> Iterator[tuple[int, Sizing]]:
    groups = [metadata.row_group(number) for number in range(metadata.num_row_groups)]
    for number in piece.row_groups([max(group.total_byte_size, 0) for group in groups]):
        if groups[number].num_rows:
            yield number, size_batches(groups[number], layout)


def _buffer_size(file: File, layout: LeafLayout) -> int:
    """Without a buffer, PyArrow reads a whole column chunk at once. Remote reads had better be large."""
    if file.uri.startswith("file:"):
        return _LOCAL_BUFFER_BYTES
    return _REMOTE_BUFFERS_BYTES // max(sum(map(len, layout.leaves.values())), 4)


def _as_type(array: pa.Array, wanted: pa.DataType, encode: bool) -> pa.Array:
    if isinstance(array, pa.DictionaryArray):
        if encode and array.type == pa.dictionary(pa.int32(), wanted) and len(array.dictionary):
            return array
        array = array.dictionary_decode()
    if pa.types.is_fixed_size_binary(array.type):
        return int96.decode(array, wanted)
    return array if array.type == wanted else array.cast(wanted)


def _constant(column: DataColumn | PartitionColumn | Literal, file: File) -> Any:
    """Return the value of a column that the file does not hold."""
    if isinstance(column, PartitionColumn):
        return file.partition_values[column.position]
    return column.value if isinstance(column, Literal) else None


def _repeated(value: Any, data_type: pa.DataType, rows: int, encode: bool) -> pa.Array:
    if value is None:
        return pa.nulls(rows, data_type)
    if encode and is_bytes(data_type):
        return pa.DictionaryArray.from_arrays(np.zeros(rows, np.int32), single(value, data_type), safe=False)
    return pa.repeat(single(value, data_type)[0], rows)
