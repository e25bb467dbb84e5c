"""The jobs on the keys of one or two tables."""

from typing import Any, Literal

import rds_spark as rds
from rds_spark.core.estimate import Estimate
from rds_spark.core.parameters import whole_number
from rds_spark.errors import ParameterError
from rds_spark.pipelines.cell_types import WRITTEN
from rds_spark.pipelines.job import Names, Summary, check_options, job, require_known
from rds_spark.pipelines.jobs.answers import columns_of
from rds_spark.pipelines.run import Run


@job(rds.bloom_join, rds.balanced_join, reads_other=True)
def join(
    run: Run,
    *,
    column: Names,
    how: Literal["inner", "left", "right", "semi", "anti"] = "inner",
    method: Literal["bloom", "balanced"] | None = None,
    **options: Any,
) -> Summary:
    """Write the rows of the plain join. A column of --other whose name is taken gets the suffix _other.

    Args:
        column: The key: columns that both tables have.
        how: The kind of join.
        method: bloom shuffles only the rows that might match --other, the smaller table. balanced spreads hot
            keys. By default bloom, but balanced for a left or right join.
        capacity: bloom: the distinct keys of --other. If known, it saves a pass.
        partitions: balanced: how many partitions the join has.
    """
    run.require_output()
    if run.other is None:
        raise ParameterError("A join needs its second table. Pass --other.")
    method = method or ("balanced" if how in ("left", "right") else "bloom")
    function: Any = rds.bloom_join if method == "bloom" else rds.balanced_join
    whole_number("partitions", options.get("partitions", 1))
    require_known(function, options, f"The method {method}")
    check_options(function, None, column, how, **options)
    left, right = run.rows(keys=column, written=True), run.other_rows(keys=column, written=True)
    assert right is not None
    keys = {name.lower() for name in column}
    taken = {name.lower() for name in left.columns} - keys
    titles = {name: name.removeprefix(WRITTEN).lower() for name in (*left.columns, *right.columns)}
    spare = [name for name, title in titles.items() if name.startswith(WRITTEN) and title in keys]
    left, right = (left.drop(*spare), right) if how == "right" else (left, right.drop(*spare))
    right = right.toDF(*(f"{name}_other" if titles[name] in taken else name for name in right.columns))
    run.write(function(left, right, column, how, **options))
    return {}


@job(rds.skew_report, writes=False)
def skew(run: Run, *, column: Names, **options: Any) -> Summary:
    """Print the hot keys, and the largest partition of a shuffle on them.

    Args:
        column: The key: columns or SQL expressions.
        partitions: How many partitions the shuffle has. By default, spark.sql.shuffle.partitions.
    """
    whole_number("partitions", options.get("partitions", 1))
    df = run.rows(keys=column)
    report = rds.skew_report(df, columns_of(df, column), **options)
    hot = [{"key": key, **_bounded(rows)} for key, rows in report.hot_keys]
    largest = _bounded(report.largest_partition)
    return vars(report) | {"skew": report.skew, "largest_partition": largest, "hot_keys": hot}


@job(rds.estimate_population, reads_other=True, writes=False)
def population(run: Run, *, column: Names, **options: Any) -> Summary:
    """Estimate the size of a set from the repeats in a uniform sample, or from its overlap with --other.

    Args:
        column: The key: columns or SQL expressions.
        confidence: The chance that the size lies within the bounds.
    """
    check_options(rds.estimate_population, column, **options)
    df = run.rows(keys=column)
    return _bounded(
        rds.estimate_population(df, columns_of(df, column), other=run.other_rows(keys=column), **options)
    )


def _bounded(estimate: Estimate) -> Summary:
    return {"estimate": estimate.value, "lower": estimate.lower, "upper": estimate.upper}
