"""The lstsq job."""

from typing import Any

import rds_spark as rds
from rds_spark.pipelines.job import Names, Summary, job
from rds_spark.pipelines.jobs.fitting import FEATURES, fit_and_keep
from rds_spark.pipelines.run import Run


@job(rds.lstsq)
def lstsq(
    run: Run,
    *,
    features: Names = FEATURES,
    label: str = "label",
    model: str | None = None,
    output_column: str = "prediction",
    **options: Any,
) -> Summary:
    """Fit least squares and print the coefficients. An output gets the rows with their predictions.

    Args:
        features: Columns, patterns such as x*, or one array or Vector column.
        label: The column to predict.
        model: A file to save the model in, for the predict job.
        output_column: What to call the prediction in the output.
    """
    return fit_and_keep(run, rds.lstsq, features, label, model, output_column, options)
