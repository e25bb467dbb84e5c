"""The leading singular values and right singular vectors of the rows, centred or not."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import linalg

from rds_spark.core.arrays import Floats
from rds_spark.core.blocks import EPSILON, Block, csr_parts, is_sparse
from rds_spark.core.buffers import frozen
from rds_spark.core.features.moments import Moments
from rds_spark.core.jit import kernel
from rds_spark.core.linalg import factoring, krylov
from rds_spark.core.linalg.factoring import Problem
from rds_spark.core.linalg.gram import Gram
from rds_spark.core.linalg.subspace_embeddings import EMBEDDINGS
from rds_spark.core.randomness import Purpose, stream
from rds_spark.core.summary import TransientState
from rds_spark.errors import DataError

_GRAM_RANGE = 1e-6  # a squared singular value this far below the largest keeps ten digits in a Gram matrix
_KRYLOV_RANGE = 1e-9  # and one this far below keeps only four under iteration
_NOISE = 1e-13  # a singular value this far below the largest may be zero
_TIE = 1e-12
_OVERSAMPLING = 10
_CACHED_ENTRIES = 1 << 17


@dataclass(frozen=True)
class TruncatedSvd:
    values: Floats
    components: Floats
    """Orthonormal rows."""
    mean: Floats
    total: float
    """The squared Frobenius norm: the sum of all squared singular values."""
    residual: float


def exact_svd(problem: Problem, count: int) -> TruncatedSvd:
    """Decompose the Gram matrix: one pass. If the values span too wide a range for it, a QR takes another."""
    width = problem.rows.width
    factoring.require_square_fits(width, 'Pass method="krylov"')
    summary = factoring.first_summary(problem)
    if isinstance(summary, Gram):
        products = summary.products()
        upper, wanted = products.upper[:-1, :-1], (width - count, width - 1)
        squares, vectors = linalg.eigh(upper, lower=False, subset_by_index=wanted, check_finite=False)
        if squares[0] > _GRAM_RANGE * max(squares[-1], products.before[:-1].max()):
            misses = linalg.blas.dsymm(1.0, upper, vectors) - vectors * squares
            residual = float(np.max(np.linalg.norm(misses, axis=0) / squares))
            values, components = np.sqrt(squares[::-1]), _signed(vectors.T[::-1])
            return TruncatedSvd(values, components, summary.centre().mean, float(np.trace(upper)), residual)
        summary = factoring.fold_tsqr(problem)
    _, values, components = np.linalg.svd(summary.triangle()[:-1, :-1])
    total, values = float(values @ values), values[:count]
    nonzero = values[values > _NOISE * values[0]]
    residual = 2 * EPSILON * float(values[0] / nonzero[-1]) if len(nonzero) else 0.0
    return TruncatedSvd(values, _signed(components[:count]), summary.centre().mean, total, residual)


def krylov_svd(
    problem: Problem, count: int, kind: str, seed: int, tolerance: float, max_passes: int
) -> TruncatedSvd:
    """Iterate on X'X without forming it: one pass for the means, and then one a step.

    A huge direction, such as a timestamp's, drowns small ones in its rounding. So the iteration keeps only
    the values that it can resolve, and looks for the others again with those directions projected out.
    """
    rows, width = problem.rows, problem.rows.width
    block = min(count + _OVERSAMPLING, width)
    krylov.require_room(width, block)
    moments = rows.fold(lambda _: Moments(width), size=16 * width)
    mean = moments.mean * problem.intercept
    total = float(moments.squares.sum() + moments.weight * np.sum((moments.mean - mean) ** 2))
    if not math.isfinite(total):
        raise DataError("The squares of a column lie outside the range of a double. Rescale it.")

    values, known, residual, unit = np.empty(0), np.empty((width, 0)), 0.0, total or 1.0
    noise = _NOISE**2 * (1 + moments.weight * float(mean @ mean) / unit)

    def beyond(vectors: Floats) -> Floats:
        return vectors - known @ (known.T @ vectors) if len(values) else vectors

    def apply(vectors: Floats) -> Floats:
        shared = rows.share((mean, beyond(vectors)))
        found = rows.fold(lambda _: _Covariance(*shared.get()), size=vectors.nbytes)
        return beyond(found.product(mean)) / unit

    def resolved(squares: Floats) -> int:
        is_clear = (squares >= max(_KRYLOV_RANGE, 1e-13 / tolerance) * squares[0]) | (squares[0] <= noise)
        return min(max(int(is_clear.sum()), 1), count - len(values))

    def judge(squares: Floats, distances: Floats) -> float:
        return float(
            (distances / np.maximum(squares, noise) * (distances > noise))[: resolved(squares)].max()
        )

    while len(values) < count:
        size = min(block, width - len(values))
        start = beyond(EMBEDDINGS[kind](size, stream(seed, Purpose.PROBE, len(values))).transposed(width))
        steps, wanted = max_passes - rows.passes, count - len(values)
        found = krylov.largest_eigenpairs(
            apply, start, wanted, tolerance=tolerance, max_steps=steps, report=rows.report, judge=judge
        )
        kept = resolved(found.values)
        if rows.passes >= max_passes and kept < wanted:
            kept, residual = wanted, 1.0
        known = np.hstack([known, beyond(found.vectors[:, :kept])])
        values, residual = np.append(values, found.values[:kept]), max(residual, found.residual)
    return TruncatedSvd(np.sqrt(np.maximum(values, 0.0) * total), _signed(known.T), mean, total, residual)


class _Covariance(TransientState):
    """(X - mean)'(X - mean) V. Sparse rows are centred implicitly, through the sums of their images."""

    def __init__(self, mean: Floats, vectors: Floats) -> None:
        self._mean, self._vectors, self._image_of_mean = mean, vectors, mean @ vectors
        self.sum, self.uncentred = np.zeros(vectors.shape), np.zeros(vectors.shape[1])

    def update(self, block: Block) -> None:
        if is_sparse(block.x):
            images = block.x @ self._vectors - self._image_of_mean
            _add_transposed_product(self.sum, *csr_parts(block.x), frozen(images))
            self.uncentred += images.sum(axis=0)
            return
        for piece in block.pieces(max(_CACHED_ENTRIES // len(self._mean), 128)):
            centred = piece.x - self._mean
            self.sum += centred.T @ (centred @ self._vectors)

    def merge(self, other: "_Covariance") -> "_Covariance":
        self.sum += other.sum
        self.uncentred += other.uncentred
        return self

    def product(self, mean: Floats) -> Floats:
        return self.sum - np.outer(mean, self.uncentred)


@kernel(fastmath={"contract"})
def _add_transposed_product(
    out: Floats, offsets: NDArray[Any], columns: NDArray[Any], entries: Floats, images: Floats
) -> None:
    """Add X' times `images` in place. SciPy would make a new array, as long as X is wide, for each block."""
    for row in range(len(images)):
        image = images[row]
        for at in range(offsets[row], offsets[row + 1]):
            into, entry = out[columns[at]], entries[at]
            for place in range(len(image)):
                into[place] += entry * image[place]


def _signed(components: Floats) -> Floats:
    """Make each row's largest entry positive. Ties to rounding are made exact, and the first decides."""
    largest = np.abs(components).max(axis=1, keepdims=True)
    ties = np.abs(components) >= (1 - _TIE) * largest
    signs = np.sign(components[np.arange(len(ties)), ties.argmax(axis=1)])[:, None]
    return np.ascontiguousarray(np.where(ties, np.copysign(largest, components), components) * signs)
