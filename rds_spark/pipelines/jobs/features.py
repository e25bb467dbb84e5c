"""Choosing the columns that the jobs on a matrix read and write."""

import fnmatch
from collections.abc import Iterable

from pyspark.sql import DataFrame

from rds_spark.engine import column, column_types
from rds_spark.errors import ParameterError
from rds_spark.pipelines.csv_input import require_clean_numbers
from rds_spark.pipelines.job import Names

FEATURES = Names(["features"])


def feature_columns(df: DataFrame, features: Names, others: Iterable[str | None] = ()) -> list[str]:
    """Return the columns that `features` names. A pattern such as x* matches none of `others`."""
    besides = list(filter(None, others))
    taken = {name.lower() for name in (*besides, *features)}
    columns = []
    for feature in features:
        if "*" not in feature or feature in df.columns:
            columns.append(feature)
            continue
        matches = [name for name in df.columns if fnmatch.fnmatchcase(name.lower(), feature.lower())]
        if not matches:
            raise ParameterError(f"No column matches {feature!r}. The first are {', '.join(df.columns[:8])}.")
        columns += [name for name in matches if name.lower() not in taken]
        taken.update(name.lower() for name in matches)
    require_clean_numbers(df, [*columns, *besides])
    return columns


def require_columns(df: DataFrame, keep: Names | None) -> None:
    """Refuse a misspelt column before the work, not after it."""
    column_types(df, keep or ())


def keep_columns(result: DataFrame, df: DataFrame, keep: Names | None) -> DataFrame:
    """Return the columns that `result` adds to `df`, behind those of `keep`."""
    if keep is None:
        return result
    return result.select([column(result, name) for name in (*keep, *result.columns[len(df.columns) :])])
