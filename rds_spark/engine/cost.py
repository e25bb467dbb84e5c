"""Whether a plan is cheap to run twice, judged from the text of EXPLAIN, which Spark Connect shows too."""

import re

from pyspark.sql import DataFrame

from rds_spark.engine.jvm import Unavailable, explain_with_sizes

_NODE = re.compile(r"([ :+-]*)(\w+)(.*)")
_SIZE = re.compile(r"sizeInBytes=([\d.]+) ([KMGTPE]?)i?B")
_STEPS = {"Project", "Filter", "Generate", "Union", "Join"}
_LEAVES = {"Range", "LocalRelation", "InMemoryRelation"}
_COLUMNAR = re.compile(r"\] (parquet|orc),", re.IGNORECASE)
_SHUFFLED = re.compile(r"SortMergeJoin|ShuffledHashJoin|CartesianProduct|NestedLoopJoin")
# Expressions that may be slow or may differ between two runs, and lists that EXPLAIN cut short.
_OPAQUE = re.compile(
    r"\b(rand\w*|uniform|uuid|shuffle|monotonically_increasing_id|spark_partition_id|UDF|\w*reflect"
    r"|java_method)\(|more field",
    re.IGNORECASE,
)


def rescan_bytes(df: DataFrame) -> float:
    """Return the size of the plan's largest input, or 0 unless a second run is cheap and gives the same rows.

    That holds for columnar files and caches, under projections, filters, unions and broadcast joins.
    """
    try:
        logical, _, physical = explain_with_sizes(df).partition("== Physical Plan ==")
    except Unavailable:
        return 0
    largest = 0.0
    ancestors: list[
        tuple[int, str, bool]
    ] = []  # depth, line, and whether it is on a side hinted as broadcast
    for line in logical.strip().splitlines()[1:]:
        if not (node := _NODE.fullmatch(line)):
            return 0
        indent, name, details = node.groups()
        ancestors = [it for it in ancestors if it[0] < len(indent)]
        _, parent, is_broadcast = ancestors[-1] if ancestors else (0, "", False)
        if parent.startswith("InMemoryRelation"):
            continue
        is_broadcast |= indent.endswith("+- ") and "rightHint=(strategy=broadcast)" in parent
        ancestors.append((len(indent), name + details, is_broadcast))
        if name in _LEAVES or (name == "Relation" and _COLUMNAR.search(details)):
            size = _SIZE.search(details)
            largest = max(largest, float(size[1]) * 1024 ** " KMGTPE".index(size[2] or " ") if size else 0)
        elif name == "LogicalRDD" and is_broadcast:
            continue  # a small table from createDataFrame
        elif name not in _STEPS or _OPAQUE.search(details) or (name == "Join" and _SHUFFLED.search(physical)):
            return 0
    return largest
