"""Skipping the row groups whose minimum and maximum rule a condition out."""

from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from rds_spark.engine.jvm import DataColumn, Expression, FunctionCall, Literal
from rds_spark.engine.scan.footers import FieldPath, LeafLayout, ticks_per_second

_MAY_HOLD = {
    "EqualTo": lambda low, high, value: low <= value <= high,
    "LessThan": lambda low, high, value: low < value,
    "LessThanOrEqual": lambda low, high, value: low <= value,
    "GreaterThan": lambda low, high, value: high > value,
    "GreaterThanOrEqual": lambda low, high, value: high >= value,
}


def may_match(condition: Expression, group: pq.RowGroupMetaData, layout: LeafLayout) -> bool:
    """Return False only if `condition` is true for no row of the group."""
    if not isinstance(condition, FunctionCall) or not condition.arguments:
        return True
    if condition.function in ("And", "Or"):
        combine = all if condition.function == "And" else any
        return combine(may_match(it, group, layout) for it in condition.arguments)
    holds = _MAY_HOLD.get("EqualTo" if condition.function in ("In", "InSet") else condition.function)
    column, *others = condition.arguments
    if not holds or not all(isinstance(it, Literal) for it in others):
        return True
    bounds = _bounds(column, group, layout)
    values = (it for it in condition.options.get("values") or [it.value for it in others] if it is not None)
    return not bounds or any(holds(*bounds, it.encode() if isinstance(it, str) else it) for it in values)


def _bounds(column: Expression, group: pq.RowGroupMetaData, layout: LeafLayout) -> tuple[Any, Any] | None:
    """Floats have none, since writers leave NaN out of them."""
    leaf, kind = layout.leaf_of.get(_path(column)), column.type
    if leaf is None or not (pa.types.is_integer(kind) or pa.types.is_temporal(kind) or kind == pa.string()):
        return None
    chunk = group.column(leaf)
    statistics = None if chunk.physical_type == "INT96" else chunk.statistics
    if statistics is None or not statistics.has_min_max:
        return None
    scale = 10**6 // (ticks_per_second(statistics.logical_type) or 10**6)
    return statistics.min_raw * scale, statistics.max_raw * scale


def _path(expression: Expression) -> FieldPath:
    if isinstance(expression, FunctionCall) and expression.function == "GetStructField":
        return (*_path(expression.arguments[0]), expression.options["ordinal"])
    return (expression.name if isinstance(expression, DataColumn) else None,)
