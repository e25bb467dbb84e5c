"""The allowlist of column types, and the Arrow type that the bridge gives each."""

import re
from typing import Any

import pyarrow as pa

from rds_spark.engine.jvm.access import Unavailable

_SIMPLE = {
    "boolean": pa.bool_(),
    "byte": pa.int8(),
    "short": pa.int16(),
    "integer": pa.int32(),
    "long": pa.int64(),
    "float": pa.float32(),
    "double": pa.float64(),
    "string": pa.string(),
    "binary": pa.binary(),
    "date": pa.date32(),
    "timestamp": pa.timestamp("us", "UTC"),
    "timestamp_ntz": pa.timestamp("us"),
}
_VECTOR = "org.apache.spark.ml.linalg.VectorUDT"
_READ_SPECIALLY = {
    "EXISTS_DEFAULT": "has a default value",
    "parquet.field.id": "is matched by field id",
    "__metadata_col": "is computed by Spark's reader",
}


def field_type(field: dict[str, Any]) -> pa.DataType:
    """Return the Arrow type of a field of a Spark schema in JSON."""
    for key in field["metadata"].keys() & _READ_SPECIALLY.keys():
        raise Unavailable(f"column {field['name']!r} {_READ_SPECIALLY[key]}")
    return arrow_type(field["type"], field["name"])


def arrow_type(spark_type: Any, column: str) -> pa.DataType:
    """Return the Arrow type of a Spark type in JSON."""
    match spark_type:
        case str() if spark_type in _SIMPLE:
            return _SIMPLE[spark_type]
        case str() if digits := re.fullmatch(r"decimal\((\d+),(\d+)\)", spark_type):
            return pa.decimal128(int(digits[1]), int(digits[2]))
        case {"type": "array", "elementType": element, "containsNull": nullable}:
            return pa.list_(pa.field("element", arrow_type(element, column), nullable))
        case {"type": "struct", "fields": [_, *_] as fields}:
            return pa.struct(pa.field(f["name"], field_type(f), f["nullable"]) for f in fields)
        case {"type": "udt", "class": name, "sqlType": stored} if name == _VECTOR:
            return arrow_type(stored, column)
    kind = spark_type if isinstance(spark_type, str) else spark_type["type"]
    raise Unavailable(f"column {column!r} holds the type {kind}")


def constant_type(data_type: pa.DataType, column: str) -> pa.DataType:
    """Return the type of a partition column or a literal, if JSON can hold its values."""
    if pa.types.is_nested(data_type) or pa.types.is_binary(data_type):
        raise Unavailable(f"column {column!r} is a constant of type {data_type}")
    return data_type
