"""`lstsq`, `sgd` and `pca` as pyspark.ml estimators, for Pipeline and CrossValidator (docs/ml.md).

>>> from rds_spark.ml import LeastSquares
>>> df = spark.range(5).selectExpr("id AS x", "2 * id + 1 AS label")
>>> model = LeastSquares(featuresCols=["x"]).fit(df)
>>> [round(row.prediction) for row in model.transform(df).collect()]
[1, 3, 5, 7, 9]
"""

import base64
import inspect
import json
import math
import os
import uuid
from collections.abc import Callable
from typing import Any, ClassVar, TypeVar

import numpy as np
from pyspark.ml import Estimator, Model
from pyspark.ml.functions import array_to_vector
from pyspark.ml.param import Param, Params, TypeConverters
from pyspark.ml.param import shared as has
from pyspark.ml.util import (
    DefaultParamsReader,
    DefaultParamsWriter,
    MLReadable,
    MLReader,
    MLWritable,
    MLWriter,
)
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F
from pyspark.sql.types import StringType

from rds_spark import engine
from rds_spark.core.optim import constraints
from rds_spark.core.optim.losses import NAMES, Loss
from rds_spark.core.parameters import one_of
from rds_spark.errors import DataError, FormatError, ParameterError
from rds_spark.features.affine import with_affine
from rds_spark.linalg.svd import pca
from rds_spark.models.loading import from_bytes
from rds_spark.optim.fit import sgd
from rds_spark.regressions.least_squares import lstsq

__all__ = [
    "PCA",
    "LeastSquares",
    "LeastSquaresModel",
    "PCAModel",
    "SgdClassifier",
    "SgdClassifierModel",
    "SgdRegressor",
    "SgdRegressorModel",
]

S = TypeVar("S", bound="_Stage")

_MAX_LABEL = 65_535  # a Vector has an entry for every label up to the largest
_CONSTRAINTS = {name: getattr(constraints, name) for name in ("Ball", "L1Ball", "Simplex", "Box")}


def _param(name: str, doc: str, convert: Callable[[Any], Any] | None = None) -> Param:
    return Param(Params._dummy(), name, doc, convert)


def _to_json(value: Any) -> Any:
    """Return an option's value in a form that JSON holds, since Spark saves params and grids so."""
    for kind, constraint in _CONSTRAINTS.items():
        if isinstance(value, constraint):
            return {kind: {name: _to_json(part) for name, part in vars(value).items()}}
    if callable(value) or isinstance(value, constraints.Constraint):
        raise ParameterError(f"A stage cannot save {value!r}. Use a built-in constraint, or call rds.sgd.")
    if engine.is_column(value) and not isinstance(value, str):
        raise ParameterError(f"A stage cannot save {value!r}. Add it with withColumn, and give its name.")
    if isinstance(value, list | tuple | range):
        return [_to_json(item) for item in value]
    if isinstance(value, np.generic | np.ndarray):
        return value.tolist()
    return os.fspath(value) if isinstance(value, os.PathLike) else value


def _from_json(value: Any) -> Any:
    if not isinstance(value, dict):
        return value
    ((kind, arguments),) = value.items()
    return _CONSTRAINTS[one_of("constraint", kind, _CONSTRAINTS)](**arguments)


class _Stage(Params, MLReadable, MLWritable):
    """Params are set by keyword, and saved as Spark saves those of any stage."""

    def __init__(self, **params: Any) -> None:
        super().__init__()
        self.setParams(**params)

    def setParams(self: S, **params: Any) -> S:
        for name in params:
            one_of("A param", name, [param.name for param in self.params])
        return self._set(**params)

    def __getattr__(self, name: str) -> Any:
        """Give each param MLlib's accessors, such as `setLabelCol` and `getL2`."""
        verb, param = name[:3], name[3:4].lower() + name[4:]
        if verb not in ("get", "set") or not isinstance(getattr(type(self), param, None), Param):
            raise AttributeError(f"{type(self).__name__} has no attribute {name!r}")
        return (lambda: self._value(param)) if verb == "get" else lambda value: self._set(**{param: value})

    def write(self) -> MLWriter:
        return _Writer(self)

    @classmethod
    def read(cls) -> MLReader:
        return _Reader(cls)

    def _value(self, name: str) -> Any:
        return self.getOrDefault(name) if self.hasParam(name) and self.isDefined(name) else None


