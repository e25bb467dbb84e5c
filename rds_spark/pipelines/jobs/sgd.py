"""The sgd job."""

from typing import Any

import rds_spark as rds
from rds_spark.core.optim import constraints
from rds_spark.errors import ParameterError
from rds_spark.pipelines.job import Names, Summary, job
from rds_spark.pipelines.jobs.fitting import FEATURES, fit_and_keep
from rds_spark.pipelines.run import Run

_CONSTRAINTS = {
    "non_negative": constraints.NonNegative,
    "simplex": constraints.Simplex,
    "ball": constraints.Ball,
    "l1_ball": constraints.L1Ball,
    "box": constraints.Box,
}


@job(rds.sgd)
def sgd(
    run: Run,
    *,
    features: Names = FEATURES,
    label: str = "label",
    model: str | None = None,
    output_column: str = "prediction",
    constraint: str | None = None,
    start: str | None = None,
    **options: Any,
) -> Summary:
    """Fit a linear model and print the coefficients. An output gets the rows with their predictions.

    Args:
        features: Columns, patterns such as x*, or one array or Vector column.
        label: The column to predict. Classes may be numbers, booleans or text.
        model: A file to save the model in, for the predict job.
        output_column: What to call the prediction in the output.
        constraint: Where the coefficients must lie: non_negative, simplex, ball:RADIUS, l1_ball:RADIUS or
            box:LOWER,UPPER.
        start: The file of an earlier model of the same features, to begin from.
    """
    if constraint is not None:
        options["constraint"] = _constraint(constraint)
    if start is not None:
        options["start"] = rds.load(start)
    return fit_and_keep(run, rds.sgd, features, label, model, output_column, options)


def _constraint(text: str) -> Any:
    name, _, numbers = text.partition(":")
    try:
        return _CONSTRAINTS[name](*map(float, Names.parse(numbers)))
    except ParameterError:
        raise
    except (KeyError, TypeError, ValueError):
        raise ParameterError(
            f"constraint must be non_negative, simplex, ball:RADIUS, l1_ball:RADIUS or box:LOWER,UPPER, "
            f"not {text!r}."
        ) from None
