"""The predict job."""

from typing import Any

import rds_spark as rds
from rds_spark.errors import ParameterError
from rds_spark.linalg.model import Model
from rds_spark.pipelines.csv_input import require_clean_numbers
from rds_spark.pipelines.job import Names, Summary, job
from rds_spark.pipelines.jobs.fitting import keep_columns
from rds_spark.pipelines.run import Run


@job()
def predict(run: Run, *, model: str, keep: Names | None = None, output_column: str | None = None) -> Summary:
    """Write the rows with a saved model's predictions, which are null where it cannot use a row.

    Args:
        model: The file that lstsq or sgd saved.
        keep: The input's columns to write beside the predictions. By default, all.
        output_column: What to call the prediction.
    """
    run.require_output()
    fit = rds.load(model)
    if not isinstance(fit, Model):
        raise ParameterError(f"{model} holds a {type(fit).__name__}, not a model. Give the file of a fit.")
    encoding = fit.encoding
    # What the model knows, a file need not show: the highest index, or that 1 and 2 are categories.
    categories = [name for name, levels in encoding.levels.items() if isinstance(levels[0], str)]
    known: dict[str, dict[str, Any]] = {
        "libsvm": {"numFeatures": encoding.length},
        "csv": {"text": categories},
    }
    df = run.rows(**known.get(run.source.format, {}))
    require_clean_numbers(df, encoding.columns)
    scored = fit.transform(df, **({"output": output_column} if output_column else {}))  # type: ignore[attr-defined]
    run.write(keep_columns(scored, df, keep))
    return {"model": model}
