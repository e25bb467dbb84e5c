"""Least squares on a DataFrame."""

from collections.abc import Sequence
from typing import Any, Literal, TypeAlias

from pyspark.sql import DataFrame

from rds_spark import engine
from rds_spark.core.linalg.factoring import MAX_WIDTH, Problem, require_square_fits
from rds_spark.core.parameters import fraction, non_negative, random_seed, whole_number
from rds_spark.core.regression import direct, pcgls, robust, sketch_and_solve
from rds_spark.core.regression.sandwich import ClusterDf, Cov
from rds_spark.core.regression.solution import Solution
from rds_spark.errors import ConvergenceWarning, ParameterError, warn
from rds_spark.features.columns import Features
from rds_spark.features.design_matrix import DesignMatrix
from rds_spark.features.groups import Grouping
from rds_spark.features.options import EmbeddingKind, Missing, Unseen, choice
from rds_spark.models.least_squares import LeastSquaresFit
from rds_spark.regressions import absorbing, cross_validation

Method: TypeAlias = Literal["auto", "direct", "precondition", "sketch", "sample"]


def lstsq(
    df: DataFrame,
    features: Features,
    label: engine.ColumnLike,
    *,
    method: Method = "auto",
    intercept: bool = True,
    l2: float | Sequence[float] = 0.0,
    folds: int | None = None,
    standardize: bool = False,
    weight: engine.ColumnLike | None = None,
    frequency: engine.ColumnLike | None = None,
    absorb: str | Sequence[str] | None = None,
    cov: Cov | None = None,
    cluster: engine.KeyColumns | None = None,
    cluster_df: ClusterDf = "min",
    missing: Missing = "error",
    unseen: Unseen = "null",
    eps: float = 0.1,
    delta: float = 0.001,
    embedding: EmbeddingKind = "sparse",
    max_passes: int = 1000,
    seed: int = 0,
    scratch: engine.Scratch = None,
) -> LeastSquaresFit:
    """Fit a linear model, by default at least as accurately as a Householder QR would.

    It minimises ``mean((y - prediction)^2) / 2 + l2 / 2 * |w|^2``, with the mean weighted by `weight`.

    >>> df = spark.range(100).selectExpr("id AS x", "id % 2 = 1 AS odd", "3 + id / 2 + id % 2 AS y")
    >>> fit = rds.lstsq(df, ["x", "odd"], "y")
    >>> fit.feature_names, fit.coefficients.round(9).tolist(), round(fit.intercept, 9)
    (['x', 'odd=true'], [0.5, 1.0], 3.0)

    Args:
        features: Columns or SQL expressions, and their products as "a:b". Strings and booleans are
            categories.
        label: The numeric column to predict.
        method: "direct" and "precondition" reach full precision, and "auto" takes the cheaper. "sketch"
            (one pass) and "sample" (two) come within 1 + eps of the least residual norm.
        intercept: Whether to fit a constant term, which l2 leaves free.
        l2: The ridge penalty, or several, of which cross-validation takes the best.
        folds: The folds of the cross-validation. By default 5, if there are several penalties.
        standardize: Penalize the coefficients of standardized features, not those in the data's units.
        weight: A column of row weights, zero or more.
        frequency: A column that says how many times each row counts.
        absorb: One to three columns of fixed effects, which get no coefficients.
        cov: The standard errors: by default classical, or robust to noise of unequal variance.
        cluster: One or two columns within whose groups the noise may be correlated.
        cluster_df: With two of them, whether each term is corrected by the least count of clusters, as in
            fixest, or by its own, as in statsmodels.
        missing: What to do about a null, NaN or infinity.
        unseen: Whether a new level makes the prediction null, or only has no effect.
        eps: How far "sketch" and "sample" may exceed the least residual norm, as a fraction of it.
        delta: The probability that they exceed it by more.
        embedding: The random matrix behind a sketch.
        max_passes: Where to stop iterating, with a warning, short of full precision.
        seed: Fixes the random draws.
        scratch: A folder for held rows, in place of the executors' own storage.
    """
    choice("method", method, Method)
    choice("embedding", embedding, EmbeddingKind)
    eps, delta = fraction("eps", eps), fraction("delta", delta)
    max_passes, seed = whole_number("max_passes", max_passes, 5), random_seed(seed)
    search = cross_validation.plan(l2, folds, seed, standardize)
    penalty = max(search.penalties) if search else non_negative("l2", l2)
    groups = Grouping.of(cov, cluster, cluster_df, absorb)
    _require_compatible(label, method, bool(search), bool(groups.absorbed))
    intercept = bool(intercept or groups.absorbed)
    if method == "auto" and groups.asks_for_errors:
        method = "direct"  # They need the exact factor anyway.

    def solve(problem: Problem) -> Solution:
        if method == "sketch":
            return sketch_and_solve.by_sketch(problem, eps, delta, embedding, seed, max_passes)
        if method == "sample":
            return sketch_and_solve.by_sample(problem, eps, delta, embedding, seed)
        if method == "direct":
            return direct.direct(problem, max_passes)
        route = direct.automatic if method == "auto" else pcgls.sketch_and_precondition
        return route(problem, embedding, seed, max_passes)

    def fit() -> tuple[Solution, dict[str, Any]]:
        if groups.absorbed:
            return absorbing.fit(df, table, groups, penalty, max_passes)
        problem, report = (
            search.best(table, intercept) if search else (table.problem(intercept, penalty), None)
        )
        if groups.asks_for_errors:
            require_square_fits(table.width, "Leave out cov and cluster, or absorb the largest categories")
        found = solve(problem)
        if groups.asks_for_errors:
            found = robust.with_errors(found, problem, table, groups.errors)
        return found, {"l2": problem.l2, "cross_validation": report}

    table = DesignMatrix(
        df,
        features,
        label,
        weight=weight,
        frequency=frequency,
        keys=groups.inputs(df),
        absorbed=len(groups.absorbed),
        missing=missing,
        intercept=intercept,
        baselines=not penalty,
        standardize=bool(standardize and penalty and not search),
        unseen=unseen,
        uncached_width=0 if method == "precondition" or groups.columns else MAX_WIDTH,
        exact=method in ("auto", "direct") and not search and not groups.absorbed,
        title="lstsq",
    )
    with engine.holding_in(scratch), table:
        found, fields = table.restartable(fit)
    if not found.converged:
        stop = f"lstsq stopped short of full precision after {table.passes} passes"
        warn(ConvergenceWarning(f"{stop}. Raise {'' if groups.absorbed else 'l2 or '}max_passes."))

    guarantee = {"eps": eps, "delta": delta} if found.method in ("sketch", "sample") else {}
    counts = {"rows": table.rows, "dropped": table.dropped, "passes": table.passes}
    return LeastSquaresFit.of(found, encoding=table.encoding, **counts | guarantee | groups.fields | fields)


def _require_compatible(label: object, method: str, searches: bool, absorbs: bool) -> None:
    if label is None:
        raise ParameterError("label must be a column or its name, not None.")
    if searches and absorbs:
        raise ParameterError(
            "A held-out row may be in an absorbed level of its own. Pass one l2, and no folds."
        )
    if (searches or absorbs) and method not in ("auto", "direct"):
        option = "absorb" if absorbs else "Cross-validation"
        raise ParameterError(f'{option} needs the exact method, not {method!r}. Pass method="auto".')
