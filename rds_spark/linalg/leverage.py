"""Leverage scores of a DataFrame's rows."""

import math
from typing import Literal, TypeAlias

from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from rds_spark import engine
from rds_spark.core.linalg.leverage import exact_leverage, sketched_leverage
from rds_spark.core.parameters import fraction, non_negative, random_seed
from rds_spark.features import formula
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
    standardize: bool = False,
    weight: engine.ColumnLike | None = None,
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
        features: Columns, SQL expressions or products, as in lstsq. Strings and booleans are categories.
        method: "sketch" gets all scores within 1 +- eps. "auto" is "exact".
        intercept: Whether the matrix has a column of ones.
        l2: The penalty of ridge leverage, as in lstsq.
        standardize: Whether that penalty applies to features of unit standard deviation.
        weight: A column of row weights, as in lstsq. A row of weight zero scores 0.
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
    named, weight = None, None if weight is None else formula.resolved(df, weight)
    if engine.is_column(weight) and not isinstance(weight, str):  # Both passes must see the same weights.
        named = _unused(df, "weight", output)
        df, weight = df.withColumn(named, weight), named  # type: ignore[arg-type]
    with engine.holding_in(scratch):
        df = engine.stabilize(df).df
    with DesignMatrix(
        df,
        features,
        weight=weight,
        missing=missing,
        intercept=intercept,
        baselines=not l2,
        standardize=bool(standardize),
        repeat=False,
        exact=exact,
        title="leverage",
    ) as table:
        problem = table.problem(bool(intercept), l2)
        score = exact_leverage(problem) if exact else sketched_leverage(problem, eps, delta, embedding, seed)
    shared = table.share(score if weight is None else score.per_weight)
    scored = with_score(df, table.encoding, lambda _: lambda x: (shared.get()(x), None), output)
    if weight is None:
        return scored
    factor = engine.column(scored, weight).cast("double")
    product = factor * engine.column(scored, output)
    leverage = F.when(factor == 0, 0.0).when(product < math.inf, F.least(product, F.lit(1.0)))
    weighted = scored.withColumn(output, leverage)
    return weighted.drop(named) if named else weighted


def _unused(df: DataFrame, name: str, output: str) -> str:
    taken = {it.lower() for it in [*df.columns, output]}
    while name in taken:
        name += "_"
    return name
