"""Least squares on a DataFrame."""

from typing import Literal, TypeAlias

from pyspark.sql import DataFrame

from rds_spark import engine
from rds_spark.core.linalg.factoring import MAX_WIDTH
from rds_spark.core.parameters import fraction, non_negative, random_seed, whole_number
from rds_spark.core.regression import direct, pcgls, sketch_and_solve
from rds_spark.core.regression.solution import Solution
from rds_spark.errors import ConvergenceWarning, ParameterError, warn
from rds_spark.features.columns import Features
from rds_spark.features.design_matrix import DesignMatrix
from rds_spark.features.options import EmbeddingKind, Missing, choice
from rds_spark.models.least_squares import LeastSquaresFit

Method: TypeAlias = Literal["auto", "direct", "precondition", "sketch", "sample"]

_APPROXIMATE = {"sketch": sketch_and_solve.by_sketch, "sample": sketch_and_solve.by_sample}


def lstsq(
    df: DataFrame,
    features: Features,
    label: engine.ColumnLike,
    *,
    method: Method = "auto",
    intercept: bool = True,
    l2: float = 0.0,
    weight: engine.ColumnLike | None = None,
    missing: Missing = "error",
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
        features: Columns, of which strings and booleans are categories; or one array or Vector column.
        label: The numeric column to predict.
        method: "direct" and "precondition" reach full precision, and "auto" takes the cheaper. "sketch"
            (one pass) and "sample" (two) come within 1 + eps of the least residual norm.
        intercept: Whether to fit a constant term, which l2 leaves free.
        l2: The ridge penalty, in the data's own units.
        weight: A column of row weights, zero or more.
        missing: What to do about a null, NaN or infinity.
        eps: How far "sketch" and "sample" may exceed the least residual norm, as a fraction of it.
        delta: The probability that they exceed it by more.
        embedding: The random matrix behind a sketch.
        max_passes: Where to stop iterating, with a warning, short of full precision.
        seed: Fixes the random draws.
        scratch: A folder for held rows, in place of the executors' own storage.
    """
    choice("method", method, Method)
    choice("embedding", embedding, EmbeddingKind)
    l2, eps, delta = non_negative("l2", l2), fraction("eps", eps), fraction("delta", delta)
    max_passes, seed = whole_number("max_passes", max_passes, 5), random_seed(seed)
    intercept = bool(intercept)
    if label is None:
        raise ParameterError("label must be a column or its name, not None.")

    def solve() -> Solution:
        problem = table.problem(intercept, l2)
        if method in _APPROXIMATE:
            return _APPROXIMATE[method](problem, eps, delta, embedding, seed)
        if method == "direct":
            return direct.direct(problem, max_passes)
        route = direct.automatic if method == "auto" else pcgls.sketch_and_precondition
        return route(problem, embedding, seed, max_passes)

    table = DesignMatrix(
        df,
        features,
        label,
        weight=weight,
        missing=missing,
        intercept=intercept,
        repeat=method != "sketch",
        uncached_width=0 if method == "precondition" else MAX_WIDTH,
        exact=method in ("auto", "direct"),
        title="lstsq",
    )
    with engine.holding_in(scratch), table:
        found = table.restartable(solve)
    if not found.converged:
        stop = f"lstsq stopped short of full precision after {table.passes} passes"
        warn(ConvergenceWarning(f"{stop}. Raise l2 or max_passes."))

    guarantee = {"eps": eps, "delta": delta} if method in _APPROXIMATE else {}
    counts = {"rows": table.rows, "dropped": table.dropped, "passes": table.passes}
    return LeastSquaresFit.of(found, encoding=table.encoding, l2=l2, **counts, **guarantee)
