"""Whether a plan is cheap to run twice."""

import re

from pyspark.sql import DataFrame

from rds_spark.engine.statistics import Step, explained

_STEPS = {"Project", "Filter", "Generate", "Union", "Join"}
_LEAVES = {"Range", "LocalRelation", "InMemoryRelation"}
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
    steps, physical = explained(df)
    largest = 0.0
    ancestors: list[tuple[Step, bool]] = []  # and whether each is on a side hinted as broadcast
    for step in steps:
        ancestors = [it for it in ancestors if len(it[0].indent) < len(step.indent)]
        parent, is_broadcast = ancestors[-1] if ancestors else (step, False)
        is_broadcast |= step.indent.endswith("+- ") and "rightHint=(strategy=broadcast)" in parent.text
        ancestors.append((step, is_broadcast))
        is_shuffled = step.name == "Join" and _SHUFFLED.search(physical)
        if step.name in _LEAVES or step.reads_columnar_files:
            largest = max(largest, step.bytes)
        elif step.name == "LogicalRDD" and is_broadcast:
            continue  # a small table from createDataFrame
        elif step.name not in _STEPS or _OPAQUE.search(step.text) or is_shuffled:
            return 0
    return largest
