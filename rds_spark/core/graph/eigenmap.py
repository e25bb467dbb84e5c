"""The Laplacian eigenmap, with a regularization that is checked against the eigenvectors that it gives.

Floors on the degrees keep the eigenvectors off small sets. But they also hide a large set of low degree, and
their ripple swamps the tiny eigenvalues of a mesh. Both faults show in the vectors, so a graph that has
neither is solved once.
"""

import functools
import math
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from rds_spark.core.arrays import Floats, Longs, Mask
from rds_spark.core.blocks import squared_row_norms
from rds_spark.core.graph import clusters, subgraphs, weights
from rds_spark.core.graph.bands import Passes
from rds_spark.core.graph.spectrum import Laplacian, Spectrum, lowest_eigenpairs
from rds_spark.core.graph.survey import Survey

_MOST_SPLITS, _MOST_PLAIN_SOLVES = 12, 2
_TIE = 0.01  # Stabilities within this fraction are equal.
_DISTINCT = 1e-3  # Below this eigenvalue the weights separate the clusters, however they are spread.


@dataclass(frozen=True)
class Eigenmap:
    laplacian: Laplacian
    spectrum: Spectrum
    anchors: Longs
    """Each vertex itself or, if its row is lost in the solver's error, the vertex that it hangs on."""
    log_weights: bool = False

    def clusters(self, seed: int) -> Longs:
        return clusters.assign(self.laplacian, self.spectrum.vectors, self.anchors, seed)

    def coordinates(self) -> Floats:
        """Return the vectors but the first, over the root of the degree, with the largest entry positive."""
        degrees, survey = self.laplacian.degrees, self.laplacian.survey
        scale = math.sqrt(degrees.sum(where=degrees < np.inf)) / np.sqrt(degrees)
        scale *= clusters.seen_components(survey, self.spectrum.vectors)[survey.components]
        coordinates = (self.spectrum.vectors[:, 1:] * scale[:, None])[self.anchors]
        return coordinates * np.where(coordinates.max(axis=0) < -coordinates.min(axis=0), -1, 1)


