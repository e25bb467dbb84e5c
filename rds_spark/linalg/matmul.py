"""Products of matrices that are columns of one DataFrame."""

import math
from dataclasses import dataclass
from typing import Literal

from pyspark.sql import DataFrame

from rds_spark import engine
from rds_spark.core.arrays import Floats
from rds_spark.core.linalg.matmul import multiply
from rds_spark.core.parameters import fraction, one_of, random_seed, whole_number
from rds_spark.features.columns import Features
from rds_spark.features.design_matrix import DesignMatrix


@dataclass(frozen=True, eq=False)
class MatrixProduct:
    """What `matmul` returns: the product, and how far it may be from the exact one."""

    value: Floats
    """A row for each left feature, and a column for each right one."""
    error_bound: float
    """With probability 1 - delta, the error's Frobenius norm is at most this. Zero if exact."""
    expected_error: float
    """The root mean square of that norm. It is at most |A| |B| / sqrt(samples), in Frobenius norms."""
    samples: int
    """How many rows went into `value`."""
    dropped: int
    passes: int


def matmul(
    df: DataFrame,
    left: Features,
    right: Features,
    *,
    samples: int | None = None,
    missing: Literal["error", "drop"] = "error",
    delta: float = 0.001,
    seed: int = 0,
    scratch: engine.Scratch = None,
) -> MatrixProduct:
    """Return A'B, where A is the `left` features of all rows and B the `right` ones.

    >>> df = spark.range(4).selectExpr("array(1, id) AS a", "id AS b")
    >>> rds.matmul(df, "a", ["b"]).value.tolist()
    [[6.0], [14.0]]

    Args:
        left: Numbers, arrays and Vectors, stated as in lstsq.
        right: Likewise.
        samples: Estimate the product, without bias, from about this many rows. Each is drawn in proportion
            to the product of its two norms. None gives the exact product.
        missing: What to do about a null, NaN or infinity.
        delta: The probability that the error exceeds its bound.
        seed: Fixes the draws.
        scratch: A folder for held rows, in place of the executors' own storage.
    """
    samples = None if samples is None else whole_number("samples", samples)
    one_of("missing", missing, ("error", "drop"))
    delta, seed = fraction("delta", delta), random_seed(seed)
    repeat = samples is not None
    table = DesignMatrix(
        df,
        left,
        partner=right,
        missing=missing,
        categories=False,
        repeat=repeat,
        uncached_width=math.inf,
        title="matmul",
    )
    with engine.holding_in(scratch), table:
        assert table.reader.partner is not None
        shape = table.width, table.reader.partner.width
        found = table.restartable(lambda: multiply(table, shape, samples, seed))
    error = math.sqrt(found.variance)
    return MatrixProduct(
        found.value, found.error_bound(delta), error, found.rows, table.dropped, table.passes
    )
