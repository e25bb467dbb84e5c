"""Predictions of a linear model under its loss, for local rows and as columns of a DataFrame."""

import uuid
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from rds_spark.core.arrays import Floats, Mask
from rds_spark.core.blocks import Matrix, affine
from rds_spark.core.features.encoding import Encoding
from rds_spark.core.optim.losses import Loss, probabilities
from rds_spark.errors import ParameterError

if TYPE_CHECKING:
    from pyspark.sql import Column, DataFrame


@dataclass(frozen=True, eq=False)
class Scorer:
    loss: Loss
    classes: list[Any] | None
    coefficients: Floats
    intercept: Any

    def predict(self, x: Matrix, usable: Mask | None = None) -> NDArray[Any]:
        """Return values or classes. An unusable row gets NaN, or None among classes."""
        predictions = self.loss.predict(self._margins(x))
        if self.classes is None:
            return predictions if usable is None else np.where(usable, predictions, np.nan)
        labels = np.array(self.classes)[predictions]
        return labels if usable is None else np.where(usable, labels.astype(object), np.array(None))

    def probability(self, x: Matrix, usable: Mask | None = None) -> Floats:
        if not self.loss.has_probabilities:
            raise ParameterError(f'The {self.loss.name} loss gives no probabilities. Use loss="logistic".')
        shares = probabilities(self._margins(x))
        shares = shares[:, 1] if self.coefficients.ndim == 1 else shares
        return shares if usable is None else np.where(usable, shares.T, np.nan).T

    def transform(self, df: "DataFrame", encoding: Encoding, output: str, probability: str) -> "DataFrame":
        from rds_spark import engine
        from rds_spark.features.affine import with_affine

        names = [output, probability] if self.loss.has_probabilities else [output]
        if len({name.lower() for name in names}) < len(names):
            raise ParameterError(f"output and probability are both {output!r}. Give them two names.")
        for name in names:
            engine.require_new(df, name)
        margins = f"margins_{uuid.uuid4().hex}"
        scored = with_affine(df, encoding, self.coefficients, self.intercept, margins)
        columns = zip(self._columns(scored[margins]), names, strict=False)
        return scored.select("*", *(column.alias(name) for column, name in columns)).drop(margins)

    def _margins(self, x: Matrix) -> Floats:
        return affine(np.atleast_2d(self.coefficients), self.intercept, x)

    def _columns(self, margins: "Column") -> list["Column"]:
        """Return the prediction and, for a classifier, the probability."""
        from pyspark.sql import functions as F

        if self.classes is None:
            return [F.exp(margins) if self.loss.traits.link == "log" else margins]
        labels = [F.lit(it).cast("long") if type(it) is int else F.lit(it) for it in self.classes]
        if self.coefficients.ndim == 1:
            return [F.when(margins > 0, labels[1]).when(margins <= 0, labels[0]), 1 / (1 + F.exp(-margins))]
        top = F.array_max(margins)
        odds = F.zip_with(
            margins, F.array_repeat(top, len(labels)), lambda margin, most: F.exp(margin - most)
        )
        total = F.aggregate(odds, F.lit(0.0), lambda so_far, it: so_far + it)
        place = F.call_function("array_position", margins, top).cast("int")
        shares = F.zip_with(odds, F.array_repeat(total, len(labels)), lambda it, whole: it / whole)
        # Spark takes a null place in a constant array for the last.
        return [F.when(margins.isNotNull(), F.element_at(F.array(*labels), place)), shares]
