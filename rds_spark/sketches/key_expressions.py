"""Expressions over a key whose type is not known yet: a column function is built before it meets a DataFrame.

Each tests ``typeof``, which is a constant, so the optimizer keeps one branch and drops the others.
"""

from collections.abc import Callable, Sequence

import pyarrow as pa
from pyspark.sql import Column
from pyspark.sql import functions as F
from pyspark.sql.pandas.types import from_arrow_type

from rds_spark import engine
from rds_spark.core.hashing import SPARK_SEED
from rds_spark.core.keys import Keys
from rds_spark.engine import COLLATED_KEY, COLLATED_TYPE, part_hash
from rds_spark.errors import ParameterError

INTEGERS = "tinyint|smallint|int|bigint"
TEXT = r"string|string collate UTF8_BINARY|(var)?char\(\d+\)"
NUMBERS = rf"{INTEGERS}|float|double|decimal\(.*\)"
_CANONICAL = f"{TEXT}|bigint|double|binary|boolean|date|timestamp|timestamp_ntz|void"


def has_type(column: Column, types: str) -> Column:
    """Say whether the name of the column's type matches the regular expression."""
    return F.typeof(column).rlike(f"^({types})$")


def choose(constant: Column, if_true: Column, if_false: Column) -> Column:
    """Choose between columns of different types, by a condition that Spark's analyzer can evaluate.

    The branches of CASE must share a type. The fields of a struct need not, and their names may be computed.
    """
    return F.named_struct(constant.cast("string"), if_true, (~constant).cast("string"), if_false)["true"]


def if_number(column: Column) -> Column:
    """Return a number as it is, and null for any other type, whose cast might fail the analysis."""
    return choose(has_type(column, NUMBERS), column, F.lit(None))


def projected(column: Column) -> Column:
    """Return the same values, computed in generated code: a sketch aggregate only interprets its argument.

    From Spark 4 on, ``nullif`` moves its argument into a projection below, so as to compute it once.
    """
    return F.call_function("nullif", column, F.lit(None))


def refusal(message: str) -> Column:
    """The line breaks that mark our error are added late, or any printed plan would pass for that error."""
    line = engine.encode_error(ParameterError(message)).strip()
    return F.raise_error(F.format_string("%n%s%n", F.lit(line)))


def uncollated(column: Column) -> Column:
    """Refuse a collation, which Python cannot see."""
    return F.when(F.typeof(column).rlike(COLLATED_TYPE), refusal(COLLATED_KEY)).otherwise(column)


def key_hash(key: Sequence[Column]) -> Column:
    """Return `Keys.hashed`. The JVM computes it, except for decimals and structs."""
    hashes = list(map(_part_hash, key))
    return F.when(key[0].isNotNull(), hashes[0]) if len(key) == 1 else F.xxhash64(*hashes)


def encoded(encode: Callable[[Keys], pa.Array], key: Sequence[Column]) -> Column:
    """Return `encode` of the key, computed in Python."""
    result = encoded_type(encode)

    def compute(*arrays: pa.Array) -> pa.Array:
        return encode(Keys.of(*arrays)).cast(result)

    return engine.scalar_column("encode", compute, list(map(uncollated, key)), from_arrow_type(result))


def encoded_type(encode: Callable[[Keys], pa.Array]) -> pa.DataType:
    if encode is Keys.hashed:
        return pa.int64()
    found = encode(Keys.of(pa.array([0]))).type
    return pa.binary() if pa.types.is_large_binary(found) else found


def _part_hash(part: Column) -> Column:
    number = if_number(part)
    return (
        F.when(has_type(part, _CANONICAL), F.xxhash64(part))
        .when(has_type(part, INTEGERS), part_hash(number, "long"))
        .when(has_type(part, "float"), part_hash(number, "double"))
        .otherwise(F.coalesce(encoded(Keys.hashed, [part]), F.lit(int(SPARK_SEED))))
    )
