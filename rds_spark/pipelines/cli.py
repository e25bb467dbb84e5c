"""The command line: `rds-spark JOB`, `spark-submit jobs/JOB.py`, and a Databricks wheel task."""

import contextlib
import importlib
import importlib.util
import io
import sys
import time
import traceback
import warnings
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from rds_spark.errors import ParameterError, RdsError
from rds_spark.io import is_on_databricks
from rds_spark.pipelines.job import Job, Summary

if TYPE_CHECKING:
    from rds_spark.pipelines.run import Run

JOBS = {  # each job's module in pipelines.jobs, and its purpose
    "sketch": ("sketch", "Build Bloom, Count-Min, MinHash and frequent-items sketches, by group"),
    "query": ("query", "Roll up stored sketches and read their answers"),
    "population": ("keys", "Estimate the size of a set from a sample of it"),
    "skew": ("keys", "Find the keys that would overload a shuffle"),
    "join": ("keys", "Join two tables through a Bloom filter, or with hot keys spread out"),
    "lstsq": ("models", "Fit least squares, exactly or from a sketch"),
    "sgd": ("models", "Fit a linear model or a classifier by stochastic optimization"),
    "online": ("models", "Teach an online learner one more batch, exactly once"),
    "pca": ("models", "Find the directions of greatest variance"),
    "svd": ("models", "Find the largest singular values and their vectors"),
    "predict": ("models", "Score rows with any saved model"),
    "leverage": ("matrices", "Score rows by their pull on a least squares fit"),
    "sample": ("matrices", "Draw a weighted sample that stands in for all rows"),
    "project": ("matrices", "Shorten rows and keep the distances between them"),
    "random_features": ("matrices", "Lift rows so that a linear model acts as a kernel method"),
    "matmul": ("matrices", "Multiply two matrices, exactly or from a sample"),
    "dedup": ("dedup", "Drop near-duplicates, within a table or against all earlier batches"),
    "forget": ("dedup", "Remove ids from the index of earlier batches"),
    "clusters": ("similar", "Label each row with its cluster of near-duplicates"),
    "pairs": ("similar", "List similar pairs, within a table or between two"),
    "neighbors": ("similar", "Find each row's nearest neighbours"),
    "signatures": ("similar", "Add MinHash signatures"),
    "communities": ("communities", "Split a graph into communities"),
    "embed": ("embed", "Embed documents, words or the vertices of a graph"),
    "sparsify": ("edges", "Keep few edges of a graph, and all its cuts"),
    "resistances": ("edges", "Score a graph's edges by effective resistance"),
}
FAILED, MISUSED = 1, 2

_USAGE = "\n".join(
    [
        "usage: rds-spark JOB [options]\n",
        *(f"  {name:<17}{purpose}" for name, (_, purpose) in JOBS.items()),
        f"  {'demo':<17}Run the main methods on real flights, beside the exact answers",
        "\nrds-spark JOB --help lists a job's options.",
    ]
)


def main(arguments: Sequence[str] | None = None) -> None:
    """Run a job and print its summary. It returns on success, and raises `SystemExit` with 1 or 2 if not.

    On Databricks, which shows a failed task's exception and not its status, it raises `RdsError` instead.
    """
    name, flags = _split_off_job(sys.argv[1:] if arguments is None else arguments)
    if name is None and {"-h", "--help"} & set(flags):
        print(_USAGE)
        return
    if name is None:
        print(_USAGE, file=sys.stderr)
        raise SystemExit(MISUSED)
    if importlib.util.find_spec("pyspark") is None:
        raise SystemExit('Spark is not installed. In the project\'s folder, run: pip install ".[local]"')
    from rds_spark.pipelines import report, session

    report.silence_repeated_errors()
    wants_json = bool({"--json", "--json=true"} & set(map(str.lower, flags)))  # until the flags are parsed
    try:
        if name == "demo":
            importlib.import_module("rds_spark.pipelines.demo").demo(flags)
            return
        job, run, options = prepare(name, flags)
        wants_json = run.json
        # spark-submit pours stderr into stdout.
        aside = io.StringIO() if wants_json and session.is_submitted() else sys.stderr
        with contextlib.redirect_stdout(aside), contextlib.redirect_stderr(aside):
            summary = _execute(name, job, run, options)
    except KeyboardInterrupt:
        raise SystemExit(130) from None
    except Exception as error:
        foreseen = report.foreseen_failure(error)
        cause = report.without_secrets(foreseen or traceback.format_exc().rstrip())
        if wants_json:
            print(report.as_json({"job": name, "succeeded": False, "error": cause}))
        if is_on_databricks():
            raise RdsError(cause) from None
        if not (wants_json and session.is_submitted()):
            print(f"rds-spark {name}: {cause}", file=sys.stderr)
        raise SystemExit(MISUSED if report.is_misuse(error) else FAILED) from None
    print(report.as_json(summary) if wants_json else report.as_text(summary))


def run_job(name: str, flags: Sequence[str]) -> Summary:
    """Run a job as the command line would, in the active session if there is one, and return its summary."""
    return _execute(name, *prepare(name, flags))


def prepare(name: str, flags: Sequence[str]) -> tuple[Job, "Run", dict[str, Any]]:
    """Return the job of this name, and its parsed flags. Nothing is opened but the config file."""
    from rds_spark.pipelines.flags import parse

    if name not in JOBS:
        raise ParameterError(f"There is no job {name!r}. The jobs are {', '.join(JOBS)}.")
    job = getattr(importlib.import_module(f"rds_spark.pipelines.jobs.{JOBS[name][0]}"), name)
    return job, *parse(name, job, flags)


def _execute(name: str, job: Job, run: "Run", options: dict[str, Any]) -> Summary:
    from rds_spark.engine import recording
    from rds_spark.pipelines import report

    started = time.monotonic()
    with run, recording() as passes, warnings.catch_warnings(record=True) as caught:
        warnings.filterwarnings("always", module="rds_spark")
        results = job.function(run, **options)
    summary = {
        "job": name,
        "succeeded": True,
        "input": str(run.source),
        "output": run.target and str(run.target),
        "output_rows": run.output_rows,
        **results,
        "sources": report.sources(passes, run.source.format),
        "warnings": report.our_warnings(caught),
        "seconds": round(time.monotonic() - started, 1),
    }
    return {key: report.without_secrets(it) if isinstance(it, str) else it for key, it in summary.items()}


def _split_off_job(arguments: Sequence[str]) -> tuple[str | None, list[str]]:
    """The job comes first or, from a wheel task's named parameters, anywhere as --job=NAME."""
    if arguments and not arguments[0].startswith("-"):
        return arguments[0].replace("-", "_"), list(arguments[1:])
    named = [it.removeprefix("--job=") for it in arguments if it.startswith("--job=")]
    return named[-1] if named else None, [it for it in arguments if not it.startswith("--job=")]
