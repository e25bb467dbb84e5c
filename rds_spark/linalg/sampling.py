"""Weighted samples of rows that stand in for the whole matrix."""

import functools
from collections.abc import Callable
from typing import Literal, TypeAlias

import numpy as np
from pyspark.sql import DataFrame

from rds_spark import engine
from rds_spark.core.arrays import Floats, Mask
from rds_spark.core.blocks import Block, Matrix, squared_row_norms
from rds_spark.core.linalg.importance_sampling import probabilities, sampling_rate
from rds_spark.core.linalg.leverage import Leverage, exact_leverage
from rds_spark.core.parameters import non_negative, random_seed, whole_number
from rds_spark.core.randomness import BernoulliSampler
from rds_spark.features.columns import Features
from rds_spark.features.design_matrix import DesignMatrix
from rds_spark.features.options import Missing, choice
from rds_spark.features.scored import Scorer, with_score

Method: TypeAlias = Literal["leverage", "norm", "uniform"]


def sample_rows(
    df: DataFrame,
    features: Features,
    size: int,
    *,
    method: Method = "leverage",
    intercept: bool = True,
    l2: float = 0.0,
    standardize: bool = False,
    missing: Missing = "error",
    seed: int = 0,
    output: str = "sample_weight",
    scratch: engine.Scratch = None,
) -> DataFrame:
    """Return about `size` rows, each kept independently with a probability p, and their weights 1 / p.

    Weighted sums over the sample are unbiased. By "leverage", with ``size >= 3 r ln(2 r / delta) / eps^2``
    for rank r, the weighted ``|Ax|^2`` is within 1 +- eps of the table's for every x at once, with
    probability 1 - delta.

    >>> df = spark.range(1000).selectExpr("id", "IF(id = 7, 1, 0) AS rare")
    >>> rds.sample_rows(df, ["id", "rare"], 50).where("rare = 1").collect()
    [Row(id=7, rare=1, sample_weight=1.0)]

    Args:
        features: Columns, SQL expressions or products, as in lstsq. Strings and booleans are categories.
        size: The expected number of rows. A table that has no more is returned whole.
        method: What p is proportional to, up to 1: the leverage, the squared row norm, or nothing.
        intercept: Whether the matrix has a column of ones.
        l2: The penalty of ridge leverage, as in lstsq.
        standardize: Divide each feature by its standard deviation, before that penalty or the norm.
        missing: What to do about a null, NaN or infinity.
        seed: Fixes the draws.
        output: The name of the column of weights.
        scratch: A folder for held rows, in place of the executors' own storage.
    """
    choice("method", method, Method)
    choice("missing", missing, Missing)
    size, l2, seed = whole_number("size", size), non_negative("l2", l2), random_seed(seed)
    engine.require_new(df, output)
    with engine.holding_in(scratch):
        df, exact = engine.stabilize(df).df, method == "leverage"
    with DesignMatrix(
        df,
        features,
        missing=missing,
        intercept=intercept,
        baselines=not l2,
        standardize=bool(standardize),
        repeat=False,
        exact=exact,
        title="sample",
    ) as table:
        score: Callable[[Block], Floats] = _evenly
        if method == "leverage":
            score = functools.partial(_by_leverage, exact_leverage(table.problem(bool(intercept), l2)))
        elif method == "norm":
            score = functools.partial(_by_norm, bool(intercept))
        rate = sampling_rate(table, score, size)
    shared = table.share(score)

    def draw(partition: int) -> Scorer:
        sampler = BernoulliSampler(seed, partition)

        def weigh(x: Matrix) -> tuple[Floats, Mask]:
            p = probabilities(shared.get()(Block(x)), rate)
            kept = sampler.keep(p)
            return 1 / np.where(kept, p, 1.0), kept

        return weigh

    with engine.holding_in(scratch):
        return with_score(df, table.encoding, draw, output, sampled=True)


def _by_leverage(leverage: Leverage, block: Block) -> Floats:
    return leverage(block.x)


def _by_norm(intercept: bool, block: Block) -> Floats:
    return squared_row_norms(block.x) + intercept


def _evenly(block: Block) -> Floats:
    return np.ones(len(block))
