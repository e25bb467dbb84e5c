"""From the options and a first pass to the problem that the rounds solve."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rds_spark.core.matrix.blocks import EPSILON, Block, Floats, Mask
from rds_spark.core.matrix.passes import Passes
from rds_spark.core.optim import preconditioner, survey
from rds_spark.core.optim.constraints import Ball, L1Ball, NonNegative
from rds_spark.core.optim.examples import Frame
from rds_spark.core.optim.losses import ABSOLUTE, HINGE, MULTINOMIAL, POISSON, SQUARED, Loss
from rds_spark.core.optim.objective import Objective
from rds_spark.core.optim.options import Options
from rds_spark.errors import DataError, LimitError

MAX_PARAMETERS = 1 << 25
_TOL, _WIDE_CORNER_TOL = 1e-6, 1e-4
_FAR = 100  # standard deviations from zero; nearer than this, centring after the sums loses four digits


@dataclass(frozen=True, eq=False)
class Problem:
    objective: Objective
    head: NDArray[np.intp] | None
    sample: Block | None  # uniform; all rows, if the table is small
    baseline: Floats  # a feasible point that ignores the features as far as it may
    width: float  # over which to round the loss's corner at first
    tol: float


def pose(table: Passes, options: Options, classes: list[Any] | None = None) -> Problem:
    """Survey the rows in one pass. The `classes` are found there, unless they are given."""
    loss, features, seed = options.as_loss, table.width, options.seed
    _require_size(features, 1)
    budget = survey.SAMPLE_ENTRIES
    with np.errstate(all="ignore"):
        found: survey.Survey = table.fold(
            lambda partition: survey.Survey(features, loss, (seed, 0, partition), budget),
            size=16 * features + 12 * budget,
        )
        moments, labels = found.moments, found.label_moments
        mean = moments.mean if options.intercept else np.zeros(features)
        variance = moments.variance + (moments.mean - mean) ** 2
        if not np.isfinite(variance.sum() + labels.variance + labels.mean**2):
            raise DataError(
                "A feature, label or weight is so large that its square overflows. Scale it down."
            )

    if loss.classifies:
        classes = classes or sorted(found.class_weights)
        if len(classes) < 2:
            raise DataError(f"Every label is {classes[0]!r}, and a classifier needs two classes or more.")
        totals = np.array([found.class_weights.get(label, 1e-9 * moments.weight) for label in classes])
        level = np.log(totals) - np.log(totals).mean()
        level = level if loss.code == MULTINOMIAL else 2 * level[1:]
        level, width, resolution = np.clip(level, -1, 1) if loss.code == HINGE else level, 1.0, 1e-15
    else:
        level, width, resolution = _scales(loss, float(labels.mean[0]), math.sqrt(labels.variance[0]))
    _require_size(features, len(level))

    used = (moments.variance > 0) | (moments.mean != 0)
    if not _may_leave_out(used, options):
        used = np.ones(features, bool)
    mean, variance = mean[used], variance[used]
    far = np.flatnonzero(np.abs(mean) > _FAR * np.sqrt(variance))
    frame = Frame(classes, far, mean[far], None if used.all() else np.packbits(used))
    is_wide = (len(mean) + 1) * len(level) > preconditioner.FULL_SIZE
    objective = Objective(
        loss=loss,
        l2=options.l2,
        l1=options.l1,
        constraint=options.constraint,
        intercept=options.intercept,
        outputs=len(level),
        frame=frame,
        used=used,
        mean=mean,
        variance=variance,
        rows=moments.rows,
        weight=moments.weight,
        entries=moments.entries,
        resolution=resolution,
    )
    sample = found.sample.block()
    head = preconditioner.choose_head(objective, sample and frame.narrowed(sample.x)) if is_wide else None
    baseline = objective.project(objective.spread(0.0, level if options.intercept else 0.0))
    tol = options.tol or (_WIDE_CORNER_TOL if is_wide and loss.code in (ABSOLUTE, HINGE) else _TOL)
    return Problem(objective, head, sample, baseline, width, tol)


def _may_leave_out(used: Mask, options: Options) -> bool:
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
