"""The leverage job."""

from typing import Any

import rds_spark as rds
from rds_spark.pipelines.job import Names, Summary, check_options, job, require_known
from rds_spark.pipelines.jobs.fitting import FEATURES, feature_columns, keep_columns
from rds_spark.pipelines.run import Run


@job(rds.leverage_scores, rds.sample_rows)
def leverage(
    run: Run,
    *,
    features: Names = FEATURES,
    size: int | float | None = None,
    method: str | None = None,
    keep: Names | None = None,
    output_column: str | None = None,
    **options: Any,
) -> Summary:
    """Write the rows with their leverage or, given a size, a weighted sample of them.

    Args:
        features: Columns, patterns such as x*, or one array or Vector column.
        size: Keep about this many rows, each with its sample_weight.
        method: For scores: auto (the default), exact or sketch. For a sample: leverage (the default), norm
            or uniform.
        keep: The input's columns to write beside the new one. By default, all.
        output_column: What to call the new column.
    """
    run.require_output()
    function: Any = rds.leverage_scores if size is None else rds.sample_rows
    sizes = [] if size is None else [size]
    options |= {key: it for key, it in (("method", method), ("output", output_column)) if it is not None}
    require_known(function, options, "Scoring" if size is None else "A sample")
    check_options(function, features, *sizes, **options)
    df = run.rows()
    run.write(keep_columns(function(df, feature_columns(df, features, []), *sizes, **options), df, keep))
    return {}
