"""The arguments of a join, and a hash of its key on which both tables agree."""

from collections.abc import Sequence
from typing import Any

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F
from pyspark.sql import types as T

from rds_spark import engine
from rds_spark.core.keys import KeyType
from rds_spark.engine import part_hash, select, type_name
from rds_spark.errors import ParameterError

_SPELLINGS = {"leftsemi": "semi", "leftanti": "anti", "leftouter": "left", "rightouter": "right"}
_PADDED = "__CHAR_VARCHAR_TYPE_STRING"


def join_hash(parts: Sequence[Column], key_type: KeyType) -> Column:
    """Equal keys get equal hashes. Unequal ones may too, so decimals can go as doubles."""
    names = ["double" if name == "decimal" else name for name in key_type]
    return F.xxhash64(*(part_hash(part, name) for part, name in zip(parts, names, strict=True)))


def shared_key_type(left: DataFrame, right: DataFrame, names: list[str]) -> KeyType:
    """Return the key's type, or () if keys with different hashes may be equal in Spark, like "01" and 1."""
    if any(len({name.lower() for name in it.columns}) < len(it.columns) for it in (left, right)):
        return ()  # its columns cannot be told apart by name
    key_type = []
    for ours, theirs in zip(select(left, names).schema, select(right, names).schema, strict=True):
        name, types = type_name(ours.dataType), (ours.dataType, theirs.dataType)
        if name in (None, "null") or name != type_name(theirs.dataType):
            return ()
        if any(field.metadata.get(_PADDED, "").startswith("char") for field in (ours, theirs)):
            return ()
        decimals = [kind for kind in types if isinstance(kind, T.DecimalType)]
        if decimals and max(x.precision - x.scale for x in decimals) + max(x.scale for x in decimals) > 38:
            return ()  # their common type rounds
        key_type.append(str(name))
    return tuple(key_type)


def key_names(on: str | Sequence[str], *tables: DataFrame) -> list[str]:
    names: list[Any] = list(on) if isinstance(on, list | tuple) else [on]
    if not names or not all(isinstance(name, str) for name in names):
        raise ParameterError(
            f"on must be the name of a column of both tables, or a list of such names, not {on!r}."
        )
    for table in tables:
        engine.column_types(table, names)
    return names


def join_type(how: str) -> str:
    """Accept Spark's spellings: left_semi, leftanti, right_outer."""
    name = str(how).lower().replace("_", "")
    return _SPELLINGS.get(name, name)
