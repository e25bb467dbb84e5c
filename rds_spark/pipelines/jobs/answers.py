"""Reading the answers off a column of sketches, for the sketch and query jobs."""

from collections.abc import Sequence
from typing import Any

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

import rds_spark as rds
from rds_spark import functions as S
from rds_spark.core.sketches.column import NOTHING
from rds_spark.engine import column, quoted
from rds_spark.errors import ParameterError
from rds_spark.pipelines.job import Names, Summary
from rds_spark.pipelines.run import Run
from rds_spark.sketches.binding import Binding

TOP, LIMIT = 10, 100
SHARES = (0.0, 0.25, 0.5, 0.75, 0.9, 0.99, 1.0)


def columns_of(df: DataFrame, names: Names) -> list[str | Column]:
    """Read each item as a column's name if it is one, and otherwise as a SQL expression."""
    known = {name.lower() for name in df.columns}
    return [name if name.lower() in known or name.isidentifier() else F.expr(name) for name in names]


def distinct_counts(sketches: DataFrame) -> DataFrame:
    """The last column of `sketches` holds sketches of sets, and the others name their groups."""
    return answered(sketches, F.array(F.struct(*bounded(S.distinct_count(last(sketches), bounds=True)))))


def top_keys(sketches: DataFrame, top: int = TOP) -> DataFrame:
    items = F.transform("answers", lambda it: F.struct(it["item"].alias("key"), *bounded(it)))
    return answered(sketches, S.top_items(last(sketches), top), items)


def quantiles(sketches: DataFrame, shares: Sequence[float] = SHARES) -> DataFrame:
    asked = F.array(*map(F.lit, shares))
    named = F.zip_with(asked, "answers", lambda q, it: F.struct(q.alias("quantile"), *bounded(it)))
    return answered(sketches, S.quantile(last(sketches), list(shares), bounds=True), named)


def coefficients(sketches: DataFrame) -> DataFrame:
    """Return a row for each group's intercept, and for each of its coefficients."""
    fit = F.col("answers")

    def row(*cells: Column) -> Column:
        named = zip(cells, ("feature", "estimate", "standard_error"), strict=True)
        return F.struct(
            *(cell.alias(name) for cell, name in named), *(fit[it].alias(it) for it in ("rows", "rank"))
        )

    first = row(F.lit("(intercept)"), fit["intercept"], fit["intercept_standard_error"])
    rest = F.transform(
        fit["feature_names"], lambda it, at: row(it, fit["coefficients"][at], fit["standard_errors"][at])
    )
    return answered(sketches, S.coefficients(last(sketches)), F.concat(F.array(first), rest))


def answered(sketches: DataFrame, answers: Column, reshaped: Column | None = None) -> DataFrame:
    """Return a row for each struct in the array `answers`, beside the group's columns."""
    groups = [f"g{at}" for at in range(len(sketches.columns) - 1)]
    computed = sketches.select(*map(quoted, sketches.columns[:-1]), answers).toDF(*groups, "answers")
    rows = computed.select(*groups, F.inline(F.col("answers") if reshaped is None else reshaped))
    for name in sketches.columns[:-1]:
        if name.lower() in rows.columns[len(groups) :]:
            raise ParameterError(
                f"The answers have a column {name!r} too. Rename it: --by '{name} AS other'."
            )
    return rows.toDF(*sketches.columns[:-1], *rows.columns[len(groups) :])


def deliver(run: Run, answers: DataFrame, groups: int, limit: int) -> Summary:
    """Write the answers, or else return the first of them in the order of their groups."""
    if run.output:
        run.write(answers)
        return {}
    numbered = answers.toDF(*(f"c{at}" for at in range(len(answers.columns))))
    numbered = numbered.withColumn("place", F.monotonically_increasing_id())
    rows = numbered.orderBy(*numbered.columns[:groups], "place").drop("place").limit(limit + 1).collect()
    results = [dict(zip(answers.columns, row, strict=True)) for row in rows[:limit]]
    return {"results": results, "truncated": len(rows) > limit}


def example(df: DataFrame, name: str) -> Any:
    """Return None, or a sketch that shows the column's kind and, unless all are empty, its key type."""
    stored = df.select(column(df, name).alias("sketch")).where(F.col("sketch") != bytearray(NOTHING))
    if (first := stored.first()) is None:
        return None
    found = rds.from_bytes(first[0])
    if found._is_empty:
        found = rds.from_bytes(stored.orderBy(-F.length("sketch")).head(1)[0][0])
    hint = Binding(df, whole_table=False).expected(name)
    if hint and hint.layout.KIND == found.layout.KIND and not found._is_empty:
        found.key_type = found.key_type or hint.key_type  # DataSketches' cells do not record it
    return found


def last(sketches: DataFrame) -> Column:
    return column(sketches, sketches.columns[-1])


def bounded(estimate: Column) -> list[Column]:
    return [estimate["value"].alias("estimate"), *(estimate[it].alias(it) for it in ("lower", "upper"))]
