"""Which columns a pass reads, and how they become the columns of its Arrow batches."""

import difflib
import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import pyarrow as pa
from pyspark.errors import AnalysisException
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F
from pyspark.sql.pandas.types import to_arrow_type
from pyspark.sql.types import DataType, StructType, UserDefinedType

from rds_spark.engine.identifiers import name_parts
from rds_spark.engine.jvm import is_connect
from rds_spark.engine.session import setting
from rds_spark.errors import ParameterError

ColumnLike: TypeAlias = str | Column

_SCHEMA_CHECK = "spark.sql.execution.arrow.pyspark.validateSchema.enabled"
_ZONE: Any = {"timezone": "UTC"} if "timezone" in inspect.signature(to_arrow_type).parameters else {}


@dataclass(frozen=True)
class Input:
    """A batch column that is computed from table columns.

    `convert` computes it in Python from their Arrow arrays; with `dictionaries`, these may arrive
    dictionary-encoded. `native`, if given, computes the very same values in the JVM, so that the bridge
    sends only the result; as a function, it is built only when needed.
    """

    columns: tuple[ColumnLike, ...]
    convert: Callable[..., pa.Array]
    native: Column | Callable[[], Column] | None = None
    dictionaries: bool = False


Inputs: TypeAlias = Mapping[str, ColumnLike | Input]
"""Batch column names, and what each holds. An ML Vector arrives as struct<type, size, indices, values>."""


@dataclass(frozen=True)
class Assembly:
    """Makes a batch of the inputs out of the selected columns. It travels to the workers."""

    names: list[str]
    positions: list[list[int]]
    converters: list[Callable[..., pa.Array] | None]
    dictionary_positions: frozenset[int]

    def __call__(self, arrays: Sequence[pa.Array]) -> pa.RecordBatch:
        assembled = [
            convert(*(arrays[at] for at in positions)) if convert else arrays[positions[0]]
            for positions, convert in zip(self.positions, self.converters, strict=True)
        ]
        return pa.RecordBatch.from_arrays(assembled, self.names)


def lay_out(inputs: Inputs, *, native: bool) -> tuple[list[ColumnLike], Assembly]:
    """Return the columns to select, each once, and the way from them to a batch."""
    selected: list[ColumnLike] = []
    position_of: dict[str | int, int] = {}
    needs_plain: set[int] = set()
    positions, converters = [], []
    for wanted in inputs.values():
        sources: tuple[ColumnLike, ...]
        if not isinstance(wanted, Input):
            sources, convert, dictionaries = (wanted,), None, False
        elif native and wanted.native is not None:
            expression = wanted.native() if callable(wanted.native) else wanted.native
            sources, convert, dictionaries = (expression,), None, False
        else:
            sources, convert, dictionaries = wanted.columns, wanted.convert, wanted.dictionaries
        places = []
        for source in sources:
            places.append(
                position_of.setdefault(source if isinstance(source, str) else id(source), len(selected))
            )
            if places[-1] == len(selected):
                selected.append(source)
        if not dictionaries:
            needs_plain.update(places)
        positions.append(places)
        converters.append(convert)
    encodable = frozenset(range(len(selected))) - needs_plain
    return selected, Assembly(list(inputs), positions, converters, encodable)


def is_column(value: object) -> bool:
    """Say whether `value` is a name or a Column. Before Spark 4, Connect's Column is a class apart."""
    return isinstance(value, str) or hasattr(type(value), "isNotNull")


def quoted(name: str) -> str:
    """Return `name` as a SQL identifier."""
    return "`" + name.replace("`", "``") + "`"


def column(df: DataFrame, wanted: ColumnLike) -> Column:
    """Return the Column for a name as the user gave it. A name is never parsed as an expression."""
    return F.col(_identifiers(df, [wanted])[0]) if isinstance(wanted, str) else wanted


