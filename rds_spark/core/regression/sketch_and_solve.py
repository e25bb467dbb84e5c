"""Sketch-and-solve and leverage sampling: least squares within 1 + eps of the least residual norm."""

import dataclasses
import math

import numpy as np

from rds_spark.core.arrays import Floats
from rds_spark.core.blocks import EPSILON, Block, dense, squared_row_norms
from rds_spark.core.linalg import factoring
from rds_spark.core.linalg.centre import Centre, centred_product
from rds_spark.core.linalg.factor import Factor, from_gram, from_rows
from rds_spark.core.linalg.factoring import Problem
from rds_spark.core.linalg.sketched_gram import SketchedGram
from rds_spark.core.linalg.subspace_embeddings import Gaussian
from rds_spark.core.randomness import BernoulliSampler, Purpose, stream
from rds_spark.core.regression import direct
from rds_spark.core.regression.solution import Solution, influence, rounding_scale, unit_variances
from rds_spark.core.summary import Additive

_SCORE_DIRECTIONS = 64  # a JL projection this wide gives most leverages within a factor of two
_SUMMED_BYTES, _LEAST_WIDTH = 32 << 20, 256  # a larger sketch takes longer to send than to square
_GRAM_TOLERANCE = 1e-5
_LEAST_RESIDUAL = 3e-5  # of the terms' size: well above the rounding of long sums in single precision
_LEAST_FREEDOM = 1e-2  # of a row's residual, 1 - leverage


def sketch_size(width: int, eps: float, delta: float) -> int:
    """Return the rows that a sketch needs, from Laurent and Massart's tail bound on chi-squared."""
    log = math.log(1 / delta)
    return math.ceil(width + 1 + (width + 2 * math.sqrt(width * log) + 2 * log) / ((1 + eps) ** 2 - 1))


def by_sketch(
    problem: Problem, eps: float, delta: float, kind: str, seed: int, max_passes: int = 1000
) -> Solution:
    """Solve the sketched problem: one pass. The means are exact, and so the intercept is the best one.

    Wide rows are sketched task by task. Where that pays in no task, the fit is the direct one.
    """
    width = problem.rows.width
    size = sketch_size(width + 1, eps, delta)
    # With so many rows, `_robust_variances` errs by at most a third of the variance that sketching adds.
    counted = max(math.ceil((6 * size) ** (2 / 3)), 1024)
    is_wide = _SUMMED_BYTES < factoring.sketch_bytes(size, width) <= 2 * factoring.MAX_SKETCH_BYTES
    if kind == "sparse" and is_wide and _LEAST_WIDTH <= width <= factoring.MAX_WIDTH:
        gram = factoring.fold_sketched_gram(problem, size, seed, counted)
        if gram.is_exact:
            return direct.direct(dataclasses.replace(problem, first=gram), max_passes)
        if found := _from_sketched_gram(problem, gram, size):
            return found
        del gram
    summary = factoring.fold_sketch(problem, size, kind, seed, counted)
    (sketch, counts), centre = np.split(summary.centred_rows(), [size]), summary.centre()
    counts = np.column_stack([summary.sketched[size:, 0], counts])
    del summary
    ridge = problem.ridge(centre)
    factor = from_rows(sketch, centre, ridge).minimum_norm()
    used, unit = factor.hat_trace(ridge), unit_variances(factor, centre, ridge, size)

    # A Gaussian sketch is a regression on `size` independent rows, whose noise is the true residual.
    noise = float(np.sum(_residuals(sketch, factor) ** 2)) / (size - used)
    added = noise * unit + _shrinkage(factor, centre, ridge) ** 2 / size
    robust = _robust_variances(counts, factor, centre) * (1 - used / size) ** 2  # inverse-Wishart bias
    best, excess = noise * size, noise * size * used / (size - used - 1)
    return _solution("sketch", factor, centre, ridge, unit, robust, added, best, excess, size)


