"""The dedup job."""

import dataclasses
import inspect
import re
from typing import Any

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

import rds_spark as rds
from rds_spark import engine
from rds_spark.core.parameters import whole_number
from rds_spark.errors import ParameterError
from rds_spark.pipelines.job import Names, Summary, check_options, job
from rds_spark.pipelines.locations import TABLE_PREFIX
from rds_spark.pipelines.run import Run
from rds_spark.pipelines.session import starts_locally
from rds_spark.similarity.components import ROOT
from rds_spark.similarity.duplicates import RANK, Clustered, labelled

_ROW_NUMBER = "__rds_row"
_EXCERPT = 50


@job(rds.drop_near_duplicates)
def dedup(
    run: Run,
    *,
    column: str,
    id: str | None = None,
    threshold: int | float | None = None,
    keep: Names | None = None,
    index: str | None = None,
    examples: int = 5,
    **options: Any,
) -> Summary:
    """Write one row of each cluster of near-duplicates. Without an output, only report them.

    Args:
        column: The column to compare: text, an array of tokens, or with the metric cosine a vector.
        id: A column that names each row once. By default, rows are numbered as they are read.
        threshold: The least similarity of two duplicates. Default: 0.8.
        keep: Which row of a cluster survives: SQL expressions, each perhaps followed by desc. By default,
            the smallest id.
        index: A Delta path, or table:NAME, that remembers the survivors of earlier runs. These always win.
        examples: How many of the largest clusters to show.
    """
    whole_number("examples", examples, 0, 1000)
    options |= {} if threshold is None else {"threshold": threshold}
    check_options(rds.drop_near_duplicates, id or _ROW_NUMBER, column, **options)
    if index is not None and (id is None or options.pop("metric", "jaccard") != "jaccard"):
        raise ParameterError("An index needs --id, and compares only by Jaccard similarity.")
    if index is not None and index.rstrip("/") in (run.input.rstrip("/"), (run.output or "").rstrip("/")):
        raise ParameterError(
            f"The index {index} is also the input or the output. Give it a place of its own."
        )
    if index is not None:
        if index.startswith(TABLE_PREFIX) and starts_locally(run.master):
            run.conf.setdefault("spark.sql.catalogImplementation", "hive")  # the default forgets its tables
        spark = run.spark  # Started before the input is looked at, it has Delta whatever the formats.
    df = run.rows()
    order = list(map(_sort_order, keep or ()))
    if id is None:
        id, df = _ROW_NUMBER, df.withColumn(_ROW_NUMBER, F.monotonically_increasing_id())
    if index is None:
        given = inspect.signature(rds.drop_near_duplicates).bind(df, id, column, keep=order, **options)
        given.apply_defaults()
        found = Clustered.of(**given.arguments)
        found = dataclasses.replace(found, ranks=engine.snapshot(found.ranks))
        kept = found.survivors()
    else:
        kept, found = rds.DuplicateIndex(spark, index, id, column, **options).admit(df, keep=order)
    if run.output is not None:
        run.write(kept.drop(_ROW_NUMBER))

    sizes = found.ranks.groupBy(ROOT).count()
    ((clusters, members, largest),) = sizes.agg(F.count("*"), F.sum("count"), F.max("count")).collect()
    within = (members or 0) - clusters
    removed = within if index is None else found.report.rows - kept.count()
    return {
        "rows": found.report.rows,
        "clusters": clusters,
        "largest_cluster": largest,
        "rows_removed": removed,
        "removed_by_index": None if index is None else max(removed - within, 0),
        "recall_at_threshold": found.report.recall,
        "buckets_cut_short": found.report.buckets_cut_short,
        "examples": _examples(found, sizes, column, examples) if clusters and examples else [],
    }


def _sort_order(key: str) -> Column:
    expression, direction = re.fullmatch(r"(?is)(.*?)(\s+(?:asc|desc))?", key).groups("")  # type: ignore[union-attr]
    column = F.expr(expression)
    return column.desc_nulls_last() if "desc" in direction.lower() else column.asc_nulls_last()


def _examples(found: Clustered, sizes: DataFrame, column: str, count: int) -> list[dict[str, Any]]:
    """Return the first two rows of the largest clusters."""
    largest = dict(map(tuple, sizes.orderBy(F.desc("count"), ROOT).limit(count).collect()))
    chosen = found.ranks.where(F.col(ROOT).isin(list(largest)) & (F.col(RANK) <= 2)).hint("broadcast")
    excerpt = F.substring(engine.column(found.df, column).cast("string"), 1, _EXCERPT)
    rows = labelled(found.df, found.id, chosen, "inner").select(
        ROOT, RANK, engine.column(found.df, found.id), excerpt
    )
    shown = {
        (root, rank): (None if found.id == _ROW_NUMBER else id, text)
        for root, rank, id, text in rows.collect()
    }
    names = ("rows", "first_id", "first", "duplicate_id", "duplicate")
    return [
        dict(zip(names, (size, *shown[root, 1], *shown[root, 2]), strict=True))
        for root, size in largest.items()
    ]
