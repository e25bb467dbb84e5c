"""Checking from its footer that PyArrow reads a file's columns as Spark would."""

import datetime
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any, TypeAlias

import pyarrow as pa
import pyarrow.parquet as pq

from rds_spark.engine.jvm import DataColumn, FileScan
from rds_spark.engine.scan.arrays import is_bytes
from rds_spark.engine.source import ScanFallback

# From these moments on, Spark's legacy calendar and the Gregorian one agree in every time zone.
_FIRST_SAFE_DAY = (datetime.date(1582, 10, 15) - datetime.date(1970, 1, 1)).days
_FIRST_SAFE_SECOND = (datetime.date(1900, 1, 2) - datetime.date(1970, 1, 1)).days * 86_400
_MOST_FOOTER_BYTES = 16 << 20
_LARGE_FILE_BYTES = 2 * _MOST_FOOTER_BYTES  # smaller ones are spared the extra read
_LISTS = (pa.ListType, pa.LargeListType, pa.FixedSizeListType)
_PER_SECOND = {"milliseconds": 10**3, "microseconds": 10**6}


FieldPath: TypeAlias = tuple[str | int | None, ...]
"""A column's name, then the positions of fields in structs."""


@dataclass
class LeafLayout:
    """Where the requested columns lie in the files of one schema. A leaf is a column of Parquet's."""

    # For each column that the file has, its leaves and the bytes of one value: 0 for strings and binary.
    leaves: dict[str, dict[int, int]] = field(default_factory=dict)
    leaf_of: dict[FieldPath, int] = field(default_factory=dict)  # those outside lists
    flat_bytes: set[int] = field(default_factory=set)  # the leaves of strings or binary outside lists
    temporal: set[int] = field(default_factory=set)
    has_int96: bool = False


def check_footer_size(source: pa.NativeFile) -> None:
    """Refuse a footer that would fill a worker. Parsed, it takes several times its size."""
    if source.size() > _LARGE_FILE_BYTES:
        size = int.from_bytes(source.read_at(4, source.size() - 8), "little")
        if size > _MOST_FOOTER_BYTES:
            raise ScanFallback(f"the footer takes {size:,} bytes")


def match_columns(file: pq.ParquetFile, columns: Iterable[DataColumn], case_sensitive: bool) -> LeafLayout:
    """Find the requested columns and fields by name, and check their types."""
    fold, schema, layout = str if case_sensitive else str.lower, file.schema, LeafLayout()

    def by_name(fields: Iterable[pa.Field], leaf: int) -> dict[str, list[tuple[pa.DataType, int]]]:
        found = defaultdict(list)
        for it in fields:
            found[fold(it.name)].append((it.type, leaf))
            leaf += _leaf_count(it.type)
        return found

    def match(
        found: pa.DataType, leaf: int, wanted: pa.DataType, path: FieldPath
    ) -> Iterator[tuple[int, int]]:
        if pa.types.is_list(wanted) and isinstance(found, _LISTS) and not pa.types.is_map(found):
            yield from match(found.value_type, leaf, wanted.value_type, (*path, None))
        elif pa.types.is_struct(wanted) and pa.types.is_struct(found):
            children = by_name(found, leaf)
            is_cast_by_name = None in path and not {it.name for it in wanted} <= {it.name for it in found}
            if is_cast_by_name or any(len(children[fold(it.name)]) != 1 for it in wanted):
                raise ScanFallback(f"column {path[0]!r} is stored as {found}, not {wanted}")
            for at, it in enumerate(wanted):
                yield from match(*children[fold(it.name)][0], it.type, (*path, at))
        elif not pa.types.is_nested(found) and _reads_alike(schema.column(leaf), found, wanted):
            yield leaf, _width(wanted)
            layout.has_int96 |= schema.column(leaf).physical_type == "INT96"
            layout.temporal.update([leaf] if pa.types.is_temporal(wanted) else [])
            if None not in path:
                layout.leaf_of[path] = leaf
                layout.flat_bytes.update([leaf] if is_bytes(wanted) else [])
        else:
            raise ScanFallback(f"column {path[0]!r} is stored as {found}, not {wanted}")

    stored = by_name(file.schema_arrow, 0)
    for name, wanted in columns:
        if len(stored[fold(name)]) > 1:
            raise ScanFallback(f"several columns are named {name!r}")
        for found, leaf in stored[fold(name)]:
            layout.leaves[name] = dict(match(found, leaf, wanted, (name,)))
            if list(layout.leaves[name]) != sorted(layout.leaves[name]):
                raise ScanFallback(f"column {name!r} is stored as {found}, not {wanted}")
    return layout


def _leaf_count(data_type: pa.DataType) -> int:
    data_type = getattr(data_type, "storage_type", data_type)
    return sum(_leaf_count(data_type.field(at).type) for at in range(data_type.num_fields)) or 1


def _reads_alike(leaf: pq.ColumnSchema, found: pa.DataType, wanted: pa.DataType) -> bool:
    # Readers guess differently at the older ways to nest a list.
    if leaf.max_repetition_level and leaf.path.count(".list.") < leaf.max_repetition_level:
        return False
    if is_bytes(wanted):
        found = found.value_type if pa.types.is_dictionary(found) else found
        return str(found).removeprefix("large_") == str(wanted)
    if pa.types.is_timestamp(wanted) and pa.types.is_timestamp(found):
        if leaf.physical_type == "INT96":
            return wanted.tz is not None and found.unit == "us" and not leaf.max_repetition_level
        return ticks_per_second(leaf.logical_type) is not None and (found.tz is None) == (wanted.tz is None)
    return found == wanted


def _width(data_type: pa.DataType) -> int:
    return 0 if is_bytes(data_type) else -(-data_type.bit_width // 8)


def check_calendar(metadata: pq.FileMetaData, layout: LeafLayout, scan: FileScan) -> None:
    """Refuse dates and timestamps that Spark might move to another calendar, or reject."""
    for number in layout.temporal:
        leaf = metadata.schema.column(number)
        if _is_gregorian(metadata.metadata or {}, leaf.physical_type == "INT96", scan):
            continue
        ticks = ticks_per_second(leaf.logical_type)
        first_safe = _FIRST_SAFE_SECOND * ticks if ticks else _FIRST_SAFE_DAY
        for group in map(metadata.row_group, range(metadata.num_row_groups)):
            chunk = group.column(number)
            stats = None if leaf.physical_type == "INT96" else chunk.statistics
            if stats is None or not (
                stats.min_raw >= first_safe if stats.has_min_max else stats.null_count == chunk.num_values
            ):
                raise ScanFallback(f"column {leaf.path!r} may hold dates of a legacy calendar")


def _is_gregorian(notes: dict[bytes, bytes], is_int96: bool, scan: FileScan) -> bool:
    version = notes.get(b"org.apache.spark.version")
    if version is None:
        return scan.foreign_dates_are_gregorian
    since, marker = (b"3.1.0", b"legacyINT96") if is_int96 else (b"3.0.0", b"legacyDateTime")
    return version >= since and b"org.apache.spark." + marker not in notes  # Spark too compares as text


def ticks_per_second(logical_type: Any) -> int | None:
    described = str(logical_type)
    return next((ticks for unit, ticks in _PER_SECOND.items() if f"timeUnit={unit}" in described), None)
