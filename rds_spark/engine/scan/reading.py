"""A task's side of the direct scan: from pieces of files to the columns that the bridge would give."""

import contextlib
import functools
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from rds_spark.engine.jvm import DataColumn, File, PartitionColumn, Query
from rds_spark.engine.scan import int96
from rds_spark.engine.scan.arrays import conform, constants, is_bytes
from rds_spark.engine.scan.decoding import decode
from rds_spark.engine.scan.deletion_vectors import deleted_rows, live_mask
from rds_spark.engine.scan.evaluation import Evaluator, Value
from rds_spark.engine.scan.footers import LeafLayout, check_calendar, check_footer_size, match_columns
from rds_spark.engine.scan.request import Request
from rds_spark.engine.scan.sizing import size_batches
from rds_spark.engine.scan.skipping import may_match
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
        self._matched: tuple[int, pa.Schema, pq.ParquetSchema, LeafLayout] | None = None

    def read(self, pieces: Iterable[Piece]) -> Iterator[list[pa.Array]]:
        """Yield the columns of one batch at a time. No batch is empty."""
        for piece in pieces:
            with _opened(piece.file, self._request) as source:
                metadata, layout = self._checked(source, piece.file)
                query, constant = self._request.scan.queries[piece.file.query], _constants(piece.file)
                deleted = deleted_rows(piece.file, self._request.buckets)
                for first, batch in _batches(source, metadata, layout, piece, query):
                    stored = dict(zip(layout.leaves, batch.columns, strict=True))
                    rows = Evaluator(batch.num_rows, functools.partial(_leaf, stored, constant))
                    if len(deleted):
                        rows = rows.where(live_mask(deleted, first, batch.num_rows))
                    rows = rows.passing(query.conditions)
                    if rows.rows:
                        yield [self._column(at, rows(it), rows.rows) for at, it in enumerate(query.columns)]

    def check(self, pieces: Iterable[Piece]) -> None:
        """Raise the fallbacks that `read` would find in the footers and the deletion vectors."""
        for piece in pieces:
            with _opened(piece.file, self._request) as source:
                self._checked(source, piece.file)
                deleted_rows(piece.file, self._request.buckets)

    def _checked(self, source: pa.NativeFile, listed: File) -> tuple[pq.FileMetaData, LeafLayout]:
        check_footer_size(source)
        file, scan = _parquet_file(source), self._request.scan
        key = listed.query, file.schema_arrow, file.schema
        if self._matched is None or self._matched[:3] != key:
            columns = (it for it in scan.queries[listed.query].nodes if isinstance(it, DataColumn))
            self._matched = (*key, match_columns(file, columns, scan.case_sensitive))
        layout = self._matched[3]
        check_calendar(file.metadata, layout, scan)
        if not self._request.may_spill:
            groups = map(file.metadata.row_group, range(file.num_row_groups))
            if any(len(size_batches(it, layout).sweeps) > 1 for it in groups if it.num_rows):
                raise ScanFallback("a row group is too wide for memory, and local files must be encrypted")
        return file.metadata, layout

    def _column(self, at: int, value: Value, rows: int) -> pa.Array:
        wanted, encoded = self._request.scan.types[at], at in self._dictionary_positions
        if isinstance(value, pa.Array):
            return conform(value, wanted, encoded=encoded)
        if not value.is_valid:
            return pa.nulls(rows, wanted)
        if encoded and is_bytes(wanted):
            return pa.DictionaryArray.from_arrays(np.zeros(rows, np.int32), pa.repeat(value, 1), safe=False)
        return pa.repeat(value, rows)


@contextlib.contextmanager
def _opened(file: File, request: Request) -> Iterator[pa.NativeFile]:
    """Open a file. Whatever goes wrong with it, Spark's own reader has the last word."""
    try:
        with open_file(file.uri, request.buckets, file) as source:
            yield source
    except Exception as error:
        cause = str(error).partition("\n")[0] or type(error).__name__
        raise ScanFallback(f"in the file {split_uri(file.uri)[2]!r}, {cause}") from None


def _batches(
    source: pa.NativeFile, metadata: pq.FileMetaData, layout: LeafLayout, piece: Piece, query: Query
) -> Iterator[tuple[int, pa.RecordBatch]]:
    """Yield each batch of the piece that may hold rows of the query, after its position in the file."""
    groups = [metadata.row_group(number) for number in range(metadata.num_row_groups)]
    starts = np.cumsum([0, *(group.num_rows for group in groups)]).tolist()
    readable = int96.as_bytes(metadata) if layout.has_int96 else metadata
    file, encoded = None, None
    for number in piece.row_groups([max(group.total_byte_size, 0) for group in groups]):
        if not groups[number].num_rows or not all(
            may_match(it, groups[number], layout) for it in query.conditions
        ):
            continue
        first, sizing = starts[number], size_batches(groups[number], layout)
        if file is None or encoded != sizing.dictionary_leaves:
            encoded, buffer_size = sizing.dictionary_leaves, _buffer_size(piece.file, layout)
            file = _parquet_file(
                source, metadata=readable, read_dictionary=sorted(encoded), buffer_size=buffer_size
            )
        for batch in decode(file, number, sizing):
            yield first, batch
            first += batch.num_rows


def _buffer_size(file: File, layout: LeafLayout) -> int:
    """Without a buffer, PyArrow reads a whole column chunk at once. Remote reads had better be large."""
    if file.uri.startswith("file:"):
        return _LOCAL_BUFFER_BYTES
    return _REMOTE_BUFFERS_BYTES // max(sum(map(len, layout.leaves.values())), 4)


def _leaf(stored: dict[str, pa.Array], constant: Callable[[Any], pa.Scalar], leaf: Any) -> Value:
    return stored[leaf.name] if isinstance(leaf, DataColumn) and leaf.name in stored else constant(leaf)


def _constants(file: File) -> Callable[[Any], pa.Scalar]:
    """Return the function that gives a literal, a partition value, or null for an absent column."""
    known: dict[int, pa.Scalar] = {}

    def constant(leaf: Any) -> pa.Scalar:
        if id(leaf) not in known:
            is_partition = isinstance(leaf, PartitionColumn)
            value = file.partition_values[leaf.position] if is_partition else getattr(leaf, "value", None)
            known[id(leaf)] = constants([value], leaf.type)[0]
        return known[id(leaf)]

    return constant
