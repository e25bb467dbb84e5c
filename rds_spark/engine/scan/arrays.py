"""Arrow arrays of the values that Catalyst gives."""

import decimal
from typing import Any

import pyarrow as pa


def single(value: Any, data_type: pa.DataType) -> pa.Array:
    """Return an array of one value, given as the JSON of Catalyst's own representation."""
    if value is not None and pa.types.is_decimal(data_type):
        value = decimal.Decimal(value)
    elif value is not None and pa.types.is_floating(data_type):
        value = float(value)  # NaN and the infinities arrive as text
    return pa.array([value], data_type)


def is_bytes(data_type: pa.DataType) -> bool:
    return pa.types.is_string(data_type) or pa.types.is_binary(data_type)
