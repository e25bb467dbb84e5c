"""What the jobs on a matrix of features share."""

import dataclasses
import fnmatch
from collections.abc import Callable
from typing import Any

import numpy as np
from pyspark.sql import DataFrame

from rds_spark.engine import column, require_new
from rds_spark.errors import ParameterError
from rds_spark.linalg.model import LinearModel
from rds_spark.pipelines.csv_input import require_clean_numbers
from rds_spark.pipelines.job import Names, Summary, check_options
from rds_spark.pipelines.run import Run

FEATURES = Names(["features"])

_MOST_COEFFICIENTS = 100_000


def fit_and_keep(
    run: Run,
    method: Callable[..., Any],
    features: Names,
    label: str,
    model: str | None,
    output_column: str,
    options: dict[str, Any],
) -> Summary:
    """Fit, write the rows with their predictions, save the model, and describe it."""
    check_options(method, features, label, **options)
    run.check_file(model)
    df = run.rows()
    if run.output:
        require_new(df, output_column)
    others = [label, *filter(None, [options.get("weight")])]
    require_clean_numbers(df, others)
    fit = method(df, feature_columns(df, features, others), label, **options)
    if run.output:
        run.write(fit.transform(df, output=output_column))
    run.save(fit, model)
    return {"model": model, **_describe(fit)}


def feature_columns(df: DataFrame, features: Names, others: list[str]) -> list[str]:
    """Return the columns that `features` names. A pattern such as x* matches none of `others`."""
    taken = {name.lower() for name in (*others, *features)}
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
    require_clean_numbers(df, columns)
    return columns


def keep_columns(result: DataFrame, df: DataFrame, keep: Names | None) -> DataFrame:
    """Return the columns that `result` adds to `df`, behind those of `keep`."""
    if keep is None:
        return result
    return result.select([column(result, name) for name in (*keep, *result.columns[len(df.columns) :])])


def _describe(fit: LinearModel) -> Summary:
    """Return the coefficients and their errors by name, and each fact that is a single value."""
    properties = [name for name, it in vars(type(fit)).items() if isinstance(it, property) and name[0] != "_"]
    facts = {name: getattr(fit, name) for name in [*(it.name for it in dataclasses.fields(fit)), *properties]}
    is_short = fit.coefficients.size <= _MOST_COEFFICIENTS
    by_feature = {
        name: dict(zip(fit.feature_names, value.T, strict=True))
        for name, value in facts.items()
        if is_short and isinstance(value, np.ndarray) and value.shape == fit.coefficients.shape
    }
    return {
        "coefficients": None,
        **by_feature,
        "intercept": fit.intercept,
        **({"classes": facts["classes"]} if facts.get("classes") else {}),
        **{name: value for name, value in facts.items() if np.isscalar(value)},
    }
