"""Proving from Spark's plans that a selection is just columns of one file scan."""

import json
from typing import Any

from pyspark.sql import DataFrame, SparkSession

from rds_spark.engine.direct.datatypes import arrow_type, constant_type, field_type
from rds_spark.engine.direct.listings import UNLISTED_DELTA
from rds_spark.engine.direct.model import Literal, NotDirect, Origin, Partition, Stored
from rds_spark.engine.jvm import objects as jvm

_LOGICAL = "org.apache.spark.sql.catalyst.plans.logical."
_PHYSICAL = "org.apache.spark.sql.execution."
_EXPRESSION = "org.apache.spark.sql.catalyst.expressions."
_ABOVE_THE_RELATION = {_LOGICAL + name for name in ("Project", "Filter", "SubqueryAlias", "View")}
_RELATION = _PHYSICAL + "datasources.LogicalRelation"
_DELTA_RELATION = "org.apache.spark.sql.delta.DeltaLog$"  # an anonymous subclass of HadoopFsRelation
_STEPS = {
    "FilterExec": "a filter on rows, or rows hidden by deletion vectors",
    "InMemoryTableScanExec": "a cached DataFrame",
    "LocalTableScanExec": "no files to read",
    "FileSourceScanExec": "metadata columns",
}
_FILLED_BY_THE_READER = ("_tmp_metadata_", "__delta_internal_")


def is_whole_delta_table(df: DataFrame) -> bool:
    """Tell whether `df` has every row of a Delta table. Refuse all but projections and filters of one table.

    This needs no planning, so most DataFrames that are bound for the bridge lose no time.
    """
    analyzed = node = df._jdf.queryExecution().analyzed()
    is_whole = True
    while (name := jvm.class_name(node)) in _ABOVE_THE_RELATION:
        node, is_whole = node.child(), is_whole and name != _LOGICAL + "Filter"
    if name != _RELATION:
        raise NotDirect(f"the plan has a {name.rpartition('.')[2]} step")
    if analyzed.subqueriesAll().nonEmpty():  # its result would prune partitions only at run time
        raise NotDirect("the plan has a subquery")
    relation = node.relation()
    if not is_whole or not jvm.class_name(relation).startswith(_DELTA_RELATION):
        return False
    index = relation.location()
    return jvm.class_name(index) == UNLISTED_DELTA and index.partitionFilters().isEmpty()


def physical_scan(selected: DataFrame) -> tuple[Any, Any | None]:
    """Return the file scan and the projection over it, if any.

    Spark plans a Filter step for every condition that the choice of files does not settle, and so does Delta
    for deletion vectors. Where there is none, every row of every listed file counts.
    """
    node, projection = selected._jdf.queryExecution().sparkPlan(), None
    name = jvm.class_name(node)
    if name == _PHYSICAL + "ProjectExec":
        node, projection = node.child(), node
        name = jvm.class_name(node)
    if name == _PHYSICAL + "FileSourceScanExec":
        return node, projection
    if name == _PHYSICAL + "ProjectExec":  # name the cause, which lies below
        name = jvm.class_name(node.child())
    step = name.rpartition(".")[2]
    raise NotDirect(f"the plan has {_STEPS.get(step, f'a {step} step')}")


def origins(spark: SparkSession, scan: Any, relation: Any, projection: Any | None) -> list[Origin]:
    """Return where each selected column comes from."""
    stored = jvm.fetch(spark, scan.requiredSchema().jsonValue())["fields"]
    schema = stored + json.loads(relation.partitionSchema().json())["fields"]
    attributes = jvm.fetch(spark, scan.output())  # as in "price#12": the number makes each unique
    if len(attributes) != len(schema) or any(f["name"].startswith(_FILLED_BY_THE_READER) for f in stored):
        raise NotDirect("the scan has metadata columns")
    position_of = {attribute: position for position, attribute in enumerate(attributes)}

    def scanned(attribute: str) -> Origin:
        position = position_of[attribute]
        name, data_type = schema[position]["name"], field_type(schema[position])
        if position < len(stored):
            return Stored(name, data_type)
        return Partition(position - len(stored), constant_type(data_type, name))

    def traced(expression: Any, column: str) -> Origin:
        kind = jvm.class_name(expression).removeprefix(_EXPRESSION)
        if kind in ("Alias", "UnwrapUDT"):
            return traced(expression.child(), column)
        if kind == "AttributeReference":
            return scanned(expression.toString())
        if kind == "Literal":
            data_type = constant_type(arrow_type(json.loads(expression.dataType().json()), column), column)
            value = jvm.fetch(spark, expression.value())
            if "\N{REPLACEMENT CHARACTER}" not in str(value):  # which may stand for bytes that are no UTF-8
                return Literal(value, data_type)
        raise NotDirect(f"column {column!r} is computed ({kind.rpartition('.')[2]})")

    if projection is None:
        return [scanned(attribute) for attribute in attributes]
    expressions = projection.projectList()
    return [
        scanned(text) if text in position_of else traced(named := expressions.apply(at), named.name())
        for at, text in enumerate(jvm.fetch(spark, expressions))
    ]
