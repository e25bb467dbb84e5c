"""`transform` of a fit and of a PCA, beside MLlib's models. The models are fitted on a few rows."""

from collections.abc import Callable
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from pyspark.ml import Pipeline, feature
from pyspark.ml.functions import array_to_vector
from pyspark.ml.regression import LinearRegression
from pyspark.sql import DataFrame

import rds_spark as rds
from benchmarks.everyday_inputs import LARGE, stored
from benchmarks.harness import Bench, Run, drain
from benchmarks.keys import short
from benchmarks.vectors import write_vectors

TITLE = "Scoring"
_ROWS, _WIDTH, _FILES, _COMPONENTS = 1_000_000, 100, 8, 10
_FIT, _PCA = "`transform` of a fit", "`transform` of a PCA"
_NUMBERS, _CATEGORIES = ["dep_delay", "air_time", "distance", "hour"], ["carrier", "origin", "dest"]


def run(bench: Bench) -> None:
    for categories in (_CATEGORIES, []):
        _flights(bench, categories)
    for form in ("arrays", "Vectors"):
        _matrix(bench, form)


def _flights(bench: Bench, categories: list[str]) -> None:
    rows = int(LARGE["flights"] * bench.scale)
    label = f"{short(rows)} flights, {len(_NUMBERS)} numbers and {len(categories) or 'no'} categories, Delta"
    if not bench.wants(_FIT, label):
        return
    df = bench.spark.read.format("delta").load(stored(bench, "flights", rows))
    few = df.dropna(subset=[*_NUMBERS, "arr_delay"]).limit(20_000).localCheckpoint()
    indexes, indicators = ([f"{name}_{step}" for name in categories] for step in ("index", "indicators"))
    encoders = [
        feature.StringIndexer(inputCols=categories, outputCols=indexes, handleInvalid="skip"),
        feature.OneHotEncoder(inputCols=indexes, outputCols=indicators),
    ]
    stages = [
        *(encoders if categories else []),
        feature.VectorAssembler(inputCols=_NUMBERS + indicators, outputCol="features", handleInvalid="skip"),
        LinearRegression(labelCol="arr_delay"),
    ]
    ours, theirs = rds.lstsq(few, _NUMBERS + categories, "arr_delay"), Pipeline(stages=stages).fit(few)
    bench.compare(
        label,
        [_scoring(_FIT, ours.transform, df, ["id", "prediction"])],
        [_scoring("MLlib PipelineModel", theirs.transform, df, ["id", "prediction"])],
        lambda: drain(df.select("id", *_NUMBERS, *categories)),
    )


def _matrix(bench: Bench, form: str) -> None:
    rows = int(_ROWS * bench.scale)
    label = f"{short(rows)} x {_WIDTH}, {form}, Parquet"
    if not (bench.wants(_FIT, label) or bench.wants(_PCA, label)):
        return
    df = bench.spark.read.parquet(bench.dataset(f"scoring-{form}-{rows}", lambda it: _write(it, rows, form)))
    column = "vector" if form == "arrays" else "features"

    def vectors(df: DataFrame) -> DataFrame:
        return df.withColumn(column, array_to_vector("features")) if form == "arrays" else df

    few = df.limit(2 * _WIDTH).localCheckpoint()
    fit, components = rds.lstsq(few, "features", "label"), rds.pca(few, "features", _COMPONENTS)
    their_fit = LinearRegression(featuresCol=column).fit(vectors(few))
    their_components = feature.PCA(k=_COMPONENTS, inputCol=column, outputCol="scores").fit(vectors(few))
    pairs = [
        (
            _scoring(work, ours.transform, df, [*df.columns, output]),
            [
                _scoring(
                    f"MLlib {type(theirs).__name__}",
                    lambda df, theirs=theirs: theirs.transform(vectors(df)),
                    df,
                    [*df.columns, output],
                )
            ],
        )
        for work, output, ours, theirs in [
            (_FIT, "prediction", fit, their_fit),
            (_PCA, "scores", components, their_components),
        ]
    ]
    bench.compare_each(label, pairs, lambda: drain(df))


def _scoring(name: str, transform: Callable[[DataFrame], DataFrame], df: DataFrame, kept: list[str]) -> Run:
    return Run(name, lambda: drain(transform(df).select(*kept)))


def _write(path: str, rows: int, form: str) -> None:
    Path(path).mkdir()
    random, count = np.random.default_rng(0), rows // _FILES
    for part in range(_FILES):
        x, y, file = random.random((count, _WIDTH)), random.random(count), f"{path}/{part}.parquet"
        if form == "Vectors":
            write_vectors(file, x, y)
        else:
            features = pa.ListArray.from_arrays(np.arange(count + 1) * _WIDTH, x.ravel())
            pq.write_table(pa.table({"features": features, "label": y}), file, use_dictionary=False)
