"""A fitted least-squares model."""

import dataclasses
import uuid
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from rds_spark.core.arrays import Floats, Longs
from rds_spark.core.envelope import Kind
from rds_spark.errors import LimitError, ParameterError
from rds_spark.models.inference import InferenceModel, error_fields

if TYPE_CHECKING:
    from pyspark.sql import DataFrame

    from rds_spark.core.regression.solution import Solution
    from rds_spark.features.columns import RowFunction
    from rds_spark.models.effects import Effects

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
    cross_validation: dict[str, list[float]] | None = None
    """For each "l2" that was tried, its held-out "mse" and the "standard_error" of that."""
    absorbed: list[str] = dataclasses.field(default_factory=list)
    absorbed_counts: list[int] = dataclasses.field(default_factory=list)
    """How many levels each of `absorbed` has, without the singletons."""
    singletons: int = 0
    """How many rows were left out for being alone in an absorbed level."""
    within_r_squared: float | None = None
    """The share of the label's variance about the absorbed effects that the features explain."""
    absorbed_types: list[list[str]] = dataclasses.field(default_factory=list)
    level_ids: Longs | None = None
    level_effects: Floats | None = None

    @classmethod
    def of(cls, found: "Solution", **fields: Any) -> "LeastSquaresFit":
        """Return the fit of a solution. `fields` holds `encoding`, `rows`, and any other to set."""
        found = found.with_covariance() if len(found.coefficients) <= _COVARIANCE_WIDTH else found
        added, total = found.sketch_errors, found.centre.total
        known: dict[str, Any] = {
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
        return cls(**known | error_fields(found) | fields).unscaled()

    def predict(self, data: Any) -> Floats:
        """Score a pandas DataFrame, an Arrow table or a dict of columns. NaN stands for null."""
        return super().predict(data) + (self.effects(data).sum(axis=1) if self.absorbed else 0.0)

    def transform(self, df: "DataFrame", *, output: str = "prediction") -> "DataFrame":
        """Return `df` with the prediction, which is null for a missing value or by `unseen`."""
        if not self.absorbed:
            return super().transform(df, output=output)
        from rds_spark import engine

        engine.require_new(df, output)
        margin, effect = (f"{name}_{uuid.uuid4().hex}" for name in ("margin", "effect"))
        both = self._effects().transform(super().transform(df, output=margin), effect)
        return both.select("*", (both[margin] + both[effect]).alias(output)).drop(margin, effect)

    def effects(self, data: Any) -> Floats:
        """Return the absorbed effects of local rows, with a column for each of `absorbed`."""
        return self._effects().predict(data)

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

    def _effects(self) -> "Effects":
        from rds_spark.models.effects import Effects

        if not self.absorbed:
            raise ParameterError("This fit has absorbed no column. Fit it with absorb=.")
        if self.level_ids is None or self.level_effects is None:
            raise LimitError(
                "This fit has too many absorbed levels to keep their effects, so it cannot predict. "
                "For a model that can, absorb at most 10,000,000 levels."
            )
        unseen = 0.0 if self.encoding.unseen == "zero" else np.nan
        return Effects(self.absorbed, self.absorbed_types, self.level_ids, self.level_effects, unseen)

    def _require_errors(self) -> None:
        if self.standard_errors is None:
            raise LimitError(
                f"A fit of {len(self.coefficients):,} features is too wide to factor, so it has no intervals."
            )

    def _interval_function(self, confidence: float, mean: bool) -> "RowFunction":
        if self.absorbed:
            raise ParameterError(
                "Absorbed effects have no standard errors, so predictions have no intervals. "
                "For those, fit the columns as categories among the features."
            )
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
        if self.absorbed:
            pairs = zip(self.absorbed, self.absorbed_counts, strict=True)
            lines.append(
                f"Absorbed {', '.join(f'{name!r} ({count:,} levels)' for name, count in pairs)}, leaving out "
                f"{self.singletons:,} singleton{'s' * (self.singletons != 1)}. "
                f"Within R squared {self.within_r_squared:.6g}"
            )
        if self.standard_errors is not None:
            lines.append(self._errors_line())
        if report := self.cross_validation:
            lines.append("Held-out mean squared error, and its standard error:")
            for l2, mse, error in zip(report["l2"], report["mse"], report["standard_error"], strict=True):
                lines.append(f"  l2={l2:<12.6g}{mse:14.6g}{error:14.3g}{'  best' * (l2 == self.l2)}")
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
