"""What Spark's optimizer estimates of a DataFrame, and of the cluster. No row is read."""

import contextlib
import re
from typing import NamedTuple

from pyspark.sql import DataFrame, SparkSession

from rds_spark.engine.jvm import Unavailable, explain_with_sizes, pinned, table_bytes
from rds_spark.engine.session import local_slots

# The lines of a cache's own plan have no statistics. A step with a line break in its text loses its name.
_STEP = re.compile(r"^([ :+-]*)(\w*)(.*), Statistics\(sizeInBytes=([\d.E+]+) (\w)", re.MULTILINE)
_NARROW = {"Project", "Filter", "Union"}
_CHEAP_LEAVES = {"RelationV2", "InMemoryRelation", "LogicalRDD", "LocalRelation", "Range"}
_LEAVES = _CHEAP_LEAVES | {"Relation", "HiveTableRelation"}
_UNKNOWN = 2**62  # Spark gives the largest long


class Step(NamedTuple):
    """A line of the optimized plan. `indent` draws the tree."""

    indent: str
    name: str
    text: str
    bytes: float

    @property
    def reads_columnar_files(self) -> bool:
        return self.name == "Relation" and self.text.lower().endswith(("parquet", "orc"))


class Size(NamedTuple):
    bytes: float
    """Of the rows of a scan, whose filters count only if they skip files. Otherwise, of the plan's tables."""
    is_scan: bool
    """Whether the plan only filters and projects stored columns, so that one column is cheap to read."""


def explained(df: DataFrame) -> tuple[list[Step], str]:
    """Return the optimized plan's steps, root first, and the physical plan. A platform may show neither.

    They come from the text of EXPLAIN, which Spark Connect has too.
    """
    try:
        logical, _, physical = explain_with_sizes(df).rpartition("== Physical Plan ==")
    except Unavailable:
        return [], ""
    steps = [
        Step(indent, name, text, float(number) * 1024 ** "BKMGTPE".index(unit))
        for indent, name, text, number, unit in _STEP.findall(logical)
    ]
    return steps, physical


def size_of(df: DataFrame) -> Size:
    steps, _ = explained(df)
    is_scan = all(step.name in _NARROW | _CHEAP_LEAVES or step.reads_columnar_files for step in steps)
    tables = sum(step.bytes for step in steps if step.name in _LEAVES) or _UNKNOWN
    return Size(steps[0].bytes, True) if is_scan and tables < _UNKNOWN else Size(tables, False)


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
    return explained(df)[1]