def select(df: DataFrame, columns: Sequence[ColumnLike]) -> DataFrame:
    """Select `columns`, in order, or say which one is missing."""
    try:
        # Each Column object costs several round trips to the JVM, which adds up over wide tables. But SQL
        # text has its variables substituted, even inside quotes.
        if all(isinstance(wanted, str) and "${" not in wanted for wanted in columns):
            selected = df.selectExpr(*_identifiers(df, columns))  # type: ignore[arg-type]
        else:
            selected = df.select(*(column(df, wanted) for wanted in columns))
        if is_connect(df.sparkSession):
            _ = selected.schema  # Connect analyzes a plan only when asked
        return selected
    except AnalysisException as error:
        raise ParameterError(f"Cannot select the columns: {str(error).splitlines()[0]}") from None


def column_types(df: DataFrame, columns: Sequence[ColumnLike]) -> list[DataType]:
    """Return the Spark type of each column."""
    require_table(df)
    fields = df.schema.fields
    known = {field.name: field.dataType for field in fields}
    if len(known) == len(fields) and all(isinstance(wanted, str) and wanted in known for wanted in columns):
        return [known[str(wanted)] for wanted in columns]
    return [field.dataType for field in select(df, columns).schema.fields]


def arrow_ready(df: DataFrame, columns: Sequence[ColumnLike]) -> list[ColumnLike]:
    """Return `columns` with user-defined types unwrapped, which keeps sparse vectors sparse."""
    if not any(isinstance(field.dataType, UserDefinedType) for field in df.schema) and all(
        isinstance(wanted, str) and "." not in wanted for wanted in columns
    ):
        return list(columns)
    return [
        F.unwrap_udt(column(df, wanted)) if isinstance(data_type, UserDefinedType) else wanted
        for wanted, data_type in zip(columns, column_types(df, columns), strict=True)
    ]


def arrow_type(data_type: DataType) -> pa.DataType:
    """Return the Arrow type in which a task must hand back a column of this Spark type."""
    return to_arrow_type(data_type, **_ZONE)


def arrow_schema(schema: StructType) -> pa.Schema:
    return pa.schema([pa.field(it.name, arrow_type(it.dataType), it.nullable) for it in schema])


def conform(batch: pa.RecordBatch, schema: pa.Schema) -> pa.RecordBatch:
    """Give a batch the names, types and nullability of `schema`, column by column."""
    pairs = zip(batch.columns, schema.types, strict=True)
    return pa.RecordBatch.from_arrays(
        [it if it.type == to else it.cast(to) for it, to in pairs], schema=schema
    )


def can_pass_through(df: DataFrame) -> bool:
    """Say whether a task can read all columns by name and hand them back.

    Spark's optional check of a task's batches rejects every user-defined type.
    """
    if '"udt"' in df.schema.json() and setting(df.sparkSession, _SCHEMA_CHECK, "").lower() == "true":
        return False
    return len({name.lower() for name in df.columns}) == len(df.columns)


def require_table(df: object) -> None:
    """Refuse what is not a Spark DataFrame."""
    if not hasattr(df, "mapInArrow"):
        kind = f"{type(df).__module__.partition('.')[0]}.{type(df).__name__}"
        raise ParameterError(f"Expected a Spark DataFrame, not {kind}. Use spark.createDataFrame.")


def require_batch(df: DataFrame) -> None:
    """Refuse what is not a Spark DataFrame, or is a stream."""
    require_table(df)
    if df.isStreaming:
        raise ParameterError("This DataFrame is a stream. Call the function inside foreachBatch.")


def require_new(df: DataFrame, output: str) -> None:
    """Refuse to overwrite a column."""
    require_table(df)
    if output.lower() in (name.lower() for name in df.columns):
        raise ParameterError(f"Column {output!r} already exists. Pass another name as output=.")


def _identifiers(df: DataFrame, names: Sequence[str]) -> list[str]:
    """Quote each name. One that no column has, and that holds a dot, is a path into a struct."""
    existing = df.columns
    known = {name.lower() for name in existing}
    identifiers = []
    for name in names:
        if name.lower() in known:
            identifiers.append(quoted(name))
        elif len(parts := name_parts(name)) > 1 or parts[0].lower() in known:
            identifiers.append(".".join(map(quoted, parts)))
        else:
            nearest = difflib.get_close_matches(name, existing, n=8, cutoff=0)
            raise ParameterError(
                f"There is no column {name!r}. The closest are {', '.join(map(repr, nearest))}."
            )
    return identifiers
