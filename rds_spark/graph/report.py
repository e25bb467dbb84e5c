"""How converged a result is."""

import warnings
import weakref
from dataclasses import dataclass

from pyspark.sql import DataFrame

from rds_spark.errors import ConvergenceWarning, LimitError, ParameterError


@dataclass(frozen=True, kw_only=True)
class GraphReport:
    """What a function of graphs or embeddings found. A field that does not apply to it is None.

    Attributes:
        vertices: Or words.
        edges: Distinct pairs of positive weight.
        components: Connected ones.
        passes: Over the edges, or over the matrix that an embedding factorizes.
        converged: False only if you set `max_passes`, and they ran out.
        residual: The relative error that the solver certifies, which is within its tolerance if `converged`.
        eigenvalues: The lowest of the regularized normalized Laplacian.
        log_weights: Whether that is the Laplacian of the weights' logarithms.
        singular_values: The largest of the matrix that an embedding factorizes.
        cluster_sizes: By cluster, so descending. Strays are in none.
        modularity: The share of the weight within clusters, less what chance would put there.
        projections: The random projections behind each resistance.
        edges_kept: By `sparsify`.
    """

    vertices: int
    edges: int | None = None
    components: int | None = None
    passes: int
    converged: bool = True
    residual: float = 0.0
    eigenvalues: tuple[float, ...] | None = None
    log_weights: bool | None = None
    singular_values: tuple[float, ...] | None = None
    cluster_sizes: tuple[int, ...] | None = None
    modularity: float | None = None
    projections: int | None = None
    edges_kept: int | None = None


_reports: "weakref.WeakKeyDictionary[DataFrame, GraphReport]" = weakref.WeakKeyDictionary()


def reported(result: DataFrame, report: GraphReport, max_passes: int | None = None) -> DataFrame:
    """Return `result`. One that has not converged is an error, unless the caller chose when to stop."""
    if not report.converged:
        state = f"The iteration is at a residual of {report.residual:.1e} after {report.passes:,} passes."
        if max_passes is None:
            raise LimitError(f"{state} Raise tolerance, or set max_passes to take what these reach.")
        warnings.warn(f"{state} Raise max_passes or tolerance.", ConvergenceWarning, stacklevel=3)
    _reports[result] = report
    return result


def graph_report(result: DataFrame) -> GraphReport:
    """Return how converged this result of a graph or embedding function is, and what else that found.

    >>> edges = spark.createDataFrame([(1, 2), (2, 3), (3, 1), (7, 8), (8, 9), (9, 7)], ["src", "dst"])
    >>> report = rds.graph_report(rds.spectral_clusters(edges, 2))
    >>> report.components, report.converged, report.modularity
    (2, True, 0.5)
    """
    if not hasattr(result, "mapInArrow") or result not in _reports:
        raise ParameterError(
            "Only the very DataFrame that a graph or embedding function returned has a report."
        )
    return _reports[result]
