"""Spectral embedding and spectral clusters."""

from typing import Any

import pyarrow as pa
from pyspark.sql import DataFrame
from pyspark.sql.types import IntegerType

from rds_spark import engine
from rds_spark.core.features.decoding import to_arrow
from rds_spark.core.graph.eigensolver import MAX_NUMBERS, block_width
from rds_spark.core.graph.spectral import SpectralSolver
from rds_spark.core.parameters import whole_number
from rds_spark.features.columns import DOUBLES
from rds_spark.graph.edges import read_graph, require_free
from rds_spark.graph.report import reported

MAX_K = 1000


def spectral_clusters(
    edges: DataFrame,
    k: int,
    *,
    src: engine.ColumnLike = "src",
    dst: engine.ColumnLike = "dst",
    weight: engine.ColumnLike | None = None,
    regularization: float | None = None,
    tolerance: float = 1e-3,
    max_passes: int | None = None,
    output: str = "cluster",
    seed: int = 0,
    scratch: engine.Scratch = None,
) -> DataFrame:
    """Return each vertex's `id` and its cluster, one of `k` that few edges join. The largest is number 0.

    It is k-means on the lowest eigenvectors of the regularized normalized Laplacian. Direction is ignored,
    and repeated edges add up. The vertices of a small component that is no cluster get -1. `graph_report`
    gives the eigenvalues, their residual and the modularity.

    >>> edges = spark.createDataFrame(map(tuple, "ab bc ca cd de ef fg gd df eg".split()), ["src", "dst"])
    >>> [row.cluster for row in rds.spectral_clusters(edges, 2).orderBy("id").collect()]
    [1, 1, 1, 0, 0, 0, 0]

    Args:
        k: How many clusters.
        src: One end of each edge: an id of any type.
        dst: The other end.
        weight: How strongly an edge ties its ends. By default the column "weight", or 1 if there is none.
        regularization: Degrees are raised to this multiple of the mean degree; 0 gives the plain Laplacian.
            By default it adapts to the graph, and heavy-tailed weights may count by their logarithm.
        tolerance: The largest residual of an eigenvector, as a fraction of the last eigenvalue.
        max_passes: Stop after this many, with a warning. By default 2,000, or 100,000 on a small graph.
        output: What to call the new column.
        seed: Fixes the starts of the iteration and of k-means.
        scratch: A folder for held rows, in place of the executors' own storage.
    """
    k = whole_number("k", k, 1, MAX_K)
    solver = SpectralSolver(k, regularization, tolerance, max_passes, seed)
    require_free(output, "id")
    with read_graph(edges, src, dst, weight, scratch, title="spectral_clusters", **_size_limits(k)) as graph:
        graph.require_vertices(k, k)
        labels, report = graph.matrix.solve(solver.clusters)
    return reported(graph.table(output, pa.array(labels), IntegerType()), report)


def spectral_embedding(
    edges: DataFrame,
    k: int,
    *,
    src: engine.ColumnLike = "src",
    dst: engine.ColumnLike = "dst",
    weight: engine.ColumnLike | None = None,
    regularization: float | None = None,
    tolerance: float = 1e-3,
    max_passes: int | None = None,
    output: str = "embedding",
    seed: int = 0,
    scratch: engine.Scratch = None,
) -> DataFrame:
    """Return each vertex's `id` and `k` coordinates, which are close for vertices that many edges join.

    This is the Laplacian eigenmap: eigenvectors 2 to k + 1, over the root of the degree, each scaled to a
    mean square of 1 when weighted by degree. The options are those of `spectral_clusters`.

    >>> path = spark.range(9).selectExpr("id AS src", "id + 1 AS dst")
    >>> line = rds.spectral_embedding(path, 1).orderBy("embedding")
    >>> [row.id for row in line.collect()] in (list(range(10)), list(range(9, -1, -1)))
    True
    """
    k = whole_number("k", k, 1, MAX_K)
    solver, limits = SpectralSolver(k + 1, regularization, tolerance, max_passes, seed), _size_limits(k + 1)
    require_free(output, "id")
    with read_graph(edges, src, dst, weight, scratch, title="spectral_embedding", **limits) as graph:
        graph.require_vertices(k + 1, k)
        coordinates, report = graph.matrix.solve(solver.embedding)
    return reported(graph.table(output, to_arrow(coordinates), DOUBLES), report)


def _size_limits(count: int) -> dict[str, Any]:
    return {"width": block_width(count), "limit": MAX_NUMBERS // count}