class _Model(_Stage, Model):
    handleInvalid = _param(
        "handleInvalid",
        '"keep" gives null to a row that cannot be scored. "skip" drops it, as evaluators need.',
        lambda value: one_of("handleInvalid", value, ("keep", "skip")),
    )

    result: Any = None
    """What the function returned: a `LeastSquaresFit`, an `SgdFit` or a `Decomposition`."""

    def _handle_invalid(self, df: DataFrame, output: str) -> DataFrame:
        is_scored = engine.column(df, output).isNotNull()
        return df.where(is_scored) if self._value("handleInvalid") == "skip" else df


class _Estimator(_Stage, has.HasFeaturesCol, Estimator):
    """Has a param for each keyword option of its function, under the same name."""

    featuresCols = _param(
        "featuresCols",
        "Columns, SQL expressions or products such as a:b, in place of featuresCol.",
        TypeConverters.toListString,
    )
    handleInvalid = _Model.handleInvalid

    _defaults: ClassVar[dict[str, Any]]
    _model: ClassVar[type[_Model]]
    _function: ClassVar[Any]

    def __init_subclass__(cls, *, function: Any = None, model: Any = None, **defaults: Any) -> None:
        super().__init_subclass__()
        defaults["unseen"] = "zero"  # An evaluator fails on a null.
        if function is not None:
            cls._function, cls._model, cls._defaults = function, model, {}
            for name, option in inspect.signature(function).parameters.items():
                if option.kind == option.KEYWORD_ONLY and name not in ("weight", "start", "checkpoint"):
                    setattr(cls, name, _param(name, f"As in rds.{function.__name__}.", _to_json))
                    cls._defaults[name] = defaults.get(name, option.default)

    def __init__(self, **params: Any) -> None:
        super().__init__(**params)
        self._setDefault(handleInvalid="keep", **self._defaults)

    def _fit(self, dataset: DataFrame) -> Any:
        options = {name: _from_json(self._value(name)) for name in self._defaults}
        if self.hasParam("labelCol"):
            options |= {"label": self._value("labelCol"), "weight": self._value("weightCol") or None}
        model = self._model()._resetUid(self.uid)  # As in MLlib: a grid's params then apply to it too.
        model.result = self._run(dataset, self._value("featuresCols") or self.getFeaturesCol(), options)
        return self._copyValues(model)

    def _run(self, df: DataFrame, features: Any, options: dict[str, Any]) -> Any:
        return type(self)._function(df, features, **options)


class _Predictor(_Estimator, has.HasLabelCol, has.HasWeightCol, has.HasPredictionCol):
    pass


class _RegressionModel(_Model, has.HasPredictionCol):
    def _transform(self, dataset: DataFrame) -> DataFrame:
        output = self.getPredictionCol()
        return self._handle_invalid(self.result.transform(dataset, output=output), output)


class LeastSquaresModel(_RegressionModel):
    """Adds the prediction, a double."""


class LeastSquares(_Predictor, function=lstsq, model=LeastSquaresModel):
    """`rds.lstsq` as an estimator."""


class SgdRegressorModel(_RegressionModel):
    """Adds the prediction, a double."""


class SgdRegressor(_Predictor, function=sgd, model=SgdRegressorModel):
    """`rds.sgd` with squared, absolute, Huber or Poisson loss, as an estimator."""

    def _run(self, df: DataFrame, features: Any, options: dict[str, Any]) -> Any:
        one_of("A regressor's loss", options["loss"], [it for it in NAMES if not Loss(it).classifies])
        return sgd(df, features, **options)


class SgdClassifierModel(_Model, has.HasPredictionCol, has.HasRawPredictionCol, has.HasProbabilityCol):
    """Adds the raw prediction, the probability and the prediction, in MLlib's types.

    The first two are Vectors with an entry for each label from 0 to the largest. Hinge loss gives no
    probability, and a column whose name is "" is left out.
    """

    def _transform(self, dataset: DataFrame) -> DataFrame:
        fit, margins = self.result, f"margins_{uuid.uuid4().hex}"
        labels, is_binary = [int(label) for label in fit.classes], fit.coefficients.ndim == 1
        weights = np.zeros((labels[-1] + 1, fit.encoding.width))
        offsets = np.full(len(weights), -np.finfo(float).max)  # for a label that the fit never saw
        weights[labels] = [-fit.coefficients, fit.coefficients] if is_binary else fit.coefficients
        offsets[labels] = [-fit.intercept, fit.intercept] if is_binary else fit.intercept
        scored = self._handle_invalid(with_affine(dataset, fit.encoding, weights, offsets, margins), margins)

        raw = F.col(margins)
        shares = _softmax(raw, 0.5 if is_binary else 1.0) if Loss(fit.loss).has_probabilities else None
        for name, column in [
            (self.getRawPredictionCol(), _as_vector(raw, raw)),
            (self.getProbabilityCol(), None if shares is None else _as_vector(shares, raw)),
            (self.getPredictionCol(), F.expr(f"array_position({margins}, array_max({margins})) - 1D")),
        ]:
            if name and column is not None:
                engine.require_new(scored, name)
                scored = scored.withColumn(name, column)
        return scored.drop(margins)


