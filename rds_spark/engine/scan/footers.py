"""Checking from its footer that PyArrow reads a file's columns as Spark would."""

import datetime
from collections import defaultdict
from dataclasses import dataclass

import pyarrow as pa
import pyarrow.parquet as pq

from rds_spark.engine.jvm import DataColumn
from rds_spark.engine.scan.arrays import is_bytes
from rds_spark.engine.scan.request import Request
from rds_spark.engine.source import ScanFallback

# From these moments on, Spark's legacy calendar and the Gregorian one agree in every time zone.
_FIRST_SAFE_DAY = (datetime.date(1582, 10, 15) - datetime.date(1970, 1, 1)).days
_FIRST_SAFE_SECOND = (datetime.date(1900, 1, 2) - datetime.date(1970, 1, 1)).days * 86_400
_MOST_FOOTER_BYTES = 16 << 20
_LARGE_FILE_BYTES = 2 * _MOST_FOOTER_BYTES  # smaller ones are spared the extra read
_PER_SECOND = {"milliseconds": 10**3, "microseconds": 10**6}


@dataclass
class LeafLayout:
    """Where the requested columns lie in the files of one schema. A leaf is a column of Parquet's."""

    # For each column that the file has, its leaves and the bytes of one value: 0 for strings and binary.
    leaves: dict[str, dict[int, int]]
    flat_bytes: set[int]  # the leaves that are string or binary columns by themselves
    temporal: set[int]
    has_int96: bool = False


def check_footer_size(source: pa.NativeFile) -> None:
    """Refuse a footer that would fill a worker. Parsed, it takes several times its size."""
    if source.size() > _LARGE_FILE_BYTES:
        size = int.from_bytes(source.read_at(4, source.size() - 8), "little")
        if size > _MOST_FOOTER_BYTES:
            raise ScanFallback(f"the footer takes {size:,} bytes")


def match_columns(file: pq.ParquetFile, request: Request) -> LeafLayout:
    """Find the requested columns by name, and check their types."""
    fold = str if request.case_sensitive else str.lower
    leaves_of, fields_of = defaultdict(list), defaultdict(list)
    for leaf, path in enumerate(file.reader.column_paths):
        leaves_of[path[0]].append(leaf)
    for field in file.schema_arrow:
        fields_of[fold(field.name)].append(field)

    schema, layout = file.schema, LeafLayout({}, set(), set())
    for column in request.columns:
        if not isinstance(column, DataColumn) or column.name in layout.leaves:
            continue
        fields = fields_of[fold(column.name)]
        if len(fields) > 1:
            raise ScanFallback(f"several columns are named {column.name!r}")
        for field in fields:
            leaves = leaves_of[field.name]
            pairs = _leaf_types(field.type, column.type)
            if len(pairs) != len(leaves) or not all(
                _reads_alike(schema.column(leaf), *pair) for leaf, pair in zip(leaves, pairs, strict=True)
            ):
                raise ScanFallback(f"column {column.name!r} is stored as {field.type}, not {column.type}")
            types = {leaf: wanted for leaf, (_, wanted) in zip(leaves, pairs, strict=True)}
            layout.leaves[column.name] = {leaf: _width(wanted) for leaf, wanted in types.items()}
            layout.temporal.update(leaf for leaf, wanted in types.items() if pa.types.is_temporal(wanted))
            layout.has_int96 |= schema.column(leaves[0]).physical_type == "INT96"
            if is_bytes(column.type):
                layout.flat_bytes.update(leaves)
    return layout


def _leaf_types(found: pa.DataType, wanted: pa.DataType) -> list[tuple[pa.DataType, pa.DataType]]:
    """Pair the parts of two types, down to where they are not nested in the same way."""
    if pa.types.is_list(wanted) and isinstance(found, pa.ListType | pa.LargeListType | pa.FixedSizeListType):
        return _leaf_types(found.value_type, wanted.value_type) if not pa.types.is_map(found) else []
    if pa.types.is_struct(wanted) and pa.types.is_struct(found):
        if [field.name for field in found] != [field.name for field in wanted]:
            return []
        return [pair for a, b in zip(found, wanted, strict=True) for pair in _leaf_types(a.type, b.type)]
    return [(found, wanted)]


def _reads_alike(leaf: pq.ColumnSchema, found: pa.DataType, wanted: pa.DataType) -> bool:
    # Readers guess differently at the older ways to nest a list.
    if leaf.max_repetition_level and leaf.path.count(".list.") < leaf.max_repetition_level:
        return False
    if is_bytes(wanted):
        found = found.value_type if pa.types.is_dictionary(found) else found
        return str(found).removeprefix("large_") == str(wanted)
    if pa.types.is_timestamp(wanted) and pa.types.is_timestamp(found):
        if leaf.physical_type == "INT96":
            return wanted.tz is not None and found.unit == "us" and leaf.path == leaf.name
        return _ticks_per_second(leaf) is not None and (found.tz is None) == (wanted.tz is None)
    return found == wanted


def _width(data_type: pa.DataType) -> int:
    return 0 if is_bytes(data_type) else -(-data_type.bit_width // 8)


def check_calendar(metadata: pq.FileMetaData, layout: LeafLayout, request: Request) -> None:
    """Refuse dates and timestamps that Spark might move to another calendar, or reject."""
    for number in layout.temporal:
        leaf = metadata.schema.column(number)
        if _is_gregorian(metadata.metadata or {}, leaf.physical_type == "INT96", request):
            continue
        ticks = _ticks_per_second(leaf)
        first_safe = _FIRST_SAFE_SECOND * ticks if ticks else _FIRST_SAFE_DAY
        for group in map(metadata.row_group, range(metadata.num_row_groups)):
            chunk = group.column(number)
            stats = None if leaf.physical_type == "INT96" else chunk.statistics
            if stats is None or not (
                stats.min_raw >= first_safe if stats.has_min_max else stats.null_count == chunk.num_values
            ):
                raise ScanFallback(f"column {leaf.path!r} may hold dates of a legacy calendar")


def _is_gregorian(notes: dict[bytes, bytes], is_int96: bool, request: Request) -> bool:
    version = notes.get(b"org.apache.spark.version")
    if version is None:
        return request.foreign_dates_are_gregorian
    since, marker = (b"3.1.0", b"legacyINT96") if is_int96 else (b"3.0.0", b"legacyDateTime")
    return version >= since and b"org.apache.spark." + marker not in notes  # Spark too compares as text


def _ticks_per_second(leaf: pq.ColumnSchema) -> int | None:
    described = str(leaf.logical_type)
    return next((ticks for unit, ticks in _PER_SECOND.items() if f"timeUnit={unit}" in described), None)
