"""The command line: `rds-spark JOB`, `spark-submit jobs/JOB.py`, and a Databricks wheel task."""

import contextlib
import importlib
import importlib.util
import io
import sys
import time
import warnings
from collections.abc import Sequence

from rds_spark.errors import ParameterError
from rds_spark.pipelines.job import Job, Summary

JOBS = {
    "sketch": "Build Bloom, Count-Min, MinHash and frequent-items sketches, by group",
    "query": "Roll up stored sketches and read their answers",
    "lstsq": "Fit least squares, exactly or from a sketch",
    "sgd": "Fit a linear model or a classifier by stochastic optimization",
    "predict": "Score rows with a saved model",
    "leverage": "Score rows by leverage, or draw a weighted sample",
    "dedup": "Drop near-duplicate rows",
    "demo": "Run every method on real flights, beside the exact answers",
}
FAILED, MISUSED = 1, 2

_USAGE = "\n".join(
    [
        "usage: rds-spark JOB [options]\n",
        *(f"  {name:<10}{purpose}" for name, purpose in JOBS.items()),
        "\nrds-spark JOB --help lists a job's options.",
    ]
)


def main(arguments: Sequence[str] | None = None) -> None:
    """Run a job and print its summary. It returns on success, and raises `SystemExit` with 1 or 2 if not."""
    name, flags = _split_off_job(sys.argv[1:] if arguments is None else arguments)
    if name not in JOBS:
        if name is None and {"-h", "--help"} & set(flags):
            print(_USAGE)
            return
        print(_USAGE if name is None else f"There is no job {name!r}.\n\n{_USAGE}", file=sys.stderr)
        raise SystemExit(MISUSED)
    if importlib.util.find_spec("pyspark") is None:
        raise SystemExit('Spark is not installed. In the project\'s folder, run: pip install ".[local]"')
    from rds_spark.pipelines import report, session

    report.silence_repeated_errors()
    wants_json = "--json" in flags or "--json=true" in flags  # a wheel task can only pass the latter
    with contextlib.ExitStack() as stack:
        if wants_json and session.is_submitted():  # spark-submit pours stderr into stdout
            stack.enter_context(contextlib.redirect_stderr(io.StringIO()))
        try:
            summary = run_job(name, flags)
        except KeyboardInterrupt:
            raise SystemExit(130) from None
        except Exception as error:
            cause = report.foreseen_failure(error)
            if wants_json:
                print(report.as_json({"job": name, "succeeded": False, "error": cause or repr(error)}))
            if cause is None:
                raise
            print(f"rds-spark {name}: {cause}", file=sys.stderr)
            raise SystemExit(MISUSED if isinstance(error, ParameterError) else FAILED) from error
        if summary:
            print(report.as_json(summary) if wants_json else report.as_text(summary))


def run_job(name: str, flags: Sequence[str]) -> Summary:
    """Run a job as the command line would, in the active session if there is one, and return its summary."""
    from rds_spark.engine import recording
    from rds_spark.pipelines import report
    from rds_spark.pipelines.flags import parse

    if name not in JOBS:
        raise ParameterError(f"There is no job {name!r}. The jobs are {', '.join(JOBS)}.")
    if name == "demo":
        from rds_spark.pipelines.demo import demo

        demo(flags)
        return {}
    job: Job = getattr(importlib.import_module(f"rds_spark.pipelines.jobs.{name}"), name)
    started = time.monotonic()
    run, options = parse(name, job, flags)
    with run, recording() as passes, warnings.catch_warnings(record=True) as caught:
        warnings.filterwarnings("always", category=UserWarning, module="rds_spark")
        results = job.function(run, **options)
    return {
        "job": name,
        "succeeded": True,
        "input": str(run.source),
        "output": run.target and str(run.target),
        "output_rows": run.output_rows,
        **results,
        "sources": report.sources(passes, run.source.format),
        "warnings": [str(it.message) for it in caught if it.category.__module__.startswith("rds_spark")],
        "seconds": round(time.monotonic() - started, 1),
    }


def _split_off_job(arguments: Sequence[str]) -> tuple[str | None, list[str]]:
    """The job comes first or, from a wheel task's named parameters, anywhere as --job=NAME."""
    if arguments and not arguments[0].startswith("-"):
        return arguments[0], list(arguments[1:])
    named = [it.removeprefix("--job=") for it in arguments if it.startswith("--job=")]
    return named[-1] if named else None, [it for it in arguments if not it.startswith("--job=")]
