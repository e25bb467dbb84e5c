"""Linear models by stochastic optimization."""

import dataclasses
import os
import time
from collections.abc import Callable
from typing import Any, Literal

import numpy as np
from pyspark.sql import DataFrame

from rds_spark import engine
from rds_spark.core.arrays import Floats
from rds_spark.core.optim.constraints import Constraint
from rds_spark.core.optim.loop import Round, rounds
from rds_spark.core.optim.losses import LossName
from rds_spark.core.optim.objective import Objective
from rds_spark.core.optim.options import Method, Sampling, SolverOptions
from rds_spark.core.optim.problem import build_problem
from rds_spark.core.optim.rehearsal import rehearse
from rds_spark.core.precompiling import precompiling
from rds_spark.core.regression.sandwich import ClusterDf, Cov
from rds_spark.engine import ColumnLike
from rds_spark.errors import ConvergenceWarning, IncompatibleError, ParameterError, warn
from rds_spark.features.columns import Features
from rds_spark.features.design_matrix import DesignMatrix
from rds_spark.features.groups import Grouping
from rds_spark.features.options import Unseen
from rds_spark.models.base import LinearModel
from rds_spark.models.plot import relative_gap
from rds_spark.models.sgd import SgdFit
from rds_spark.optim import standard_errors
from rds_spark.optim.checkpoint import Checkpoint

_ADVICE = {
    "separable": "The classes separate, so no finite model is best and the probabilities mean little. "
    "Pass l2= to make one best.",
    "max_passes": "It ran out of passes. Raise max_passes, or go on with start=.",
    "steps": "It took all of its steps. Pass more steps, or a larger tol.",
    "stalled": "It makes no more progress. Pass a larger tol, or some l2.",
}


