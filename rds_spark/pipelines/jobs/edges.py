"""The jobs that write a graph's edges again."""

from collections.abc import Callable
from typing import Any

from pyspark.sql import DataFrame

import rds_spark as rds
from rds_spark.pipelines.job import Summary, check_options, job
from rds_spark.pipelines.jobs.communities import edge_rows, write_converged
from rds_spark.pipelines.run import Run


@job(rds.sparsify)
def sparsify(run: Run, **options: Any) -> Summary:
    """Write few edges, as src, dst and weight, that keep every cut and eigenvalue within 1 +- eps."""
    return _rewrite(run, rds.sparsify, options)


@job(rds.effective_resistances)
def resistances(run: Run, **options: Any) -> Summary:
    """Write each distinct edge with its effective resistance, and whether it is a bridge."""
    return _rewrite(run, rds.effective_resistances, options)


def _rewrite(run: Run, function: Callable[..., DataFrame], options: dict[str, Any]) -> Summary:
    run.require_output()
    check_options(function, **options)
    result = function(edge_rows(run, options), **options)
    return write_converged(run, result, function, options)
