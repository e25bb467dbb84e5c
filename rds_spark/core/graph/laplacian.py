"""The regularized normalized Laplacian, I - D'^-1/2 A D'^-1/2, where D' holds raised degrees."""

import math
from dataclasses import dataclass

import numpy as np

from rds_spark.core.arrays import Floats, Longs
from rds_spark.core.graph.stats import GraphStats


@dataclass(frozen=True)
class Laplacian:
    stats: GraphStats
    degrees: Floats
    """D', which is infinite for a vertex without edges."""
    major: int
    """How many components, the first, are major: those whose degrees are not scaled up for their size."""

    @classmethod
    def of(cls, stats: GraphStats, regularization: float | None, regions: Longs | None = None) -> "Laplacian":
        """Raise degrees, lest the eigenvectors localize on dangling trees, heavy edges or small components.

        d' = max(d, tau * mean d, 6 (max weight - 3 mean weight)) * max(sqrt(n) / s, 1) in a component of s
        vertices, where the largest has n. Means are over `regions`, by default the components. The default
        tau is twice the degrees' coefficient of variation, within [0.5, 2]. Unlike the usual d + tau, a floor
        leaves a regular graph unchanged.
        """
        degrees, sizes = stats.degrees, np.bincount(stats.components)
        if regularization == 0:
            return cls(stats, np.where(degrees > 0, degrees, np.inf), len(sizes))
        regions = stats.components if regions is None else regions
        totals, counts = np.bincount(regions, degrees), np.maximum(np.bincount(regions), 1)
        mean = (totals / counts)[regions]
        if regularization is None:
            relative = np.divide(degrees, mean, out=np.ones(len(mean)), where=mean > 0)
            variation = np.sqrt(np.bincount(regions, (relative - 1) ** 2) / counts)
            floors = np.clip(2 * variation, 0.5, 2)[regions] * mean
        else:
            floors = regularization * mean
        mean_weight = totals / np.maximum(np.bincount(regions, stats.neighbors), 1)
        of_heavy_edge = 6 * (stats.max_weights - 3 * mean_weight[regions])
        damping = np.maximum(math.sqrt(sizes[0]) / sizes, 1)
        degrees = np.maximum.reduce([degrees, floors, of_heavy_edge]) * damping[stats.components]
        return cls(stats, np.where(degrees > 0, degrees, np.inf), int(np.count_nonzero(damping == 1)))
