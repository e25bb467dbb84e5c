"""The Laplacian eigenmap, with a regularization that is checked against the eigenvectors that it gives.

Degree floors prevent localization on small sets. But they can also hide a large cluster of low degree, and
shift the tiny eigenvalues of a mesh by more than their size. Both faults show in the eigenvectors, so a graph
that has neither is solved once.
"""

import functools
import math
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from rds_spark.core.arrays import Floats, Longs, Mask
from rds_spark.core.blocks import squared_row_norms
from rds_spark.core.graph import clusters, log_weights, subgraphs
from rds_spark.core.graph.eigensolver import RitzPairs, lowest_eigenpairs
from rds_spark.core.graph.laplacian import Laplacian
from rds_spark.core.graph.row_blocks import RowBlockMatrix
from rds_spark.core.graph.stats import GraphStats

_MAX_SPLITS, _MAX_PLAIN_SOLVES = 12, 2
_TIE = 0.01  # Stabilities within this fraction are equal.
_DISTINCT = 1e-3  # Below this eigenvalue the weights separate the clusters, however they are spread.


@dataclass(frozen=True)
class Eigenmap:
    laplacian: Laplacian
    pairs: RitzPairs
    anchors: Longs
    """Each vertex itself or, if its row is negligible, the nearest vertex whose row is not."""
    log_weights: bool = False

    def clusters(self, seed: int) -> Longs:
        return clusters.assign(self.laplacian, self.pairs.vectors, self.anchors, seed)

    def coordinates(self) -> Floats:
        """Return v / sqrt(d') for each eigenvector but the first, signed so its largest entry is positive."""
        degrees, stats = self.laplacian.degrees, self.laplacian.stats
        scale = math.sqrt(degrees.sum(where=degrees < np.inf)) / np.sqrt(degrees)
        scale *= clusters.supported_components(stats, self.pairs.vectors)[stats.components]
        coordinates = (self.pairs.vectors[:, 1:] * scale[:, None])[self.anchors]
        return coordinates * np.where(coordinates.max(axis=0) < -coordinates.min(axis=0), -1, 1)


