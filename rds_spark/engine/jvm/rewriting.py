"""Copying a logical plan with other file listings in its leaves."""

from collections.abc import Callable
from typing import Any

from pyspark.sql import DataFrame

from rds_spark.engine.jvm.objects import class_name, items


def with_leaves(df: DataFrame, plan: Any, replace: Callable[[Any], Any]) -> DataFrame:
    """Return a DataFrame of `plan` with each leaf replaced, or `df` if `replace` returns every leaf as is."""
    spark = df.sparkSession
    jvm: Any = spark._jvm

    def rebuilt(node: Any) -> Any:
        old = items(node.children())
        if not old:
            return replace(node)
        new = [rebuilt(child) for child in old]
        if all(a is b for a, b in zip(new, old, strict=True)):
            return node
        # `withNewChildren` would keep the old ones, since two listings of one folder count as equal.
        copy = node.withNewChildrenInternal(jvm.PythonUtils.toSeq(new).toIndexedSeq())
        copy.copyTagsFrom(node)
        return copy

    changed = rebuilt(plan)
    if changed is plan:
        return df
    return DataFrame(getattr(jvm, class_name(df._jdf)).ofRows(spark._jsparkSession, changed), spark)


def with_index(leaf: Any, index: Any) -> Any:
    """Return a `LogicalRelation` like `leaf`, whose files are those of `index`."""
    relation = leaf.relation()
    relation = relation.copy(index, *arguments(relation)[1:], relation.sparkSession())
    return leaf.copy(relation, *arguments(leaf)[1:])


def arguments(case_object: Any) -> list[Any]:
    """Return what a Scala case class was made from. Their number differs between releases."""
    return [case_object.productElement(at) for at in range(case_object.productArity())]
