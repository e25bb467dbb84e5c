"""Proving that a plan gives the same rows twice, and pinning its tables to their present files."""

import contextlib
import re
from typing import Any

from pyspark.sql import DataFrame

from rds_spark.engine.jvm.access import Unavailable, jvm_of
from rds_spark.engine.jvm.listings import UNLISTED_DELTA
from rds_spark.engine.jvm.objects import class_name, items
from rds_spark.engine.jvm.rewriting import arguments, with_index, with_leaves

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


def unpersist_checkpoint(held: DataFrame) -> None:
    """Free the blocks of a local checkpoint. A Connect client does so once the plan is garbage."""
    with contextlib.suppress(Unavailable), jvm_of(held.sparkSession):
        held._jdf.queryExecution().analyzed().rdd().unpersist(False)


def pinned(df: DataFrame) -> DataFrame:
    """Return `df` with its tables pinned, if that provably makes its rows repeatable."""
    with jvm_of(df.sparkSession) as jvm:
        return _pinned(jvm, df)


def _pinned(jvm: Any, df: DataFrame) -> DataFrame:
    plan = df._jdf.queryExecution().analyzed()
    patterns = jvm.org.apache.spark.sql.catalyst.trees.TreePattern
    if (
        not plan.deterministic()
        or plan.containsPattern(patterns.CURRENT_LIKE())  # current_timestamp() counts as deterministic
        or plan.containsPattern(patterns.PLAN_EXPRESSION())
    ):
        raise Unavailable
    _require_repeatable(plan)
    pinned = with_leaves(df, plan, lambda leaf: _pin(jvm, leaf))
    if pinned is not df and _reads_cache(df):  # The new plan might miss the cache, which may hold older rows.
        raise Unavailable
    return pinned


def _require_repeatable(node: Any) -> None:
    if not _is_repeatable(node, class_name(node)):
        raise Unavailable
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
        raise Unavailable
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