@dataclass
class EigenmapSearch:
    """Finds `count` eigenvectors within `limit` passes over the graph."""

    graph: RowBlockMatrix
    count: int
    tolerance: float
    limit: int
    seed: int
    is_cut_short: bool = False
    """Whether a step was left out for want of passes."""

    def fixed(self, laplacian: Laplacian) -> Eigenmap:
        """Solve `laplacian` as it is."""
        stages = self._stages(laplacian)
        return self._finished(laplacian, next(stages), stages)

    def adaptive(self, laplacian: Laplacian) -> Eigenmap:
        """Solve for the weights and, if they are heavy-tailed, their logarithms. Markov stability decides.

        No rule on the weights alone tells noise, as in amounts of money, from structure, as in a kernel.
        """
        found = self._regularized(laplacian)
        is_doubtful = found.pairs.values[-1] > _DISTINCT and log_weights.are_heavy_tailed(laplacian.stats)
        if not is_doubtful or not self._has_passes(8):
            return found
        with log_weights.logarithmic(self.graph):
            self.limit -= 4  # for the stabilities
            other = self._regularized(Laplacian.of(GraphStats.of(self.graph), None))
            self.limit += 4
            partitions = found.clusters(self.seed), other.clusters(self.seed)
            by_logs = [clusters.stability(self.graph, it) for it in partitions]
        by_weights = [clusters.stability(self.graph, it) for it in partitions]
        self.is_cut_short |= other.pairs.residual > self.tolerance
        is_stabler = by_logs[1] * by_weights[1] > (1 + _TIE) * by_logs[0] * by_weights[0]
        respects_weights = by_weights[1] >= 0.9 * by_weights[0]
        return replace(other, log_weights=True) if is_stabler and respects_weights else found

    def _regularized(self, laplacian: Laplacian) -> Eigenmap:
        """If the floors hide a cluster or shift the eigenvalues, solve again: `_plain`, else `_split`."""
        stages, stats = self._stages(laplacian), laplacian.stats
        found = next(stages)
        uncovered = self._uncovered(laplacian, found)
        hidden = self._hidden(found, uncovered)
        is_hiding = hidden.max() >= 0
        is_harmful = is_hiding or (uncovered.max() >= 0 and _eigenvalue_shift(laplacian, found, 1) > 0)
        while not is_harmful and found.residual > self.tolerance and self._has_passes(1):
            is_harmful = _eigenvalue_shift(laplacian, found, self.count) > found.values[-1] / 10
            found = found if is_harmful else next(stages)
        other = self._plain(laplacian) if is_harmful else None
        if other and not is_hiding and not _localized(stats, other.pairs).any():
            return other
        other = other or self._split(laplacian, hidden)
        if other and self._is_better(other, Eigenmap(laplacian, found, np.arange(self.graph.size))):
            return other
        return self._finished(laplacian, found, stages)

    def _is_better(self, other: Eigenmap, first: Eigenmap) -> bool:
        """Floors only prevent small clusters, so prefer `other` unless it has one and is less stable."""
        labels = other.clusters(self.seed)
        sizes = np.bincount(labels[labels != clusters.STRAY])
        if sizes.min() >= sizes.mean() / 2 or not self._has_passes(2):
            return True
        before, after = (clusters.stability(self.graph, it) for it in (first.clusters(self.seed), labels))
        return before <= (1 + _TIE) * after

    def _plain(self, regularized: Laplacian) -> Eigenmap | None:
        """Raise degrees only in minor components and where the vectors localize. None if they still do.

        This is a coarse form of the X-Laplacian (Zhang, 2016).
        """
        stats = regularized.stats
        is_raised = (stats.components >= regularized.major) | (stats.degrees == 0)
        for _ in range(_MAX_PLAIN_SOLVES):
            laplacian = replace(regularized, degrees=np.where(is_raised, regularized.degrees, stats.degrees))
            if np.array_equal(laplacian.degrees, regularized.degrees) or not self._has_passes(1):
                break
            stages = self._stages(laplacian)
            for found in stages:
                is_localized = _localized(stats, found)
                if squared_row_norms(found.vectors[is_localized]).sum() > self.count / 5:
                    break
            else:
                return self._finished(laplacian, found, stages)
            is_raised |= is_localized
        return None

    def _split(self, laplacian: Laplacian, hidden: Longs) -> Eigenmap | None:
        """Make each hidden set a region with floors of its own, until no set is hidden."""
        regions, solved = laplacian.stats.components, None
        for _ in range(_MAX_SPLITS):
            regions = np.where(hidden < 0, regions, regions.max() + 1 + hidden)
            before, laplacian = laplacian, Laplacian.of(laplacian.stats, None, regions)
            is_lowered = (hidden >= 0) & (laplacian.degrees < 0.8 * before.degrees)
            if not is_lowered.any() or not self._has_passes(1):
                break
            stages = self._stages(laplacian)
            solved = laplacian, (found := next(stages)), stages
            hidden = self._hidden(found, self._uncovered(laplacian, found))
        return solved and self._finished(*solved)

    def _uncovered(self, laplacian: Laplacian, found: RitzPairs) -> Longs:
        """Number the large connected sets, other than trees, outside the vectors' support. The rest is -1.

        With x = v / sqrt(d'), the mean of x over a vertex's neighbours is (1 - value) x d' / d. In a cluster
        its squares add up to about 1 / the cluster's volume, so to at least 1 / the graph's.
        """
        stats, least = laplacian.stats, _min_cluster_size(laplacian.stats)
        is_major = stats.components < laplacian.major
        squares = np.einsum("ij,ij,j->i", found.vectors, found.vectors, (1 - found.values) ** 2)
        expected = stats.degrees / laplacian.degrees * stats.degrees / laplacian.degrees.sum(where=is_major)
        is_uncovered = is_major & ((squares < expected / 2) | self._is_negligible(found))
        if np.count_nonzero(is_uncovered & (stats.neighbors > 2)) < least / 2 or not self._has_passes(1):
            return np.full(self.graph.size, -1)
        pieces = subgraphs.induced_components(self.graph, is_uncovered)
        sizes = np.bincount(pieces)
        return _numbered(pieces, (sizes >= least) & (np.bincount(pieces, stats.neighbors) >= 2.5 * sizes))

    def _hidden(self, found: RitzPairs, uncovered: Longs) -> Longs:
        """Keep the sets whose escape probability is below the last eigenvalue: these are missed clusters."""
        if uncovered.max() < 0 or not self._has_passes(1):
            return np.full(self.graph.size, -1)
        leaving = np.bincount(uncovered + 1, 1 - subgraphs.retention(self.graph, uncovered))
        is_hidden = leaving < min(found.values[-1], 0.4) * np.bincount(uncovered + 1)
        is_hidden[0] = False
        return _numbered(uncovered + 1, is_hidden)

    def _stages(self, laplacian: Laplacian) -> Iterator[RitzPairs]:
        return lowest_eigenpairs(self.graph, laplacian, self.count, self.tolerance, self.limit, self.seed)

    def _finished(self, laplacian: Laplacian, found: RitzPairs, stages: Iterator[RitzPairs]) -> Eigenmap:
        """Iterate on from `found`, and anchor the vertices whose rows are negligible."""
        found = functools.reduce(lambda _, better: better, stages, found)
        is_negligible, components = self._is_negligible(found), laplacian.stats.components
        has_seeds = np.bincount(components, ~is_negligible) > 0
        if (is_negligible & has_seeds[components]).any() and self._has_passes(1):
            return Eigenmap(laplacian, found, subgraphs.nearest_seeds(self.graph, ~is_negligible))
        return Eigenmap(laplacian, found, np.arange(self.graph.size))

    def _is_negligible(self, found: RitzPairs) -> Mask:
        """Tell which rows are within ten times the error that the tolerance allows."""
        return squared_row_norms(found.vectors) < (10 * min(self.tolerance, 1e-3)) ** 2 / self.graph.size

    def _has_passes(self, passes: int) -> bool:
        has_passes = self.graph.passes + passes <= self.limit
        self.is_cut_short |= not has_passes
        return has_passes


