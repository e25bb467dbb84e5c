"""The optimization problem: the objective, its scaling and a starting point, from one pass over the rows."""

import dataclasses
import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rds_spark.core.arrays import Floats, Mask
from rds_spark.core.blocks import EPSILON, Block
from rds_spark.core.optim import dataset_stats
from rds_spark.core.optim.basis import ResidualBasis, find_basis
from rds_spark.core.optim.constraints import Ball, L1Ball, NonNegative, Simplex
from rds_spark.core.optim.losses import Loss
from rds_spark.core.optim.objective import Objective, require_size
from rds_spark.core.optim.options import SolverOptions
from rds_spark.core.optim.preprocessor import Preprocessor
from rds_spark.core.optim.robust_moments import robust_moments
from rds_spark.core.passes import Passes
from rds_spark.errors import DataError

MAX_PARAMETERS = 1 << 25
MAX_DENSE = 2100  # parameters with one dense Hessian; a problem with more is wide
_HEAD_ENTRIES = 1 << 20  # of a wide problem's dense blocks
_TOLERANCE, _WIDE_NONSMOOTH_TOLERANCE = 1e-6, 1e-4
_CAP = 1000  # robust scales of the label
_FAR = 100  # standard deviations from zero; nearer than this, centring after the sums loses four digits


@dataclass(frozen=True, eq=False)
class OptimizationProblem:
    objective: Objective
    head: NDArray[np.intp] | None  # in a wide problem, the features that have a dense Hessian block
    basis: ResidualBasis | None
    sample: Block | None  # uniform; all rows, if the table is small
    baseline: Floats  # the feasible point nearest to an intercept-only model
    mu: float  # the first smoothing width
    tolerance: float
    seed: int
    signature: list[float]  # of the rows; it depends on their order only by rounding
    is_indicator: Mask  # whether each of the objective's features has the moments of a 0/1 column

    @property
    def is_wide(self) -> bool:
        return self.head is not None


def build_problem(
    table: Passes, options: SolverOptions, classes: list[Any] | None = None
) -> OptimizationProblem:
    """Make one pass, which also finds the `classes`, unless they are given."""
    loss, features, seed = options.as_loss, table.width, options.seed
    require_size(features, MAX_PARAMETERS)
    budget = dataset_stats.SAMPLE_ENTRIES
    with np.errstate(all="ignore"):
        found = table.fold(
            lambda partition: dataset_stats.DatasetStats(features, loss, (seed, 0, partition), budget),
            size=16 * features + 12 * budget,
        )
        moments, labels = found.moments, found.label_moments
        if not np.isfinite((moments.variance + moments.mean**2).sum() + labels.variance + labels.mean**2):
            raise DataError(
                "A feature, label or weight is so large that its square overflows. Scale it down."
            )

    sample = found.sample()
    if loss.classifies:
        classes = classes or sorted(found.class_weights)
        level, mu, resolution = _log_prior(loss, classes, found), 2.0, 1e-15  # This mu covers every row.
    else:
        y = sample.y[:, None] if sample and loss.has_kink else None
        centre, variance, extent = robust_moments(labels, y)
        level, mu, resolution = _label_scales(loss, float(centre[0]), math.sqrt(variance[0]))
        if extent[0]:
            loss = dataclasses.replace(loss, cap=_CAP * mu * loss.traits.max_slope)
    require_size(features * len(level), MAX_PARAMETERS)

    used = (moments.variance > 0) | (moments.mean != 0)
    if not _may_leave_out(used, options):
        used = np.ones(features, bool)
    mean, variance, extent = (it[used] for it in robust_moments(moments, sample and sample.x))
    if not options.intercept:
        mean, variance = np.zeros(len(mean)), variance + mean**2
    far = np.flatnonzero(np.abs(mean) > _FAR * np.sqrt(variance))
    preprocessor = Preprocessor(classes, far, mean[far], None if used.all() else np.packbits(used))
    is_wide = (len(mean) + 1) * len(level) > MAX_DENSE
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
    x: Any = sample and preprocessor.features(sample.x)
    head, basis = _frequent_features(x, objective) if is_wide else None, None
    if x is not None:
        covered: Any = slice(None) if head is None else head
        magnitude = np.sqrt(variance + mean**2)[covered]
        x = x if head is None else x[:, head]
        basis = find_basis(x, objective.offset[covered], magnitude, intercept=options.intercept)
    is_hard = is_wide and loss.traits.form == "piecewise linear"
    tolerance = options.tol or (_WIDE_NONSMOOTH_TOLERANCE if is_hard else _TOLERANCE)
    is_indicator = (np.abs(moments.variance + moments.mean**2 - moments.mean) <= 1e-9 * moments.mean)[used]
    baseline = _baseline(objective, level)
    return OptimizationProblem(
        objective, head, basis, sample, baseline, mu, tolerance, seed, found.signature, is_indicator
    )


def _frequent_features(sample: Any, objective: Objective) -> NDArray[np.intp]:
    if sample is None:
        return np.arange(0)
    count = int((_HEAD_ENTRIES / objective.outputs) ** 0.5)
    frequency = np.bincount(sample.nonzero()[1], minlength=objective.features)
    seen = np.flatnonzero(frequency > 1)
    return np.sort(seen[np.argsort(-frequency[seen], kind="stable")[:count]])


def _baseline(objective: Objective, level: Floats) -> Floats:
    """Return a feasible point whose margins stay near `level`. A simplex gets inverse-variance weights."""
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


def _log_prior(loss: Loss, classes: list[Any], stats: dataset_stats.DatasetStats) -> Floats:
    """Return the margins that predict the classes' frequencies."""
    if len(classes) < 2:
        raise DataError(f"Every label is {classes[0]!r}, and a classifier needs two classes or more.")
    logs = np.log([stats.class_weights.get(label, 1e-9 * stats.moments.weight) for label in classes])
    level = logs - logs.mean() if loss.traits.link == "softmax" else 2 * (logs - logs.mean())[1:]
    return np.clip(level, -1, 1) if loss.traits.link == "sign" else level


def _label_scales(loss: Loss, mean: float, spread: float) -> tuple[Floats, float, float]:
    """Return the margin that predicts the mean, a first `mu`, and the loss that rounding can cause."""
    if loss.traits.link == "log":
        return np.array([math.log(mean or 1e-20)]), 1.0, 1e-14 * (mean or 1.0)
    error = 1e-11 * spread + 8 * EPSILON * abs(mean) or 1e-100
    resolution = error * (1 if loss.traits.form == "piecewise linear" else min(error, loss.traits.max_slope))
    return np.array([mean]), spread or abs(mean) or 1.0, resolution
