"""Matrix-vector products in the JVM: MLlib's linear models, called from generated code.

`array_to_vector` and a model's own `transform` are Scala UDFs, and the first boxes every element.
"""

from typing import Any

import pyspark
from pyspark.sql import Column, DataFrame

from rds_spark.engine.jvm.access import jvm_of
from rds_spark.engine.jvm.objects import class_name

_ONE_OUTPUT = "org.apache.spark.ml.regression.LinearRegressionModel"
_MANY_OUTPUTS = "org.apache.spark.ml.classification.LogisticRegressionModel"  # its raw predictions
_VECTOR, _DENSE = "org.apache.spark.ml.linalg.Vector", "org.apache.spark.ml.linalg.DenseVector"
_SQL = "org.apache.spark.sql."
_EXPRESSIONS = _SQL + "catalyst.expressions."


def affine_map(df: DataFrame, weights: Any, offsets: Any) -> Column:
    """Return Wx + b: a double, or for a matrix W an array.

    x is the last column of `df`: a Vector, or an array of doubles without nulls.
    """
    with jvm_of(df.sparkSession) as jvm:
        from pyspark.ml.common import _py2java
        from pyspark.ml.linalg import DenseMatrix, DenseVector

        context, code = df.sparkSession.sparkContext, _Catalyst(jvm)
        row = df._jdf.queryExecution().analyzed().output().last()
        if class_name(row.dataType()).endswith(".ArrayType"):
            x = code.new(_DENSE, code.call(row, "toDoubleArray", code.type_of("[D")), code.type_of(_DENSE))
        else:
            x = code.call(code.constant(row.dataType()), "deserialize", code.type_of(_VECTOR), row)
        double = code.load(_SQL + "types.DataTypes").DoubleType
        if weights.ndim == 1:
            model = code.load(_ONE_OUTPUT)("rds", _py2java(context, DenseVector(weights)), float(offsets))
            return code.column(code.call(code.constant(model), "predict", double, x))
        matrix = DenseMatrix(len(weights), weights.shape[1], weights.ravel(), isTransposed=True)
        arguments = (_py2java(context, it) for it in (matrix, DenseVector(offsets)))
        model = code.load(_MANY_OUTPUTS)("rds", *arguments, len(weights), True)
        scores = code.call(code.constant(model), "predictRaw", code.type_of(_VECTOR), x)
        entries = code.call(scores, "toArray", code.type_of("[D"))
        doubles = code.load(_SQL + "types.ArrayType")(double, True)
        return code.column(code.new(_SQL + "catalyst.util.GenericArrayData", entries, doubles))


class _Catalyst:
    """Makes the expressions of which Spark's encoders consist. Each is null if its argument is."""

    def __init__(self, jvm: Any) -> None:
        self._jvm = jvm
        self._sequence, self._class = jvm.PythonUtils.toSeq, self.load("java.lang.Class").forName

    def load(self, name: str) -> Any:
        return getattr(self._jvm, name)

    def type_of(self, name: str) -> Any:
        return self.load(_SQL + "types.ObjectType")(self._class(name))

    def constant(self, value: Any) -> Any:
        return self.load(_EXPRESSIONS + "Literal").fromObject(value)

    def call(self, target: Any, method: str, result: Any, *arguments: Any) -> Any:
        given, unchecked = self._sequence(list(arguments)), self._sequence([])
        invoke = self.load(_EXPRESSIONS + "objects.Invoke")
        return invoke(target, method, result, given, unchecked, True, False, True)

    def new(self, name: str, argument: Any, result: Any) -> Any:
        companion = getattr(self.load(_EXPRESSIONS + "objects.NewInstance$"), "MODULE$")
        return companion.apply(self._class(name), self._sequence([argument]), result, True)

    def column(self, expression: Any) -> Column:
        if pyspark.__version__.startswith("3."):
            return Column(self.load(_SQL + "Column")(expression))
        return Column(self.load(_SQL + "classic.ExpressionUtils").column(expression))
