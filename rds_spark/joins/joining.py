"""Joins that give the rows of the plain join, with less to shuffle or with the load spread evenly."""

import math
import uuid
from collections.abc import Sequence

from pyspark.sql import Column, DataFrame, Row
from pyspark.sql import functions as F
from pyspark.sql import types as T

from rds_spark import engine
from rds_spark.core.keys import KeyType
from rds_spark.core.parameters import one_of, whole_number
from rds_spark.engine import part_hash, select, type_name
from rds_spark.errors import ParameterError, StorageError
from rds_spark.joins.prefilter import Prefilter
from rds_spark.joins.skew import SkewReport, key_frame, skew_report
from rds_spark.sketches.build import sketch
from rds_spark.sketches.specs import minhash

_PADDED = "__CHAR_VARCHAR_TYPE_STRING"


def bloom_join(
    left: DataFrame,
    right: DataFrame,
    on: str | Sequence[str],
    how: str = "inner",
    *,
    capacity: int | None = None,
) -> DataFrame:
    """Return the rows of ``left.join(right, on, how)``, shuffling only the rows of `left` that might match.

    `how` is "inner", "semi" or "anti". A Bloom filter of the keys of `right`, the smaller table, is built at
    once; `capacity`, their number if it is known, saves a pass. The join settles false positives, so "anti"
    removes exactly the rows on a suppression list, where a filter alone would remove some others too.

    >>> users, opted_out = spark.range(5), spark.range(1, 4)
    >>> sorted(row.id for row in rds.bloom_join(users, opted_out, "id", "anti").collect())
    [0, 4]
    """
    how, names = one_of("how", _plain_name(how), ("inner", "semi", "anti")), _names(on)
    capacity = None if capacity is None else whole_number("capacity", capacity, 1)
    key_type = _shared_key_type(left, right, names)
    if not key_type or right.isStreaming or (how == "anti" and left.isStreaming):
        return left.join(right, names, how)
    try:  # Whatever is read twice must have the same rows both times.
        right, left = engine.stabilize(right).df, engine.stabilize(left).df if how == "anti" else left
    except StorageError:
        return left.join(right, names, how)
    left_key, right_key = ([engine.column(table, name) for name in names] for table in (left, right))
    capacity = capacity or math.ceil(sketch(right, minhash(names)).distinct_count().value)
    keys = Prefilter(right, _key_hash(right_key, key_type), capacity)
    is_candidate = keys.might_match(_key_hash(left_key, key_type))
    for part in left_key:
        is_candidate &= part.isNotNull()
    joined = left.join(keys.row, is_candidate, "semi").join(right, names, how)
    return joined.unionByName(left.join(keys.row, is_candidate, "anti")) if how == "anti" else joined


def balanced_join(
    left: DataFrame,
    right: DataFrame,
    on: str | Sequence[str],
    how: str = "inner",
    *,
    partitions: int | None = None,
) -> DataFrame:
    """Return the rows of ``left.join(right, on, how)``, with each hot key spread over many partitions.

    `how` is "inner", "left", "right", "semi" or "anti". One pass over the keys finds the hot ones at once.
    Their rows are dealt out by a hash of the whole row, and their partners in the other table are repeated.
    An outer, semi or anti join spreads only the table whose rows it keeps. `partitions` is that of
    `skew_report`.

    >>> clicks = spark.range(1000).selectExpr("id AS click", "if(id < 900, 0, id) AS user")
    >>> rds.balanced_join(clicks, spark.range(950).toDF("user"), "user").count()
    950
    """
    how, names = one_of("how", _plain_name(how), ("inner", "left", "right", "semi", "anti")), _names(on)
    key_type = _shared_key_type(left, right, names)
    tables = [left, right]
    listed = []
    for side in {"inner": [0, 1], "right": [1]}.get(how, [0]) if key_type else []:
        report = skew_report(tables[side], names, partitions=partitions)
        listed += [(*row, side) for row in _hot_hashes(tables[side], names, key_type, report)]
    if not listed:
        return left.join(right, names, how)
    # Both tables consult one list, so the result is right whichever keys are on it. A key that is hot in
    # both is spread where it has more rows.
    plan = {key_hash: (key_hash, pieces, side) for _, key_hash, pieces, side in sorted(listed)}
    hot = left.sparkSession.createDataFrame(list(plan.values()), "hash long, pieces int, side int")
    if how in ("semi", "anti"):  # one partner settles a row, so repeat no more than one
        tables[1] = select(right, names).distinct()
    salt = f"rds_{uuid.uuid4().hex}"
    salted = [_salted(table, names, key_type, side, hot, salt) for side, table in enumerate(tables)]
    if partitions is not None:
        salted = [table.repartition(partitions, *map(engine.quoted, [*names, salt])) for table in salted]
    return salted[0].join(salted[1], [*names, salt], how).drop(salt)


