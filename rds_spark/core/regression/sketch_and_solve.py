"""Sketch-and-solve and leverage sampling: least squares within 1 + eps of the least residual norm."""

import dataclasses
import math

import numpy as np

from rds_spark.core.arrays import Floats
from rds_spark.core.blocks import EPSILON, Block, dense, squared_row_norms
from rds_spark.core.linalg import factoring
from rds_spark.core.linalg.centre import Centre, centred_product
from rds_spark.core.linalg.factor import Factor, from_rows
from rds_spark.core.linalg.factoring import Problem
from rds_spark.core.linalg.subspace_embeddings import Gaussian
from rds_spark.core.randomness import BernoulliSampler, Purpose, stream
from rds_spark.core.regression.solution import Solution, influence, unit_variances
from rds_spark.core.summary import Additive

_SCORE_DIRECTIONS = 64  # a JL projection this wide gives most leverages within a factor of two


def sketch_size(width: int, eps: float, delta: float) -> int:
    """Return the rows that a sketch needs, from Laurent and Massart's tail bound on chi-squared."""
    log = math.log(1 / delta)
    return math.ceil(width + 1 + (width + 2 * math.sqrt(width * log) + 2 * log) / ((1 + eps) ** 2 - 1))


def by_sketch(problem: Problem, eps: float, delta: float, kind: str, seed: int) -> Solution:
    """Solve the sketched problem: one pass. The means are exact, and so the intercept is the best one."""
    size = sketch_size(problem.rows.width + 1, eps, delta)
    sketch, centre = factoring.sketched(problem, size, kind, seed)
    ridge = problem.ridge(centre)
    factor = from_rows(sketch, centre, ridge).minimum_norm()
    used, unit = factor.hat_trace(ridge), unit_variances(factor, centre, ridge, size)

    # A Gaussian sketch is a regression on `size` independent rows, whose noise is the true residual.
    noise = float(np.sum(_residuals(sketch, factor) ** 2)) / (size - used)
    shrinkage = ridge * influence(factor, centre) @ (factor.solution @ factor.basis) if ridge else 0.0
    added = noise * unit + shrinkage**2 / size
    best, excess = noise * size, noise * size * used / (size - used - 1)
    return _solution("sketch", factor, centre, ridge, unit, added, best, excess, size)


def by_sample(problem: Problem, eps: float, delta: float, kind: str, seed: int) -> Solution:
    """Solve on rows drawn by leverage: one pass for a pilot sketch, and one to draw.

    The score adds the squared pilot residual, since leverage alone would miss an outlying label.
    """
    width = problem.rows.width + 1
    sample_size = math.ceil(2 * sketch_size(width, eps, delta) + 2 * width * math.log(width / delta))
    factoring.require_rows_fit(sample_size, width)
    size = max(sketch_size(width, 0.1, delta), 4 * width)
    sketch, centre = factoring.sketched(problem, size, kind, seed)
    ridge = problem.ridge(centre)
    pilot = from_rows(sketch, centre, ridge)
    directions, rank, used = pilot.basis, pilot.rank, pilot.hat_trace(ridge)
    if rank > _SCORE_DIRECTIONS:
        directions = directions @ Gaussian(_SCORE_DIRECTIONS, stream(seed, Purpose.PROBE)).transposed(rank)
    pilot_squares = max(float(np.sum(_residuals(sketch, pilot) ** 2)), EPSILON * centre.total) or 1.0
    directions = directions * math.sqrt(sample_size * (1 - used / size) / max(used, 1.0))
    shared = problem.rows.share((directions, pilot.solution, sample_size / (4 * pilot_squares)))
    drawn = problem.rows.fold(
        lambda partition: _Sample(centre, BernoulliSampler(seed, partition), *shared.get()),
        size=factoring.sketch_bytes(sample_size, width),
    )
    sample, probabilities = np.concatenate(drawn.rows), np.concatenate(drawn.probabilities)
    factor = from_rows(sample, centre, ridge).minimum_norm()

    # The sandwich estimate of the sampling variance, with Horvitz-Thompson's factor 1 - p.
    residuals = _residuals(sample, factor)
    gradients = (sample[:, :-1] @ factor.basis) * (residuals * np.sqrt(1 - probabilities))[:, None]
    covariance, effect = gradients.T @ gradients, influence(factor, centre)
    unit, excess = unit_variances(factor, centre, ridge), float(np.trace(covariance))
    added = np.where(
        np.isnan(unit), np.nan, np.maximum(np.einsum("ij,ij->i", effect @ covariance, effect), 0.0)
    )
    best = float(residuals @ residuals) + excess
    return _solution("sample", factor, centre, ridge, unit, added, best, excess, len(sample))


class _Sample(Additive):
    """Centred rows [x, y], each kept with a probability p and weighted by 1 / p."""

    def __init__(
        self,
        centre: Centre,
        sampler: BernoulliSampler,
        directions: Floats,
        pilot: Floats,
        residual_weight: float,
    ) -> None:
        self.rows, self.probabilities = [np.empty((0, len(pilot) + 1))], [np.empty(0)]
        self._centre, self._residual_weight, self._sampler = centre, residual_weight, sampler
        self._directions = np.column_stack([directions, pilot])

    def update(self, block: Block) -> None:
        centre, weights = self._centre, np.ones(len(block)) if block.weights is None else block.weights
        images = centred_product(centre.mean, self._directions, block.x)
        residuals = block.y - centre.origin[-1] - centre.offset[-1] - images[:, -1]
        scores = squared_row_norms(images[:, :-1]) + self._residual_weight * residuals**2
        probabilities = np.minimum(weights * scores, 1.0)
        kept = self._sampler.keep(probabilities)
        rows = np.column_stack([dense(block.x[kept]), block.y[kept]]) - centre.origin - centre.offset
        self.rows.append(rows * np.sqrt(weights[kept] / probabilities[kept])[:, None])
        self.probabilities.append(probabilities[kept])


def _residuals(rows: Floats, factor: Factor) -> Floats:
    return rows @ np.append(-factor.solution, 1.0)


def _solution(
    method: str,
    factor: Factor,
    centre: Centre,
    ridge: float,
    unit: Floats,
    added: Floats,
    best: float,
    excess: float,
    size: int,
) -> Solution:
    """`best` estimates the least sum of squares. Sketching adds `excess` to it, and `added` to variances."""
    found = Solution(method, factor.solution, centre.intercept(factor.solution), best, centre)
    found = found.with_errors(factor, ridge, unit, added)
    freedom = min(found.freedom or 0, max(size - factor.rank, 1))
    return dataclasses.replace(
        found, squares=best + excess, freedom=freedom, sketch_errors=np.sqrt(added), sketch_rows=size
    )
