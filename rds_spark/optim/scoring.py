"""Predictions of a linear model under its loss, for local rows and as columns of a DataFrame."""

import uuid
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from rds_spark.core.matrix.blocks import Floats, Mask, Matrix
from rds_spark.core.matrix.decoding import to_arrow
from rds_spark.core.matrix.encoding import Encoding
from rds_spark.core.optim.losses import Loss, probabilities
from rds_spark.errors import ParameterError
from rds_spark.linalg.model import affine

if TYPE_CHECKING:
    from pyspark.sql import DataFrame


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
        shares = self._shares(self._margins(x))
        return shares if usable is None else np.where(usable, shares.T, np.nan).T

    def transform(self, df: "DataFrame", encoding: Encoding, output: str, probability: str) -> "DataFrame":
        from pyspark.sql import types as T

        from rds_spark import engine
        from rds_spark.linalg import features

        if self.classes is None:
            return features.with_values(df, encoding, self.predict, output)
        label_types = {bool: T.BooleanType(), int: T.LongType(), float: T.DoubleType(), str: T.StringType()}
        schema = T.StructType().add("prediction", label_types[type(self.classes[0])])
        names = [output]
        if self.loss.has_probabilities:
            schema.add("probability", features.DOUBLE if self.coefficients.ndim == 1 else features.DOUBLES)
            names.append(probability)
            if output.lower() == probability.lower():
                raise ParameterError(f"output and probability are both {output!r}. Give them two names.")
        for name in names:
            engine.require_new(df, name)
        features.require_encodable(df, encoding)
        shared = engine.share(df.sparkSession, (encoding, self))

        def compute(batch: pa.RecordBatch) -> pa.Array:
            encoding, scorer = shared.get()
            return scorer._struct(*encoding.encode(batch.columns))

        both = f"scores_{uuid.uuid4().hex}"
        scored = engine.with_column(df, features.inputs_of(encoding, df), lambda _: compute, both, schema)
        fields = (scored[both][field].alias(name) for field, name in zip(schema.names, names, strict=True))
        return scored.select("*", *fields).drop(both)

    def _margins(self, x: Matrix) -> Floats:
        return affine(np.atleast_2d(self.coefficients), self.intercept, x)

    def _shares(self, margins: Floats) -> Floats:
        shares = probabilities(margins)
        return shares[:, 1] if self.coefficients.ndim == 1 else shares

    def _struct(self, x: Matrix, usable: Mask | None) -> pa.Array:
        margins = self._margins(x)
        indices = pa.array(self.loss.predict(margins), mask=None if usable is None else ~usable)
        columns = {"prediction": pa.array(self.classes).take(indices)}
        if self.loss.has_probabilities:
            columns["probability"] = to_arrow(self._shares(margins), usable)
        return pa.StructArray.from_arrays(list(columns.values()), list(columns))
