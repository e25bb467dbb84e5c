"""Penalties through Spark: levels, standardizing and cross-validation, against scikit-learn."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from sklearn.linear_model import Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import rds_spark as rds

PENALTIES = [1e-4, 0.3, 1000.0]


@pytest.fixture(scope="module")
def local():
    random = np.random.default_rng(0)
    rows = pd.DataFrame({"x": 100 * random.normal(size=400), "g": random.integers(0, 40, 400).astype(str)})
    return rows.assign(y=rows.x / 100 + (rows.g < "2") + 2 * random.normal(size=400))


def design(rows):
    return pd.get_dummies(rows[["x", "g"]], dtype=float)


def test_the_best_penalty_is_refitted_and_the_errors_do_not_depend_on_partitions(spark, local):
    """41 columns, so the folds are Gram matrices."""
    options = {"l2": PENALTIES, "folds": 4, "standardize": True, "unseen": "zero"}
    df = spark.createDataFrame(local)
    fit, other = (rds.lstsq(it, ["x", "g"], "y", **options) for it in (df.coalesce(1), df.repartition(3)))
    assert other.cross_validation["mse"] == pytest.approx(fit.cross_validation["mse"], rel=1e-10)
    assert (fit.l2, fit.cross_validation["l2"]) == (0.3, PENALTIES)
    assert fit.cross_validation["mse"][2] == pytest.approx(local.y.var(), rel=0.03)  # It predicts the mean.
    peer = make_pipeline(StandardScaler(), Ridge(0.3 * 400)).fit(design(local), local.y)
    assert fit.coefficients == pytest.approx(peer[1].coef_ / peer[0].scale_)
    new = spark.createDataFrame([(50.0, "new"), (50.0, None)], "x double, g string")
    scores = [row.prediction for row in rds.from_bytes(fit.to_bytes()).transform(new).collect()]
    assert scores == [pytest.approx(fit.intercept + 50 * fit.coefficients[0]), None]


def test_where_no_penalty_is_best_the_levels_have_a_baseline_and_errors(spark, local):
    fit = rds.lstsq(spark.createDataFrame(local).coalesce(1), ["x", "g"], "y", l2=[0, 1e9], standardize=True)
    peer = smf.ols("y ~ x + g", local).fit()
    assert (fit.l2, fit.rank) == (0, 41)
    assert fit.standard_errors == pytest.approx([peer.bse.x, *peer.bse.iloc[1:-1]])


def test_a_restarted_search_keeps_the_units(spark, local):
    """Uncached rows that differ between two passes start the fit over, after it has standardized them."""
    now = "reflect('java.lang.System', 'nanoTime')"
    df = (
        spark.createDataFrame(local).coalesce(1).selectExpr("x", f"y + bigint({now}) DIV 1000 % 7 / 1e9 AS y")
    )
    fit = rds.lstsq(df, ["x"], "y", l2=[0.3], standardize=True, cov="hc1")
    assert fit.passes > 3
    assert fit.coefficients == pytest.approx([np.polyfit(local.x, local.y, 1)[0] / 1.3])


def test_repeated_rows_are_held_out_one_by_one(spark):
    """A coin's error is 1/4. Holding out all equal rows together would make it nearly 1."""
    df = spark.range(0, 4000, 1, 2).selectExpr("string(id % 5) AS g", "int(id % 10 < 5) AS y")
    fit = rds.lstsq(df, ["g"], "y", l2=1e-3, folds=5)
    counted = rds.lstsq(df.groupBy("g", "y").count(), ["g"], "y", l2=1e-3, folds=5, frequency="count")
    assert fit.cross_validation["mse"] == pytest.approx([0.25], abs=0.005)
    assert counted.cross_validation["mse"] == pytest.approx(fit.cross_validation["mse"], rel=1e-10)


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"l2": []}, rds.ParameterError, "empty list"),
        ({"l2": [1, -1]}, rds.ParameterError, "l2 must be"),
        ({"l2": [1, 2], "folds": 1}, rds.ParameterError, "folds must be"),
        ({"unseen": "drop"}, rds.ParameterError, "unseen must be"),
        ({"l2": [1, 2]}, rds.DataError, "Every row fell into one fold"),
    ],
)
def test_bad_options_are_named(spark, options, error, message):
    with pytest.raises(error, match=message):
        rds.lstsq(spark.range(1), ["id"], "id", **options)
