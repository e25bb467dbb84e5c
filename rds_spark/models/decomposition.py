"""A truncated SVD or a PCA."""

import functools
import math
from dataclasses import dataclass
from typing import TYPE_CHECKING

from rds_spark.core.arrays import Floats
from rds_spark.core.envelope import Kind
from rds_spark.core.linalg.centre import centred_product
from rds_spark.models.base import Model

if TYPE_CHECKING:
    from pyspark.sql import DataFrame

    from rds_spark.features.columns import RowFunction

_FAR = 1e4  # standard deviations


@dataclass(frozen=True, eq=False, kw_only=True, repr=False)
class Decomposition(Model):
    """What `svd` and `pca` return. `predict` gives the scores of local data."""

    kind = Kind.DECOMPOSITION

    components: Floats
    """k orthonormal rows, the right singular vectors. The largest entry of each is positive."""
    singular_values: Floats
    mean: Floats
    """What is subtracted from each row: zeros for `svd`."""
    total_squares: float
    """The sum of all squared singular values, not only the first k."""
    method: str
    """The route taken: "exact" or "krylov"."""
    residual: float
    """Each squared singular value that is not zero is within this fraction of a true one."""
    converged: bool

    @property
    def explained_variance(self) -> Floats:
        """The squared singular values over rows - 1: for `pca`, the variance of each score."""
        return self.singular_values**2 / max(self.rows - 1, 1)

    @property
    def explained_variance_ratio(self) -> Floats:
        return self.singular_values**2 / (self.total_squares or 1.0)

    @property
    def reconstruction_error(self) -> float:
        """The Frobenius norm of what the components leave of the rows, to 1e-7 of the rows' own norm."""
        return math.sqrt(max(self.total_squares - float(self.singular_values @ self.singular_values), 0.0))

    def transform(self, df: "DataFrame", *, output: str = "scores") -> "DataFrame":
        """Return `df` with each row's k scores: null for an unseen category or a missing feature."""
        from rds_spark.features.affine import with_affine
        from rds_spark.features.columns import DOUBLES, with_values

        # Vx - V mean can run in the JVM, but cancels if the mean is far from the origin.
        if self.mean @ self.mean <= _FAR**2 * self.explained_variance[-1]:
            return with_affine(df, self.encoding, self.components, -self.components @ self.mean, output)
        return with_values(df, self.encoding, self._function(), output, DOUBLES, length=len(self.components))

    def __repr__(self) -> str:
        count, width = self.components.shape
        return (
            f"<Decomposition: {self.method}, {count:,} components of {self.rows:,} x {width:,}, "
            f"{self.explained_variance_ratio.sum():.1%} explained>"
        )

    def _function(self) -> "RowFunction":
        return functools.partial(centred_product, self.mean, self.components.T.copy())
