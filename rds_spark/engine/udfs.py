"""Functions of Arrow arrays as Spark column functions, aggregates and SQL functions.

Argument types are known only at run time. From Spark 4.1 they are Arrow UDFs. Before that,
a pandas UDF would turn longs beside a null into floats and timestamps into wall-clock times, so values travel
as text.
"""

import json
import re
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeAlias

import pyarrow as pa
from pyspark.sql import Column, DataFrame, SparkSession
from pyspark.sql import functions as F
from pyspark.sql.types import BinaryType, DataType, StructType
from pyspark.sql.utils import is_remote

from rds_spark.engine.connect_package import with_package
from rds_spark.engine.jvm import TypeCheck, check_calls, is_connect
from rds_spark.engine.subqueries import Guarded
from rds_spark.engine.worker import freeze_imports
from rds_spark.errors import ParameterError

ArrayFunction: TypeAlias = Callable[..., pa.Array]
GroupFunction: TypeAlias = Callable[[Iterator[Sequence[pa.Array]]], bytes | None]

_F: Any = F  # Spark's stubs admit only some result types
_IN_UTC = {"timestampFormat": "yyyy-MM-dd'T'HH:mm:ss.SSSSSS'Z'", "timeZone": "UTC"}
_PARSED_AS = {
    **dict.fromkeys(["tinyint", "smallint", "int", "bigint"], pa.int64()),
    "float": pa.float32(),
    "double": pa.float64(),
    "boolean": pa.bool_(),
    "string": pa.string(),
    "timestamp_ntz": pa.timestamp("us"),
}


def has_arrow_udfs() -> bool:
    return hasattr(F, "arrow_udf")


def fit_for_udfs(df: DataFrame) -> DataFrame:
    """Spark 4.2 fails on an Arrow UDF right above a columnar scan that has a Vector. A filter avoids that."""
    return df.where(F.spark_partition_id() >= 0) if '"udt"' in df.schema.json() else df


def scalar_column(
    name: str, function: ArrayFunction, arguments: Sequence[Column], result: DataType, *, plain: int = 0
) -> Column:
    """Return the column that `function` computes from a batch of each argument.

    The first `plain` arguments are bytes, or arrays, which pandas does not change.
    """
    if has_arrow_udfs():
        return _F.arrow_udf(_hinted(name, function, pa.Array, pa.Array), result)(*arguments)
    import pandas as pd

    is_struct = isinstance(result, StructType)

    def through_pandas(*series: Any) -> Any:
        computed = function(*map(pa.array, series[:plain]), *_from_text(series[plain:]))
        columns = pa.RecordBatch.from_struct_array(computed) if is_struct else computed
        return columns.to_pandas(integer_object_nulls=True)

    hinted = _hinted(name, through_pandas, pd.Series, pd.DataFrame if is_struct else pd.Series)
    return _F.pandas_udf(hinted, result)(*arguments[:plain], *_as_text(arguments[plain:]))


def aggregate_column(
    name: str, function: GroupFunction, arguments: Sequence[Column], *, streams: bool = False
) -> Column:
    """Return the binary aggregate that `function` makes of a group's batches. It has no partial step.

    A group comes as one batch. If the aggregate `streams`, which takes Spark 4.2 and two arguments or more,
    it comes in many; Spark then admits no other aggregate beside it, and no window.
    """
    if streams and hasattr(getattr(F, "ArrowUDFType", None), "GROUPED_AGG_ITER"):

        def udf(batches: Iterator[tuple[pa.Array, ...]]) -> bytes | None:
            freeze_imports()
            return function(batches)

        udf.__name__ = name
        return _F.arrow_udf(udf, BinaryType())(*arguments)
    if has_arrow_udfs():
        return _arrow_aggregate(name, lambda *arrays: function(iter([arrays])))(*arguments)
    import pandas as pd

    hinted = _hinted(name, lambda *series: function(iter([_from_text(series)])), pd.Series, bytes)
    return _F.pandas_udf(hinted, BinaryType())(*_as_text(arguments))


