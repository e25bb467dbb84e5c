"""Holding a DataFrame's rows still, for a lazy result that was computed from an earlier pass over them."""

import contextlib
import re
import weakref
from collections.abc import Callable
from typing import Any

from pyspark.sql import DataFrame, SparkSession

from rds_spark.engine.columns import require_batch
from rds_spark.engine.direct.jvm import class_name, items
from rds_spark.engine.direct.listings import UNLISTED_DELTA
from rds_spark.engine.direct.rewriting import arguments, with_index, with_leaves
from rds_spark.engine.session import is_connect
from rds_spark.engine.spilling import Copy

_LOGICAL = "org.apache.spark.sql.catalyst.plans.logical."
_FILES = "org.apache.spark.sql.execution.datasources."
_TABLE = _FILES + "LogicalRelation"
# Steps whose rows do not depend on the order or the partitioning of their input.
_ORDER_FREE = {
    _LOGICAL + name
    for name in (
        *("Project", "Filter", "Generate", "Join", "Union", "Distinct", "Intersect", "Except", "Sort"),
        *("Repartition", "RepartitionByExpression", "ResolvedHint", "SubqueryAlias", "View"),
        *("Range", "LocalRelation", "OneRowRelation"),
    )
}
_AGGREGATE_FUNCTION = re.compile(r'"class":"[\w.]*\.(?:aggregate\.(\w+)|\w*(?:UDAF|Aggregator))"')
_EXACT_AGGREGATES = {"AggregateExpression", "Count", "Min", "Max", "Sum"}

_releases: weakref.WeakKeyDictionary[DataFrame, Callable[[], object]] = weakref.WeakKeyDictionary()


class _Unrepeatable(Exception):
    """Nothing proves that the plan gives the same rows twice."""


def snapshot(df: DataFrame, *, ordered: bool = False) -> DataFrame:
    """Return a DataFrame that has the same rows each time it is read, or raise an error that names scratch=.

    That is `df` itself if its rows are provably repeatable, else `df` with its tables pinned to their present
    files, else what `materialize` gives.
    """
    require_batch(df)
    held = _without_copy(df)
    return materialize(df, ordered=ordered) if held is None else held


def sure_snapshot(df: DataFrame) -> DataFrame | None:
    """Like `snapshot`, but None where it would take the scratch folder."""
    if df.isStreaming:
        return None
    held = _without_copy(df)
    return _checkpointed(df) if held is None else held


def materialize(df: DataFrame, *, ordered: bool = False) -> DataFrame:
    """Return the rows of `df`, computed only once: in a local checkpoint, or else in the scratch folder.

    A cache would not do: Spark silently computes it again after a loss, or a write to its table.
    Files have partitions of their own. With `ordered`, each of those of `df` stays whole and in order.
    """
    held = _checkpointed(df)
    if held is None:
        copy = Copy(df, ordered=ordered)
        held = copy.rows
        _releases[held] = copy.delete
    return held


def release(held: DataFrame) -> None:
    """Free what was stored for `held`, which nothing may read afterwards, even as part of a plan.

    Without this a checkpoint goes when nothing refers to it, and a copy with its `scratch` block or Python.
    """
    _releases.pop(held, lambda: None)()


def _without_copy(df: DataFrame) -> DataFrame | None:
    if df in _releases:
        return df
    if not is_connect(df.sparkSession):
        with contextlib.suppress(Exception):  # `_Unrepeatable`, or a Spark build whose classes differ
            return _pinned(df)
    return None


def _checkpointed(df: DataFrame) -> DataFrame | None:
    try:
        held = df.localCheckpoint(eager=False)
    except Exception:
        if _allows_checkpoints(df.sparkSession):  # A checkpoint runs its plan's shuffles, and one failed.
            raise
        return None
    _releases[held] = _checkpoint_release(held)
    return held


def _allows_checkpoints(spark: SparkSession) -> bool:
    try:
        spark.range(0).localCheckpoint(eager=False)
    except Exception:  # Platforms refuse with errors of their own.
        return False
    return True


def _checkpoint_release(held: DataFrame) -> Callable[[], object]:
    if is_connect(held.sparkSession):
        return lambda: None  # The client tells the server once the plan is garbage.
    dataset = held._jdf
    return lambda: dataset.queryExecution().analyzed().rdd().unpersist(False)


def _pinned(df: DataFrame) -> DataFrame:
    jvm: Any = df.sparkSession._jvm
    plan = df._jdf.queryExecution().analyzed()
    patterns = jvm.org.apache.spark.sql.catalyst.trees.TreePattern
    if (
        not plan.deterministic()
        or plan.containsPattern(patterns.CURRENT_LIKE())  # current_timestamp() counts as deterministic
        or plan.containsPattern(patterns.PLAN_EXPRESSION())
    ):
        raise _Unrepeatable
    _require_repeatable(plan)
    pinned = with_leaves(df, plan, lambda leaf: _pin(jvm, leaf))
    if pinned is not df and _reads_cache(df):  # The new plan might miss the cache, which may hold older rows.
        raise _Unrepeatable
    return pinned


def _require_repeatable(node: Any) -> None:
    if not _is_repeatable(node, class_name(node)):
        raise _Unrepeatable
    for child in items(node.children()):
        _require_repeatable(child)


def _is_repeatable(node: Any, name: str) -> bool:
    if name == _LOGICAL + "Aggregate":
        described = "".join(expression.toJSON() for expression in items(node.aggregateExpressions()))
        functions = set(_AGGREGATE_FUNCTION.findall(described))
        rounds = "Sum" in functions and re.search('"dataType":"(double|float)"', described)
        return functions <= _EXACT_AGGREGATES and not rounds
    if name == _LOGICAL + "Deduplicate":  # by some of the columns, it keeps whichever row comes first
        return node.references().size() == node.outputSet().size()
    if name == "org.apache.spark.sql.execution.LogicalRDD":
        return node.rdd().checkpointData().isDefined()
    return name == _TABLE or name in _ORDER_FREE


def _pin(jvm: Any, node: Any) -> Any:
    """Return a leaf whose files no later write changes: the same object if it is one already."""
    if class_name(node) != _TABLE:
        return node
    relation = node.relation()
    index = relation.location()
    name = class_name(index)
    if name == UNLISTED_DELTA:
        if index.isTimeTravelQuery():
            return node
        spark, log, path, _, *rest, _ = arguments(index)
        pinned = index.copy(spark, log, path, index.getSnapshot(), *rest, True)
    elif name == _FILES + "InMemoryFileIndex" and node.catalogTable().isEmpty():
        return node
    elif name == _FILES + "InMemoryFileIndex":  # an INSERT refreshes a catalog table's listing in place
        pinned = _listed_anew(jvm, relation)
    elif name == _FILES + "CatalogFileIndex":
        pinned = index.filterPartitions(jvm.PythonUtils.toSeq([]))
    else:
        raise _Unrepeatable
    return with_index(node, pinned)


def _listed_anew(jvm: Any, relation: Any) -> Any:
    index, some = relation.location(), jvm.scala.Option.apply
    no_cache = getattr(getattr(jvm, _FILES + "NoopCache$"), "MODULE$")
    schemas = some(relation.schema()), no_cache, some(index.partitionSpec()), some(None)
    return getattr(jvm, class_name(index))(
        relation.sparkSession(), index.rootPaths(), relation.options(), *schemas
    )


def _reads_cache(df: DataFrame) -> bool:
    leaves = df.select("*")._jdf.queryExecution().withCachedData().collectLeaves()
    return any(class_name(leaf).endswith(".InMemoryRelation") for leaf in items(leaves))