def _hot_hashes(df: DataFrame, names: list[str], key_type: KeyType, report: SkewReport) -> list[Row]:
    """Return the rows, the hash and the number of pieces of each hot key."""
    if not report.hot_keys:
        return []
    keys = key_frame(df, names, [(key, rows.value, report.pieces(rows)) for key, rows in report.hot_keys])
    return keys.select("a", _key_hash([F.col(name) for name in keys.columns[:-2]], key_type), "b").collect()


def _salted(
    df: DataFrame, names: list[str], key_type: KeyType, side: int, hot: DataFrame, salt: str
) -> DataFrame:
    """Give each row its piece of a hot key, if this table is the one to spread, or else every piece."""
    key_hash, pieces, spread, dealt = (f"{salt}_{name}" for name in (*hot.columns, "dealt"))
    hashable = [engine.column(df, field.name) for field in df.schema if _is_hashable(field.dataType)]
    # Not rand(): a retried task must deal each row to the same piece, whatever order the rows come in.
    df = df.withColumn(dealt, F.xxhash64(F.spark_partition_id(), *hashable))
    is_listed = _key_hash([engine.column(df, name) for name in names], key_type) == F.col(key_hash)
    looked_up = df.join(F.broadcast(hot.toDF(key_hash, pieces, spread)), is_listed, "left")
    salts = F.expr(
        f"CASE WHEN {pieces} IS NULL THEN array(0) "
        f"WHEN {spread} = {side} THEN array(int(pmod({dealt}, {pieces}))) "
        f"ELSE sequence(0, {pieces} - 1) END"
    )
    return looked_up.withColumn(salt, F.explode(salts)).drop(key_hash, pieces, spread, dealt)


def _key_hash(parts: Sequence[Column], key_type: KeyType) -> Column:
    """Equal keys get equal hashes. Unequal ones may too, so decimals can go as doubles."""
    names = ["double" if name == "decimal" else name for name in key_type]
    return F.xxhash64(*(part_hash(part, name) for part, name in zip(parts, names, strict=True)))


def _shared_key_type(left: DataFrame, right: DataFrame, names: list[str]) -> KeyType:
    """Return the key's type, or () if Spark may find keys equal that hash apart, as it does "01" and 1."""
    for table in (left, right):
        engine.column_types(table, names)
        if len({name.lower() for name in table.columns}) < len(table.columns):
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


def _is_hashable(data_type: T.DataType) -> bool:
    if isinstance(data_type, T.StructType):
        return all(_is_hashable(field.dataType) for field in data_type)
    return (
        _is_hashable(data_type.elementType)
        if isinstance(data_type, T.ArrayType)
        else bool(type_name(data_type))
    )


def _names(on: str | Sequence[str]) -> list[str]:
    names = list(on) if isinstance(on, list | tuple) else [on]
    if not names or not all(isinstance(name, str) for name in names):
        raise ParameterError(
            f"on must be the name of a column of both tables, or a list of such names, not {on!r}."
        )
    return names  # type: ignore[return-value]


def _plain_name(how: str) -> str:
    """Accept Spark's spellings: left_semi, leftanti, right_outer."""
    name = str(how).lower().replace("_", "")
    return {"leftsemi": "semi", "leftanti": "anti", "leftouter": "left", "rightouter": "right"}.get(
        name, name
    )
