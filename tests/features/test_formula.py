"""Features as people state them, against statsmodels."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from pyspark.ml.functions import array_to_vector

import rds_spark as rds
from rds_spark.features.formula import parse
from rds_spark.pipelines.job import Names
from rds_spark.pipelines.jobs.features import feature_columns


@pytest.fixture(scope="module")
def local():
    random = np.random.default_rng(0)
    rows = pd.DataFrame(random.random((200, 5)) + 1, columns=["x", "p", "u", "w", "y"])
    return rows.assign(g=random.choice(["a", "b", "c"], 200))


@pytest.fixture(scope="module")
def df(spark, local):
    rows = spark.createDataFrame(local).coalesce(2).selectExpr("*", "array(u, w) AS v", "u AS `x:p`")
    return rows.withColumn("v", array_to_vector("v"))


def test_products_expressions_and_a_vector_fit_score_and_load(df, local):
    features = ["v", "g", "ln(p)", "g:ln(p)", "x > 1.5", "x:v"]
    fit = rds.from_bytes(rds.lstsq(df, features, "y").to_bytes())
    peer = smf.ols("y ~ u + w + g * np.log(p) + I(x > 1.5) + x:u + x:w", local).fit()
    order = ["u", "w", "g[T.b]", "g[T.c]", "np.log(p)", "g[T.b]:np.log(p)", "g[T.c]:np.log(p)"]
    order += ["I(x > 1.5)[T.True]", "x:u", "x:w"]
    assert fit.feature_names[5:] == ["g=b:ln(p)", "g=c:ln(p)", "x > 1.5=true", "x:v[0]", "x:v[1]"]
    assert fit.coefficients == pytest.approx(peer.params[order].to_numpy())
    assert fit.standard_errors == pytest.approx(peer.bse[order].to_numpy())
    scored = [row.prediction for row in fit.transform(df).select("prediction").collect()]
    assert scored == pytest.approx(peer.fittedvalues.tolist())
    with pytest.raises(rds.ParameterError, match="by its text"):
        fit.predict(local)
    computed = {
        **local,
        "ln(p)": np.log(local.p),
        "x > 1.5": local.x > 1.5,
        "v": local[["u", "w"]].to_numpy(),
    }
    assert fit.predict(computed) == pytest.approx(scored)


def test_a_columns_name_is_never_parsed_and_expressions_alone_score(df, local):
    fit = rds.lstsq(df, ["x:p", "x * p"], "y")
    peer = smf.ols("y ~ u + x:p", local).fit()
    assert [row.prediction for row in fit.transform(df).collect()] == pytest.approx(
        peer.fittedvalues.tolist()
    )


def test_a_fields_name_is_never_parsed(df):
    rows = df.selectExpr("struct(`x:p`, p AS `p (usd)`) AS s", "x")
    texts = ["s.x:p", "s.p (usd):x", "ln(x) AS log"]
    assert parse(rows, texts) == ([["s.x:p"], ["s.p (usd)", "x"], ["ln(x) AS log"]], ["ln(x) AS log"])


def test_weights_and_labels_may_be_expressions_beyond_lstsq(df, local):
    scored = rds.leverage_scores(df, ["x"], weight="w * w").toPandas()
    q, _ = np.linalg.qr(np.column_stack([local.w, local.w * local.x]))
    assert scored.columns.tolist() == [*df.columns, "leverage"]
    assert scored.leverage.tolist() == pytest.approx((q**2).sum(axis=1))
    learner, expected = rds.OnlineLearner(), rds.OnlineLearner()
    learner.partial_fit(df, features=["x:w"], label="ln(y)", order_by="x")
    rows = local.sort_values("x")
    expected.partial_fit((rows.x * rows.w).to_numpy()[:, None], np.log(rows.y).to_numpy())
    assert learner.coefficients == pytest.approx(expected.coefficients)


def test_in_a_job_a_star_is_a_pattern_if_a_column_matches_and_otherwise_a_product(df):
    assert feature_columns(df, Names(["x*", "u * w", "u*p"])) == ["x", "x:p", "u * w", "u*p"]
    with pytest.raises(rds.ParameterError, match="No column matches 'q\\*'"):
        feature_columns(df, Names(["q*"]))


@pytest.mark.parametrize(
    ("features", "message"),
    [
        (["x:q"], "no column 'q'"),
        (["x:"], "lacks a factor"),
        (["x:x"], 'a square as "a \\* a"'),
        (["x:g", "g:x"], "one product"),
        (["ln(q)"], "Nor is 'ln\\(q\\)' a SQL expression.*`q`"),
        (["unit price"], "no column 'unit price'"),
        (["x p"], "no column 'x p'"),
        (["x - avg(x) OVER ()"], "of one row"),
        (["explode(array(x, p))"], "of one row"),
        (["sum(x)"], "of one row"),
        (["v:array(x)"], "two vectors"),
        (["reflect('java.lang.Math', 'abs', x)"], "may call Java"),
    ],
)
def test_a_bad_feature_is_named(df, features, message):
    with pytest.raises(rds.ParameterError, match=message):
        rds.lstsq(df, features, "y")
