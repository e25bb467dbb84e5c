"""A fitted least-squares model, with its standard errors, intervals and printed summary."""

import math
from dataclasses import dataclass

import numpy as np

from rds_spark.core.arrays import Floats
from rds_spark.core.envelope import Kind
from rds_spark.core.parameters import fraction, whole_number
from rds_spark.errors import LimitError
from rds_spark.models.base import LinearModel


@dataclass(frozen=True, eq=False, kw_only=True, repr=False)
class LeastSquaresFit(LinearModel):
    """What `lstsq` returns. Errors assume independent noise whose variance is inverse to the weight."""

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
    standard_errors: Floats | None
    """Of each coefficient, sketching included. NaN where the rows do not determine the coefficient."""
    intercept_standard_error: float | None
    sketch_errors: Floats | None
    """The standard deviation of each coefficient about the exact fit's. None if this fit is exact."""
    intercept_sketch_error: float | None
    sketch_rows: int | None
    eps: float | None
    """With probability 1 - `delta`, the residual norm is within 1 + eps of the least. None if exact."""
    delta: float | None

    def intervals(self, confidence: float = 0.95) -> Floats:
        """Return a row of (lower, upper) for each coefficient, from Student's t."""
        margin = self._quantile(confidence) * np.asarray(self.standard_errors)
        return np.column_stack([self.coefficients - margin, self.coefficients + margin])

    def intercept_interval(self, confidence: float = 0.95) -> tuple[float, float]:
        margin = self._quantile(confidence) * (self.intercept_standard_error or 0.0)
        return self.intercept - margin, self.intercept + margin

    def summary(self, *, confidence: float = 0.95, limit: int = 50) -> str:
        """Return a report to print, with a line for the intercept and for each of `limit` features."""
        shown = min(whole_number("limit", limit, 0), len(self.coefficients))
        lines = [*self._headlines(), "", *self._table(confidence, shown)]
        if shown < len(self.coefficients):
            lines.append(f"... and {len(self.coefficients) - shown:,} more features")
        return "\n".join(lines)

    def __repr__(self) -> str:
        return (
            f"<LeastSquaresFit: {self.method}, {self.rows:,} rows, {len(self.coefficients):,} features, "
            f"R squared {self.r_squared:.4g}>"
        )

    def _quantile(self, confidence: float) -> float:
        from scipy.special import stdtrit

        level = (1 + fraction("confidence", confidence)) / 2
        if self.degrees_of_freedom is None:
            raise LimitError(
                f"A fit of {len(self.coefficients):,} features is too wide to factor, so it has no intervals."
            )
        return float(stdtrit(self.degrees_of_freedom, level)) if self.degrees_of_freedom > 0 else math.nan

    def _headlines(self) -> list[str]:
        dropped = f" ({self.dropped:,} dropped)" if self.dropped else ""
        terms = len(self.coefficients) + self.has_intercept
        rank = "" if self.rank is None else f"rank {self.rank:,} of {terms:,}, "
        about = "" if self.eps is None else "about "
        lines = [
            f"Least squares ({self.method}) on {self.rows:,} rows{dropped}, "
            f"in {self.passes} pass{'es' * (self.passes > 1)}",
            f"R squared {about}{self.r_squared:.6g}, residual norm {about}{self.residual_norm:.6g}, "
            f"{rank}condition number {self.condition_number:.3g}",
        ]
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

    def _table(self, confidence: float, shown: int) -> list[str]:
        def column(first: float | None, rest: Floats) -> list[str]:
            numbers = [first or 0.0] * self.has_intercept + list(rest[:shown])
            return ["" if math.isnan(number) else f"{number:.6g}" for number in numbers]

        columns = {"coefficient": column(self.intercept, self.coefficients)}
        if self.standard_errors is not None:
            columns["std error"] = column(self.intercept_standard_error, self.standard_errors)
            if self.sketch_errors is not None:
                columns["sketch error"] = column(self.intercept_sketch_error, self.sketch_errors)
            ends = zip(self.intercept_interval(confidence), self.intervals(confidence).T, strict=True)
            for side, end in zip(("lower", "upper"), ends, strict=True):
                columns[f"{side} {100 * confidence:g}%"] = column(*end)
        names = ["", *["(intercept)"] * self.has_intercept, *self.feature_names[:shown]]
        names = [name if name.isprintable() else repr(name) for name in names]
        rows = zip(names, *([title, *cells] for title, cells in columns.items()), strict=True)
        width = max(map(len, names))
        return [(name.ljust(width) + "".join(it.rjust(14) for it in cells)).rstrip() for name, *cells in rows]
