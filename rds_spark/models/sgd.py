"""What `sgd` returns."""

import dataclasses
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from numpy.typing import NDArray

from rds_spark.core.arrays import Floats
from rds_spark.core.envelope import Kind
from rds_spark.core.optim.losses import Loss
from rds_spark.models.base import LinearModel
from rds_spark.models.plot import plot_convergence
from rds_spark.models.scoring import Scorer

if TYPE_CHECKING:
    from pyspark.sql import DataFrame


@dataclass(frozen=True, eq=False, kw_only=True, repr=False)
class SgdFit(LinearModel):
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
        """Return `df` with the prediction, which is null for an unseen category or a missing feature.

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
