"""Arrow arrays in the types that the bridge gives."""

import decimal
from collections.abc import Sequence
from typing import Any

import pyarrow as pa

from rds_spark.engine.scan import int96


def constants(values: Sequence[Any], data_type: pa.DataType) -> pa.Array:
    """Return an array of values that are given as the JSON of Catalyst's own representation."""
    if pa.types.is_decimal(data_type) or pa.types.is_floating(data_type):  # NaN and infinities arrive as text
        parse: Any = decimal.Decimal if pa.types.is_decimal(data_type) else float
        values = [None if value is None else parse(value) for value in values]
    return pa.array(values, data_type)


def conform(array: pa.Array, wanted: pa.DataType, *, encoded: bool = False) -> pa.Array:
    """Give an array as it was read the type `wanted`. If `encoded`, it may stay a dictionary of that type."""
    if array.type == wanted:
        return array
    if isinstance(array, pa.DictionaryArray):
        if encoded and array.type == pa.dictionary(pa.int32(), wanted) and len(array.dictionary):
            return array
        return conform(array.dictionary_decode(), wanted)
    if pa.types.is_struct(wanted):  # by position, since column mapping gives the fields other names
        children = [conform(array.field(at), field.type) for at, field in enumerate(wanted)]
        nulls = array.is_null() if array.null_count else None
        return pa.StructArray.from_arrays(children, fields=list(wanted), mask=nulls)
    return int96.decode(array, wanted) if pa.types.is_fixed_size_binary(array.type) else array.cast(wanted)


def is_bytes(data_type: pa.DataType) -> bool:
    return pa.types.is_string(data_type) or pa.types.is_binary(data_type)
