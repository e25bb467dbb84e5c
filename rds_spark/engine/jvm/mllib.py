"""Matrix-vector products in the JVM, by MLlib's linear models."""

from collections.abc import Callable
from typing import Any

from pyspark.sql import DataFrame, SparkSession

from rds_spark.engine.jvm.access import jvm_of

_ONE_OUTPUT = "org.apache.spark.ml.regression.LinearRegressionModel"
_MANY_OUTPUTS = "org.apache.spark.ml.classification.LogisticRegressionModel"  # its raw predictions


def affine_map(spark: SparkSession, weights: Any, offsets: Any) -> Callable[[DataFrame, str, str], DataFrame]:
    """Return the function of (df, input, output) that adds Wx + b: a double, or for a matrix W a Vector."""
    with jvm_of(spark) as jvm:
        from pyspark.ml.common import _py2java
        from pyspark.ml.linalg import DenseMatrix, DenseVector

        context = spark.sparkContext
        if weights.ndim == 1:
            model = getattr(jvm, _ONE_OUTPUT)("rds", _py2java(context, DenseVector(weights)), float(offsets))
            set_output = model.setPredictionCol
        else:
            matrix = DenseMatrix(len(weights), weights.shape[1], weights.ravel(), isTransposed=True)
            arguments = (_py2java(context, it) for it in (matrix, DenseVector(offsets)))
            model = getattr(jvm, _MANY_OUTPUTS)("rds", *arguments, len(weights), True)
            set_output = model.setProbabilityCol("").setPredictionCol("").setRawPredictionCol
    return lambda df, input, output: DataFrame(
        set_output(output).setFeaturesCol(input).transform(df._jdf), spark
    )
