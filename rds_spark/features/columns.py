"""The `features` argument: its checks, its `Encoding`, and columns computed from it in Python."""

import dataclasses
import functools
from collections import Counter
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
    names: list[Any] = list(features) if hasattr(type(features), "__len__") else [features]
    names = [features] if isinstance(features, str) else names
    if not names or not all(isinstance(name, str) for name in names):
        raise ParameterError(
            f"features must be one column name or a list of them, not {features!r}. "
            "Add a computed feature with withColumn first."
        )
    if len(set(names)) < len(names):
        raise ParameterError(f"features names {Counter(names).most_common(1)[0][0]!r} twice. Name it once.")
    types = engine.column_types(df, names)
    if len(names) == 1 and _kind(types[0]) == "vector":
        return _describe_vectors(df, names[0])
    levels: dict[str, list[Any]] = {}
    for name, data_type in zip(names, types, strict=True):
        kind = _kind(data_type)
        if kind in ("string", "boolean") and categories:
            levels[name] = []
        elif kind not in ("number", "boolean"):
            is_vector = kind == "vector"
            way_out = "Pass it alone, or assemble one vector" if is_vector else way_to_numbers(data_type)
            raise ParameterError(f"Feature {name!r} has type {data_type.simpleString()}. {way_out}.")
    return Encoding(names, levels=levels)


def measured(df: DataFrame, encoding: Encoding, *, allow_empty: bool = False) -> Encoding:
    """Return `encoding` with its length, for which a job may have to read one row."""
    if encoding.length != UNMEASURED:
        return encoding
    engine.require_batch(df)
    (name,), (data_type,) = encoding.columns, engine.column_types(df, encoding.columns)
    column = engine.column(df, name)
    first = df.where(column.isNotNull()).select(length_of(column, data_type)).first()
    if first is None and not allow_empty:
        raise DataError(f"Column {name!r} has no rows, so there is no matrix. Check the input's filters.")
    if first is not None and not first[0]:
        raise DataError(empty_row(name))
    return dataclasses.replace(encoding, length=1 if first is None else first[0])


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
    if encoding.length and df is not None and _is_vector(engine.column_types(df, encoding.columns)[0]):
        native = functools.partial(_without_null_indices, df, encoding.columns[0])
        return {f"{prefix}0": engine.Input((encoding.columns[0],), lambda array: array, native)}
    return {f"{prefix}{at}": name for at, name in enumerate(encoding.columns)}


def require_encodable(df: DataFrame, encoding: Encoding) -> None:
    """Refuse a table whose columns are not of the kinds that a model was fitted on."""
    for name, data_type in zip(encoding.columns, engine.column_types(df, encoding.columns), strict=True):
        expected = "vector" if encoding.length else "number"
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


def _without_null_indices(df: DataFrame, name: str) -> Column:
    """Spark's Arrow writer takes time quadratic in a run of null arrays, and dense Vectors are one."""
    parts = _vector_fields(engine.column(df, name), engine.column_types(df, [name])[0])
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


def _describe_vectors(df: DataFrame, name: str) -> Encoding:
    attributes = df.schema[name].metadata.get("ml_attr", {}) if name in df.columns else {}
    length = attributes.get("num_attrs") or UNMEASURED
    named = {it["idx"]: it.get("name") for group in attributes.get("attrs", {}).values() for it in group}
    names = [named.get(at) for at in range(length)] if len(named) == length else []
    is_named = all(names) and len(set(names)) == length
    return Encoding([name], length, [str(it) for it in names] if is_named else None)
