"""Least squares to within 1 + eps of the best residual norm, from a sketch or from a sample of rows."""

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
from rds_spark.core.regression.solution import Solution, influence, noise_variances, unit_variances
from rds_spark.core.summary import TransientState

_SCORE_DIRECTIONS = 64  # enough to know most leverages within a factor of two


def sketch_size(width: int, eps: float, delta: float) -> int:
    """Return the rows that a sketch needs, from Laurent and Massart's tail bound on chi-squared."""
    log = math.log(1 / delta)
    return math.ceil(width + 1 + (width + 2 * math.sqrt(width * log) + 2 * log) / ((1 + eps) ** 2 - 1))


def by_sketch(problem: Problem, eps: float, delta: float, kind: str, seed: int) -> Solution:
    """Solve the sketched problem: one pass. The means are exact, and so the intercept is the best one."""
    size = sketch_size(problem.rows.width + 1, eps, delta)
    sketch, centre = factoring.sketched(problem, size, kind, seed)
    ridge = problem.ridge(centre)
    factor = from_rows(sketch, centre, ridge).shortest()
    used, unit = factor.freedom(ridge), unit_variances(factor, centre, ridge)

    # A Gaussian sketch is a regression on `size` independent rows, whose noise is the true residual.
    noise = float(np.sum(_residuals(sketch, factor) ** 2)) / (size - used)
    pull = ridge * influence(factor, centre) @ (factor.solution @ factor.basis) if ridge else 0.0
    added = noise * unit + pull**2 / size
    best, excess = noise * size, noise * size * used / (size - used - 1)
    return _solution(
        "sketch", factor, centre, ridge, unit * (1 - (used + 1) / size), added, best, excess, size
    )


def by_sample(problem: Problem, eps: float, delta: float, kind: str, seed: int) -> Solution:
    """Solve on rows drawn by leverage: one pass for a pilot sketch, and one to draw.

    Rows with a large pilot residual are favoured too, since leverage alone would miss an outlying label.
    """
    width = problem.rows.width + 1
    wanted = math.ceil(2 * sketch_size(width, eps, delta) + 2 * width * math.log(width / delta))
    factoring.require_rows_fit(wanted, width)
    size = max(sketch_size(width, 0.1, delta), 4 * width)
    sketch, centre = factoring.sketched(problem, size, kind, seed)
    ridge = problem.ridge(centre)
    pilot = from_rows(sketch, centre, ridge)
    directions, used = pilot.basis, pilot.freedom(ridge)
    if pilot.rank > _SCORE_DIRECTIONS:
        directions = directions @ Gaussian(_SCORE_DIRECTIONS, stream(seed, Purpose.PROBE)).transposed(
            pilot.rank
        )
    pilot_squares = max(float(np.sum(_residuals(sketch, pilot) ** 2)), EPSILON * centre.total) or 1.0
    shared = problem.rows.share(
        (
            directions * math.sqrt(wanted * (1 - used / size) / max(used, 1.0)),
            pilot.solution,
            wanted / (4 * pilot_squares),
        )
    )
    drawn = problem.rows.fold(
        lambda partition: _Sample(centre, BernoulliSampler(seed, partition), *shared.get()),
        size=factoring.sketch_bytes(wanted, width),
    )
    sample, chances = np.concatenate(drawn.rows), np.concatenate(drawn.chances)
    factor = from_rows(sample, centre, ridge).shortest()

    residuals = _residuals(sample, factor)
    pulls = (sample[:, :-1] @ factor.basis) * (residuals * np.sqrt(1 - chances))[:, None]
    spread, effect = pulls.T @ pulls, influence(factor, centre)
    unit, excess = unit_variances(factor, centre, ridge), float(np.trace(spread))
    added = np.where(np.isnan(unit), np.nan, np.maximum(np.einsum("ij,ij->i", effect @ spread, effect), 0.0))
    best = float(residuals @ residuals) + excess
    return _solution("sample", factor, centre, ridge, unit, added, best, excess, len(sample))


class _Sample(TransientState):
    """Centred rows [x, y], each kept with a probability p and weighted by 1 / p."""

    def __init__(
        self, centre: Centre, sampler: BernoulliSampler, directions: Floats, pilot: Floats, per_square: float
    ) -> None:
        self.rows, self.chances = [np.empty((0, len(pilot) + 1))], [np.empty(0)]
        self._centre, self._per_square, self._sampler = centre, per_square, sampler
        self._directions = np.column_stack([directions, pilot])

    def update(self, block: Block) -> None:
        centre, weights = self._centre, np.ones(len(block)) if block.weights is None else block.weights
        images = centred_product(centre.mean, self._directions, block.x)
        residuals = block.y - centre.pivot[-1] - centre.offset[-1] - images[:, -1]
        scores = squared_row_norms(images[:, :-1]) + self._per_square * residuals**2
        chances = np.minimum(weights * scores, 1.0)
        kept = self._sampler.keep(chances)
        rows = np.column_stack([dense(block.x[kept]), block.y[kept]]) - centre.pivot - centre.offset
        self.rows.append(rows * np.sqrt(weights[kept] / chances[kept])[:, None])
        self.chances.append(chances[kept])

    def merge(self, other: "_Sample") -> "_Sample":
        self.rows += other.rows
        self.chances += other.chances
        return self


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
    """`best` estimates the least sum of squares. Randomness adds `excess` to it, and `added` variances."""
    variances, freedom = noise_variances(unit, factor, centre, ridge, best)
    return Solution(
        method,
        factor.solution,
        centre.intercept(factor.solution),
        best + excess,
        centre,
        factor.condition,
        rank=factor.rank + centre.centred,
        freedom=min(freedom, max(size - factor.rank, 1)),
        errors=np.sqrt(variances + added),
        sketch_errors=np.sqrt(added),
        sketch_rows=size,
    )
