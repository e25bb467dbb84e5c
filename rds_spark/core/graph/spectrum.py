"""The lowest eigenpairs of the regularized normalized Laplacian, I - D'^-1/2 A D'^-1/2."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from rds_spark.core.arrays import Floats, Longs
from rds_spark.core.graph.bands import Passes, multiply
from rds_spark.core.graph.survey import Survey
from rds_spark.core.linalg import krylov
from rds_spark.core.randomness import Purpose, stream, uniforms

MAX_NUMBERS = 85_000_000  # vertices times vectors: three such blocks and their images fill 4 GB
_LEAST_STEPS = 4  # in a dense graph every random vector is nearly an eigenvector, which proves nothing
_FIRST_STEPS, _LATER_STEPS = 24, 4
_SINGLE_ROUNDING = 1e-6  # bounds what products in single precision hide of a residual
_DOUBLE_ROUNDING = 1e-12  # a residual this small is zero
_SMALLEST_SCALE = 1e-12
_GAIN, _MOST_DEGREE = 1e4, 2000  # of one Chebyshev filter


@dataclass(frozen=True)
class Spectrum:
    values: Floats
    """Of the Laplacian, ascending."""
    vectors: Floats
    """Orthonormal columns."""
    residual: float
    """The largest |Lv - value * v|, as a fraction of the last value or, if less, of 1 - the first."""


def block_width(count: int) -> int:
    """Return how many vectors iterate, room permitting, when the gaps after `count` of them are small."""
    return count + max(4, count // 4)


@dataclass(frozen=True)
class Laplacian:
    survey: Survey
    degrees: Floats
    """D', which is infinite for a vertex without edges."""
    major: int
    """How many components are not damped. They are the first."""

    @classmethod
    def of(cls, survey: Survey, regularization: float | None, regions: Longs | None = None) -> "Laplacian":
        """Raise degrees, or dangling trees, heavy edges and stray components would take the eigenvectors.

        The floors come from the degrees of each of the `regions`, by default the components. Adding the mean
        degree to all, the usual cure, would also change a graph of even degrees, which needs none.
        """
        degrees, sizes = survey.degrees, np.bincount(survey.components)
        if regularization == 0:
            return cls(survey, np.where(degrees > 0, degrees, np.inf), len(sizes))
        regions = survey.components if regions is None else regions
        totals, counts = np.bincount(regions, degrees), np.maximum(np.bincount(regions), 1)
        mean = (totals / counts)[regions]
        if regularization is None:
            relative = np.divide(degrees, mean, out=np.ones(len(mean)), where=mean > 0)
            variation = np.sqrt(np.bincount(regions, (relative - 1) ** 2) / counts)
            floors = np.clip(2 * variation, 0.5, 2)[regions] * mean
        else:
            floors = regularization * mean
        mean_weight = totals / np.maximum(np.bincount(regions, survey.neighbors), 1)
        of_heavy_edge = 6 * (survey.peaks - 3 * mean_weight[regions])
        damping = np.maximum(math.sqrt(sizes[0]) / sizes, 1)
        degrees = np.maximum.reduce([degrees, floors, of_heavy_edge]) * damping[survey.components]
        return cls(survey, np.where(degrees > 0, degrees, np.inf), int(np.count_nonzero(damping == 1)))


def lowest_eigenpairs(
    graph: Passes, laplacian: Laplacian, count: int, tolerance: float, limit: int, seed: int
) -> Iterator[Spectrum]:
    """Yield ever better eigenpairs, until they are within `tolerance` or the graph has had `limit` passes.

    The first come from block Krylov iteration, which settles distinct communities in about ten passes.
    Past that the gaps are small and a restarted basis gains little, so Chebyshev filters do the rest.
    """
    size = graph.size
    widest = min(block_width(count), size, max(MAX_NUMBERS // size, count))
    scale, linked = laplacian.degrees[:, None] ** -0.5, laplacian.degrees[laplacian.degrees < np.inf]
    fits_single = 1e-15 < linked.min(initial=1) <= linked.max(initial=1) < 1e15
    # Single precision halves the traffic, but cannot confirm eigenvalues near zero.
    is_single = graph.is_spread and fits_single and laplacian.major < count
    residual, steps = math.inf, 0

    def apply(vectors: Floats) -> Floats:
        scaled = np.empty(vectors.shape, np.float32 if is_single else np.float64)
        image = multiply(graph, np.multiply(vectors, scale, out=scaled, casting="same_kind"))
        image *= scale
        return image

    def judge(values: Floats, distances: Floats) -> float:
        nonlocal residual, steps
        distance = max(distances[:count].max() + (_SINGLE_ROUNDING if is_single else -_DOUBLE_ROUNDING), 0)
        residual = float(distance / max(min(1 - values[count - 1], values[0]), _SMALLEST_SCALE))
        steps += 1
        return residual if steps >= _LEAST_STEPS else max(residual, 1)

    start, most = _start(laplacian, count, min(count + 2, widest), seed), _FIRST_STEPS
    while True:
        most = min(most, limit - graph.passes)
        found = krylov.largest_eigenpairs(
            apply,
            start,
            start.shape[1],
            tolerance=tolerance,
            max_steps=most,
            report=graph.report,
            judge=judge,
        )
        yield Spectrum(np.maximum(1 - found.values[:count], 0), found.vectors[:, :count], residual)
        if residual <= tolerance or graph.passes >= limit:
            return
        is_single, most = False, _LATER_STEPS
        edge = np.clip(max(1 - found.values[-1], 1.3 * (1 - found.values[count - 1])), _SMALLEST_SCALE, 1.5)
        start = np.column_stack([found.vectors, _random(size, widest - start.shape[1], seed + 1)])
        start = _filtered(apply, start, edge, limit - graph.passes - 1)


def _start(laplacian: Laplacian, count: int, block: int, seed: int) -> Floats:
    """Return random vectors, but for the null vector that each major component has before regularizing."""
    survey, start = laplacian.survey, _random(len(laplacian.degrees), block, seed)
    for component in range(min(laplacian.major, count)):
        start[:, component] = np.sqrt(survey.degrees) * (survey.components == component)
    return start


def _random(size: int, width: int, seed: int) -> Floats:
    return uniforms(stream(seed, Purpose.PROBE), 0, size * width).reshape(size, width) - 0.5


def _filtered(apply: Callable[[Floats], Floats], vectors: Floats, edge: float, most: int) -> Floats:
    """Apply the Chebyshev polynomial that is small on the Laplacian's eigenvalues from `edge` to 2."""
    centre, radius = -edge / 2, 1 - edge / 2
    degree = math.ceil(math.acosh(_GAIN) / math.acosh((1 - centre) / radius))
    before, current = np.zeros(vectors.shape), vectors
    for step in range(min(degree, most, _MOST_DEGREE)):
        following = apply(current)
        following -= centre * current
        following *= (2 if step else 1) / radius
        following -= before
        before, current = current, following
    return current
