"""Checking from its footer that PyArrow reads a file's columns as Spark would."""

import datetime
from collections import defaultdict
from dataclasses import dataclass

import pyarrow as pa
import pyarrow.parquet as pq

from rds_spark.engine.direct.model import Request, Stored
from rds_spark.engine.source import ScanSurprise

# From these moments on, Spark's legacy calendar and the Gregorian one agree in every time zone.
_FIRST_SAFE_DAY = (datetime.date(1582, 10, 15) - datetime.date(1970, 1, 1)).days
_FIRST_SAFE_SECOND = (datetime.date(1900, 1, 2) - datetime.date(1970, 1, 1)).days * 86_400
_PER_SECOND = {"milliseconds": 10**3, "microseconds": 10**6}


@dataclass(frozen=True)
class Layout:
    """Where the requested columns lie in the files of one schema. A leaf is a column of Parquet's."""

    leaves: list[int]
    leaf_bytes: list[int]  # of one decoded value; 0 for strings and binary
    position: dict[str, int]  # of each column in what is read. One that the file lacks is null
    flat_leaf: dict[str, int]  # of each column that is not nested
    temporal_leaves: list[int]


def match_columns(file: pq.ParquetFile, request: Request) -> Layout:
    """Find the requested columns by name, and check their types."""
    fold = str if request.case_sensitive else str.lower
    leaves_of, fields_of = defaultdict(list), defaultdict(list)
    for leaf, path in enumerate(file.reader.column_paths):
        leaves_of[path[0]].append(leaf)
    for field in file.schema_arrow:
        fields_of[fold(field.name)].append(field)

    schema, layout = file.schema, Layout([], [], {}, {}, [])
    for column in request.columns:
        if not isinstance(column, Stored) or column.name in layout.position:
            continue
        fields = fields_of[fold(column.name)]
        if len(fields) > 1:
            raise ScanSurprise(f"several columns are named {column.name!r}")
        for field in fields:
            leaves = leaves_of[field.name]
            pending = [(leaf, schema.column(leaf)) for leaf in reversed(leaves)]
            if not _reads_alike(field.type, column.type, pending, layout) or pending:
                raise ScanSurprise(f"column {column.name!r} is stored as {field.type}, not {column.type}")
            layout.position[column.name] = len(layout.position)
            if not pa.types.is_nested(column.type):
                layout.flat_leaf[column.name] = leaves[0]
    return layout


def _reads_alike(
    found: pa.DataType, wanted: pa.DataType, pending: list[tuple[int, pq.ColumnSchema]], layout: Layout
) -> bool:
    """Compare two types, moving their leaves from `pending` to the layout."""
    if pa.types.is_list(wanted):
        is_list = pa.types.is_list(found) or pa.types.is_large_list(found)
        is_list = is_list or pa.types.is_fixed_size_list(found)
        # Readers guess differently at the older ways to nest a list.
        is_standard = is_list and ".list." in pending[-1][1].path
        return is_standard and _reads_alike(found.value_type, wanted.value_type, pending, layout)
    if pa.types.is_struct(wanted):
        return (
            pa.types.is_struct(found)
            and [field.name for field in found] == [field.name for field in wanted]
            and all(_reads_alike(a.type, b.type, pending, layout) for a, b in zip(found, wanted, strict=True))
        )
    number, leaf = pending.pop()
    is_bytes = wanted in (pa.string(), pa.binary())
    layout.leaves.append(number)
    layout.leaf_bytes.append(0 if is_bytes else -(-wanted.bit_width // 8))
    if is_bytes:
        found = found.value_type if pa.types.is_dictionary(found) else found
        return str(found).removeprefix("large_") == str(wanted)
    if pa.types.is_temporal(wanted):
        layout.temporal_leaves.append(number)
    if pa.types.is_timestamp(wanted) and pa.types.is_timestamp(found):
        if leaf.physical_type == "INT96":
            return wanted.tz is not None and found.unit == "us"
        return _ticks_per_second(leaf) is not None and (found.tz is None) == (wanted.tz is None)
    return found == wanted


def check_calendar(metadata: pq.FileMetaData, layout: Layout, request: Request) -> None:
    """Refuse dates and timestamps that Spark might move to another calendar, or reject."""
    for number in layout.temporal_leaves:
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
                raise ScanSurprise(f"column {leaf.path!r} may hold dates of a legacy calendar")


def _is_gregorian(notes: dict[bytes, bytes], is_int96: bool, request: Request) -> bool:
    version = notes.get(b"org.apache.spark.version")
    if version is None:
        return request.foreign_dates_are_gregorian
    since, marker = (b"3.1.0", b"legacyINT96") if is_int96 else (b"3.0.0", b"legacyDateTime")
    return version >= since and b"org.apache.spark." + marker not in notes  # Spark too compares as text


def _ticks_per_second(leaf: pq.ColumnSchema) -> int | None:
    described = str(leaf.logical_type)
    return next((ticks for unit, ticks in _PER_SECOND.items() if f"timeUnit={unit}" in described), None)
