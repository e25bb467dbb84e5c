"""What Spark's optimizer estimates of a DataFrame, and of the cluster. No row is read."""

import contextlib
import re
from typing import NamedTuple

from pyspark.sql import DataFrame, SparkSession

from rds_spark.engine.jvm import Unavailable, explain_with_sizes, pinned, table_bytes
from rds_spark.engine.session import local_slots

_STEP = re.compile(r"^[ :+-]*(\w+)(.*), Statistics\(sizeInBytes=([\d.E+]+) (\w)i?B?\b", re.MULTILINE)
_NARROW = {"Project", "Filter", "Union"}
_CHEAP_LEAVES = {"RelationV2", "InMemoryRelation", "LogicalRDD", "LocalRelation", "Range"}
_LEAVES = _CHEAP_LEAVES | {"Relation", "HiveTableRelation"}
_UNKNOWN = 2**62  # Spark gives the largest long


class Size(NamedTuple):
    bytes: float
    """Of the rows of a scan, whose filters count only if they skip files. Otherwise, of the plan's tables."""
    is_scan: bool
    """Whether the plan only filters and projects stored columns, so that one column is cheap to read."""


def size_of(df: DataFrame) -> Size:
    steps = [
        (name, text, float(number) * 1024 ** "BKMGTPE".index(unit))
        for name, text, number, unit in _STEP.findall(_explained(df))
    ]
    is_scan = all(
        name in _NARROW | _CHEAP_LEAVES or (name == "Relation" and text.endswith(("parquet", "orc")))
        for name, text, _ in steps
    )
    tables = sum(size for name, _, size in steps if name in _LEAVES) or _UNKNOWN
    return Size(steps[0][2], True) if is_scan and tables < _UNKNOWN else Size(tables, False)


def reads_less_than(df: DataFrame, limit: float) -> bool:
    """Say whether the tables of `df` are known to be that small without planning it."""
    with contextlib.suppress(Unavailable):
        return table_bytes(df) < limit
    return False


def can_pin(df: DataFrame) -> bool:
    """Say whether `stabilize` would hold these rows still without a copy."""
    with contextlib.suppress(Unavailable):
        pinned(df)
        return True
    return False


def parallelism(spark: SparkSession) -> int:
    """Return how many tasks can run at once now. Spark cuts a range into that many."""
    if slots := local_slots(spark):
        return slots
    splits = re.search(r"splits=\D*(\d+)", physical_plan(spark.range(1)))
    return int(splits[1]) if splits else 1


def physical_plan(df: DataFrame) -> str:
    """Return the text of the plan before it adapts, or "" if the platform does not show it."""
    return _explained(df).rpartition("== Physical Plan ==")[2]


def _explained(df: DataFrame) -> str:
    with contextlib.suppress(Unavailable):
        return explain_with_sizes(df)
    return ""
