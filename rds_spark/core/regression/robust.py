"""The errors that the user asks for, of a solution by any method."""

import dataclasses

import numpy as np

from rds_spark.core.linalg import factoring
from rds_spark.core.linalg.factoring import Problem
from rds_spark.core.regression import direct, sandwich
from rds_spark.core.regression.sandwich import ErrorOptions
from rds_spark.core.regression.shuffling import ShuffledPasses
from rds_spark.core.regression.solution import Solution

FACTOR_TOLERANCE = 1e-8  # errors are as accurate as the factor, which refinement does not improve


def with_errors(found: Solution, problem: Problem, rows: ShuffledPasses, options: ErrorOptions) -> Solution:
    """Factor exactly unless `found` has, and add the variance of sketching to that of the exact fit."""
    if options.cov == "classical" and found.sketch_errors is not None:
        return found.with_covariance()
    if found.method == "direct" and found.factor and found.factor.error <= FACTOR_TOLERANCE:
        return sandwich.with_errors(found, rows, options)
    factor, centre = factoring.factor_exactly(dataclasses.replace(problem, first=None), FACTOR_TOLERANCE)
    exact = direct.from_factor(factor, centre, problem.ridge(centre))
    exact = sandwich.with_errors(exact, rows, options)
    assert exact.errors is not None
    assert exact.covariance is not None
    errors, covariance = exact.errors, exact.covariance
    if found.sketch_errors is not None and (whole := found.with_covariance().covariance) is not None:
        assert found.errors is not None
        with np.errstate(all="ignore"):
            shares = np.nan_to_num(np.append(found.sketch_errors[:-1] / found.errors[:-1], 0.0))
        errors, covariance = (
            np.hypot(errors, found.sketch_errors),
            covariance + whole * np.outer(shares, shares),
        )
    return dataclasses.replace(
        found, errors=errors, covariance=covariance, freedom=exact.freedom, clusters=exact.clusters
    )
