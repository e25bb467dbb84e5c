"""A fitted least-squares model."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from rds_spark.core.arrays import Floats
from rds_spark.core.envelope import Kind
from rds_spark.errors import LimitError
from rds_spark.models.inference import InferenceModel, error_fields

if TYPE_CHECKING:
    from rds_spark.core.regression.solution import Solution
    from rds_spark.features.columns import RowFunction

_COVARIANCE_WIDTH = 1024  # a wider fit keeps its covariance only when it is asked for errors


@dataclass(frozen=True, eq=False, kw_only=True, repr=False)
class LeastSquaresFit(InferenceModel):
    """What `lstsq` returns. Its standard errors include those of sketching."""

    kind = Kind.LEAST_SQUARES

    method: str
    """The route taken: "direct", "precondition", "sketch" or "sample"."""
    has_intercept: bool
    l2: float
    converged: bool
    rank: int | None
    """Counting the intercept. None for a fit too wide to factor, which has no errors either."""
    condition_number: float
    """Of the independent features, centred and scaled to one length."""
    residual_norm: float
    """The root of the weighted sum of squared residuals. "sketch" and "sample" estimate it."""
    r_squared: float
    degrees_of_freedom: float | None
    """Of the t statistics: the residuals', or with clusters one less than their least count."""
    noise_variance: float | None = None
    """The variance of a label of unit weight about its expected value."""
    cov: str | None = "classical"
    sketch_errors: Floats | None
    """The standard deviation of each coefficient about the exact fit's. None if this fit is exact."""
    intercept_sketch_error: float | None
    sketch_rows: int | None
    eps: float | None = None
    """With probability 1 - `delta`, the residual norm is within 1 + eps of the least. None if exact."""
    delta: float | None = None

    @classmethod
    def of(cls, found: "Solution", **fields: Any) -> "LeastSquaresFit":
        """Return the fit of a solution. `fields` holds `encoding`, `rows`, and any other to set."""
        found = found.with_covariance() if len(found.coefficients) <= _COVARIANCE_WIDTH else found
        added, total = found.sketch_errors, found.centre.total
        known = {
            "dropped": 0,
            "passes": 1,
            "l2": 0.0,
            "coefficients": found.coefficients,
            "intercept": float(found.intercept),
            "method": found.method,
            "has_intercept": bool(found.centre.centred),
            "converged": bool(found.converged),
            "rank": found.rank,
            "condition_number": found.condition,
            "residual_norm": float(found.squares**0.5),
            "r_squared": float(1 - found.squares / total) if total else 1.0,
            "degrees_of_freedom": found.freedom,
            "noise_variance": found.noise,
            "sketch_errors": None if added is None else added[:-1],
            "intercept_sketch_error": None if added is None else float(added[-1]),
            "sketch_rows": found.sketch_rows,
        }
        return cls(**known | error_fields(found) | fields)

    def __repr__(self) -> str:
        return (
            f"<LeastSquaresFit: {self.method}, {self.rows:,} rows, {len(self.coefficients):,} features, "
            f"R squared {self.r_squared:.4g}>"
        )

    @property
    def _freedom(self) -> float:
        return self.degrees_of_freedom or 0.0

    @property
    def _shows_intercept(self) -> bool:
        return self.has_intercept

    def _require_errors(self) -> None:
        if self.standard_errors is None:
            raise LimitError(
                f"A fit of {len(self.coefficients):,} features is too wide to factor, so it has no intervals."
            )

    def _interval_function(self, confidence: float, mean: bool) -> "RowFunction":
        return self._margin_bounds(confidence, 0.0 if mean else self.noise_variance or 0.0)

    def _estimates(self) -> dict[str, tuple[Any, Any]]:
        sketching = {"sketch error": (self.intercept_sketch_error, self.sketch_errors)}
        return super()._estimates() | ({} if self.sketch_errors is None else sketching)

    def _headlines(self) -> list[str]:
        terms = len(self.coefficients) + self.has_intercept
        rank = "" if self.rank is None else f"rank {self.rank:,} of {terms:,}, "
        about = "" if self.eps is None else "about "
        lines = [
            self._rows_line(f"Least squares ({self.method})"),
            f"R squared {about}{self.r_squared:.6g}, residual norm {about}{self.residual_norm:.6g}, "
            f"{rank}condition number {self.condition_number:.3g}",
        ]
        if self.standard_errors is not None:
            lines.append(self._errors_line())
        if self.eps is not None and self.delta is not None:
            lines.append(
                f"The residual norm is within {1 + self.eps:g} times the least, with probability "
                f"{1 - self.delta:g}, from a {self.method} of {self.sketch_rows:,} rows."
            )
        if self.l2:
            lines.append(f"The errors leave out the bias that l2={self.l2:g} causes.")
        if self.rank is not None and self.rank < terms:
            lines.append("A coefficient with no error is not determined by the rows.")
        if not self.converged:
            lines.append("NOT CONVERGED: the coefficients are not accurate to full precision.")
        return lines
