"""Keys: their type, their canonical value, and their hash, which equals Spark's ``xxhash64`` of that."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from rds_spark.core import hashing
from rds_spark.core.arrays import Mask, Words
from rds_spark.core.buffers import Slices, contiguous, frozen, long_array, slices, validity, values
from rds_spark.core.decimals import canonical_decimals
from rds_spark.errors import DataError, IncompatibleError, ParameterError

# A name's position is its code in stored bytes. "null" is a column of nothing but untyped nulls.
TYPE_NAMES = (
    "null",
    "long",
    "double",
    "decimal",
    "string",
    "binary",
    "boolean",
    "date",
    "timestamp",
    "timestamp_ntz",
)
MAX_KEY_COLUMNS = 255
KeyType: TypeAlias = tuple[str, ...]
"""A type name for each column of the key; empty for a sketch that has seen no key."""

_COLLECTIONS = (Iterable, pa.Table, pa.RecordBatch)
_TESTS = {
    "null": pa.types.is_null,
    "long": pa.types.is_integer,
    "double": pa.types.is_floating,
    "decimal": pa.types.is_decimal,
    "string": lambda kind: str(kind) in ("string", "large_string", "string_view"),
    "binary": lambda kind: str(kind).startswith(("binary", "large_binary", "fixed_size_binary")),
    "boolean": pa.types.is_boolean,
    "date": pa.types.is_date,
    "timestamp": lambda kind: pa.types.is_timestamp(kind) and kind.tz is not None,
    "timestamp_ntz": pa.types.is_timestamp,
}


@dataclass(frozen=True)
class Keys:
    """A batch of keys, a column for each of their parts. `valid` is false for null keys."""

    columns: Sequence[pa.Array]
    valid: Mask | None

    @classmethod
    def of(cls, *columns: pa.Array) -> "Keys":
        """Read one column, a struct, or several columns. A key of several columns may have null parts."""
        if len(columns) > 1:
            return cls(columns, None)
        (only,) = columns
        return cls(only.flatten() if pa.types.is_struct(only.type) else columns, validity(only))

    @property
    def type(self) -> KeyType:
        if not 1 <= len(self.columns) <= MAX_KEY_COLUMNS:
            raise ParameterError(f"A key has 1 to {MAX_KEY_COLUMNS} columns, not {len(self.columns)}.")
        names = tuple(type_name(column.type) for column in self.columns)
        return () if names == ("null",) else names

    def hashed(self) -> pa.Array:
        """Return a long for each key, and null for a null key."""
        parts = [_hash_column(column) for column in self.columns]
        if len(parts) == 1:
            return long_array(parts[0], validity(self.columns[0]))
        # Hashing each part first keeps (NULL, 'a') apart from ('a', NULL): Spark would skip the nulls.
        states = np.full(len(parts[0]), hashing.SPARK_SEED)
        for column, part in zip(self.columns, parts, strict=True):
            if (valid := validity(column)) is not None:
                part = np.where(valid, part, hashing.SPARK_SEED)
            hashing.chain(states, frozen(part))
        return long_array(states, self.valid)


def hash_keys(*columns: pa.Array) -> pa.Array:
    return Keys.of(*columns).hashed()


def as_keys(keys: Any) -> Keys:
    """Read a list, an array or a Series of keys. Tuples, or a table's rows, are keys of several columns."""
    if isinstance(keys, str | bytes | bytearray) or not isinstance(keys, _COLLECTIONS):
        keys = [keys]
    try:
        if isinstance(keys, pa.Array | pa.ChunkedArray):
            return Keys.of(contiguous(keys))
        if isinstance(keys, Mapping):
            raise ParameterError("These keys are a mapping. Pass its keys, and any counts as weights=.")
        if hasattr(keys, "mapInArrow"):
            raise ParameterError("These keys are a Spark DataFrame. Use rds.sketch or rds_spark.functions.")
        if hasattr(keys, "columns"):
            columns = keys.columns if hasattr(keys, "schema") else [pa.array(x) for _, x in keys.items()]
            return Keys.of(*map(contiguous, columns))
        if not hasattr(keys, "dtype") or keys.dtype == object:
            keys = keys if isinstance(keys, list | tuple) or hasattr(keys, "dtype") else list(keys)
            first = next((key for key in keys if key is not None), None)
            if isinstance(first, tuple):
                return _tuple_keys(keys, len(first))
        return Keys.of(contiguous(pa.array(keys)))
    except (pa.ArrowException, OverflowError, UnicodeError) as error:
        raise DataError(f"The keys must be of one type, and integers must fit in a long: {error}") from None


