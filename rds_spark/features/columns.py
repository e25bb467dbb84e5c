"""The `features` argument: its checks, its `Encoding`, and columns computed from it in Python."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import pyarrow as pa
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F
from pyspark.sql import types as T

from rds_spark import engine
from rds_spark.core.arrays import Floats
from rds_spark.core.blocks import Matrix
from rds_spark.core.features.block_reader import empty_row
from rds_spark.core.features.decoding import to_arrow
from rds_spark.core.features.encoding import UNMEASURED, Encoding, MissingCounts
from rds_spark.errors import DataError, ParameterError
from rds_spark.features.formula import expression, parse

Features: TypeAlias = str | Sequence[str]
RowFunction: TypeAlias = Callable[[Matrix], Floats]

DOUBLE, DOUBLES = T.DoubleType(), T.ArrayType(T.DoubleType())
_RESULT_ENTRIES = 1 << 20
_VECTOR_STRUCT = "struct<type:tinyint,size:int,indices:array<int>,values:array<double>>"
_WAYS_OUT = {
    "array": "Select numbers from it, or for tokens make a Vector of features with HashingTF",
    "struct": "Select numbers from its fields",
    "map": "Select numbers from its values",
    "date": "Turn it into days with unix_date",
    "timestamp": "Turn it into seconds with unix_seconds",
    "timestamp_ntz": "Cast it to a timestamp, and turn that into seconds with unix_seconds",
}


def way_to_numbers(data_type: T.DataType) -> str:
    """Return the advice for a column of a type that a matrix cannot hold."""
    return _WAYS_OUT.get(data_type.typeName(), "Cast it to a number")


def describe(
    df: DataFrame, features: Features, *, categories: bool = True, allow_empty: bool = False
) -> Encoding:
    """Return the encoding of `features`, as yet without levels or values to impute."""
    return measured(df, outline(df, features, categories=categories), allow_empty=allow_empty)


def outline(df: DataFrame, features: Features, *, categories: bool) -> Encoding:
    """Return the encoding from the schema alone. Without ML attributes, a length is `UNMEASURED`."""
    terms, expressions = parse(df, features)
    names = list(dict.fromkeys(name for term in terms for name in term))
    types = engine.column_types(df, sources(Encoding(names, expressions=expressions)))
    levels: dict[str, list[Any]] = {}
    vectors = {}
    for name, data_type in zip(names, types, strict=True):
        kind = _kind(data_type)
        if kind == "vector":
            vectors[name] = _describe_vectors(df, name)
        elif kind in ("string", "boolean") and categories:
            levels[name] = []
        elif kind not in ("number", "boolean"):
            raise ParameterError(
                f"Feature {name!r} has type {data_type.simpleString()}. {way_to_numbers(data_type)}."
            )
    if terms == [[*vectors]] and len(names) == 1:
        return Encoding(names, *vectors[names[0]], expressions=expressions)
    for term in terms:
        if sum(name in vectors for name in term) > 1:
            raise ParameterError(
                f"The feature {':'.join(term)!r} multiplies two vectors. Use pyspark.ml's Interaction first."
            )
    return Encoding(
        sorted(names, key=vectors.__contains__),
        levels=levels,
        expressions=expressions,
        terms=terms if vectors or any(len(term) > 1 for term in terms) else None,
        lengths={name: length for name, (length, _) in vectors.items()},
        elements={name: named for name, (_, named) in vectors.items() if named},
    )


def sources(encoding: Encoding) -> list[engine.ColumnLike]:
    """Return what to select for each of the encoding's columns."""
    return [expression(name) if name in encoding.expressions else name for name in encoding.columns]


def measured(df: DataFrame, encoding: Encoding, *, allow_empty: bool = False) -> Encoding:
    """Return `encoding` with the length of each vector, for which a job may have to read one row."""
    lengths = {
        name: (first_length(df, encoding, name, allow_empty) or 1) if length == UNMEASURED else length
        for name, length in encoding.vectors.items()
    }
    return encoding.with_lengths(lengths)


def first_length(df: DataFrame, encoding: Encoding, name: str, allow_empty: bool) -> int | None:
    """Return the length of a column's first array or Vector, or None if all are null."""
    engine.require_batch(df)
    source = sources(encoding)[encoding.columns.index(name)]
    column, (data_type,) = engine.column(df, source), engine.column_types(df, [source])
    first = df.where(column.isNotNull()).select(length_of(column, data_type)).first()
    if first is None and not allow_empty:
        raise DataError(f"Column {name!r} has no rows, so there is no matrix. Check the input's filters.")
    if first is not None and not first[0]:
        raise DataError(empty_row(name))
    return None if first is None else first[0]