def _numbered(groups: Longs, is_kept: Mask) -> Longs:
    return np.where(is_kept, np.cumsum(is_kept) - 1, -1)[groups]


def _min_cluster_size(stats: GraphStats) -> float:
    """Return the size from which a set is no longer small: that of a major component."""
    return max(math.sqrt(np.count_nonzero(stats.components == 0)), 2)


def _eigenvalue_shift(laplacian: Laplacian, found: RitzPairs, count: int) -> float:
    """Return about how far the floors have moved the first eigenvalues, or 0 unless their vectors are smooth.

    They are if each x = v / sqrt(d') has a plain Rayleigh quotient, x'(D - A)x / x'Dx, below 0.05.
    """
    values, vectors = found.values[:count], found.vectors[:, :count]
    masses = np.einsum("i,ij,ij->j", laplacian.stats.degrees / laplacian.degrees, vectors, vectors)
    return float(max(values[0], 1 - masses.min())) if np.all(1 - values > 0.95 * masses) else 0.0


def _localized(stats: GraphStats, found: RitzPairs) -> Mask:
    """Return the vertices of high leverage in small sets and trees, if their leverages sum to over 0.3."""
    leverages = squared_row_norms(found.vectors)
    is_localized = leverages > 3 * leverages.mean()
    is_localized &= (leverages > 0.7 / _min_cluster_size(stats)) | (stats.neighbors <= 3)
    return is_localized & (leverages[is_localized].sum() > 0.3)
