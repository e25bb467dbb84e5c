"""Proving from Spark's plans that a selection is just columns of one file scan."""

import json
from collections.abc import Callable
from typing import Any

from pyspark.sql import DataFrame, SparkSession

from rds_spark.engine.jvm.access import Unavailable, is_connect, jvm_of
from rds_spark.engine.jvm.datatypes import arrow_type, constant_type, field_type
from rds_spark.engine.jvm.file_scan import DataColumn, FileScan, Literal, Origin, PartitionColumn
from rds_spark.engine.jvm.listings import UNLISTED_DELTA, remember, with_known_files
from rds_spark.engine.jvm.objects import class_name, fetch
from rds_spark.engine.jvm.tables import delta_version, list_files, read_schema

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


def plan_text(df: DataFrame) -> str:
    if is_connect(df.sparkSession):
        return df._explain_string(extended=True)  # type: ignore[operator]
    return str(df._jdf.queryExecution().analyzed().toString())


def file_scan(df: DataFrame, select: Callable[[], DataFrame]) -> FileScan:
    """Return the scan that gives exactly the rows of `select()`, a projection of `df`."""
    spark = df.sparkSession
    with jvm_of(spark):
        is_whole_delta, selected = _is_whole_delta_table(df), select()
        scan, projection = _physical_scan(with_known_files(selected) if is_whole_delta else selected)
        relation = scan.relation()
        version = delta_version(spark, relation)
        if is_whole_delta:
            remember(spark, relation.location())
        schema = read_schema(spark, _origins(spark, scan, relation, projection))
        return FileScan(schema, list_files(spark, scan, relation, immutable=version is not None), version)


def _is_whole_delta_table(df: DataFrame) -> bool:
    """Tell whether `df` has every row of a Delta table. Refuse all but projections and filters of one table.

    This needs no planning, so most DataFrames that are bound for the bridge lose no time.
    """
    analyzed = node = df._jdf.queryExecution().analyzed()
    is_whole = True
    while (name := class_name(node)) in _ABOVE_THE_RELATION:
        node, is_whole = node.child(), is_whole and name != _LOGICAL + "Filter"
    if name != _RELATION:
        raise Unavailable(f"the plan has a {name.rpartition('.')[2]} step")
    if analyzed.subqueriesAll().nonEmpty():  # its result would prune partitions only at run time
        raise Unavailable("the plan has a subquery")
    relation = node.relation()
    if not is_whole or not class_name(relation).startswith(_DELTA_RELATION):
        return False
    index = relation.location()
    return class_name(index) == UNLISTED_DELTA and index.partitionFilters().isEmpty()


def _physical_scan(selected: DataFrame) -> tuple[Any, Any | None]:
    """Return the file scan and the projection over it, if any.

    Spark plans a Filter step for every condition that the choice of files does not settle, and so does Delta
    for deletion vectors. Where there is none, every row of every listed file counts.
    """
    node, projection = selected._jdf.queryExecution().sparkPlan(), None
    name = class_name(node)
    if name == _PHYSICAL + "ProjectExec":
        node, projection = node.child(), node
        name = class_name(node)
    if name == _PHYSICAL + "FileSourceScanExec":
        return node, projection
    if name == _PHYSICAL + "ProjectExec":  # name the cause, which lies below
        name = class_name(node.child())
    step = name.rpartition(".")[2]
    raise Unavailable(f"the plan has {_STEPS.get(step, f'a {step} step')}")


def _origins(spark: SparkSession, scan: Any, relation: Any, projection: Any | None) -> list[Origin]:
    """Return where each selected column comes from."""
    stored = fetch(spark, scan.requiredSchema().jsonValue())["fields"]
    schema = stored + json.loads(relation.partitionSchema().json())["fields"]
    attributes = fetch(spark, scan.output())  # as in "price#12": the number makes each unique
    if len(attributes) != len(schema) or any(f["name"].startswith(_FILLED_BY_THE_READER) for f in stored):
        raise Unavailable("the scan has metadata columns")
    position_of = {attribute: position for position, attribute in enumerate(attributes)}

    def scanned(attribute: str) -> Origin:
        position = position_of[attribute]
        name, data_type = schema[position]["name"], field_type(schema[position])
        if position < len(stored):
            return DataColumn(name, data_type)
        return PartitionColumn(position - len(stored), constant_type(data_type, name))

    def traced(expression: Any, column: str) -> Origin:
        kind = class_name(expression).removeprefix(_EXPRESSION)
        if kind in ("Alias", "UnwrapUDT"):
            return traced(expression.child(), column)
        if kind == "AttributeReference":
            return scanned(expression.toString())
        if kind == "Literal":
            data_type = constant_type(arrow_type(json.loads(expression.dataType().json()), column), column)
            value = fetch(spark, expression.value())
            if "\N{REPLACEMENT CHARACTER}" not in str(value):  # which may stand for bytes that are no UTF-8
                return Literal(value, data_type)
        raise Unavailable(f"column {column!r} is computed ({kind.rpartition('.')[2]})")

    if projection is None:
        return [scanned(attribute) for attribute in attributes]
    expressions = projection.projectList()
    return [
        scanned(text) if text in position_of else traced(named := expressions.apply(at), named.name())
        for at, text in enumerate(fetch(spark, expressions))
    ]
