"""Spectral clustering and embedding, from a row-block matrix to the result and its report."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from rds_spark.core.arrays import Floats, Ints
from rds_spark.core.graph import clusters
from rds_spark.core.graph.eigenmap import Eigenmap, EigenmapSearch
from rds_spark.core.graph.laplacian import Laplacian
from rds_spark.core.graph.report import GraphReport
from rds_spark.core.graph.row_blocks import RowBlockMatrix, pass_limit
from rds_spark.core.graph.stats import GraphStats
from rds_spark.core.parameters import fraction, non_negative, random_seed, whole_number


@dataclass
class SpectralSolver:
    """The checked options of a method that takes `count` eigenvectors."""

    count: int
    regularization: float | None
    tolerance: float
    max_passes: int | None
    seed: int

    def __post_init__(self) -> None:
        self.tolerance, self.seed = fraction("tolerance", self.tolerance), random_seed(self.seed)
        if self.regularization is not None:
            self.regularization = non_negative("regularization", self.regularization)
        if self.max_passes is not None:
            self.max_passes = whole_number("max_passes", self.max_passes, 3)

    def clusters(self, graph: RowBlockMatrix) -> tuple[Ints, GraphReport]:
        stats = GraphStats.of(graph)
        laplacian = Laplacian.of(stats, self.regularization)
        facts: dict[str, Any] = {}
        if laplacian.major >= self.count:
            labels = clusters.whole_components(laplacian, self.count)
        else:
            found, facts = self._eigenmap(graph, laplacian, spare=1)  # The modularity takes a pass.
            labels = found.clusters(self.seed)
        facts["modularity"] = clusters.modularity(graph, stats, labels)
        facts["cluster_sizes"] = tuple(np.bincount(labels[labels != clusters.STRAY]).tolist())
        return labels.astype(np.int32), GraphReport(**stats.counts, **facts, passes=graph.passes)

    def embedding(self, graph: RowBlockMatrix) -> tuple[Floats, GraphReport]:
        stats = GraphStats.of(graph)
        found, facts = self._eigenmap(graph, Laplacian.of(stats, self.regularization), spare=0)
        return found.coordinates(), GraphReport(**stats.counts, **facts, passes=graph.passes)

    def _eigenmap(self, graph: RowBlockMatrix, laplacian: Laplacian, spare: int) -> tuple[Eigenmap, Any]:
        limit = pass_limit(graph, self.max_passes and self.max_passes - spare)
        search = EigenmapSearch(graph, self.count, self.tolerance, limit, self.seed)
        found = search.adaptive(laplacian) if self.regularization is None else search.fixed(laplacian)
        values, residual = tuple(found.pairs.values.tolist()), found.pairs.residual
        facts = {"eigenvalues": values, "residual": residual, "log_weights": found.log_weights}
        return found, facts | {"converged": residual <= self.tolerance and not search.is_cut_short}
