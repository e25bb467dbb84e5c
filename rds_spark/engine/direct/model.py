"""What the driver learns from Spark's plan, and hands to the tasks."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeAlias

import pyarrow as pa


class NotDirect(Exception):
    """The plan is outside the allowlist. The message completes "bridge: ..."."""


class File(NamedTuple):
    """A data file as Spark listed it. Delta's files never change, so they have no `modified_ms`."""

    uri: str
    size: int
    modified_ms: int | None
    partition_values: tuple[Any, ...]


class S3Access(NamedTuple):
    """How Spark reaches a bucket. `identity` is the instance role, or a digest of keys."""

    identity: str
    endpoint: str | None
    region: str | None


class Stored(NamedTuple):
    """A column inside the files."""

    name: str
    type: pa.DataType


class Partition(NamedTuple):
    """A column that is one of each file's partition values."""

    position: int
    type: pa.DataType


class Literal(NamedTuple):
    """A column that has one value throughout."""

    value: Any
    type: pa.DataType


Origin: TypeAlias = Stored | Partition | Literal


@dataclass(frozen=True)
class Request:
    """The selected columns, and the settings by which Spark would read them."""

    columns: list[Origin]
    case_sensitive: bool
    foreign_dates_are_gregorian: bool  # for files that Spark did not write
    may_spill: bool = True  # False where Spark encrypts what it writes to local disk
    buckets: dict[str, S3Access] = field(default_factory=dict)
