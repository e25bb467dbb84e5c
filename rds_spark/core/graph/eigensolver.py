"""A Laplacian's lowest eigenpairs, by block Krylov and then Chebyshev-filtered subspace iteration."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from rds_spark.core.arrays import Floats
from rds_spark.core.graph.laplacian import Laplacian
from rds_spark.core.graph.row_blocks import RowBlockMatrix, multiply
from rds_spark.core.linalg import krylov
from rds_spark.core.randomness import Purpose, stream, uniforms

MAX_NUMBERS = 85_000_000  # vertices times vectors: three such blocks and their images fill 4 GB
_MIN_STEPS = 4  # in a dense graph even a random vector has a small residual
_FIRST_STEPS, _LATER_STEPS = 24, 4
_SINGLE_ROUNDING = 1e-6  # bounds the error of a residual computed in single precision
_DOUBLE_ROUNDING = 1e-12  # a residual this small is zero
_SMALLEST_SCALE = 1e-12
_GAIN, _MAX_DEGREE = 1e4, 2000  # of one Chebyshev filter


@dataclass(frozen=True)
class RitzPairs:
    values: Floats
    """Of the Laplacian, ascending."""
    vectors: Floats
    """Orthonormal columns."""
    residual: float
    """The largest |Lv - value * v|, as a fraction of the last value or, if less, of 1 - the first."""


def block_width(count: int) -> int:
    """Return `count` plus the guard vectors that speed up convergence when the eigengap is small."""
    return count + max(4, count // 4)


def lowest_eigenpairs(
    graph: RowBlockMatrix, laplacian: Laplacian, count: int, tolerance: float, limit: int, seed: int
) -> Iterator[RitzPairs]:
    """Yield ever better eigenpairs, until they are within `tolerance` or the graph has had `limit` passes.

    Block Krylov iteration converges on distinct communities in about ten passes. If it does not, the gaps
    are small and restarts gain little, so each later round applies a Chebyshev filter first.
    """
    size = graph.size
    widest = min(block_width(count), size, max(MAX_NUMBERS // size, count))
    scale, linked = laplacian.degrees[:, None] ** -0.5, laplacian.degrees[laplacian.degrees < np.inf]
    fits_single = 1e-15 < linked.min(initial=1) <= linked.max(initial=1) < 1e15
    # Single precision halves the traffic, but cannot resolve eigenvalues near zero.
    is_single = graph.is_distributed and fits_single and laplacian.major < count
    residual, steps = math.inf, 0

    def apply(vectors: Floats) -> Floats:
        scaled = np.empty(vectors.shape, np.float32 if is_single else np.float64)
        image = multiply(graph, np.multiply(vectors, scale, out=scaled, casting="same_kind"))
        image *= scale
        return image

    def relative_residual(values: Floats, distances: Floats) -> float:
        nonlocal residual, steps
        distance = max(distances[:count].max() + (_SINGLE_ROUNDING if is_single else -_DOUBLE_ROUNDING), 0)
        residual = float(distance / max(min(1 - values[count - 1], values[0]), _SMALLEST_SCALE))
        steps += 1
        return residual if steps >= _MIN_STEPS else max(residual, 1)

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
            judge=relative_residual,
        )
        yield RitzPairs(np.maximum(1 - found.values[:count], 0), found.vectors[:, :count], residual)
        if residual <= tolerance or graph.passes >= limit:
            return
        is_single, most = False, _LATER_STEPS
        edge = np.clip(max(1 - found.values[-1], 1.3 * (1 - found.values[count - 1])), _SMALLEST_SCALE, 1.5)
        start = np.column_stack([found.vectors, _random(size, widest - start.shape[1], seed + 1)])
        start = _chebyshev_filter(apply, start, edge, limit - graph.passes - 1)


def _start(laplacian: Laplacian, count: int, width: int, seed: int) -> Floats:
    """Return the plain Laplacian's null vectors, sqrt(d) on each major component, and then random ones."""
    stats, start = laplacian.stats, _random(len(laplacian.degrees), width, seed)
    for component in range(min(laplacian.major, count)):
        start[:, component] = np.sqrt(stats.degrees) * (stats.components == component)
    return start


def _random(size: int, width: int, seed: int) -> Floats:
    return uniforms(stream(seed, Purpose.PROBE), 0, size * width).reshape(size, width) - 0.5


def _chebyshev_filter(apply: Callable[[Floats], Floats], vectors: Floats, edge: float, most: int) -> Floats:
    """Apply the Chebyshev polynomial that is small on the Laplacian's eigenvalues from `edge` to 2."""
    centre, radius = -edge / 2, 1 - edge / 2
    degree = math.ceil(math.acosh(_GAIN) / math.acosh((1 - centre) / radius))
    before, current = np.zeros(vectors.shape), vectors
    for step in range(min(degree, most, _MAX_DEGREE)):
        following = apply(current)
        following -= centre * current
        following *= (2 if step else 1) / radius
        following -= before
        before, current = current, following
    return current
