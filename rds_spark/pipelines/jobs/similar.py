"""The jobs of similarity search: pairs, clusters, neighbors and signatures."""

from typing import Any

from pyspark.sql import DataFrame

import rds_spark as rds
from rds_spark.errors import ParameterError
from rds_spark.pipelines.job import Names, Summary, check_options, job
from rds_spark.pipelines.jobs.dedup import open_index
from rds_spark.pipelines.jobs.features import keep_columns
from rds_spark.pipelines.run import Run


@job(rds.similar_pairs, reads_other=True)
def pairs(run: Run, *, id: str, column: str, index: str | None = None, **options: Any) -> Summary:
    """Write left, right and the exact similarity of each similar pair: within the input, or with --other.

    Args:
        index: Compare with the rows that dedup has kept in this index, and leave it as it is.
    """
    _check(run, rds.similar_pairs, id, column, **options)
    if index is None:
        df, other = run.rows(keys=[id]), run.other_rows(keys=[options.get("other_id", id)])
        return _write(run, rds.similar_pairs(df, id, column, other=other, **options))
    if run.other is not None:
        raise ParameterError("Choose one of other and index.")
    df, opened = open_index(run, index, id, column, options, must_exist=True)
    return _write(run, opened.match(df))


@job(rds.near_duplicates)
def clusters(run: Run, *, id: str, column: str, **options: Any) -> Summary:
    """Write each row's id and its cluster: the smallest id that a chain of similar pairs leads to."""
    _check(run, rds.near_duplicates, id, column, **options)
    return _write(run, rds.near_duplicates(run.rows(keys=[id]), id, column, **options))


@job(rds.nearest_neighbors, reads_other=True)
def neighbors(run: Run, *, id: str, column: str, **options: Any) -> Summary:
    """Write the k nearest rows of the input for each row of --other or, without that, for each of its own.

    Args:
        k: How many neighbours to find for each row.
    """
    _check(run, rds.nearest_neighbors, None, id, column, **options)
    df, queries = run.rows(keys=[id]), run.other_rows(keys=[options.get("query_id", id)])
    return _write(run, rds.nearest_neighbors(df, queries, id, column, **options))


@job(rds.minhash_signatures)
def signatures(run: Run, *, column: str, keep: Names | None = None, **options: Any) -> Summary:
    """Write the rows with MinHash signatures, two of which agree in about their Jaccard share of places.

    Args:
        size: How many integers a signature has.
    """
    _check(run, rds.minhash_signatures, column, **options)
    df = run.rows(written=True)
    run.write(keep_columns(rds.minhash_signatures(df, column, **options), df, keep))
    return {}


def _check(run: Run, function: Any, *arguments: Any, **options: Any) -> None:
    run.require_output()
    if run.other is None and any(name.startswith(("other_", "query_")) for name in options):
        raise ParameterError("Options of a second input are given, but not --other itself.")
    check_options(function, *arguments, **options)


def _write(run: Run, result: DataFrame) -> Summary:
    run.write(result)
    return vars(rds.search_report(result))
