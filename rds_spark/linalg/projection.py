"""Random maps of each row: Johnson-Lindenstrauss projections and Fourier features."""

from typing import Literal, TypeAlias

from pyspark.sql import DataFrame

from rds_spark.core.blocks import dense
from rds_spark.core.linalg.projections import MAX_DIM, FourierFeatures, Projection, projection_dim
from rds_spark.core.parameters import fraction, non_negative, random_seed, whole_number
from rds_spark.errors import LimitError
from rds_spark.features.columns import DOUBLES, Features, RowFunction, describe, with_values
from rds_spark.features.options import choice

__all__ = ["project", "projection_dim", "random_features"]

Method: TypeAlias = Literal["auto", "gaussian", "sparse", "srht"]
Missing: TypeAlias = Literal["error", "drop"]


def project(
    df: DataFrame,
    features: Features,
    *,
    dim: int | None = None,
    eps: float = 0.1,
    delta: float = 0.001,
    method: Method = "auto",
    missing: Missing = "error",
    seed: int = 0,
    output: str = "projection",
) -> DataFrame:
    """Return `df` with a shorter array for each row that keeps the distances between rows.

    The map depends only on the seed, the method, `dim` and the width, so tables that share these are
    comparable. `projection_dim` gives a `dim` for the rows of several tables together.

    >>> df = spark.range(100).selectExpr("array_repeat(id, 5000) AS x")
    >>> len(rds.project(df, "x", eps=0.5).first().projection)
    387

    Args:
        features: Numbers, arrays and Vectors, stated as in lstsq.
        dim: The length of the result. None derives it from eps and the row count; if that is no less than
            the width, the rows are returned as they are.
        eps: How far a squared distance may move, as a fraction of itself.
        delta: The probability that any pair's moves further.
        method: The random matrix. "auto" is "gaussian" while that is small, and then "sparse".
        missing: What to do about a null, NaN or infinity. A dropped row gets null.
        seed: Fixes the map.
        output: The name of the new column.
    """
    choice("method", method, Method)
    strict = choice("missing", missing, Missing) == "error"
    eps, delta, seed = fraction("eps", eps), fraction("delta", delta), random_seed(seed)
    size = None if dim is None else whole_number("dim", dim, 1, MAX_DIM)
    encoding = describe(df, features, categories=False, allow_empty=True)
    if size is None:
        size = min(projection_dim(df.count(), eps=eps, delta=delta), encoding.width)
    if size > MAX_DIM:
        raise LimitError(f"eps={eps:g} needs {size:,} dimensions, over the limit of {MAX_DIM:,}. Raise eps.")
    is_needless = dim is None and size == encoding.width
    function: RowFunction = dense if is_needless else Projection.draw(method, encoding.width, size, seed)
    return with_values(df, encoding, function, output, DOUBLES, strict=strict, length=size)


def random_features(
    df: DataFrame,
    features: Features,
    dim: int = 1000,
    *,
    gamma: float | None = None,
    missing: Missing = "error",
    seed: int = 0,
    output: str = "random_features",
) -> DataFrame:
    """Return `df` with arrays whose dot products approximate the kernel ``exp(-gamma * |a - b|^2)``.

    Each is unbiased, and off by about 1 / sqrt(dim) at most. `lstsq` on them is kernel regression. To score
    another table, give it the same `dim`, `gamma` and `seed`.

    >>> df = spark.range(200).selectExpr("id / 20 AS x", "sin(id / 20) AS y")
    >>> lifted = rds.random_features(df, ["x"], 30, gamma=0.5)
    >>> rds.lstsq(lifted, "random_features", "y", l2=1e-9).r_squared > 0.999
    True

    Args:
        features: Numbers, arrays and Vectors, stated as in lstsq. Put them on one scale first.
        dim: The length of the result.
        gamma: How fast the kernel falls with distance. None is 1 / width, which suits standardized columns.
        missing: What to do about a null, NaN or infinity. A dropped row gets null.
        seed: Fixes the map.
        output: The name of the new column.
    """
    strict = choice("missing", missing, Missing) == "error"
    dim, seed = whole_number("dim", dim, 1, MAX_DIM), random_seed(seed)
    gamma = None if gamma is None else non_negative("gamma", gamma)
    encoding = describe(df, features, categories=False, allow_empty=True)
    function = FourierFeatures.draw(encoding.width, dim, 1 / encoding.width if gamma is None else gamma, seed)
    return with_values(df, encoding, function, output, DOUBLES, strict=strict, length=dim)