def length_of(column: Column, data_type: T.DataType) -> Column:
    """Return the length of each array or Vector."""
    if isinstance(data_type, T.ArrayType):
        return F.size(column)
    parts = _vector_fields(column, data_type)
    return F.coalesce(parts["size"], F.size(parts["values"]))


def inputs_of(
    encoding: Encoding, df: DataFrame | None = None, prefix: str = "x"
) -> dict[str, engine.ColumnLike | engine.Input]:
    """Return the engine's inputs for the features. Given `df`, Vectors take a faster form on the bridge."""
    inputs: dict[str, engine.ColumnLike | engine.Input] = {}
    for at, (name, source) in enumerate(zip(encoding.columns, sources(encoding), strict=True)):
        inputs[f"{prefix}{at}"] = source
        if name in encoding.vectors and df is not None and _is_vector(engine.column_types(df, [source])[0]):
            native = functools.partial(_without_null_indices, df, source)
            inputs[f"{prefix}{at}"] = engine.Input((source,), lambda array: array, native)
    return inputs


def require_encodable(df: DataFrame, encoding: Encoding) -> None:
    """Refuse a table whose columns are not of the kinds that a model was fitted on."""
    for name, data_type in zip(encoding.columns, engine.column_types(df, sources(encoding)), strict=True):
        expected = "vector" if name in encoding.vectors else "number"
        if name in encoding.levels:
            expected = "boolean" if isinstance(encoding.levels[name][0], bool) else "string"
        if _kind(data_type) != expected and (expected, _kind(data_type)) != ("number", "boolean"):
            raise ParameterError(
                f"Feature {name!r} has type {data_type.simpleString()}, but the model was fitted on a "
                f"{expected}. Cast it."
            )


def with_values(
    df: DataFrame,
    encoding: Encoding,
    function: RowFunction,
    output: str,
    data_type: T.DataType = DOUBLE,
    *,
    strict: bool = False,
    length: int = 1,
) -> DataFrame:
    """Return `df` with `function` of its features: a double, or an array of about `length`, a row.

    An unusable row gets null, or if `strict` fails the job that computes it.
    """
    require_encodable(df, encoding)
    shared = engine.share(df.sparkSession, (encoding, function))

    def compute(batch: pa.RecordBatch) -> pa.Array:
        encoding, function = shared.get()
        gaps = MissingCounts()
        x, usable = encoding.encode(batch.columns, gaps)
        if strict and gaps:
            raise DataError(f'{gaps} in one batch of rows. Fill them, or pass missing="drop".')
        return to_arrow(function(x), usable)

    inputs, max_rows = inputs_of(encoding, df), max(_RESULT_ENTRIES // length, 1)
    return engine.with_column(df, inputs, lambda _: compute, output, data_type, max_rows=max_rows)


def _vector_fields(vector: Column, data_type: T.DataType) -> Column:
    return vector if isinstance(data_type, T.StructType) else F.unwrap_udt(vector)


def _without_null_indices(df: DataFrame, source: engine.ColumnLike) -> Column:
    """Spark's Arrow writer takes time quadratic in a run of null arrays, and dense Vectors are one."""
    parts = _vector_fields(engine.column(df, source), engine.column_types(df, [source])[0])
    return parts.withField("indices", F.coalesce(parts["indices"], F.expr("CAST(array() AS array<int>)")))


def _is_vector(data_type: T.DataType) -> bool:
    """Accept `VectorUDT.sqlType()` too: with `validateSchema`, a task cannot return a user-defined type."""
    return type(data_type).__name__ == "VectorUDT" or data_type.simpleString() == _VECTOR_STRUCT


def _kind(data_type: T.DataType) -> str | None:
    if isinstance(data_type, T.ArrayType):
        return "vector" if _kind(data_type.elementType) in ("number", "boolean") else None
    if _is_vector(data_type):
        return "vector"
    if isinstance(data_type, T.StringType | T.VarcharType | T.CharType):
        return "string"
    if isinstance(data_type, T.BooleanType):
        return "boolean"
    return "number" if isinstance(data_type, T.NumericType) else None


def _describe_vectors(df: DataFrame, name: str) -> tuple[int, list[str] | None]:
    """Return the length and the elements' names, as far as ML attributes give them."""
    attributes = df.schema[name].metadata.get("ml_attr", {}) if name in df.columns else {}
    length = attributes.get("num_attrs") or UNMEASURED
    named = {it["idx"]: it.get("name") for group in attributes.get("attrs", {}).values() for it in group}
    names = [named.get(at) for at in range(length)] if len(named) == length else []
    is_named = all(names) and len(set(names)) == length
    return length, [str(it) for it in names] if is_named else None
