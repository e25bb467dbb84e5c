"""Choosing the columns that the jobs on a matrix read and write."""

import fnmatch
import re
from collections.abc import Iterable

from pyspark.sql import DataFrame

from rds_spark.engine import column, column_types
from rds_spark.errors import ParameterError
from rds_spark.pipelines.cell_types import WRITTEN
from rds_spark.pipelines.job import Names

FEATURES = Names(["features"])

_PRODUCT = re.compile(r"[\w)`]\s*\*\s*[\w(`]")  # SQL's, where no column matches it as a pattern


def feature_columns(df: DataFrame, features: Names, others: Iterable[str | None] = ()) -> list[str]:
    """Return the columns that `features` names. A pattern such as x* matches none of `others`."""
    taken = {name.lower() for name in (*filter(None, others), *features)}
    names = [name for name in df.columns if not name.startswith(WRITTEN)]
    columns = []
    for feature in features:
        if "*" not in feature or feature in df.columns:
            columns.append(feature)
            continue
        matches = [name for name in names if fnmatch.fnmatchcase(name.lower(), feature.lower())]
        if not matches and _PRODUCT.search(feature):
            columns.append(feature)
        elif not matches:
            raise ParameterError(f"No column matches {feature!r}. The first are {', '.join(names[:8])}.")
        columns += [name for name in matches if name.lower() not in taken]
        taken.update(name.lower() for name in matches)
    return columns


def require_columns(df: DataFrame, keep: Names | None) -> None:
    """Refuse a misspelt column before the work, not after it."""
    column_types(df, keep or ())


def keep_columns(result: DataFrame, df: DataFrame, keep: Names | None) -> DataFrame:
    """Return the columns that `result` adds to `df`, behind those of `keep`."""
    if keep is None:
        return result
    spelled = {name.lower(): name for name in df.columns}
    kept = [spelled.get(name.lower(), name) for name in keep]
    originals = [name for name in df.columns if name.startswith(WRITTEN)]
    added = result.columns[len(df.columns) :]
    return result.select([column(result, name) for name in (*kept, *originals, *added)])
