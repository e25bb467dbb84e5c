"""File scans and Catalyst's expressions as plain data."""

from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple, TypeAlias

import pyarrow as pa


class DataColumn(NamedTuple):
    """A column inside the files, under its physical name. A struct has only the fields that are read."""

    name: str
    type: pa.DataType


class PartitionColumn(NamedTuple):
    """One of each file's partition values."""

    position: int
    type: pa.DataType


class Literal(NamedTuple):
    value: Any
    type: pa.DataType


class FunctionCall(NamedTuple):
    """`function` is the name of Catalyst's class, and `options` what it holds beside its children."""

    function: str
    type: pa.DataType
    arguments: tuple[Any, ...]
    options: dict[str, Any]


Expression: TypeAlias = DataColumn | PartitionColumn | Literal | FunctionCall


class Query(NamedTuple):
    """SELECT `columns` WHERE all `conditions` hold, over one table."""

    columns: list[Expression]
    conditions: tuple[Expression, ...] = ()

    @property
    def nodes(self) -> Iterator[Expression]:
        return _distinct([*self.conditions, *self.columns], set())


class File(NamedTuple):
    """A data file as Spark listed it. Delta's files never change, so they have no `modified_ms`."""

    uri: str
    size: int
    modified_ms: int | None
    partition_values: tuple[Any, ...]
    query: int = 0
    deletion_vector: tuple[str, str] | None = None  # the table's URI, and Delta's descriptor in base 64


class FileScan(NamedTuple):
    """The UNION ALL of `queries`, with columns of `types`, and the settings by which Spark would read it."""

    queries: list[Query]
    types: list[pa.DataType]
    case_sensitive: bool
    foreign_dates_are_gregorian: bool  # for files that Spark did not write


def _distinct(expressions: Iterable[Expression], seen: set[int]) -> Iterator[Expression]:
    for expression in expressions:
        if id(expression) not in seen:
            seen.add(id(expression))
            yield expression
            yield from _distinct(expression.arguments if isinstance(expression, FunctionCall) else (), seen)
