"""The skew join by salting: split each hot key of one table, and replicate its rows in the other."""

import uuid
from collections.abc import Sequence

from pyspark.sql import DataFrame, Row
from pyspark.sql import functions as F
from pyspark.sql import types as T

from rds_spark import engine
from rds_spark.core.keys import KeyType
from rds_spark.core.parameters import one_of, whole_number
from rds_spark.engine import select, type_name
from rds_spark.joins import cost
from rds_spark.joins.keys import join_hash, join_type, key_names, shared_key_type
from rds_spark.joins.skew import SkewReport, key_frame, skew_report


def balanced_join(
    left: DataFrame,
    right: DataFrame,
    on: str | Sequence[str],
    how: str = "inner",
    *,
    partitions: int | None = None,
    force: bool = False,
) -> DataFrame:
    """Return the rows of ``left.join(right, on, how)``, with each hot key spread over many partitions.

    If the plans and a sample of the keys show that it pays, one pass over the keys finds the hot ones at
    once. Their rows are dealt out by a hash of the whole row, and their partners in the other table are
    repeated. An outer, semi or anti join spreads only the table whose rows it keeps. Where it would not pay,
    this is the plain join.

    Args:
        how: "inner", "left", "right", "semi" or "anti".
        partitions: How many partitions a salted join has. By default, spark.sql.shuffle.partitions.
        force: Use the method even where the plain join is expected to be faster.

    >>> clicks = spark.range(1000).selectExpr("id AS click", "if(id < 900, 0, id) AS user")
    >>> rds.balanced_join(clicks, spark.range(950).toDF("user"), "user").count()
    950
    """
    how = one_of("how", join_type(how), ("inner", "left", "right", "semi", "anti"))
    partitions = None if partitions is None else whole_number("partitions", partitions)
    names, tables = key_names(on, left, right), [left, right]
    if not (force or cost.is_worth_salting(left, right, names, how)):
        return left.join(right, names, how)
    key_type = shared_key_type(left, right, names)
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
    if how in ("semi", "anti"):  # one match decides a row, so replicate only one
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
    return keys.select("a", join_hash([F.col(name) for name in keys.columns[:-2]], key_type), "b").collect()


def _salted(
    df: DataFrame, names: list[str], key_type: KeyType, side: int, hot: DataFrame, salt: str
) -> DataFrame:
    """Add the salt: one value for a row of the table that is split, and a copy for each in the other."""
    key_hash, pieces, spread, dealt = (f"{salt}_{name}" for name in (*hot.columns, "dealt"))
    hashable = [engine.column(df, field.name) for field in df.schema if _is_hashable(field.dataType)]
    # Not rand(): a retried task must deal each row to the same piece, whatever order the rows come in.
    df = df.withColumn(dealt, F.xxhash64(F.spark_partition_id(), *hashable))
    is_listed = join_hash([engine.column(df, name) for name in names], key_type) == F.col(key_hash)
    looked_up = df.join(F.broadcast(hot.toDF(key_hash, pieces, spread)), is_listed, "left")
    salts = F.expr(
        f"CASE WHEN {pieces} IS NULL THEN array(0) "
        f"WHEN {spread} = {side} THEN array(int(pmod({dealt}, {pieces}))) "
        f"ELSE sequence(0, {pieces} - 1) END"
    )
    return looked_up.withColumn(salt, F.explode(salts)).drop(key_hash, pieces, spread, dealt)


def _is_hashable(data_type: T.DataType) -> bool:
    if isinstance(data_type, T.StructType):
        return all(_is_hashable(field.dataType) for field in data_type)
    if isinstance(data_type, T.ArrayType):
        return _is_hashable(data_type.elementType)
    return bool(type_name(data_type))
