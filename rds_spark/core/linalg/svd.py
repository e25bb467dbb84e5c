"""Truncated SVD of the rows, centred or not: exact, or by randomized block Krylov iteration."""

from dataclasses import dataclass

import numpy as np
from scipy import linalg

from rds_spark.core.arrays import Floats, Ints, Longs
from rds_spark.core.blocks import EPSILON, Block, csr_parts, is_sparse
from rds_spark.core.buffers import frozen
from rds_spark.core.features.moments import Moments, require_finite
from rds_spark.core.intrinsics import prefetch
from rds_spark.core.jit import kernel
from rds_spark.core.linalg import factoring, krylov
from rds_spark.core.linalg.factoring import Problem
from rds_spark.core.linalg.gram import Gram
from rds_spark.core.linalg.subspace_embeddings import EMBEDDINGS
from rds_spark.core.randomness import Purpose, stream
from rds_spark.core.summary import Additive

EXACT_WIDTH = 2048  # beyond it, iterating is the default
OVERSAMPLING = 10
_GRAM_RANGE = 1e-6  # a squared singular value this far below the largest keeps ten digits in a Gram matrix
_KRYLOV_RANGE = 1e-9  # and one this far below keeps only four under iteration
_NOISE = 1e-13  # a singular value this far below the largest may be zero
_TIE = 1e-12
_TILE_ENTRIES = 1 << 17
_AHEAD = 64  # entries between a prefetch and its use


@dataclass(frozen=True)
class TruncatedSvd:
    method: str
    values: Floats
    components: Floats
    """Orthonormal rows."""
    mean: Floats
    total: float
    """The squared Frobenius norm: the sum of all squared singular values."""
    residual: float


def exact_svd(problem: Problem, count: int) -> TruncatedSvd:
    """Diagonalize the Gram matrix: one pass. If squaring loses the small values, TSQR takes another."""
    width = problem.rows.width
    factoring.require_square_fits(width, 'Pass method="krylov"')
    summary = factoring.first_summary(problem)
    if isinstance(summary, Gram):
        products = summary.products()
        upper, wanted = products.upper[:-1, :-1], (width - count, width - 1)
        squares, vectors = linalg.eigh(upper, lower=False, subset_by_index=wanted, check_finite=False)
        if squares[0] > _GRAM_RANGE * max(squares[-1], products.uncentred[:-1].max()):
            residuals = linalg.blas.dsymm(1.0, upper, vectors) - vectors * squares
            residual = float(np.max(np.linalg.norm(residuals, axis=0) / squares))
            values, components = np.sqrt(squares[::-1]), _fix_signs(vectors.T[::-1])
            return TruncatedSvd(
                "exact", values, components, summary.centre().mean, float(np.trace(upper)), residual
            )
        summary = factoring.fold_tsqr(problem)
    _, values, components = np.linalg.svd(summary.r_factor()[:-1, :-1])
    total, values = float(values @ values), values[:count]
    nonzero = values[values > _NOISE * values[0]]
    residual = 2 * EPSILON * float(values[0] / nonzero[-1]) if len(nonzero) else 0.0
    return TruncatedSvd(
        "exact", values, _fix_signs(components[:count]), summary.centre().mean, total, residual
    )


