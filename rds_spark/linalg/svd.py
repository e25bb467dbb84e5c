"""Truncated SVD and PCA of a DataFrame."""

import math
from typing import Literal, TypeAlias

from pyspark.sql import DataFrame

from rds_spark import engine
from rds_spark.core.linalg.svd import TruncatedSvd, exact_svd, krylov_svd
from rds_spark.core.parameters import fraction, random_seed, whole_number
from rds_spark.errors import ConvergenceWarning, warn
from rds_spark.features.columns import Features
from rds_spark.features.design_matrix import DesignMatrix
from rds_spark.features.options import EmbeddingKind, Missing, choice
from rds_spark.models.decomposition import Decomposition

Method: TypeAlias = Literal["auto", "exact", "krylov"]

_EXACT_WIDTH = 2048


def svd(
    df: DataFrame,
    features: Features,
    k: int,
    *,
    method: Method = "auto",
    missing: Missing = "error",
    tolerance: float = 1e-4,
    max_passes: int = 100,
    embedding: EmbeddingKind = "gaussian",
    seed: int = 0,
    scratch: engine.Scratch = None,
) -> Decomposition:
    """Return the `k` largest singular values of the rows, and their right singular vectors.

    >>> df = spark.createDataFrame([(3, 0), (0, -4)], ["a", "b"])
    >>> found = rds.svd(df, ["a", "b"], 1)
    >>> found.singular_values.round(9).tolist(), round(found.reconstruction_error, 9)
    ([4.0], 3.0)

    Args:
        features: Columns, of which strings and booleans are categories; or one array or Vector column.
        k: How many components.
        method: "auto" is "exact" up to 2,048 features, and beyond that randomized block "krylov".
        missing: What to do about a null, NaN or infinity.
        tolerance: The residual at which "krylov" stops.
        max_passes: Where it stops otherwise, with a warning.
        embedding: The random matrix that it starts from.
        seed: Fixes that matrix.
        scratch: A folder for held rows, in place of the executors' own storage.
    """
    with engine.holding_in(scratch):
        return _decompose(df, features, k, False, method, missing, tolerance, max_passes, embedding, seed)


def pca(
    df: DataFrame,
    features: Features,
    k: int,
    *,
    method: Method = "auto",
    missing: Missing = "error",
    tolerance: float = 1e-4,
    max_passes: int = 100,
    embedding: EmbeddingKind = "gaussian",
    seed: int = 0,
    scratch: engine.Scratch = None,
) -> Decomposition:
    """Return the `k` directions of greatest variance: the `svd` of the centred rows, with its options.

    Sparse rows stay sparse, and the scores that `transform` adds are centred.

    >>> df = spark.range(3).selectExpr("1e9 + id AS x")
    >>> found = rds.pca(df, ["x"], 1)
    >>> found.explained_variance.round(9).tolist(), [row.scores for row in found.transform(df).collect()]
    ([1.0], [[-1.0], [0.0], [1.0]])
    """
    with engine.holding_in(scratch):
        return _decompose(df, features, k, True, method, missing, tolerance, max_passes, embedding, seed)


def _decompose(
    df: DataFrame,
    features: Features,
    k: int,
    centred: bool,
    method: str,
    missing: str,
    tolerance: float,
    max_passes: int,
    embedding: str,
    seed: int,
) -> Decomposition:
    choice("method", method, Method)
    choice("embedding", embedding, EmbeddingKind)
    k, tolerance = whole_number("k", k), fraction("tolerance", tolerance)
    max_passes, seed = whole_number("max_passes", max_passes, 3), random_seed(seed)
    title = "pca" if centred else "svd"
    widest = {"auto": _EXACT_WIDTH, "exact": math.inf, "krylov": 0}[method]

    def decompose() -> TruncatedSvd:
        problem = table.problem(centred)
        whole_number("k", k, 1, table.width)
        if table.width <= widest:
            return exact_svd(problem, k)
        return krylov_svd(problem, k, embedding, seed, tolerance, max_passes)

    exact = method != "krylov"
    with DesignMatrix(
        df, features, missing=missing, baselines=False, uncached_width=widest, exact=exact, title=title
    ) as table:
        found = table.restartable(decompose)
    method = "exact" if table.width <= widest else "krylov"
    converged = method == "exact" or found.residual <= tolerance
    if not converged:
        stop = f"{title} stopped at a residual of {found.residual:.1e} after {table.passes} passes"
        warn(ConvergenceWarning(f"{stop}. Raise max_passes or tolerance."))
    return Decomposition(
        encoding=table.encoding,
        rows=table.rows,
        dropped=table.dropped,
        passes=table.passes,
        components=found.components,
        singular_values=found.values,
        mean=found.mean,
        total_squares=found.total,
        method=method,
        residual=found.residual,
        converged=converged,
    )
