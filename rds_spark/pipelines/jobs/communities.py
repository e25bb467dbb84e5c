"""The communities job."""

import dataclasses
from typing import Any

from pyspark.sql import DataFrame

import rds_spark as rds
from rds_spark.pipelines.job import Summary, check_options, job
from rds_spark.pipelines.jobs.convergence import require_convergence
from rds_spark.pipelines.run import Run


@job(rds.spectral_clusters)
def communities(run: Run, *, k: int, **options: Any) -> Summary:
    """Split a graph into k communities. An output gets each vertex's id and cluster.

    Args:
        k: How many communities.
    """
    check_options(rds.spectral_clusters, k, **options)
    result = rds.spectral_clusters(edge_rows(run, options), k, **options)
    return write_converged(run, result, rds.spectral_clusters, options)


def edge_rows(run: Run, options: dict[str, Any]) -> DataFrame:
    ends = [options.get(name, name) for name in ("src", "dst")]
    return run.rows(keys=ends, features=[options.get("weight")])


def write_converged(run: Run, result: DataFrame, function: Any, options: dict[str, Any]) -> Summary:
    """Write the result of `function`, if there is an output. Return the fields of its report that apply."""
    require_convergence(report := rds.graph_report(result), function, options)
    if run.output is not None:
        run.write(result)
    facts = dataclasses.asdict(report)
    return {name: list(it) if isinstance(it, tuple) else it for name, it in facts.items() if it is not None}
