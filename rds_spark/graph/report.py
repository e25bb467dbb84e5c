"""Attaching a `GraphReport` to a result, and finding it again."""

from pyspark.sql import DataFrame

from rds_spark import engine
from rds_spark.core.graph.report import GraphReport
from rds_spark.errors import ConvergenceWarning, warn


def reported(result: DataFrame, report: GraphReport) -> DataFrame:
    """Return `result` with its report, and warn if it has not converged."""
    if not report.converged:
        state = f"a residual of {report.residual:.1e} after {report.passes:,} passes"
        warn(ConvergenceWarning(f"The iteration stopped early, at {state}. Raise max_passes."))
    return engine.with_report(result, report)


def graph_report(result: DataFrame) -> GraphReport:
    """Return how converged this result of a graph or embedding function is, and what else that found.

    A DataFrame derived from the result, as by `select` or `cache`, has the same report.

    >>> edges = spark.createDataFrame([(1, 2), (2, 3), (3, 1), (7, 8), (8, 9), (9, 7)], ["src", "dst"])
    >>> report = rds.graph_report(rds.spectral_clusters(edges, 2))
    >>> report.components, report.converged, report.modularity
    (2, True, 0.5)
    """
    return engine.report_of(result, GraphReport, "a graph or embedding function")
