"""A file scan as plain data."""

from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias

import pyarrow as pa


class File(NamedTuple):
    """A data file as Spark listed it. Delta's files never change, so they have no `modified_ms`."""

    uri: str
    size: int
    modified_ms: int | None
    partition_values: tuple[Any, ...]


class DataColumn(NamedTuple):
    """A column inside the files."""

    name: str
    type: pa.DataType


class PartitionColumn(NamedTuple):
    """One of each file's partition values."""

    position: int
    type: pa.DataType


class Literal(NamedTuple):
    value: Any
    type: pa.DataType


Origin: TypeAlias = DataColumn | PartitionColumn | Literal


@dataclass(frozen=True)
class ReadSchema:
    """The selected columns, and the settings by which Spark would read them."""

    columns: list[Origin]
    case_sensitive: bool
    foreign_dates_are_gregorian: bool  # for files that Spark did not write


class FileScan(NamedTuple):
    schema: ReadSchema
    files: list[File]
    delta_version: int | None
