"""The step of `sgd` that adds standard errors to a finished fit."""

import dataclasses
from typing import Any

import numpy as np

from rds_spark.core.linalg.factoring import require_square_fits
from rds_spark.core.optim import irls
from rds_spark.core.optim.local_passes import LocalPasses
from rds_spark.core.optim.options import SolverOptions
from rds_spark.core.optim.problem import OptimizationProblem
from rds_spark.errors import ParameterError
from rds_spark.features.design_matrix import DesignMatrix
from rds_spark.features.groups import Grouping
from rds_spark.models.inference import error_fields
from rds_spark.models.sgd import SgdFit, obstacle_to_errors

_UNASKED_WIDTH = 256


def require_possible(options: SolverOptions) -> None:
    if obstacle := obstacle_to_errors(options.loss, options.l1, options.constraint):
        raise ParameterError(f"{obstacle} Leave out cov and cluster.")


def require_narrow(table: DesignMatrix) -> None:
    require_square_fits(table.width, "Leave out cov and cluster")


def added_to(fit: SgdFit, table: DesignMatrix, problem: OptimizationProblem, groups: Grouping) -> SgdFit:
    """Return the fit with the errors that were asked for, or with classical ones where they take no pass."""
    sample, objective = problem.sample, problem.objective
    is_local = sample is not None and len(sample) == objective.rows and not groups.columns
    is_local = is_local and not table.reader.frequency  # The sample has weights, but no frequencies.
    is_free = is_local and table.width <= _UNASKED_WIDTH and not objective.l2
    is_finished = fit.converged or (fit.separable and fit.separated)
    obstacle = obstacle_to_errors(fit.loss, objective.l1, objective.constraint)
    if obstacle or not is_finished or not (groups.asks_for_errors or is_free):
        return fit

    rows: Any = LocalPasses(sample) if sample is not None and is_local else table
    before, polish = table.passes, fit.converged and groups.asks_for_errors
    table.report("standard errors")
    found, value = irls.with_errors(
        rows, objective, fit.coefficients, fit.intercept, groups.errors, polish=polish
    )
    fields = error_fields(found) | groups.fields
    fields["passes"] = fit.passes + table.passes - before
    fields["standard_errors"][np.isin(fit.feature_names, fit.separated)] = np.nan
    if polish:
        gap = max(fit.gap - (fit.objective - value), 0.0)
        fields |= {
            "coefficients": found.coefficients,
            "intercept": found.intercept,
            "objective": value,
            "gap": gap,
        }
    return dataclasses.replace(fit, **fields)
