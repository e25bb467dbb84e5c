"""A stable DataFrame, with the order that decides which row of a cluster survives."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

from pyspark.errors import AnalysisException
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from rds_spark import engine
from rds_spark.engine import is_connect
from rds_spark.errors import ParameterError
from rds_spark.similarity.item_table import require_columns

Keep: TypeAlias = engine.ColumnLike | Sequence[engine.ColumnLike] | None


@dataclass(frozen=True)
class OrderedRows:
    """`col` and the total `order` apply to `held`. `df` has the same rows, and only the caller's columns."""

    held: DataFrame
    df: DataFrame
    id: str
    col: str
    order: list[Column]

    @classmethod
    def of(cls, df: DataFrame, id: str, col: engine.ColumnLike, keep: Keep) -> "OrderedRows":
        """The caller's Columns are computed first: under Spark Connect, `df["x"]` fails on a held copy."""
        require_columns(df, id, col)
        keys: list[Any] = [] if keep is None else list(keep) if isinstance(keep, list | tuple) else [keep]
        if not all(map(engine.is_column, keys)):
            raise ParameterError(
                f'keep must be columns or sort orders, such as F.desc("date"), not {keep!r}.'
            )
        added: dict[str, Column] = {}

        def computed(value: Column) -> str:
            added[name := f"__rds_computed_{len(added)}"] = value
            return name

        def sort_order(key: Any) -> Column:
            if isinstance(key, str):
                return engine.column(df, key).asc_nulls_last()
            if not is_connect(df.sparkSession):
                return key
            order = (key if type(key._expr).__name__ == "SortOrder" else key.asc())._expr
            direction, nulls = "asc" if order._ascending else "desc", "first" if order._nullsFirst else "last"
            return getattr(F, f"{direction}_nulls_{nulls}")(computed(type(key)(order._child)))

        name, order = col if isinstance(col, str) else computed(col), list(map(sort_order, [*keys, id]))
        try:
            widened = df.withColumns(added) if added else df
            widened.orderBy(*order).schema  # noqa: B018
        except AnalysisException as error:
            raise ParameterError(f"Cannot sort by keep: {str(error).splitlines()[0]}") from None
        held = engine.stabilize(widened).df
        return cls(held, held.drop(*added) if added else held, id, name, order)
