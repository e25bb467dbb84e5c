"""What follows from a linear model's covariance: intervals, p-values and the printed table."""

import dataclasses
import functools
import math
import uuid
from abc import abstractmethod
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np

from rds_spark.core.arrays import Floats
from rds_spark.core.blocks import Block, Matrix, dense
from rds_spark.core.parameters import fraction, whole_number
from rds_spark.errors import ParameterError
from rds_spark.models.base import LinearModel

if TYPE_CHECKING:
    from pyspark.sql import DataFrame

    from rds_spark.core.regression.solution import Solution
    from rds_spark.features.columns import RowFunction

M = TypeVar("M", bound="InferenceModel")

_TILE_ENTRIES = 1 << 18


@dataclass(frozen=True, eq=False, kw_only=True, repr=False)
class InferenceModel(LinearModel):
    """A linear model that may have standard errors."""

    standard_errors: Floats | None = None
    """Of each coefficient. NaN where the rows do not determine the coefficient."""
    intercept_standard_error: float | None = None
    cov: str | None = None
    """The kind of errors: "classical", "hc0" to "hc3", or "cluster"."""
    cluster: list[str] = dataclasses.field(default_factory=list)
    cluster_counts: list[int] = dataclasses.field(default_factory=list)
    """How many clusters each column of `cluster` has."""
    observations: int | None = None
    """The rows behind the errors, each counted by its frequency."""
    feature_means: Floats | None = None
    centred_covariance: Floats | None = None
    """Of the coefficients, and last of the margin at `feature_means`. Unlike the intercept's, its terms do
    not cancel in a prediction's variance."""

    @property
    def full_covariance(self) -> Floats | None:
        """The covariance of the coefficients and, last, the intercept."""
        if self.centred_covariance is None or self.feature_means is None or self.standard_errors is None:
            return None
        full, to_intercept = self.centred_covariance.copy(), np.append(-self.feature_means, 1.0)
        full[-1] = to_intercept @ full
        full[:, -1] = full @ to_intercept
        undetermined = np.isnan(np.append(self.standard_errors, self.intercept_standard_error or 0.0))
        full[undetermined] = full[:, undetermined] = np.nan
        return full

    @property
    def covariance(self) -> Floats | None:
        """The covariance of the coefficients."""
        full = self.full_covariance
        return None if full is None else full[:-1, :-1]

    @property
    def p_values(self) -> Floats | None:
        """Two-sided, for the hypothesis that a coefficient is zero."""
        errors = self.standard_errors
        return None if errors is None else self._p_values(self.coefficients, errors)

    @property
    def intercept_p_value(self) -> float | None:
        error = self.intercept_standard_error
        return None if error is None else float(self._p_values(self.intercept, error))

    def intervals(self, confidence: float = 0.95) -> Floats:
        """Return a row of (lower, upper) for each coefficient."""
        margin = self._quantile(confidence) * np.asarray(self.standard_errors)
        return np.column_stack([self.coefficients - margin, self.coefficients + margin])

    def intercept_interval(self, confidence: float = 0.95) -> tuple[float, float]:
        margin = self._quantile(confidence) * (self.intercept_standard_error or 0.0)
        return self.intercept - margin, self.intercept + margin

    def prediction_intervals(self, data: Any, confidence: float = 0.95, *, mean: bool = False) -> Floats:
        """Return a row of (lower, upper) for each row of local data. NaN stands for null.

        Least squares bounds a new label, or with `mean` its expected value. A logistic fit bounds the
        probability, and a Poisson fit the expected count.
        """
        function, (x, usable) = self._interval_function(confidence, mean), self._encode(data)
        return function(x) if usable is None else np.where(usable[:, None], function(x), np.nan)

    def with_intervals(
        self, df: "DataFrame", confidence: float = 0.95, *, mean: bool = False, output: str = "prediction"
    ) -> "DataFrame":
        """Return `df` with the ends of `prediction_intervals`, as `output` + "_lower" and + "_upper"."""
        from rds_spark import engine
        from rds_spark.features.columns import DOUBLES, with_values

        function, both = self._interval_function(confidence, mean), f"interval_{uuid.uuid4().hex}"
        names = [f"{output}_lower", f"{output}_upper"]
        for name in names:
            engine.require_new(df, name)
        scored = with_values(df, self.encoding, function, both, DOUBLES, length=2)
        return scored.select("*", *(scored[both][at].alias(it) for at, it in enumerate(names))).drop(both)

    def summary(self, *, confidence: float = 0.95, limit: int = 50) -> str:
        """Return a report to print, with a line for the intercept and for each of `limit` features."""
        width = self.encoding.width
        shown = min(whole_number("limit", limit, 0), width)
        lines = [*self._headlines(), "", *self._table(confidence, shown)]
        return "\n".join(lines + [f"... and {width - shown:,} more features"] * (shown < width))

    def unscaled(self: M) -> M:
        """Return the model in the data's units, if it was fitted on standardized features."""
        if (scale := self.encoding.scale) is None:
            return self
        both = np.append(scale, 1.0)
        factors = dict.fromkeys(("coefficients", "standard_errors", "sketch_errors"), 1 / scale)
        factors["feature_means"] = scale
        if self.centred_covariance is not None:
            factors["centred_covariance"] = 1 / np.outer(both, both)
        fields = {
            name: vars(self)[name] * it for name, it in factors.items() if vars(self).get(name) is not None
        }
        return dataclasses.replace(self, encoding=self.encoding.unscaled(), **fields)

    @property
    @abstractmethod
    def _freedom(self) -> float:
        """The degrees of freedom of Student's t, which are infinite for the normal distribution."""

    @property
    @abstractmethod
    def _shows_intercept(self) -> bool: ...

    @abstractmethod
    def _headlines(self) -> list[str]: ...

    @abstractmethod
    def _require_errors(self) -> None:
        """Say why there are no standard errors, if there are none."""

    @abstractmethod
    def _interval_function(self, confidence: float, mean: bool) -> "RowFunction": ...

    def _margin_bounds(self, confidence: float, noise: float = 0.0) -> "RowFunction":
        """Return the function x -> margin -+ quantile * sqrt(variance of the margin + noise)."""
        quantile = self._quantile(confidence)
        if self.centred_covariance is None or self.feature_means is None:
            raise ParameterError('This fit has kept no covariance. Fit it again with cov="classical".')
        model = self.coefficients, self.intercept, self.feature_means, self.centred_covariance
        return functools.partial(_bounds, *model, noise, quantile)

    def _quantile(self, confidence: float) -> float:
        from scipy.special import ndtri, stdtrit

        level = (1 + fraction("confidence", confidence)) / 2
        self._require_errors()
        if math.isinf(self._freedom):
            return float(ndtri(level))
        return float(stdtrit(self._freedom, level)) if self._freedom > 0 else math.nan

    def _p_values(self, estimates: Any, errors: Any) -> Floats:
        from scipy.special import ndtr, stdtr

        with np.errstate(all="ignore"):
            tail = -np.abs(np.divide(estimates, errors))
            return 2 * (ndtr(tail) if math.isinf(self._freedom) else stdtr(self._freedom, tail))

    def _rows_line(self, title: str) -> str:
        notes = [f"{self.observations:,} observations"] if self.observations not in (None, self.rows) else []
        notes += [f"{self.dropped:,} dropped"] if self.dropped else []
        aside = f" ({', '.join(notes)})" if notes else ""
        return f"{title} on {self.rows:,} rows{aside}, in {self.passes} pass{'es' * (self.passes > 1)}"

    def _errors_line(self) -> str:
        kind = "classical" if self.cov == "classical" else f"robust ({str(self.cov).upper()})"
        if self.cluster:
            pairs = zip(self.cluster, self.cluster_counts, strict=True)
            kind = "clustered by " + " and ".join(f"{name!r} ({count:,} clusters)" for name, count in pairs)
        law = f"Student's t with {self._freedom:,.10g} degrees of freedom"
        law = "the normal distribution" if math.isinf(self._freedom) else law
        line = f"Standard errors: {kind}. Tests use {law}."
        if len(self.cluster) > 1 and np.isnan(np.asarray(self.standard_errors)).any():
            line += (
                "\nTwo-way clustering can give a negative variance, and so no error. It needs many clusters."
            )
        return line

    def _estimates(self) -> dict[str, tuple[Any, Any]]:
        """Return the table's first columns: by title, the intercept's cell and those of the features."""
        columns = {"coefficient": (self.intercept, self.coefficients)}
        if self.standard_errors is not None:
            columns["std error"] = (self.intercept_standard_error, self.standard_errors)
        return columns

    def _table(self, confidence: float, shown: int) -> list[str]:
        def cells(title: str, first: float | None, rest: Floats) -> list[str]:
            numbers = [first or 0.0] * self._shows_intercept + list(rest[:shown])
            digits = 3 if title == "p value" else 6
            return [title, *("" if math.isnan(number) else f"{number:.{digits}g}" for number in numbers)]

        columns = self._estimates()
        if self.standard_errors is not None:
            ends = zip(self.intercept_interval(confidence), self.intervals(confidence).T, strict=True)
            for side, end in zip(("lower", "upper"), ends, strict=True):
                columns[f"{side} {100 * confidence:g}%"] = end
            columns["p value"] = (self.intercept_p_value, self.p_values)
        names = ["", *["(intercept)"] * self._shows_intercept, *self.feature_names[:shown]]
        names = [name if name.isprintable() else repr(name) for name in names]
        rows = zip(names, *(cells(title, *column) for title, column in columns.items()), strict=True)
        width = max(map(len, names))
        return [(name.ljust(width) + "".join(it.rjust(14) for it in rest)).rstrip() for name, *rest in rows]


def error_fields(solution: "Solution") -> dict[str, Any]:
    """Return the fields of an `InferenceModel` that a solution gives."""
    errors, covariance = solution.errors, solution.covariance
    return {
        "standard_errors": None if errors is None else errors[:-1],
        "intercept_standard_error": None if errors is None else float(errors[-1]),
        "cluster_counts": list(solution.clusters),
        "observations": None if errors is None else int(solution.centre.rows),
        "feature_means": None if covariance is None else solution.centre.mean,
        "centred_covariance": covariance,
    }


def _bounds(
    coefficients: Floats,
    intercept: float,
    means: Floats,
    covariance: Floats,
    noise: float,
    quantile: float,
    x: Matrix,
) -> Floats:
    variances = [np.empty(0)]
    for piece in Block(x).pieces(_TILE_ENTRIES // len(covariance)):
        centred = np.column_stack([dense(piece.x) - means, np.ones(len(piece))])
        variances.append(np.einsum("ij,ij->i", centred @ covariance, centred))
    with np.errstate(invalid="ignore"):  # Two-way clustering can give a negative variance.
        reach = quantile * np.sqrt(np.concatenate(variances) + noise)
    return (x @ coefficients + intercept)[:, None] + np.outer(reach, [-1.0, 1.0])
