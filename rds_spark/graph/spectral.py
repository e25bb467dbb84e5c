"""Spectral embedding and spectral clusters."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
from pyspark.sql import DataFrame
from pyspark.sql.types import IntegerType

from rds_spark import engine
from rds_spark.core.arrays import Floats
from rds_spark.core.features.decoding import to_arrow
from rds_spark.core.graph import clusters, spectrum
from rds_spark.core.graph.bands import Passes, pass_limit
from rds_spark.core.graph.eigenmap import Eigenmap, Search
from rds_spark.core.graph.survey import Survey
from rds_spark.core.parameters import fraction, non_negative, random_seed, whole_number
from rds_spark.errors import ParameterError
from rds_spark.features.columns import DOUBLES
from rds_spark.graph.edges import read_graph, require_free
from rds_spark.graph.report import GraphReport, reported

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
            By default it adapts to the graph, and weights that drown its structure count by their logarithm.
        tolerance: The largest residual of an eigenvector, as a fraction of the last eigenvalue.
        max_passes: Stop after this many, with a warning. By default the result converges, or is an error.
        output: What to call the new column.
        seed: Fixes the starts of the iteration and of k-means.
        scratch: A folder for held rows, where the platform refuses checkpoints.
    """
    k = whole_number("k", k, 1, MAX_K)
    solver = _Solver.of(k, regularization, tolerance, max_passes, seed)
    require_free(output, "id")
    with (
        engine.holding_in(scratch),
        read_graph(edges, src, dst, weight, title="spectral_clusters", **solver.room) as graph,
    ):
        _require_vertices(k, len(graph.ids), k)
        labels, report = graph.matrix.solve(solver.clusters)
    return reported(graph.table(output, pa.array(labels), IntegerType()), report, max_passes)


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
    solver = _Solver.of(k + 1, regularization, tolerance, max_passes, seed)
    require_free(output, "id")
    with (
        engine.holding_in(scratch),
        read_graph(edges, src, dst, weight, title="spectral_embedding", **solver.room) as graph,
    ):
        _require_vertices(k, len(graph.ids), k + 1)
        coordinates, report = graph.matrix.solve(solver.embedding)
    return reported(graph.table(output, to_arrow(coordinates), DOUBLES), report, max_passes)


@dataclass(frozen=True)
class _Solver:
    count: int
    regularization: float | None
    tolerance: float
    max_passes: int | None
    seed: int

    @classmethod
    def of(
        cls, count: int, regularization: float | None, tolerance: float, max_passes: int | None, seed: int
    ) -> "_Solver":
        return cls(
            count,
            None if regularization is None else non_negative("regularization", regularization),
            fraction("tolerance", tolerance),
            None if max_passes is None else whole_number("max_passes", max_passes, 3),
            random_seed(seed),
        )

    @property
    def room(self) -> dict[str, Any]:
        return {"width": spectrum.block_width(self.count), "limit": spectrum.MAX_NUMBERS // self.count}

    def clusters(self, graph: Passes) -> tuple[np.ndarray, GraphReport]:
        survey = Survey.of(graph)
        laplacian = spectrum.Laplacian.of(survey, self.regularization)
        facts: dict[str, Any] = {}
        if laplacian.major >= self.count:
            labels = clusters.whole_components(laplacian, self.count)
        else:
            found, facts = self._eigenvectors(graph, laplacian, spare=1)
            labels = found.clusters(self.seed)
        facts["modularity"] = clusters.modularity(graph, survey, labels)
        facts["cluster_sizes"] = tuple(np.bincount(labels[labels != clusters.STRAY]).tolist())
        return labels.astype(np.int32), GraphReport(**survey.counts, **facts, passes=graph.passes)

    def embedding(self, graph: Passes) -> tuple[Floats, GraphReport]:
        survey = Survey.of(graph)
        found, facts = self._eigenvectors(graph, spectrum.Laplacian.of(survey, self.regularization))
        return found.coordinates(), GraphReport(**survey.counts, **facts, passes=graph.passes)

    def _eigenvectors(
        self, graph: Passes, laplacian: spectrum.Laplacian, spare: int = 0
    ) -> tuple[Eigenmap, dict[str, Any]]:
        limit = pass_limit(graph, self.max_passes and self.max_passes - spare)
        search = Search(graph, self.count, self.tolerance, limit, self.seed)
        found = search.adaptive(laplacian) if self.regularization is None else search.fixed(laplacian)
        values, residual = tuple(found.spectrum.values.tolist()), found.spectrum.residual
        facts = {"eigenvalues": values, "residual": residual, "log_weights": found.log_weights}
        return found, facts | {"converged": residual <= self.tolerance and not search.is_cut_short}


def _require_vertices(k: int, vertices: int, needed: int) -> None:
    if vertices < needed:
        raise ParameterError(f"k = {k:,} needs {needed:,} vertices, and the graph has {vertices:,}. Lower k.")
