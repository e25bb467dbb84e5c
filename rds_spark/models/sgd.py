"""What `sgd` returns."""

import dataclasses
import functools
import math
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from rds_spark.core.arrays import Floats
from rds_spark.core.blocks import Matrix
from rds_spark.core.envelope import Kind
from rds_spark.core.optim.losses import Loss
from rds_spark.errors import ParameterError
from rds_spark.models.inference import InferenceModel
from rds_spark.models.plot import plot_convergence
from rds_spark.models.scoring import Scorer

if TYPE_CHECKING:
    from pyspark.sql import DataFrame

    from rds_spark.features.columns import RowFunction


@dataclass(frozen=True, eq=False, kw_only=True, repr=False)
class SgdFit(InferenceModel):
    """A linear model, and how close to the optimum it is. Every number of the model is finite."""

    kind = Kind.SGD

    loss: str
    classes: list[Any] | None
    """A classifier's labels, sorted. Of two, the second is the positive one."""
    objective: float
    """The mean loss plus the penalties, measured on all rows at these coefficients."""
    gap: float
    """An estimate of `objective` less the least that it can be."""
    status: str
    """Why the fit ended: "converged", "separable", "max_passes", "steps" or "stalled". A checkpoint of an
    unfinished fit says "running"."""
    separated: list[str] = dataclasses.field(default_factory=list)
    """The levels and features that have no finite best coefficient, such as a level whose labels are all 0.
    Empty if the classes separate as a whole."""
    rank: int | None
    """The numerical rank of the features with the intercept's column; None for a wide model."""
    history: list[dict[str, Any]]
    """For each round: the `passes` and `seconds` so far, the `objective`, the `gap`, and the `move`."""
    options: dict[str, Any]
    """What the fit was asked for, with the constraint as text."""
    state: dict[str, Any] = dataclasses.field(default_factory=dict)
    """What a checkpoint holds beside the model."""

    @property
    def converged(self) -> bool:
        """Whether a best model exists, and `gap` is within `tol` of `objective`."""
        return self.status == "converged"

    @property
    def separable(self) -> bool:
        """Whether the fit is finished, but no finite model is best: see `separated`."""
        return self.status == "separable"

    def transform(
        self, df: "DataFrame", *, output: str = "prediction", probability: str = "probability"
    ) -> "DataFrame":
        """Return `df` with the prediction, which is null for a missing feature or by `unseen`.

        A classifier predicts one of `classes`. Logistic loss adds the probability of the second class, and
        multinomial loss an array with that of each class.
        """
        return self._scorer.transform(df, self.encoding, output, probability)

    def predict(self, data: Any) -> NDArray[Any]:
        """Score a pandas DataFrame, an Arrow table or a dict of columns. NaN or None stands for null."""
        return self._scorer.predict(*self._encode(data))

    def predict_probability(self, data: Any) -> Floats:
        """Return, for local data, what `transform` puts in the probability column."""
        return self._scorer.probability(*self._encode(data))

    def plot(self, axes: Any = None) -> Any:
        """Draw the convergence on Matplotlib axes, by default new ones, and return the figure."""
        title = f"{self.loss} loss: {self.status}, objective {self.objective:.6g}"
        return plot_convergence(self.history, self.options["tol"], title, axes)

    def __repr__(self) -> str:
        return (
            f"SgdFit({self.loss}, {self.rows:,} rows x {self.encoding.width:,} features, "
            f"{self.status} after {self.passes} pass{'es' * (self.passes != 1)}, "
            f"objective {self.objective:.6g}, gap {self.gap:.1e})"
        )

    @property
    def _scorer(self) -> Scorer:
        return Scorer(Loss(self.loss), self.classes, self.coefficients, self.intercept)

    @property
    def _freedom(self) -> float:
        return math.inf

    @property
    def _shows_intercept(self) -> bool:
        return bool(self.options["intercept"])

    @property
    def _why_no_errors(self) -> str:
        if obstacle := obstacle_to_errors(self.loss, self.options["l1"], self.options["constraint"]):
            return obstacle
        if not (self.converged or (self.separable and self.separated)):
            return f"Standard errors need a best model, and this fit's status is {self.status!r}."
        return 'There are no standard errors. For them, pass cov="classical", cov="hc1" or cluster=.'

    def _require_errors(self) -> None:
        if self.standard_errors is None:
            raise ParameterError(f"This fit has no intervals. {self._why_no_errors}")

    def _interval_function(self, confidence: float, mean: bool) -> "RowFunction":
        return functools.partial(_through_link, self._margin_bounds(confidence), self.loss == "logistic")

    def _estimates(self) -> dict[str, tuple[Any, Any]]:
        if self.coefficients.ndim == 1:
            return super()._estimates()
        rows = zip(self.classes or (), self.intercept, self.coefficients, strict=True)
        return {f" {label!r}": (intercept, coefficients) for label, intercept, coefficients in rows}

    def _headlines(self) -> list[str]:
        lines = [
            self._rows_line(f"{self.loss.title()} loss"),
            f"Status {self.status}, objective {self.objective:.6g}, gap {self.gap:.1e}",
        ]
        if self.classes and self.coefficients.ndim == 1:
            lines.append(f"A positive coefficient favours {self.classes[1]!r} over {self.classes[0]!r}.")
        lines.append(self._why_no_errors if self.standard_errors is None else self._errors_line())
        if self.standard_errors is not None and self.options["l2"]:
            lines.append(f"The errors leave out the bias that l2={self.options['l2']:g} causes.")
        if self.separated:
            lines.append(f"No finite coefficient is best for {', '.join(map(repr, self.separated[:5]))}.")
        return lines


def obstacle_to_errors(loss: str, l1: float, constraint: object) -> str | None:
    """Say why a fit with these options can have no standard errors."""
    if loss not in ("logistic", "poisson"):
        return (
            f"Standard errors need logistic or Poisson loss, not {loss!r}. Those of squared loss are lstsq's."
        )
    return "Standard errors need a fit without l1 or a constraint." if l1 or constraint else None


def _through_link(margins: "RowFunction", is_logistic: bool, x: Matrix) -> Floats:
    with np.errstate(over="ignore"):
        return 1 / (1 + np.exp(-margins(x))) if is_logistic else np.exp(margins(x))