def _from_sketched_gram(problem: Problem, gram: SketchedGram, size: int) -> Solution | None:
    """Solve by Cholesky. None if rounding may matter: the columns are nearly dependent, or the fit exact.

    The variances are those of one sketch of all rows. T tasks of like rows really give 1 / T of that.
    """
    if not gram.is_in_range():
        return None
    products, centre = gram.products(), gram.centre()
    ridge = problem.ridge(centre)
    factor = from_gram(products, centre, ridge)
    if factor is None or len(factor.dependent) or factor.error > _GRAM_TOLERANCE:
        return None
    sketched = factor.objective - ridge * float(factor.solution @ factor.solution)
    if sketched <= (_LEAST_RESIDUAL * rounding_scale(factor.solution, factor.scale, centre.total)) ** 2:
        return None
    unit, inflation = unit_variances(factor, centre, ridge), size / (size - factor.hat_trace(ridge))
    added = (sketched * inflation * unit + _shrinkage(factor, centre, ridge) ** 2) / size
    # The least sum of squares lies midway between the sketch's, and that on an independent sketch.
    reached = np.sum(_residuals(gram.count_sketch[:, 1:], factor) ** 2)
    excess = float(np.clip(reached - sketched, 0, sketched * (inflation**2 - 1))) / 2
    robust = _robust_variances(gram.count_sketch, factor, centre)
    return _solution("sketch", factor, centre, ridge, unit, robust, added, sketched + excess, excess, size)


def _robust_variances(counts: Floats, factor: Factor, centre: Centre) -> Floats:
    """Estimate White's variances, sum(u^2 r^2), from a CountSketch of the ones and the centred [x, y].

    u is a row's influence on a coefficient, and r its residual. In each of M buckets both are sums of the
    rows' values with random signs, whose joint fourth cumulant is sum(u^2 r^2) / M.
    """
    residuals, of_ones = _residuals(counts[:, 1:], factor), centre.centred / centre.weight
    effect = influence(factor, centre)
    squares = squared_row_norms(effect)
    squares[-1] += of_ones
    lengths = np.sqrt(np.where(squares > 0, squares, 1.0))  # Rows of length 1 stay in the range of a single.
    effect = np.divide(
        effect, lengths[:, None], out=np.empty(effect.shape, counts.dtype), casting="same_kind"
    )
    u = ((counts[:, 1:-1] @ factor.basis.astype(counts.dtype)) @ effect.T).astype(np.float64)
    u[:, -1] += counts[:, 0] * (of_ones / lengths[-1])
    products, centred = residuals @ u, residuals**2 - np.mean(residuals**2)
    return squares * (centred @ np.square(u, out=u) - 2 * products**2 / len(counts))


def _shrinkage(factor: Factor, centre: Centre, ridge: float) -> Floats | float:
    return ridge * (influence(factor, centre) @ (factor.solution @ factor.basis)) if ridge else 0.0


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

    # Sandwich estimates: Horvitz-Thompson's factor 1 - p gives the sampling variance, and p White's.
    residuals, whitened = _residuals(sample, factor), sample[:, :-1] @ factor.basis
    leverages = squared_row_norms(whitened)
    of_sampling = residuals**2 * (1 - probabilities)
    of_noise = residuals**2 * probabilities / np.maximum(1 - leverages, _LEAST_FREEDOM)  # as in HC2
    effects, unit = whitened @ influence(factor, centre).T, unit_variances(factor, centre, ridge)
    of_intercept = effects[:, -1] + np.concatenate(drawn.roots) * (centre.centred / centre.weight)
    np.square(effects, out=effects)
    added = np.where(np.isnan(unit), np.nan, of_sampling @ effects)
    robust = np.append(of_noise @ effects[:, :-1], of_noise @ of_intercept**2)
    excess = float(of_sampling @ leverages)
    best = float(residuals @ residuals) + excess
    return _solution("sample", factor, centre, ridge, unit, robust, added, best, excess, len(sample))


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
        self.roots = [np.empty(0)]  # of the weights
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
        self.roots.append(np.sqrt(weights[kept] / probabilities[kept]))
        self.rows.append(rows * self.roots[-1][:, None])
        self.probabilities.append(probabilities[kept])


def _residuals(rows: Floats, factor: Factor) -> Floats:
    return rows @ np.append(-factor.solution, 1.0)


def _solution(
    method: str,
    factor: Factor,
    centre: Centre,
    ridge: float,
    unit: Floats,
    robust: Floats,
    added: Floats,
    best: float,
    excess: float,
    size: int,
) -> Solution:
    """`best` estimates the least sum of squares. Sketching adds `excess` to it, and `added` to variances.

    The noise's variances are the `robust` ones, whose estimates are rough, or the classical ones if larger.
    """
    found = Solution(method, factor.solution, centre.intercept(factor.solution), best, centre)
    found = found.with_errors(factor, ridge, unit, added)
    assert found.errors is not None
    errors = np.maximum(found.errors, np.sqrt(np.maximum(robust, 0.0) + added))
    freedom = min(found.freedom or 0, max(size - factor.rank, 1))
    return dataclasses.replace(
        found,
        errors=errors,
        squares=best + excess,
        freedom=freedom,
        sketch_errors=np.sqrt(added),
        sketch_rows=size,
    )
