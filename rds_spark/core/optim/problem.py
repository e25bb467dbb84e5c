"""From the options and a first pass to the problem that the rounds solve."""

import dataclasses
import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rds_spark.core.arrays import Floats, Mask
from rds_spark.core.blocks import EPSILON, Block
from rds_spark.core.optim import basis as conditioning
from rds_spark.core.optim import dataset_stats as survey
from rds_spark.core.optim import preconditioner
from rds_spark.core.optim.constraints import Ball, L1Ball, NonNegative, Simplex
from rds_spark.core.optim.examples import Preprocessor
from rds_spark.core.optim.losses import ABSOLUTE, HINGE, MULTINOMIAL, POISSON, SQUARED, Loss
from rds_spark.core.optim.objective import Objective
from rds_spark.core.optim.options import SolverOptions
from rds_spark.core.passes import Passes
from rds_spark.errors import DataError, LimitError

MAX_PARAMETERS = 1 << 25
_TOL, _WIDE_CORNER_TOL = 1e-6, 1e-4
_CAP = 1000  # spreads of the labels' bulk
_FAR = 100  # standard deviations from zero; nearer than this, centring after the sums loses four digits


@dataclass(frozen=True, eq=False)
class OptimizationProblem:
    objective: Objective
    head: NDArray[np.intp] | None
    basis: conditioning.ResidualBasis | None
    sample: Block | None  # uniform; all rows, if the table is small
    baseline: Floats  # a feasible point that ignores the features as far as it may
    width: float  # over which to round the loss's corner at first
    tol: float
    signature: list[float]  # of the rows; it depends on their order only by rounding
    is_indicator: Mask  # whether each of the objective's features has the moments of a 0/1 column


def build_problem(
    table: Passes, options: SolverOptions, classes: list[Any] | None = None
) -> OptimizationProblem:
    """Survey the rows in one pass. The `classes` are found there, unless they are given."""
    loss, features, seed = options.as_loss, table.width, options.seed
    _require_size(features, 1)
    budget = survey.SAMPLE_ENTRIES
    with np.errstate(all="ignore"):
        found: survey.DatasetStats = table.fold(
            lambda partition: survey.DatasetStats(features, loss, (seed, 0, partition), budget),
            size=16 * features + 12 * budget,
        )
        moments, labels = found.moments, found.label_moments
        if not np.isfinite((moments.variance + moments.mean**2).sum() + labels.variance + labels.mean**2):
            raise DataError(
                "A feature, label or weight is so large that its square overflows. Scale it down."
            )

    sample = found.sample.block()
    if loss.classifies:
        classes = classes or sorted(found.class_weights)
        if len(classes) < 2:
            raise DataError(f"Every label is {classes[0]!r}, and a classifier needs two classes or more.")
        totals = np.array([found.class_weights.get(label, 1e-9 * moments.weight) for label in classes])
        level = np.log(totals) - np.log(totals).mean()
        level = level if loss.code == MULTINOMIAL else 2 * level[1:]
        level = np.clip(level, -1, 1) if loss.code == HINGE else level
        width, resolution = 2.0, 1e-15  # A corner this wide takes in every row at first.
    else:
        centre, variance, extent = conditioning.robust_moments(
            labels, sample.y[:, None] if sample and loss.has_kink else None
        )
        level, width, resolution = _scales(loss, float(centre[0]), math.sqrt(variance[0]))
        if extent[0]:
            loss = dataclasses.replace(loss, cap=_CAP * width * (1 if loss.code == ABSOLUTE else loss.delta))
    _require_size(features, len(level))

    used = (moments.variance > 0) | (moments.mean != 0)
    if not _may_leave_out(used, options):
        used = np.ones(features, bool)
    mean, variance, extent = (it[used] for it in conditioning.robust_moments(moments, sample and sample.x))
    if not options.intercept:
        mean, variance = np.zeros(len(mean)), variance + mean**2
    far = np.flatnonzero(np.abs(mean) > _FAR * np.sqrt(variance))
    preprocessor = Preprocessor(classes, far, mean[far], None if used.all() else np.packbits(used))
    is_wide = (len(mean) + 1) * len(level) > preconditioner.FULL_SIZE
    objective = Objective(
        loss=loss,
        l2=options.l2,
        l1=options.l1,
        constraint=options.constraint,
        intercept=options.intercept,
        outputs=len(level),
        preprocessor=preprocessor,
        used=used,
        mean=mean,
        variance=variance,
        extent=extent,
        rows=moments.rows,
        weight=moments.weight,
        entries=moments.entries,
        resolution=resolution,
    )
    x: Any = sample and preprocessor.shifted(preprocessor.narrowed(sample.x))
    head, basis = preconditioner.choose_head(objective, x) if is_wide else None, None
    if x is not None:
        covered: Any = slice(None) if head is None else head
        magnitude = np.sqrt(variance + mean**2)[covered]
        x = x if head is None else x[:, head]
        basis = conditioning.find_basis(x, objective.offset[covered], magnitude, intercept=options.intercept)
    tol = options.tol or (_WIDE_CORNER_TOL if is_wide and loss.code in (ABSOLUTE, HINGE) else _TOL)
    is_indicator = (np.abs(moments.variance + moments.mean**2 - moments.mean) <= 1e-9 * moments.mean)[used]
    baseline = _baseline(objective, level)
    return OptimizationProblem(
        objective, head, basis, sample, baseline, width, tol, found.signature, is_indicator
    )


def _baseline(objective: Objective, level: Floats) -> Floats:
    """Return a feasible point whose margins stay near `level`. A simplex is spent on the calmest features."""
    weights: Any = 0.0
    if isinstance(objective.constraint, Simplex):
        noise = np.maximum(objective.variance + objective.extent**2, 1e-100)
        shares = noise.min() / noise
        weights = shares * (objective.constraint.total / (shares.sum() * objective.outputs))
    return objective.project(objective.pack(weights, level if objective.intercept else 0.0))


def _may_leave_out(used: Mask, options: SolverOptions) -> bool:
    """Say whether enough columns are empty to be worth renumbering, and zero is the best value for them."""
    stays_zero = options.constraint is None or isinstance(options.constraint, Ball | L1Ball | NonNegative)
    return stays_zero and options.method == "auto" and len(used) > 100 and 0 < used.mean() < 0.7


def _scales(loss: Loss, mean: float, spread: float) -> tuple[Floats, float, float]:
    """Return the margin that predicts the mean, a first width, and the loss that rounding can cause."""
    if loss.code == POISSON:
        return np.array([math.log(mean or 1e-20)]), 1.0, 1e-14 * (mean or 1.0)
    error = 1e-11 * spread + 8 * EPSILON * abs(mean) or 1e-100
    resolution = (
        error**2 if loss.code == SQUARED else error * (1 if loss.code == ABSOLUTE else min(error, loss.delta))
    )
    return np.array([mean]), spread or abs(mean) or 1.0, resolution


def _require_size(features: int, outputs: int) -> None:
    if features * outputs > MAX_PARAMETERS:
        raise LimitError(
            f"The model would have {features * outputs:,} coefficients, and the limit is {MAX_PARAMETERS:,}. "
            "Hash the features into fewer columns."
        )
