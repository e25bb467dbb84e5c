"""Keys as byte strings that can be turned back into values, for a sketch that reports its items."""

import datetime
import struct
from collections.abc import Callable
from typing import Any

import numpy as np
import pyarrow as pa

from rds_spark.core.arrays import Bytes, Longs
from rds_spark.core.buffers import binary_array, offsets_of, validity
from rds_spark.core.decimals import decimal_of
from rds_spark.core.intrinsics import copy_bytes, store32
from rds_spark.core.jit import kernel
from rds_spark.core.keys import Keys, KeyType, canonical_bytes
from rds_spark.errors import FormatError

_NULL_PART = 2**32 - 1
_EPOCH = datetime.datetime(1970, 1, 1)


def _moment(item: bytes) -> datetime.datetime:
    return _EPOCH + datetime.timedelta(microseconds=struct.unpack("<q", item)[0])


_DECODERS: dict[str, Callable[[bytes], Any]] = {
    "null": lambda item: None,
    "long": lambda item: struct.unpack("<q", item)[0],
    "double": lambda item: struct.unpack("<d", item)[0],
    "decimal": decimal_of,
    "string": lambda item: item.decode(errors="replace"),
    "binary": bytes,
    "boolean": lambda item: bool(struct.unpack("<i", item)[0]),
    "date": lambda item: _EPOCH.date() + datetime.timedelta(days=struct.unpack("<i", item)[0]),
    "timestamp": lambda item: _moment(item).replace(tzinfo=datetime.timezone.utc),
    "timestamp_ntz": _moment,
}


def encode_items(keys: Keys) -> pa.Array:
    """Return each key's canonical bytes. In a key of several columns, each part follows its length."""
    if len(keys.columns) == 1:
        (only,) = keys.columns
        if pa.types.is_dictionary(only.type):
            return encode_items(Keys.of(only.dictionary_decode()))
        part = canonical_bytes(only)
        offsets = np.append(part.starts, part.ends[-1:] if len(only) else 0)
        return binary_array(part.data, offsets, validity(only))
    parts = [canonical_bytes(column) for column in keys.columns]
    present = [column.is_valid().to_numpy(zero_copy_only=False) for column in keys.columns]
    offsets = offsets_of((4 + np.array([part.lengths for part in parts]) * present).sum(axis=0))
    out, places = np.empty(offsets[-1], np.uint8), offsets[:-1].copy()
    for part, valid in zip(parts, present, strict=True):
        _append(out, places, *part, valid)
    return binary_array(out, offsets, keys.valid)


def decode_item(item: bytes, key_type: KeyType) -> Any:
    """Return the Python value of an item: a tuple for a key of several columns."""
    try:
        if len(key_type) == 1:
            return _DECODERS[key_type[0]](item)
        parts, at = [], 0
        for name in key_type:
            (size,) = struct.unpack_from("<I", item, at)
            parts.append(None if size == _NULL_PART else _DECODERS[name](item[at + 4 : at + 4 + size]))
            at += 4 + (0 if size == _NULL_PART else size)
        return tuple(parts)
    except (struct.error, ArithmeticError) as error:
        raise FormatError(
            f"A stored item ({item[:32]!r}) is no Python value of its key type: {error}"
        ) from None


@kernel
def _append(out: Bytes, places: Longs, data: Bytes, starts: Longs, ends: Longs, valid: Any) -> None:
    for row in range(len(places)):
        size = ends[row] - starts[row] if valid[row] else 0
        store32(out, places[row], size if valid[row] else _NULL_PART)
        copy_bytes(out, places[row] + 4, data, starts[row], size)
        places[row] += 4 + size
