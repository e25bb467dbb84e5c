"""Levels and classes that only unused rows have, and text that is not UTF-8."""

import pytest

import rds_spark as rds

ROWS = [("b", 2.0, 1.0), ("b", 3.0, 1.0), ("c", 5.0, 1.0), ("c", 6.0, 1.0)]


def table(spark, *more):
    return spark.createDataFrame([*more, *ROWS], "g string, y double, w double").coalesce(2)


@pytest.mark.parametrize(
    ("function", "missing"), [("lstsq", "error"), ("lstsq", "drop"), ("sgd", "error"), ("sgd", "impute")]
)
def test_rows_of_weight_zero_are_as_if_absent(spark, function, missing):
    df = table(spark, ("a", 1.0, 0.0), (None, 1.0, 0.0), ("b", None, -0.0), ("z", 1.0, 0.0))
    fit = getattr(rds, function)(df, ["g"], "y", weight="w", missing=missing)
    assert (fit.feature_names, fit.rows, fit.dropped) == (["g=c"], 4, 0)
    assert (*fit.coefficients, fit.intercept) == pytest.approx((3, 2.5))


def test_a_category_of_nulls_alone_is_named(spark):
    with pytest.raises(rds.DataError, match="'g' has 4 nulls"):
        rds.lstsq(table(spark).selectExpr("string(NULL) AS g", "y"), ["g"], "y")


def test_a_level_seen_only_in_a_dropped_row(spark):
    df = table(spark, ("a", None, 1.0))
    fit, found = rds.sgd(df, ["g"], "y", missing="drop"), rds.pca(df, ["g", "y"], 1, missing="drop")
    assert (fit.feature_names, fit.dropped, *fit.coefficients) == (["g=c"], 1, pytest.approx(3))
    assert (found.feature_names, found.dropped) == (["g=b", "g=c", "y"], 1)
    scores = [row.leverage for row in rds.leverage_scores(df, ["g", "y"], missing="drop").collect()]
    assert scores == [None, *[pytest.approx(0.75)] * 4]
    with pytest.raises(rds.DataError, match=r"Column 'y' has 1 null\."):
        rds.lstsq(df, ["g"], "y")


@pytest.mark.parametrize("function", ["lstsq", "sgd"])
def test_weights_that_leave_one_level_or_none(spark, function):
    function, df = getattr(rds, function), table(spark)
    fit = function(df, ["g"], "y", weight=df.g == "b")
    assert (fit.feature_names, fit.intercept) == ([], pytest.approx(2.5))
    with pytest.raises(rds.DataError, match="every weight is zero"):
        function(df, ["g"], "y", weight=df.w * 0)


def test_imputation_is_advised_only_where_it_is_offered(spark):
    df = table(spark, ("b", 1.0, None))
    with pytest.raises(rds.DataError, match='or missing="impute"'):
        rds.lstsq(df, ["w"], "y")
    with pytest.raises(rds.DataError, match=r'pass missing="drop"\.'):
        rds.OnlineLearner().partial_fit(df, features=["w"], label="y", order_by="y")


def test_text_that_is_not_utf8_is_named_and_the_advice_works(spark):
    df = spark.range(0, 4, 1, 1).selectExpr("id AS y", "IF(id < 2, string(X'4DFC6E'), 'Bonn') AS city")
    with pytest.raises(rds.DataError, match=r"Column 'city' has a value that is not UTF-8: b'M\\xfcn'"):
        rds.lstsq(df, ["city"], "y")
    with pytest.raises(rds.DataError, match="The label has a value that is not UTF-8"):
        rds.sgd(df, ["y"], "city", loss="logistic")
    converted = df.selectExpr("y", "decode(binary(city), 'ISO-8859-1') AS city")
    fit = rds.lstsq(converted, ["city"], "y")
    assert fit.feature_names == ["city=Mün"]
    assert [row.prediction for row in fit.transform(df).collect()] == [None, None, *[pytest.approx(2.5)] * 2]
