"""Leverage scores of a DataFrame's rows."""

from typing import Literal, TypeAlias

from pyspark.sql import DataFrame

from rds_spark import engine
from rds_spark.core.linalg.leverage import exact_leverage, sketched_leverage
from rds_spark.core.parameters import fraction, non_negative, random_seed
from rds_spark.features.columns import Features
from rds_spark.features.design_matrix import DesignMatrix
from rds_spark.features.options import EmbeddingKind, Missing, choice
from rds_spark.features.scored import with_score

Method: TypeAlias = Literal["auto", "exact", "sketch"]


def leverage_scores(
    df: DataFrame,
    features: Features,
    *,
    method: Method = "auto",
    intercept: bool = True,
    l2: float = 0.0,
    missing: Missing = "error",
    eps: float = 0.25,
    delta: float = 0.001,
    embedding: EmbeddingKind = "sparse",
    seed: int = 0,
    output: str = "leverage",
    scratch: engine.Scratch = None,
) -> DataFrame:
    """Return `df` with each row's leverage: its diagonal entry of the hat matrix of `lstsq`.

    Scores lie in [0, 1] and sum to the rank.

    >>> df = spark.createDataFrame([(0,), (0,), (0,), (0,), (9,)], ["x"])
    >>> [round(row.leverage, 6) for row in rds.leverage_scores(df, ["x"]).collect()]
    [0.25, 0.25, 0.25, 0.25, 1.0]

    Args:
        features: Columns, of which strings and booleans are categories; or one array or Vector column.
        method: "sketch" gets all scores within 1 +- eps. "auto" is "exact".
        intercept: Whether the matrix has a column of ones.
        l2: The penalty of ridge leverage, as in lstsq.
        missing: What to do about a null, NaN or infinity. A dropped row scores null.
        eps: The relative error that "sketch" may make.
        delta: The probability that any row's error is larger.
        embedding: The random matrix behind the sketch.
        seed: Fixes the sketch.
        output: The name of the new column.
        scratch: A folder for held rows, in place of the executors' own storage.
    """
    choice("method", method, Method)
    choice("embedding", embedding, EmbeddingKind)
    choice("missing", missing, Missing)
    l2, eps, delta = non_negative("l2", l2), fraction("eps", eps), fraction("delta", delta)
    seed, exact = random_seed(seed), method != "sketch"
    engine.require_new(df, output)
    with engine.holding_in(scratch):
        df = engine.stabilize(df).df
    with DesignMatrix(
        df, features, missing=missing, intercept=intercept, repeat=False, exact=exact, title="leverage"
    ) as table:
        problem = table.problem(bool(intercept), l2)
        score = exact_leverage(problem) if exact else sketched_leverage(problem, eps, delta, embedding, seed)
    shared = table.share(score)
    return with_score(df, table.encoding, lambda _: lambda x: (shared.get()(x), None), output)
