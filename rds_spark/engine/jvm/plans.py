"""Proving from Spark's plans that a selection is projections, filters and unions of file scans."""

import functools
import json
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from pyspark.sql import DataFrame, SparkSession

from rds_spark.engine.jvm import tables
from rds_spark.engine.jvm.access import Unavailable, is_connect, jvm_of
from rds_spark.engine.jvm.datatypes import constant_type, field_type
from rds_spark.engine.jvm.expressions import Scope, Translator, number_of
from rds_spark.engine.jvm.file_scan import (
    DataColumn,
    Expression,
    File,
    FileScan,
    FunctionCall,
    Literal,
    PartitionColumn,
    Query,
)
from rds_spark.engine.jvm.listings import UNLISTED_DELTA, remember, with_known_files
from rds_spark.engine.jvm.objects import class_name, fetch, items

_LOGICAL = "org.apache.spark.sql.catalyst.plans.logical."
_PHYSICAL = "org.apache.spark.sql.execution."
_NARROW = {_LOGICAL + name for name in ("Project", "Filter", "SubqueryAlias", "View", "Union")}
_RELATION = _PHYSICAL + "datasources.LogicalRelation"
_DELTA_RELATION = "org.apache.spark.sql.delta.DeltaLog$"  # an anonymous subclass of HadoopFsRelation
_STEPS = {"InMemoryTableScanExec": "a cached DataFrame", "LocalTableScanExec": "no files to read"}
_IS_ROW_DELETED = "__delta_internal_is_row_deleted"
_FILLED_BY_THE_READER = ("_tmp_metadata_", "__delta_internal_")


class _Branch(NamedTuple):
    """One file scan with the steps above it. `scope` has its output, in order."""

    scan: Any
    scope: list[tuple[str, Callable[[], Expression]]]
    conditions: tuple[Expression, ...] = ()


def plan_text(df: DataFrame) -> str:
    if is_connect(df.sparkSession):
        return df._explain_string(extended=True)  # type: ignore[operator]
    return str(df._jdf.queryExecution().analyzed().toString())


def file_scan(
    df: DataFrame, select: Callable[[], DataFrame]
) -> tuple[FileScan, list[File], list[int | None]]:
    """Return the scan that gives exactly the rows of `select()`, a projection of `df`.

    With it come its files, and the Delta version of each query's table.
    """
    spark = df.sparkSession
    with jvm_of(spark):
        is_whole_delta, selected = _is_whole_delta_table(df), select()
        plan = (with_known_files(selected) if is_whole_delta else selected)._jdf.queryExecution().sparkPlan()
        queries, files, versions = [], [], []
        for number, branch in enumerate(_branches(spark, plan, Translator(spark))):
            relation = branch.scan.relation()
            versions.append(tables.delta_version(spark, relation))
            if is_whole_delta:
                remember(spark, relation.location())
            queries.append(Query([column() for _, column in branch.scope], branch.conditions))
            files += tables.list_files(spark, branch.scan, relation, number)
        types = [
            field_type(it | {"metadata": {}}) for it in fetch(spark, plan.schema().jsonValue())["fields"]
        ]
        return FileScan(queries, types, *tables.read_settings(spark, queries)), files, versions


def _is_whole_delta_table(df: DataFrame) -> bool:
    """Tell whether `df` has every row of one Delta table. Refuse steps that no task can take.

    This needs no planning, so most DataFrames that are bound for the bridge lose no time.
    """
    analyzed = df._jdf.queryExecution().analyzed()
    waiting, is_whole = [analyzed], True
    while waiting:
        node = waiting.pop()
        if (name := class_name(node)) in _NARROW:
            waiting += items(node.children())
        elif name != _RELATION:
            raise Unavailable(f"the plan has a {name.rpartition('.')[2]} step")
        is_whole &= name not in (_LOGICAL + "Filter", _LOGICAL + "Union")
    if analyzed.subqueriesAll().nonEmpty():  # its result would prune partitions only at run time
        raise Unavailable("the plan has a subquery")
    if not is_whole or not class_name(node.relation()).startswith(_DELTA_RELATION):
        return False
    index = node.relation().location()
    return class_name(index) == UNLISTED_DELTA and index.partitionFilters().isEmpty()


def _branches(spark: SparkSession, node: Any, translate: Translator) -> Iterator[_Branch]:
    """Spark plans a filter for every condition that the choice of files does not settle."""
    name = class_name(node).removeprefix(_PHYSICAL)
    if name == "FileSourceScanExec":
        yield _Branch(node, _scanned(spark, node))
        return
    if name not in ("ProjectExec", "FilterExec", "UnionExec"):
        step = name.rpartition(".")[2]
        raise Unavailable(f"the plan has {_STEPS.get(step, f'a {step} step')}")
    output = fetch(spark, node.output())
    # An alias may reuse the number of the attribute that it replaces, so only its text tells them apart.
    projected = fetch(spark, node.projectList()) if name == "ProjectExec" else []
    for child in items(node.children()):
        for scan, columns, conditions in _branches(spark, child, translate):
            scope, values = {number_of(text): it for text, it in columns}, [it for _, it in columns]
            if name == "FilterExec":
                conditions += tuple(_conjuncts(translate(node.condition(), scope)))
            elif name == "ProjectExec":
                values = [
                    scope[number_of(text)] if text == output[at] else _computed(node, at, scope, translate)
                    for at, text in enumerate(projected)
                ]
            yield _Branch(scan, list(zip(output, values, strict=True)), conditions)


def _conjuncts(condition: Expression) -> Iterator[Expression]:
    if isinstance(condition, FunctionCall) and condition.function == "And":
        for argument in condition.arguments:
            yield from _conjuncts(argument)
    else:
        yield condition


def _computed(projection: Any, at: int, scope: Scope, translate: Translator) -> Callable[[], Expression]:
    return functools.cache(lambda: translate(projection.projectList().apply(at), scope))


def _scanned(spark: SparkSession, scan: Any) -> list[tuple[str, Callable[[], Expression]]]:
    """A scan's output is its data columns, then its partition columns, then metadata."""
    relation = scan.relation()
    stored = tables.physical_fields(spark, relation, scan.requiredSchema())
    fields = stored + json.loads(relation.partitionSchema().json())["fields"]

    @functools.cache
    def column(at: int) -> Expression:
        name = fields[at]["name"] if at < len(fields) else None
        if name == _IS_ROW_DELETED and tables.is_delta(relation):  # Tasks drop such rows themselves.
            return Literal(0, field_type(fields[at]))
        if name is None or name.startswith(_FILLED_BY_THE_READER):
            raise Unavailable("the scan has metadata columns")
        if at < len(stored):
            return DataColumn(name, field_type(fields[at]))
        return PartitionColumn(at - len(stored), constant_type(field_type(fields[at]), name))

    return [(it, functools.partial(column, at)) for at, it in enumerate(fetch(spark, scan.output()))]


def explain_with_sizes(df: DataFrame) -> str:
    """Return what ``df.explain("cost")`` prints. Under Connect, the server is asked for it."""
    if is_connect(df.sparkSession):
        remote: Any = df
        try:
            return str(remote._explain_string(mode="cost"))
        except Exception as error:
            raise Unavailable("the server does not explain its plans") from error
    with jvm_of(df.sparkSession):
        return str(df._jdf.queryExecution().stringWithStats())
