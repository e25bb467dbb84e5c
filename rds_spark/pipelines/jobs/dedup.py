"""The dedup job, and the index that it keeps of earlier batches."""

import re
from typing import Any

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

import rds_spark as rds
from rds_spark import engine
from rds_spark.core.parameters import whole_number
from rds_spark.core.similarity.lsh import LshOptions
from rds_spark.errors import ParameterError, StorageError
from rds_spark.pipelines.job import Names, Summary, job
from rds_spark.pipelines.run import Run
from rds_spark.similarity.components import ROOT
from rds_spark.similarity.duplicates import RANK, Clustering, join_by_ref
from rds_spark.similarity.index import DuplicateIndex
from rds_spark.similarity.index_table import IndexTable
from rds_spark.similarity.ordering import OrderedRows

_ROW_NUMBER = "__rds_row"
_EXCERPT = 50


@job(rds.drop_near_duplicates)
def dedup(
    run: Run,
    *,
    column: str,
    id: str | None = None,
    keep: Names | None = None,
    index: str | None = None,
    examples: int = 5,
    **options: Any,
) -> Summary:
    """Write one row of each cluster of near-duplicates. Without an output, only report them.

    Args:
        id: A column that names each row once. By default, rows are numbered as they are read.
        keep: Which row of a cluster survives: SQL expressions, each perhaps followed by desc. By default,
            the smallest id.
        index: A Delta path, or table:NAME, that remembers the survivors of earlier runs. These always win.
        examples: How many of the largest clusters to show.
    """
    whole_number("examples", examples, 0, 1000)
    checked = LshOptions.of(**options)
    if index is None:
        df = run.rows(keys=[id], compared=keep or (), written=True)
        if id is None:
            id, df = _ROW_NUMBER, df.withColumn(_ROW_NUMBER, F.monotonically_increasing_id())
        found = Clustering.of(OrderedRows.of(df, id, column, _order(keep)), checked)
        kept = found.survivors()
    elif id is None or run.output is None:
        raise ParameterError(
            "An index remembers this run, so it needs --id and --output. To only look, run pairs --index."
        )
    else:
        df, opened = open_index(run, index, id, column, options, compared=keep or (), written=True)
        kept, found = opened.admit(df, keep=_order(keep))

    sizes = found.ranks.df.groupBy(ROOT).count()
    ((clusters, members, largest),) = sizes.agg(F.count("*"), F.sum("count"), F.max("count")).collect()
    within = (members or 0) - clusters
    removed = within if index is None else found.report.rows - kept.count()
    summary = {
        "rows": found.report.rows,
        "clusters": clusters,
        "largest_cluster": largest,
        "rows_removed": removed,
        "removed_by_index": None if index is None else max(removed - within, 0),
        "recall_at_threshold": found.report.recall,
        "buckets_cut_short": found.report.buckets_cut_short,
        "examples": _examples(found, sizes, column, examples) if clusters and examples else [],
    }
    if run.output is not None:
        run.write(kept.drop(_ROW_NUMBER))
    return summary


@job(writes=False)
def forget(run: Run, *, index: str, id: str) -> Summary:
    """Remove the input's ids from an index, so that their duplicates may survive a later batch.

    Args:
        index: The Delta path, or table:NAME, that dedup keeps.
        id: The input's column of ids.
    """
    df, opened = open_index(run, index, id, None, {}, must_exist=True)
    return {"rows_removed": opened.remove(df)}


def open_index(
    run: Run,
    index: str,
    id: str,
    column: str | None,
    options: dict[str, Any],
    *,
    must_exist: bool = False,
    **uses: Any,
) -> tuple[DataFrame, DuplicateIndex]:
    """Return the input's rows and the index."""
    if options.pop("metric", "jaccard") != "jaccard":
        raise ParameterError("An index compares only by Jaccard similarity. Leave out the metric.")
    name, df = run.use_index(index), run.rows(keys=[id], **uses)
    if must_exist and IndexTable(run.spark, name).settings() is None:
        raise StorageError(f"There is no index at {name}. The first run of dedup --index creates it.")
    return df, DuplicateIndex(run.spark, name, id, column, **options)


def _order(keep: Names | None) -> list[Column]:
    return list(map(_sort_order, keep or ()))


def _sort_order(key: str) -> Column:
    expression, direction = re.fullmatch(r"(?is)(.*?)(\s+(?:asc|desc))?", key).groups("")  # type: ignore[union-attr]
    column = F.expr(expression)
    return column.desc_nulls_last() if "desc" in direction.lower() else column.asc_nulls_last()


def _examples(found: Clustering, sizes: DataFrame, column: str, count: int) -> list[dict[str, Any]]:
    """Return the first two rows of the largest clusters."""
    largest = dict(map(tuple, sizes.orderBy(F.desc("count"), ROOT).limit(count).collect()))
    chosen = found.ranks.df.where(F.col(ROOT).isin(list(largest)) & (F.col(RANK) <= 2)).hint("broadcast")
    excerpt = F.substring(engine.column(found.df, column).cast("string"), 1, _EXCERPT)
    rows = join_by_ref(found.df, found.id, chosen, "inner")
    rows = rows.select(ROOT, RANK, engine.column(found.df, found.id), excerpt)
    is_numbered = found.id == _ROW_NUMBER
    shown = {(root, rank): (None if is_numbered else id, text) for root, rank, id, text in rows.collect()}
    names = ("rows", "first_id", "first", "duplicate_id", "duplicate")
    return [
        dict(zip(names, (size, *shown[root, 1], *shown[root, 2]), strict=True))
        for root, size in largest.items()
    ]
