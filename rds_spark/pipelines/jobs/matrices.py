"""The jobs on a matrix of features that leave no model."""

from collections.abc import Callable
from typing import Any

from pyspark.sql import DataFrame
from pyspark.sql import functions as F

import rds_spark as rds
from rds_spark.features.columns import describe
from rds_spark.pipelines.job import Names, Summary, check_options, job
from rds_spark.pipelines.jobs import answers
from rds_spark.pipelines.jobs.features import FEATURES, feature_columns, keep_columns, require_columns
from rds_spark.pipelines.run import Run


@job(rds.leverage_scores)
def leverage(run: Run, *, features: Names = FEATURES, keep: Names | None = None, **options: Any) -> Summary:
    """Write the rows with their leverage, from 0 to 1: the diagonal of least squares' hat matrix."""
    return _add_column(run, rds.leverage_scores, features, keep, **options)


@job(rds.sample_rows)
def sample(
    run: Run, *, size: int | float, features: Names = FEATURES, keep: Names | None = None, **options: Any
) -> Summary:
    """Write a sample of the rows, with weights that make sums over it unbiased."""
    return _add_column(run, rds.sample_rows, features, keep, size=size, **options)


@job(rds.project)
def project(run: Run, *, features: Names = FEATURES, keep: Names | None = None, **options: Any) -> Summary:
    """Write the rows with a shorter array each. Runs with the same dim, method and seed are comparable."""
    return _add_column(run, rds.project, features, keep, **options)


@job(rds.random_features)
def random_features(
    run: Run, *, features: Names = FEATURES, keep: Names | None = None, **options: Any
) -> Summary:
    """Write the rows with random Fourier features, on which lstsq is kernel regression."""
    return _add_column(run, rds.random_features, features, keep, **options)


@job(rds.matmul)
def matmul(run: Run, *, left: Names, right: Names, **options: Any) -> Summary:
    """Print or write A'B, an entry a row, where A is the left features of all rows and B the right ones.

    Args:
        left: Columns of numbers, arrays or Vectors, patterns such as x*, or SQL expressions.
    """
    check_options(rds.matmul, left, right, **options)
    df = run.rows(features=[*left, *right])
    a, b = feature_columns(df, left), feature_columns(df, right)
    product = rds.matmul(df, a, b, **options)
    rows, columns = (describe(df, it, categories=False).names for it in (a, b))
    entries = run.spark.createDataFrame(
        [(name, columns, it.tolist()) for name, it in zip(rows, product.value, strict=True)],
        "left string, right array<string>, value array<double>",
    ).select("left", F.inline(F.arrays_zip("right", "value")))
    facts = {name: value for name, value in vars(product).items() if name != "value"}
    return facts | answers.deliver(run, entries, 0, answers.LIMIT)


def _add_column(
    run: Run, function: Callable[..., DataFrame], features: Names, keep: Names | None, **options: Any
) -> Summary:
    run.require_output()
    check_options(function, features, **options)
    weight = options.get("weight")
    df = run.rows(features=[*features, weight], written=True)
    require_columns(df, keep)
    run.write(keep_columns(function(df, feature_columns(df, features, [weight]), **options), df, keep))
    return {}
