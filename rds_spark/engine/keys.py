"""The key columns of a DataFrame: their type, and their hash as the JVM computes it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TypeAlias

import pyarrow as pa
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F
from pyspark.sql import types as T

from rds_spark.core.keys import MAX_KEY_COLUMNS, Keys, KeyType, hash_keys
from rds_spark.engine.columns import ColumnLike, Input, column, column_types, is_column
from rds_spark.errors import ParameterError

KeyColumns: TypeAlias = ColumnLike | Sequence[ColumnLike]

COLLATED_TYPE = r" collate (?!UTF8_BINARY\b)"
"""Found in the name of a type whose equal strings can differ in their bytes."""
_CAST = "Cast it to a number, string, binary, boolean, date or timestamp."
_WAYS_OUT = {
    "string": "Normalize its text, and collate it as UTF8_BINARY.",
    "array": "To sketch its elements, explode it in a select first.",
}
COLLATED_KEY = f"A key with a collation other than UTF8_BINARY would match wrongly. {_WAYS_OUT['string']}"

_TYPE_NAMES = {
    T.IntegralType: "long",
    T.FloatType: "double",
    T.DoubleType: "double",
    T.DecimalType: "decimal",
    T.StringType: "string",
    T.BinaryType: "binary",
    T.BooleanType: "boolean",
    T.DateType: "date",
    T.TimestampType: "timestamp",
    T.TimestampNTZType: "timestamp_ntz",
    T.NullType: "null",
}


def listed(columns: KeyColumns) -> tuple[ColumnLike, ...]:
    """Return one column, or several, as a tuple."""
    several = tuple(columns) if isinstance(columns, list | tuple) else (columns,)
    if not 1 <= len(several) <= MAX_KEY_COLUMNS or not all(map(is_column, several)):
        raise ParameterError(
            f"Expected a column name, a Column, or a list of 1 to 255 of them, not {columns!r}."
        )
    return several


def type_name(data_type: T.DataType) -> str | None:
    """Return the key type of a Spark type, if it has one."""
    if getattr(data_type, "collation", "UTF8_BINARY") != "UTF8_BINARY":
        return None
    return next((name for kind, name in _TYPE_NAMES.items() if isinstance(data_type, kind)), None)


@dataclass(frozen=True)
class Key:
    """A key of `df`: one column, a struct, or several columns."""

    df: DataFrame
    columns: tuple[ColumnLike, ...]
    parts: KeyType
    struct: T.StructType | None

    @classmethod
    def of(cls, df: DataFrame, columns: tuple[ColumnLike, ...]) -> "Key":
        types, labels = column_types(df, columns), list(map(str, columns))
        struct = types[0] if len(types) == 1 and isinstance(types[0], T.StructType) else None
        if struct:
            types = [field.dataType for field in struct]
            labels = [f"{labels[0]}.{name}" for name in struct.names]
        for label, kind in zip(labels, types, strict=True):
            if type_name(kind) is None:
                way_out = _WAYS_OUT.get(kind.typeName(), _CAST)
                raise ParameterError(f"Column {label!r} of type {kind.simpleString()} is no key. {way_out}")
        return cls(df, columns, tuple(str(type_name(data_type)) for data_type in types), struct)

    @property
    def type(self) -> KeyType:
        return () if self.parts == ("null",) else self.parts

    @property
    def hashes_natively(self) -> bool:
        """Spark's hash of a decimal depends on its declared type, so decimals are hashed in Python."""
        return "decimal" not in self.parts

    def hashes(self) -> Input:
        native = self.native_hash if self.hashes_natively else None
        return Input(self.columns, hash_keys, native, dictionaries=True)

    def encoded(self, encode: Callable[[Keys], pa.Array]) -> Input:
        """Return `encode` of the keys. Only their hashes can be computed in the JVM."""
        if encode is Keys.hashed:
            return self.hashes()
        return Input(self.columns, lambda *arrays: encode(Keys.of(*arrays)))

    def native_hash(self) -> Column:
        """Return what `hash_keys` gives, as a Spark expression."""
        parts = [column(self.df, wanted) for wanted in self.columns]
        whole = parts[0]
        if self.struct:
            parts = [whole.getField(name) for name in self.struct.names]
        hashes = [part_hash(part, name) for part, name in zip(parts, self.parts, strict=True)]
        if len(hashes) == 1:
            return F.when(parts[0].isNotNull(), hashes[0])
        return F.when(whole.isNotNull(), F.xxhash64(*hashes)) if self.struct else F.xxhash64(*hashes)


def part_hash(part: Column, name: str) -> Column:
    """Hash the canonical value of one column. A null hashes to the seed."""
    return F.xxhash64(part.cast(name) if name in ("long", "double") else part)
