"""The stored body of a model: JSON, and then its arrays as raw bytes (docs/linear-algebra.md)."""

import json
import math
import struct
from typing import Any

import numpy as np

from rds_spark.errors import FormatError

_LENGTH = struct.Struct("<Q")
_TYPES = {"f": "<f8", "i": "<i8", "u": "<i8", "b": "|b1"}
_ARRAY_KEYS = {"$array", "shape", "offset"}


def pack(record: dict[str, Any]) -> bytes:
    """Return the bytes of JSON values and NumPy arrays, nested in any way."""
    payload = bytearray()

    def describe(value: Any) -> Any:
        if isinstance(value, np.generic):
            return value.item()
        dtype, offset = _TYPES[value.dtype.kind], len(payload)
        payload.extend(value.astype(dtype, copy=False).tobytes())
        return {"$array": dtype, "shape": value.shape, "offset": offset}

    text = json.dumps(record, default=describe, sort_keys=True, separators=(",", ":")).encode()
    return _LENGTH.pack(len(text)) + text + payload


def unpack(body: memoryview) -> dict[str, Any]:
    """Return the record that `pack` was given. Tuples come back as lists."""

    def revive(found: dict[str, Any]) -> Any:
        if found.keys() != _ARRAY_KEYS or found["$array"] not in _TYPES.values():
            return found
        flat = np.frombuffer(body[end:], found["$array"], math.prod(found["shape"]), found["offset"])
        return flat.reshape(found["shape"]).copy()

    try:
        end = _LENGTH.size + _LENGTH.unpack_from(body)[0]
        return dict(json.loads(bytes(body[_LENGTH.size : end]), object_hook=revive))
    except (ValueError, TypeError, OverflowError, struct.error) as error:
        raise FormatError(f"The stored model is malformed: {error}.") from None