class SgdClassifier(
    _Predictor,
    has.HasRawPredictionCol,
    has.HasProbabilityCol,
    function=sgd,
    model=SgdClassifierModel,
    loss="logistic",
):
    """`rds.sgd` with logistic, hinge or multinomial loss, as an estimator. Labels are 0, 1, 2 and so on."""

    def _run(self, df: DataFrame, features: Any, options: dict[str, Any]) -> Any:
        one_of("A classifier's loss", options["loss"], [it for it in NAMES if Loss(it).classifies])
        label, way_out = options["label"], "Number the classes with StringIndexer, or call rds.sgd."
        if isinstance(engine.column_types(df, [label])[0], StringType):
            raise ParameterError(f"The label {label!r} holds strings. {way_out}")
        fit = sgd(df, features, **options)
        for value in fit.classes or ():
            if not 0 <= value <= _MAX_LABEL or value % 1:
                raise DataError(f"The label {value} is no whole number from 0 to {_MAX_LABEL:,}. {way_out}")
        return fit


class _HasScoresCol(has.HasOutputCol):
    def __init__(self) -> None:
        super().__init__()
        self._setDefault(outputCol="scores")


class PCAModel(_Model, _HasScoresCol):
    """Adds the centred scores, a Vector."""

    def _transform(self, dataset: DataFrame) -> DataFrame:
        output = self.getOutputCol()
        scored = self._handle_invalid(self.result.transform(dataset, output=output), output)
        scores = engine.column(scored, output)
        size = {"ml_attr": {"num_attrs": len(self.result.components)}}
        return scored.withColumn(output, _as_vector(scores, scores).alias(output, metadata=size))


class PCA(_Estimator, _HasScoresCol, has.HasInputCol, function=pca, model=PCAModel):
    """`rds.pca` as an estimator. `inputCol` is MLlib's name for `featuresCol` here."""

    k = _param("k", "How many components.", _to_json)

    def _run(self, df: DataFrame, features: Any, options: dict[str, Any]) -> Any:
        return pca(df, self._value("inputCol") or features, self._value("k"), **options)


def _as_vector(array: Column, source: Column) -> Column:
    return F.when(source.isNotNull(), array_to_vector(array))


def _softmax(margins: Column, factor: float) -> Column:
    """Return exp(z - logsumexp(z)) for z = factor * margins, which cannot overflow."""

    def log_add_exp(total: Column, margin: Column) -> Column:
        return F.greatest(total, factor * margin) + F.log1p(F.exp(-F.abs(total - factor * margin)))

    def shares(total: Column) -> Column:
        return F.transform(margins, lambda margin: F.exp(factor * margin - total))

    return F.aggregate(margins, F.lit(-math.inf), log_add_exp, shares)


class _Writer(MLWriter):
    """Writes Spark's metadata file, with a model's stored bytes in it. It needs no SparkContext."""

    def __init__(self, stage: _Stage) -> None:
        super().__init__()
        self._stage = stage

    def save(self, path: str) -> None:
        spark: Any = self.sparkSession
        result = getattr(self._stage, "result", None)
        stored = None if result is None else {"result": base64.b64encode(result.to_bytes()).decode()}
        line = DefaultParamsWriter._get_metadata_to_save(self._stage, spark, stored)
        writer = spark.createDataFrame([(line,)], "value string").coalesce(1).write
        writer.mode("overwrite" if self.shouldOverwrite else "error").text(f"{path}/metadata")


class _Reader(MLReader):
    def __init__(self, kind: type[_Stage]) -> None:
        super().__init__()
        self._kind = kind

    def load(self, path: str) -> _Stage:
        metadata = json.loads(self.sparkSession.read.text(f"{path}/metadata").collect()[0][0])
        if metadata["class"] != f"{self._kind.__module__}.{self._kind.__name__}":
            raise FormatError(f"{path!r} holds a {metadata['class']}, not a {self._kind.__name__}.")
        stage = self._kind()._resetUid(metadata["uid"])
        DefaultParamsReader.getAndSetParams(stage, metadata)
        if isinstance(stage, _Model):
            stage.result = from_bytes(base64.b64decode(metadata["result"]))
        return stage