def krylov_svd(
    problem: Problem, count: int, kind: str, seed: int, tolerance: float, max_passes: int
) -> TruncatedSvd:
    """Iterate on X'X without forming it: one pass for the means, and then one a step.

    A dominant direction, such as a timestamp's, hides small values in its rounding error. So each round
    locks the Ritz pairs that are resolved, and the next runs on the deflated operator.
    """
    rows, width = problem.rows, problem.rows.width
    block = min(count + OVERSAMPLING, width)
    krylov.require_room(width, block)
    moments = rows.fold(lambda _: Moments(width), size=16 * width)
    mean = moments.mean * problem.intercept
    total = float(moments.squares.sum() + moments.weight * np.sum((moments.mean - mean) ** 2))
    require_finite(total)

    values, locked, residual, unit = np.empty(0), np.empty((width, 0)), 0.0, total or 1.0
    noise = _NOISE**2 * (1 + moments.weight * float(mean @ mean) / unit)

    def deflate(vectors: Floats) -> Floats:
        return vectors - locked @ (locked.T @ vectors) if len(values) else vectors

    def apply(vectors: Floats) -> Floats:
        shared = rows.share((mean, deflate(vectors)))
        found = rows.fold(lambda _: _Covariance(*shared.get()), size=vectors.nbytes)
        return deflate(found.product(mean)) / unit

    def resolved(squares: Floats) -> int:
        is_resolved = (squares >= max(_KRYLOV_RANGE, 1e-13 / tolerance) * squares[0]) | (squares[0] <= noise)
        return min(max(int(is_resolved.sum()), 1), count - len(values))

    def judge(squares: Floats, norms: Floats) -> float:
        relative = norms / np.maximum(squares, noise) * (norms > noise)
        return float(relative[: resolved(squares)].max())

    while len(values) < count:
        size = min(block, width - len(values))
        start = deflate(EMBEDDINGS[kind](size, stream(seed, Purpose.PROBE, len(values))).transposed(width))
        steps, wanted = max_passes - rows.passes, count - len(values)
        found = krylov.largest_eigenpairs(
            apply, start, wanted, tolerance=tolerance, max_steps=steps, report=rows.report, judge=judge
        )
        kept = resolved(found.values)
        if rows.passes >= max_passes and kept < wanted:
            kept, residual = wanted, 1.0
        locked = np.hstack([locked, deflate(found.vectors[:, :kept])])
        values, residual = np.append(values, found.values[:kept]), max(residual, found.residual)
    return TruncatedSvd(
        "krylov", np.sqrt(np.maximum(values, 0.0) * total), _fix_signs(locked.T), mean, total, residual
    )


class _Covariance(Additive):
    """(X - mean)'(X - mean) V. Sparse rows are centred implicitly, through the sums of their images."""

    def __init__(self, mean: Floats, vectors: Floats) -> None:
        self._mean, self._vectors, self._image_of_mean = mean, vectors, mean @ vectors
        self.sum, self.uncentred = np.zeros(vectors.shape), np.zeros(vectors.shape[1])

    def update(self, block: Block) -> None:
        if is_sparse(block.x):
            factors = frozen(self._vectors), frozen(self._image_of_mean)
            _add_sparse_covariance(self.sum, self.uncentred, *csr_parts(block.x), *factors)
            return
        for piece in block.pieces(max(_TILE_ENTRIES // len(self._mean), 128)):
            centred = piece.x - self._mean
            self.sum += centred.T @ (centred @ self._vectors)

    def product(self, mean: Floats) -> Floats:
        return self.sum - np.outer(mean, self.uncentred)


@kernel(fastmath={"contract"})
def _add_sparse_covariance(
    out: Floats, sums: Floats, offsets: Longs, columns: Ints, entries: Floats, vectors: Floats, origin: Floats
) -> None:
    """Add X'(XV - origin) to `out`, and the rows of XV - origin to `sums`. Unrolled to save stores."""
    width, image = len(origin), np.empty(len(origin))
    for row in range(len(offsets) - 1):
        start, end = offsets[row], offsets[row + 1]
        rest = end - (end - start) % 4
        for place in range(width):
            image[place] = -origin[place]
        for at in range(start, rest, 4):
            a, b, c, d = (
                vectors[columns[at]],
                vectors[columns[at + 1]],
                vectors[columns[at + 2]],
                vectors[columns[at + 3]],
            )
            of_a, of_b, of_c, of_d = entries[at], entries[at + 1], entries[at + 2], entries[at + 3]
            for place in range(width):
                image[place] += of_a * a[place] + of_b * b[place] + of_c * c[place] + of_d * d[place]
        for at in range(rest, end):
            a, of_a = vectors[columns[at]], entries[at]
            for place in range(width):
                image[place] += of_a * a[place]
        for place in range(width):
            sums[place] += image[place]
        for at in range(start, end):
            ahead = np.int64(columns[min(at + _AHEAD, len(columns) - 1)]) * width
            for line in range(ahead, ahead + width, 8):
                prefetch(out, line)
                prefetch(vectors, line)
            into, of_a = out[columns[at]], entries[at]
            for place in range(width):
                into[place] += of_a * image[place]


def _fix_signs(components: Floats) -> Floats:
    """Make each row's largest entry positive. Ties to rounding are made exact, and the first decides."""
    largest = np.abs(components).max(axis=1, keepdims=True)
    ties = np.abs(components) >= (1 - _TIE) * largest
    signs = np.sign(components[np.arange(len(ties)), ties.argmax(axis=1)])[:, None]
    return np.ascontiguousarray(np.where(ties, np.copysign(largest, components), components) * signs)
