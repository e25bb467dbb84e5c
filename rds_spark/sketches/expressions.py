"""Turning sketch objects and column names into the arguments of a column function."""

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import pyarrow as pa
from pyspark.sql import Column, SparkSession
from pyspark.sql import functions as F
from pyspark.sql.pandas.types import from_arrow_type

from rds_spark import engine
from rds_spark.core.sketches.base import Sketch
from rds_spark.core.sketches.layout import Header
from rds_spark.engine import KeyColumns, listed
from rds_spark.errors import ParameterError
from rds_spark.sketches import lookups
from rds_spark.sketches.key_expressions import uncollated

SketchLike: TypeAlias = Sketch[Any] | engine.ColumnLike


def as_column(wanted: engine.ColumnLike) -> Column:
    """Read a name as `engine.column` does. With no schema at hand, a dot outside backticks is a path."""
    if not engine.is_column(wanted):
        raise ParameterError(f"Expected a sketch, a column name or a Column, not {type(wanted).__name__}.")
    if isinstance(wanted, str):
        return F.col(".".join(map(engine.quoted, engine.name_parts(wanted))))
    return wanted


def key_columns(key: KeyColumns) -> list[Column]:
    return list(map(as_column, listed(key)))


def labelled(column: Column, function: str, arguments: Sequence[SketchLike]) -> Column:
    """Name a column after its call. Spark would spell out an aggregate's whole expression."""
    label = f"{function}({', '.join(map(_label, arguments))})"
    aliased: Any = column.alias(label)
    aliased.rds_label = label
    return aliased


def _label(argument: SketchLike) -> str:
    if isinstance(argument, Sketch):
        return type(argument).__name__
    return _own_label(argument) or str(argument).removeprefix("Column<'").removesuffix("'>")


def _own_label(argument: SketchLike) -> str | None:
    return getattr(argument, "__dict__", {}).get("rds_label")  # any other attribute of a Column is a field


def over_sketches(
    name: str,
    sketches: Sequence[SketchLike],
    compute: Callable[[lookups.Call], pa.Array],
    result: pa.DataType,
    key: KeyColumns | None = None,
) -> Column:
    """Return the column that `compute` gives batch by batch. Sketch objects are checked now, and shared."""
    if headers := [sketch._header for sketch in sketches if isinstance(sketch, Sketch)]:
        lookups.Call(name, (), 0).check(Header.merged(*headers))
    handles = [engine.share(SparkSession.active(), x) if isinstance(x, Sketch) else None for x in sketches]
    stored = [_argument(x) for x in sketches if not isinstance(x, Sketch)]
    parts = [] if key is None else listed(key)
    keys = [uncollated(_argument(part, is_key=True)) for part in parts]
    width, has_key = len(stored), key is not None

    def on_batch(*arrays: pa.Array) -> pa.Array:
        columns = iter(arrays)
        operands = [handle.get() if handle else next(columns) for handle in handles]
        return compute(lookups.Call(name, operands, len(arrays[0]), arrays[width:] if has_key else ()))

    arguments = stored + keys or [F.lit(0)]
    column = engine.scalar_column(name, on_batch, arguments, from_arrow_type(result), plain=width)
    return labelled(column, name, [*sketches, *parts])


def _argument(wanted: engine.ColumnLike, *, is_key: bool = False) -> Column:
    """Our own columns are no subqueries, and unwrapped they run in one worker with the next function."""
    column = as_column(wanted)
    return column if _own_label(wanted) else engine.kept_apart(column, is_key=is_key)