def register_scalar(
    spark: SparkSession, name: str, function: ArrayFunction, result: DataType, check: TypeCheck | None = None
) -> None:
    """Register a SQL function. SQL's arguments cannot be wrapped, so before Spark 4.1 it goes row by row."""
    function = Guarded(name, function, is_chained=result == BinaryType())

    def one_row(*values: Any, **named: Any) -> Any:
        arrays = {id(value): pa.array([value]) for value in (*values, *named.values())}
        options = {option: arrays[id(value)] for option, value in named.items()}
        return function(*(arrays[id(value)] for value in values), **options)[0].as_py()

    if has_arrow_udfs():
        _register(spark, name, _F.arrow_udf(_hinted(name, function, pa.Array, pa.Array), result), check)
    else:
        _register(spark, name, F.udf(one_row, result, useArrow=False), check)


def register_aggregate(
    spark: SparkSession, name: str, function: Callable[..., bytes | None], check: TypeCheck | None = None
) -> None:
    """Register a binary SQL aggregate, which needs `has_arrow_udfs`."""
    _register(spark, name, _arrow_aggregate(name, function), check)


def _register(spark: SparkSession, name: str, udf: Any, check: TypeCheck | None) -> None:
    """Arrow carries no collation, so `check` runs in Spark's analyzer, which Connect does not expose."""
    registered = spark.udf.register(name, udf)
    if not is_connect(spark):
        check_calls(spark, name, registered, check or (lambda types: None))


def _arrow_aggregate(name: str, function: Callable[..., bytes | None]) -> Any:
    return _F.arrow_udf(_hinted(name, function, pa.Array, bytes), BinaryType())


def _hinted(name: str, function: Callable[..., Any], takes: type, gives: type) -> Any:
    """Spark reads a UDF's kind off its type hints, and its name off the function.

    An aggregate, which gives bytes, may run over a window. There Connect gives it none of the artifacts.
    """

    def udf(*arguments: Any, **named: Any) -> Any:
        freeze_imports()
        return function(*arguments, **named)

    sent = with_package(udf) if gives is bytes and is_remote() else udf
    sent.__name__, sent.__annotations__ = name, {"arguments": takes, "named": takes, "return": gives}
    return sent


def _as_text(arguments: Sequence[Column]) -> list[Column]:
    """Return each argument's type name and exact text. The optimizer drops the unused branch."""
    wrapped = []
    for argument in arguments:
        is_instant = (F.typeof(argument) == "timestamp") & argument.isNotNull()
        text = F.when(is_instant, F.to_json(F.array(argument), _IN_UTC)).otherwise(argument.cast("string"))
        wrapped += [F.typeof(argument), text.cast("binary")]
    return wrapped


def _from_text(series: Sequence[Any]) -> list[pa.Array]:
    pairs = zip(series[::2], series[1::2], strict=True)
    return [
        _parse(pa.array(text, pa.binary()), names.iloc[0]) if len(text) else pa.nulls(0)
        for names, text in pairs
    ]


def _parse(raw: pa.Array, type_name: str) -> pa.Array:
    if type_name in ("binary", "void"):
        return raw if type_name == "binary" else pa.nulls(len(raw))
    text = raw.view(pa.string())
    if type_name in _PARSED_AS:
        return text.cast(_PARSED_AS[type_name])
    if type_name == "date":
        return text.cast(pa.timestamp("s")).cast(pa.date32())
    if type_name == "timestamp":
        instants = pa.array([x and json.loads(x)[0] for x in text.to_pylist()], pa.string())
        return instants.cast(pa.timestamp("us", "UTC"))
    if decimal := re.fullmatch(r"decimal\(\d+,(\d+)\)", type_name):
        return text.cast(pa.decimal128(38, int(decimal[1])))
    raise ParameterError(
        f"Before Spark 4.1 an argument cannot be of type {type_name}. Pass its fields as a list."
    )