@dataclass
class Search:
    """Finds `count` eigenvectors within `limit` passes over the graph."""

    graph: Passes
    count: int
    tolerance: float
    limit: int
    seed: int
    is_cut_short: bool = False
    """Whether a step was left out for want of passes."""

    def fixed(self, laplacian: Laplacian) -> Eigenmap:
        """Solve this very Laplacian."""
        stages = self._stages(laplacian)
        return self._finished(laplacian, next(stages), stages)

    def adaptive(self, laplacian: Laplacian) -> Eigenmap:
        """Solve for the weights and, if a few outweigh the rest, for their logarithms. Keep the stabler.

        No rule on the weights alone tells noise, as in amounts of money, from structure, as in a kernel.
        """
        found = self._regularized(laplacian)
        is_doubtful = found.spectrum.values[-1] > _DISTINCT and weights.are_heavy_tailed(laplacian.survey)
        if not is_doubtful or not self._has_room(8):
            return found
        with weights.logarithmic(self.graph):
            self.limit -= 4  # for the stabilities
            other = self._regularized(Laplacian.of(Survey.of(self.graph), None))
            self.limit += 4
            partitions = found.clusters(self.seed), other.clusters(self.seed)
            by_logs = [clusters.stability(self.graph, it) for it in partitions]
        by_weights = [clusters.stability(self.graph, it) for it in partitions]
        self.is_cut_short |= other.spectrum.residual > self.tolerance
        is_stabler = by_logs[1] * by_weights[1] > (1 + _TIE) * by_logs[0] * by_weights[0]
        respects_weights = by_weights[1] >= 0.9 * by_weights[0]
        return replace(other, log_weights=True) if is_stabler and respects_weights else found

    def _regularized(self, laplacian: Laplacian) -> Eigenmap:
        """Solve `laplacian`. If its floors do harm, try none, and then each hidden set's own."""
        stages, survey = self._stages(laplacian), laplacian.survey
        found = next(stages)
        uncovered = self._uncovered(laplacian, found)
        hidden = self._hidden(found, uncovered)
        is_hiding = hidden.max() >= 0
        is_harmful = is_hiding or (uncovered.max() >= 0 and _ripple(laplacian, found, 1) > 0)
        while not is_harmful and found.residual > self.tolerance and self._has_room(1):
            is_harmful = _ripple(laplacian, found, self.count) > found.values[-1] / 10
            found = found if is_harmful else next(stages)
        other = self._plain(laplacian) if is_harmful else None
        if other and not is_hiding and not _localized(survey, other.spectrum).any():
            return other
        other = other or self._split(laplacian, hidden)
        if other and self._is_better(other, Eigenmap(laplacian, found, np.arange(self.graph.size))):
            return other
        return self._finished(laplacian, found, stages)

    def _is_better(self, other: Eigenmap, first: Eigenmap) -> bool:
        """Floors guard against small clusters, so `other` loses only if it has one and is less stable."""
        labels = other.clusters(self.seed)
        sizes = np.bincount(labels[labels != clusters.STRAY])
        if sizes.min() >= sizes.mean() / 2 or not self._has_room(2):
            return True
        before, after = (clusters.stability(self.graph, it) for it in (first.clusters(self.seed), labels))
        return before <= (1 + _TIE) * after

    def _plain(self, regularized: Laplacian) -> Eigenmap | None:
        """Raise only the degrees of strays and where the vectors localize, unless they keep localizing.

        This is a coarse form of the X-Laplacian (Zhang, 2016).
        """
        survey = regularized.survey
        is_raised = (survey.components >= regularized.major) | (survey.degrees == 0)
        for _ in range(_MOST_PLAIN_SOLVES):
            laplacian = replace(regularized, degrees=np.where(is_raised, regularized.degrees, survey.degrees))
            if np.array_equal(laplacian.degrees, regularized.degrees) or not self._has_room(1):
                break
            stages = self._stages(laplacian)
            for found in stages:
                is_peak = _localized(survey, found)
                if squared_row_norms(found.vectors[is_peak]).sum() > self.count / 5:
                    break
            else:
                return self._finished(laplacian, found, stages)
            is_raised |= is_peak
        return None

    def _split(self, laplacian: Laplacian, hidden: Longs) -> Eigenmap | None:
        """Make each hidden set a region with floors of its own, until no set is hidden."""
        regions, solved = laplacian.survey.components, None
        for _ in range(_MOST_SPLITS):
            regions = np.where(hidden < 0, regions, regions.max() + 1 + hidden)
            before, laplacian = laplacian, Laplacian.of(laplacian.survey, None, regions)
            is_lowered = (hidden >= 0) & (laplacian.degrees < 0.8 * before.degrees)
            if not is_lowered.any() or not self._has_room(1):
                break
            stages = self._stages(laplacian)
            solved = laplacian, (found := next(stages)), stages
            hidden = self._hidden(found, self._uncovered(laplacian, found))
        return solved and self._finished(*solved)

    def _uncovered(self, laplacian: Laplacian, found: Spectrum) -> Longs:
        """Number the large connected sets, other than trees, in which no vector lives. The rest is -1.

        With x = v / sqrt(d'), the mean of x over a vertex's neighbours is (1 - value) x d' / d. In a cluster
        its squares add up to about 1 / the cluster's volume, so to at least 1 / the graph's.
        """
        survey, least = laplacian.survey, _least_size(laplacian.survey)
        is_major = survey.components < laplacian.major
        squares = np.einsum("ij,ij,j->i", found.vectors, found.vectors, (1 - found.values) ** 2)
        expected = survey.degrees / laplacian.degrees * survey.degrees / laplacian.degrees.sum(where=is_major)
        is_uncovered = is_major & ((squares < expected / 2) | self._is_faint(found))
        if np.count_nonzero(is_uncovered & (survey.neighbors > 2)) < least / 2 or not self._has_room(1):
            return np.full(self.graph.size, -1)
        pieces = subgraphs.induced_components(self.graph, is_uncovered)
        sizes = np.bincount(pieces)
        return _numbered(pieces, (sizes >= least) & (np.bincount(pieces, survey.neighbors) >= 2.5 * sizes))

    def _hidden(self, found: Spectrum, uncovered: Longs) -> Longs:
        """Keep the sets that a step of a random walk leaves with a chance below the last eigenvalue."""
        if uncovered.max() < 0 or not self._has_room(1):
            return np.full(self.graph.size, -1)
        leaving = np.bincount(uncovered + 1, 1 - subgraphs.staying_chances(self.graph, uncovered))
        is_hidden = leaving < min(found.values[-1], 0.4) * np.bincount(uncovered + 1)
        is_hidden[0] = False
        return _numbered(uncovered + 1, is_hidden)

    def _stages(self, laplacian: Laplacian) -> Iterator[Spectrum]:
        return lowest_eigenpairs(self.graph, laplacian, self.count, self.tolerance, self.limit, self.seed)

    def _finished(self, laplacian: Laplacian, found: Spectrum, stages: Iterator[Spectrum]) -> Eigenmap:
        """Iterate on from `found`, and anchor the vertices whose rows are faint."""
        found = functools.reduce(lambda _, better: better, stages, found)
        is_faint, components = self._is_faint(found), laplacian.survey.components
        has_seeds = np.bincount(components, ~is_faint) > 0
        if (is_faint & has_seeds[components]).any() and self._has_room(1):
            return Eigenmap(laplacian, found, subgraphs.nearest_seeds(self.graph, ~is_faint))
        return Eigenmap(laplacian, found, np.arange(self.graph.size))

    def _is_faint(self, found: Spectrum) -> Mask:
        """Tell which rows are within ten times the error that the tolerance allows."""
        return squared_row_norms(found.vectors) < (10 * min(self.tolerance, 1e-3)) ** 2 / self.graph.size

    def _has_room(self, passes: int) -> bool:
        has_room = self.graph.passes + passes <= self.limit
        self.is_cut_short |= not has_room
        return has_room


def _numbered(groups: Longs, is_kept: Mask) -> Longs:
    return np.where(is_kept, np.cumsum(is_kept) - 1, -1)[groups]


def _least_size(survey: Survey) -> float:
    """Return the size from which a set is no longer small: that of a major component."""
    return max(math.sqrt(np.count_nonzero(survey.components == 0)), 2)


def _ripple(laplacian: Laplacian, found: Spectrum, count: int) -> float:
    """Return about how far the floors have moved the first eigenvalues, or 0 unless their vectors are smooth.

    They are if each x = v / sqrt(d') has a plain Rayleigh quotient, x'(D - A)x / x'Dx, below 0.05.
    """
    values, vectors = found.values[:count], found.vectors[:, :count]
    masses = np.einsum("i,ij,ij->j", laplacian.survey.degrees / laplacian.degrees, vectors, vectors)
    return float(max(values[0], 1 - masses.min())) if np.all(1 - values > 0.95 * masses) else 0.0


def _localized(survey: Survey, found: Spectrum) -> Mask:
    """Return the vertices of high leverage in small sets and trees, if they hold a good part of a vector."""
    leverages = squared_row_norms(found.vectors)
    is_peak = leverages > 3 * leverages.mean()
    is_peak &= (leverages > 0.7 / _least_size(survey)) | (survey.neighbors <= 3)
    return is_peak & (leverages[is_peak].sum() > 0.3)