def type_name(data_type: pa.DataType) -> str:
    if pa.types.is_dictionary(data_type):
        data_type = data_type.value_type
    for name, matches in _TESTS.items():
        if matches(data_type):
            return name
    raise ParameterError(
        f"A key cannot be of type {data_type}. Cast it to one of {', '.join(TYPE_NAMES[1:])}."
    )


def describe(kind: KeyType) -> str:
    return kind[0] if len(kind) == 1 else f"({', '.join(kind)})" if kind else "no"


def unify(held: KeyType, offered: KeyType) -> KeyType:
    """Return the type that both are of. Keys of different types never match, so mixing them is an error."""
    if held == offered or not held or not offered:
        return held or offered
    pairs = list(zip(held, offered, strict=False))
    if len(held) == len(offered) and all(a == b or "null" in (a, b) for a, b in pairs):
        return tuple(b if a == "null" else a for a, b in pairs)
    both_are_times = {held, offered} == {("timestamp",), ("timestamp_ntz",)}
    raise IncompatibleError(
        f"A sketch of {describe(held)} keys cannot be used with {describe(offered)} keys. "
        "Cast them to one type"
        + ("; a Python datetime is a timestamp only if it has a tzinfo." if both_are_times else ".")
    )


def canonical(array: pa.Array) -> NDArray[Any] | Slices:
    """Return the canonical values: a row of words each, or bytes. Those of nulls are arbitrary."""
    name = type_name(array.type)
    try:
        if name in ("string", "binary"):
            is_plain = str(array.type) in ("string", "binary", "large_string", "large_binary")
            return Slices.packed(*slices(array if is_plain else array.cast(pa.large_binary())))
        if name == "double":
            numbers = values(array.cast(pa.float64()), np.float64)
            with np.errstate(invalid="ignore"):
                return np.where(np.isnan(numbers), np.nan, numbers + 0.0).view(np.uint64)
        if name == "decimal":
            return canonical_decimals(array)
        if name in ("boolean", "date"):
            return values(array.cast(pa.int32() if name == "boolean" else pa.date32()), np.uint32)
        if name.startswith("timestamp"):
            if array.type.unit == "ns":
                return (values(array, np.int64) // 1000).view(np.uint64)
            return values(array.cast(pa.timestamp("us", array.type.tz)), np.uint64)
        return values(array if array.type == pa.int64() else array.cast(pa.int64()), np.uint64)
    except pa.ArrowException as error:
        raise DataError(f"Keys of type {array.type} do not fit Spark's {name}: {error}") from None


def canonical_bytes(array: pa.Array) -> Slices:
    """Return the canonical values as byte strings."""
    if pa.types.is_dictionary(array.type):
        return _through_dictionary(array, canonical_bytes)
    words = canonical(array)
    if isinstance(words, Slices):
        return words
    width = words.itemsize * (words.shape[1] if words.ndim > 1 else 1)
    return Slices.packed(words.reshape(-1).view(np.uint8), np.arange(len(array) + 1, dtype=np.int64) * width)


def _hash_column(array: pa.Array) -> Words:
    if pa.types.is_dictionary(array.type):
        return _through_dictionary(array, _hash_column)
    if pa.types.is_decimal(array.type):
        return hashing.hash_slices(*canonical_bytes(array))
    words = canonical(array)
    if isinstance(words, Slices):
        return hashing.hash_slices(*words)
    return hashing.hash_longs(frozen(words)) if words.itemsize == 8 else hashing.hash_ints(frozen(words))


def _through_dictionary(array: pa.DictionaryArray, convert: Any) -> Any:
    if not 0 < len(array.dictionary) <= len(array):
        return convert(array.dictionary_decode())
    indices = pc.fill_null(array.indices, 0) if array.null_count else array.indices
    return convert(array.dictionary).take(indices.to_numpy())


def _tuple_keys(keys: Sequence[Any], width: int) -> Keys:
    rows = [(None,) * width if key is None else key for key in keys]
    for row in rows:
        if not isinstance(row, tuple) or len(row) != width:
            raise DataError(f"The first key is a tuple of {width} values, but another key is {row!r}.")
    columns = [contiguous(pa.array(column)) for column in zip(*rows, strict=True)]
    return Keys(columns, np.array([key is not None for key in keys]))