def sgd(
    df: DataFrame,
    features: Features,
    label: ColumnLike,
    *,
    loss: LossName = "squared",
    intercept: bool = True,
    l2: float = 0.0,
    l1: float = 0.0,
    standardize: bool = False,
    weight: ColumnLike | None = None,
    frequency: ColumnLike | None = None,
    cov: Cov | None = None,
    cluster: engine.KeyColumns | None = None,
    cluster_df: ClusterDf = "min",
    constraint: Constraint | Callable[[Floats], Any] | None = None,
    missing: Literal["error", "drop", "impute"] = "error",
    unseen: Unseen = "null",
    huber_delta: float = 1.0,
    tol: float | None = None,
    max_passes: int = 200,
    method: Method = "auto",
    step_size: float | None = None,
    steps: int | None = None,
    radius: float | None = None,
    lipschitz: float | None = None,
    batch_size: int | None = None,
    sampling: Sampling = "uniform",
    start: LinearModel | None = None,
    checkpoint: str | os.PathLike[str] | None = None,
    progress: bool | None = None,
    seed: int = 0,
    scratch: engine.Scratch = None,
) -> SgdFit:
    """Fit a linear model to within `tol` of its optimal objective, in a few passes and with nothing to tune.

    It minimises ``mean(loss) + l2/2 * |w|^2 + l1 * |w|_1`` in the data's own units, whatever the scale of the
    features and the order of the rows. A fit that ends short of `tol` warns, and says why in `status`.

    >>> rows = [(float(x), 0.1 * x + 0.3) for x in range(100)]
    >>> fit = rds.sgd(spark.createDataFrame(rows, "x double, y double"), ["x"], "y")
    >>> fit.coefficients.round(6).tolist(), round(fit.intercept, 6), fit.converged
    ([0.1], 0.3, True)

    Args:
        df: The rows.
        features: Columns or SQL expressions, and their products as "a:b". Strings and booleans are
            categories.
        label: What to predict. Classes may be numbers, booleans or strings.
        loss: Logistic and hinge loss take two classes, and multinomial loss any number.
        intercept: Whether to fit an intercept, which is neither penalised nor constrained.
        l2: The ridge penalty.
        l1: The lasso penalty, which makes coefficients exactly zero.
        standardize: Penalize the coefficients of standardized features, not those in the data's units.
        weight: A column of row weights.
        frequency: A column that says how many times each row counts.
        cov: The standard errors of a logistic or Poisson fit. They take two to four more passes, so by
            default only a table small enough to be solved in memory gets them.
        cluster: One or two columns within whose groups the noise may be correlated.
        cluster_df: With two of them, whether each term is corrected by the least count of clusters, as in
            fixest, or by its own, as in statsmodels.
        constraint: Ball, Box, NonNegative, Simplex, L1Ball, or a function that returns the nearest point
            of a convex set.
        missing: What to do with a null, NaN or infinity.
        unseen: Whether a new level makes the prediction null, or only has no effect.
        huber_delta: The residual at which Huber loss turns from quadratic to linear.
        tol: The gap to the optimal objective at which to stop, as a fraction of the objective. By default
            1e-6, or 1e-4 for hinge and absolute loss on more than 2,100 coefficients.
        max_passes: The most passes over the rows. Those before the first round are always made.
        method: "auto" is the fast one. The others are the classical methods, without preconditioning:
            full-batch gradient descent, and SGD with a constant step, with the step R / (G sqrt(T)) and
            averaging, or with AdaGrad-Norm.
        step_size: The step of a classical method. By default it follows from the rows.
        steps: How many steps a classical method takes at most: T.
        radius: A bound on the distance from the start to the best model: R.
        lipschitz: A bound on the root mean square of a stochastic gradient's norm: G.
        batch_size: The rows in each step of classical SGD.
        sampling: How classical SGD draws rows. All three ways are reweighted to be unbiased.
        start: An earlier model of the same columns to begin from.
        checkpoint: A file that holds the fit after each round. If it exists, the fit resumes from it.
        progress: Whether to draw a bar on stderr. By default only a fit of over ten seconds does.
        seed: Fixes the rows that are drawn.
        scratch: A folder for held rows, in place of the executors' own storage.
    """
    given = locals()
    options = SolverOptions(**{field.name: given[field.name] for field in dataclasses.fields(SolverOptions)})
    asked = {**vars(options), "constraint": options.constraint and repr(options.constraint)}
    asked |= {"label": str(label), "weight": None if weight is None else str(weight)}
    asked |= {"frequency": None if frequency is None else str(frequency), "standardize": bool(standardize)}
    groups, is_penalized = Grouping.of(cov, cluster, cluster_df), bool(options.l2 or options.l1)
    if groups.asks_for_errors:
        standard_errors.require_possible(options)
    if standardize and options.constraint:
        raise ParameterError("A constraint is in the data's units. Leave out standardize, or the constraint.")
    if start is not None and not isinstance(start, LinearModel):
        raise ParameterError(f"start must be a fitted model, not {type(start).__name__}.")
    saving = None if checkpoint is None else Checkpoint(checkpoint, asked)
    resumed = saving.saved if saving else None
    history = list(resumed.history) if resumed else []
    earlier_passes, began = (resumed.passes, -history[-1]["seconds"]) if resumed else (0, 0.0)
    began += time.monotonic()

    text_label = options.as_loss.classifies
    table = DesignMatrix(
        df,
        features,
        label,
        weight=weight,
        frequency=frequency,
        keys=groups.inputs(df),
        missing=missing,
        intercept=intercept,
        baselines=not is_penalized or options.constraint is not None,
        standardize=bool(standardize and is_penalized),
        unseen=unseen,
        text_label=text_label,
        title="sgd",
        progress=progress,
    )
    with precompiling(rehearse, loss), engine.holding_in(scratch), table:
        if groups.asks_for_errors:
            standard_errors.require_narrow(table)
        problem = build_problem(table, options)
        objective = problem.objective
        asked["tol"] = problem.tolerance
        if saving:
            saving.require_same_rows(problem, table.encoding.names)
        first = _point_of(resumed or start, objective, table)

        baselines = table.encoding.baseline_indicators

        def result(latest: Round) -> SgdFit:
            terms = [*table.encoding.names, *baselines] if latest.separated else []
            coefficients, constant = objective.to_model(latest.point)
            return SgdFit(
                encoding=table.encoding,
                rows=table.rows,
                dropped=table.dropped,
                passes=history[-1]["passes"],
                coefficients=coefficients,
                intercept=constant,
                loss=loss,
                classes=objective.preprocessor.classes,
                objective=latest.objective,
                gap=latest.gap,
                status=latest.status,
                separated=[terms[at] for at in latest.separated],
                rank=latest.rank,
                history=history,
                options=asked,
            )

        state = resumed.state if resumed else None
        for latest in rounds(table, problem, options, first, state, list(baselines.values())):
            is_last, passes = latest.status != "running", earlier_passes + table.passes
            has_new_pass = is_last or not history or passes > history[-1]["passes"]
            seconds = round(time.monotonic() - began, 3)
            entry = {"objective": latest.objective, "gap": latest.gap, "move": latest.move}
            history.append(entry | {"passes": passes, "seconds": seconds})
            table.report(f"objective {latest.objective:.6g}, gap {relative_gap(entry):.0e} of it")
            if is_last:
                table.progress.update(table.passes)
            if saving and has_new_pass:
                saving.write(result(latest).unscaled(), problem, latest.solver.state())
        fit = standard_errors.added_to(result(latest), table, problem, groups).unscaled()
    if not fit.converged:
        warn(ConvergenceWarning(_warning(fit)))
    return fit


def _warning(fit: SgdFit) -> str:
    if not fit.separated:
        return f"{fit!r} has not converged. {_ADVICE[fit.status]}"
    more = f" and {len(fit.separated) - 5:,} more" if len(fit.separated) > 5 else ""
    rest = "has converged." if fit.separable else f"has not converged. {_ADVICE[fit.status]}"
    names = ", ".join(map(repr, fit.separated[:5]))
    return (
        f"{fit!r} has no finite best coefficient for {names}{more}: an outcome never occurs in some rows. "
        f"Merge such levels with others, or pass l2= to make one best. The rest {rest}"
    )


def _point_of(model: LinearModel | None, objective: Objective, table: DesignMatrix) -> Floats | None:
    if model is None:
        return None
    old, new, coefficients = model.encoding, table.encoding, model.coefficients
    is_same = old.length == new.length and (new.length or old.columns == new.columns)
    if not is_same or coefficients.shape[:-1] != objective.model_shape[:-1]:
        raise IncompatibleError(
            f"start has coefficients of shape {coefficients.shape} for {model.feature_names[:5]}, and "
            f"this fit {objective.model_shape} for {new.names[:5]}. Leave start out."
        )
    if not new.length:  # Categories may have come and gone. A new one starts at zero.
        places = {name: at for at, name in enumerate(old.names)}
        padded = np.insert(coefficients, len(old.names), 0.0, axis=-1)
        coefficients = padded[..., [places.get(name, -1) for name in new.names]]
    return objective.from_model(coefficients * (1.0 if new.scale is None else new.scale), model.intercept)
