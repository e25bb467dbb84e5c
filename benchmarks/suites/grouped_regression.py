"""A regression for each group, and cross-validated penalties, from Parquet files that each run opens anew."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
from pyspark.ml.evaluation import RegressionEvaluator
from pyspark.ml.feature import VectorAssembler
from pyspark.ml.regression import LinearRegression
from pyspark.ml.tuning import CrossValidator, ParamGridBuilder
from pyspark.sql import DataFrame

import rds_spark as rds
from benchmarks.harness import Bench, Run
from rds_spark import functions as S

TITLE = "Regression by group, and cross-validation"

_PENALTIES = np.logspace(-5, 1, 20).tolist()
_FOLDS = 5


def run(bench: Bench) -> None:
    for groups, source in [(10_000, "Parquet"), (10_000, "Connect"), (100_000, "Parquet")]:
        rows, width = int(5e6 * bench.scale), 5
        data = f"{groups:,} groups, {rows / 1e6:g}M x {width}, {source}"
        if bench.wants("`regression` by group", data):
            path = _table(bench, rows, width, groups)
            with bench.session(data) as spark:
                _by_group(bench, data, functools.partial(spark.read.parquet, path), width, groups == 10_000)
    rows, width = int(5e5 * bench.scale), 20
    data = f"{rows / 1e3:g}k x {width}, Parquet"
    if bench.wants("`lstsq`, folds", data):
        path = _table(bench, rows, width, 1)
        _cross_validation(bench, data, functools.partial(bench.spark.read.parquet, path), width)


def _table(bench: Bench, rows: int, width: int, groups: int) -> str:
    """Groups are interleaved at random. All slopes are 1, and the noise has variance 1."""

    def write(path: str) -> None:
        features = [f"randn({bench.seed + 10 * at + 10}) + {at} AS x{at}" for at in range(width)]
        table = bench.spark.range(0, rows, 1, 4).selectExpr(
            f"int(pmod(xxhash64(id), {groups})) AS store", *features
        )
        label = f"{' + '.join(_names(width))} + randn({bench.seed}) AS y"
        table.selectExpr("*", label).write.parquet(path)

    return bench.dataset(f"regression-{rows}x{width}-{groups}-groups", write)


def _by_group(bench: Bench, data: str, rows: Callable[[], DataFrame], width: int, has_peer: bool) -> None:
    names = _names(width)

    def ours() -> pd.DataFrame:
        cells = rds.aggregate(rows(), by="store", r=rds.regression(names, "y"))
        fits = cells.select("store", S.coefficients("r").alias("fit"))
        return fits.select("store", "fit.coefficients", "fit.standard_errors").toPandas()

    def one_group(group: pd.DataFrame) -> pd.DataFrame:
        from statsmodels.regression.linear_model import OLS

        values = group.to_numpy()  # Arrays are several times faster than a formula or a DataFrame.
        store, values[:, 0] = int(values[0, 0]), 1.0
        fit = OLS(values[:, -1], values[:, :-1], hasconst=True).fit()
        return pd.DataFrame(
            {"store": [store], "coefficients": [fit.params[1:]], "standard_errors": [fit.bse[1:]]}
        )

    def peer() -> pd.DataFrame:
        schema = "store int, coefficients array<double>, standard_errors array<double>"
        return rows().groupBy("store").applyInPandas(one_group, schema).toPandas()

    def accuracy(fits: pd.DataFrame) -> str:
        scores = (np.stack(fits.coefficients) - 1) / np.stack(fits.standard_errors)
        return f"variance of the t statistics {scores.var():.9f}"

    floor = None if "Connect" in data else bench.read_floor(rows())
    peers = [Run("`applyInPandas`, statsmodels", peer, accuracy)] * has_peer
    bench.compare(data, [Run("`regression` by group", ours, accuracy)], peers, floor)


def _cross_validation(bench: Bench, data: str, table: Callable[[], DataFrame], width: int) -> None:
    names = _names(width)

    def ours() -> Any:
        return min(rds.lstsq(table(), names, "y", l2=_PENALTIES, folds=_FOLDS).cross_validation["mse"])

    def peer() -> Any:
        model = LinearRegression(labelCol="y", solver="normal", standardization=False)
        validator = CrossValidator(
            estimator=model,
            estimatorParamMaps=ParamGridBuilder().addGrid(model.regParam, _PENALTIES).build(),
            evaluator=RegressionEvaluator(labelCol="y", metricName="mse"),
            numFolds=_FOLDS,
            parallelism=2,
        )
        rows = VectorAssembler(inputCols=names, outputCol="features").transform(table())
        return min(validator.fit(rows.select("features", "y")).avgMetrics)

    accuracy = "held-out error {:.4f}".format
    contender = Run(f"`lstsq`, {_FOLDS} folds by {len(_PENALTIES)} penalties", ours, accuracy)
    bench.compare(
        data,
        [contender],
        [Run("MLlib CrossValidator", peer, accuracy)],
        bench.read_floor(table().drop("store")),
    )


def _names(width: int) -> list[str]:
    return [f"x{at}" for at in range(width)]
