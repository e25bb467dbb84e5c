"""Truncated SVD and PCA of a DataFrame."""

import math
from typing import Any, Literal, TypeAlias

from pyspark.sql import DataFrame

from rds_spark import engine
from rds_spark.core.linalg.svd import EXACT_WIDTH, TruncatedSvd, exact_svd, krylov_svd
from rds_spark.core.parameters import fraction, random_seed, whole_number
from rds_spark.errors import ConvergenceWarning, warn
from rds_spark.features.columns import Features
from rds_spark.features.design_matrix import DesignMatrix
from rds_spark.features.options import EmbeddingKind, Missing, Unseen, choice
from rds_spark.models.decomposition import Decomposition

Method: TypeAlias = Literal["auto", "exact", "krylov"]


def svd(
    df: DataFrame,
    features: Features,
    k: int,
    *,
    method: Method = "auto",
    standardize: bool = False,
    missing: Missing = "error",
    unseen: Unseen = "null",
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
        features: Columns, SQL expressions or products, as in lstsq. Strings and booleans are categories.
        k: How many components.
        method: "auto" is "exact" up to 2,048 features, and beyond that randomized block "krylov".
        standardize: Divide each feature by its standard deviation first. It takes one more pass.
        missing: What to do about a null, NaN or infinity.
        unseen: How the model scores a new level of a category: as "null", or with its indicators "zero".
        tolerance: The residual at which "krylov" stops.
        max_passes: Where it stops otherwise, with a warning.
        embedding: The random matrix that it starts from.
        seed: Fixes that matrix.
        scratch: A folder for held rows, in place of the executors' own storage.
    """
    reading = {"standardize": bool(standardize), "missing": missing, "unseen": unseen}
    with engine.holding_in(scratch):
        return _decompose(df, features, k, False, method, reading, tolerance, max_passes, embedding, seed)


def pca(
    df: DataFrame,
    features: Features,
    k: int,
    *,
    method: Method = "auto",
    standardize: bool = False,
    missing: Missing = "error",
    unseen: Unseen = "null",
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
    reading = {"standardize": bool(standardize), "missing": missing, "unseen": unseen}
    with engine.holding_in(scratch):
        return _decompose(df, features, k, True, method, reading, tolerance, max_passes, embedding, seed)


def _decompose(
    df: DataFrame,
    features: Features,
    k: int,
    centred: bool,
    method: str,
    reading: dict[str, Any],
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
    widest = {"auto": EXACT_WIDTH, "exact": math.inf, "krylov": 0}[method]

    def decompose() -> TruncatedSvd:
        problem = table.problem(centred)
        whole_number("k", k, 1, table.width)
        if table.width <= widest:
            return exact_svd(problem, k)
        return krylov_svd(problem, k, embedding, seed, tolerance, max_passes)

    exact = method != "krylov"
    with DesignMatrix(
        df, features, baselines=False, uncached_width=widest, exact=exact, title=title, **reading
    ) as table:
        found = table.restartable(decompose)
    facts = {name: getattr(table, name) for name in ("encoding", "rows", "dropped", "passes")}
    return as_model(found, tolerance=tolerance, title=title, **facts)


def as_model(
    found: TruncatedSvd, *, tolerance: float, title: str, passes: int, **facts: Any
) -> Decomposition:
    """Return the model of `found` and the `facts` of its rows. Warn if it has not converged."""
    converged = found.method == "exact" or found.residual <= tolerance
    if not converged:
        stop = f"{title} stopped at a residual of {found.residual:.1e} after {passes} passes"
        warn(ConvergenceWarning(f"{stop}. Raise max_passes or tolerance."))
    return Decomposition(
        **facts,
        passes=passes,
        components=found.components,
        singular_values=found.values,
        mean=found.mean,
        total_squares=found.total,
        method=found.method,
        residual=found.residual,
        converged=converged,
    )
