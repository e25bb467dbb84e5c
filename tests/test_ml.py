"""The estimators inside MLlib's pipelines, validators and evaluators."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from pyspark.ml import Pipeline, PipelineModel
from pyspark.ml.evaluation import (
    BinaryClassificationEvaluator,
    MulticlassClassificationEvaluator,
    RegressionEvaluator,
)
from pyspark.ml.feature import VectorAssembler
from pyspark.ml.tuning import CrossValidator, CrossValidatorModel, ParamGridBuilder
from sklearn import decomposition, linear_model, metrics

import rds_spark as rds
from rds_spark import ml

COLUMNS = ["a", "b", "c"]


@pytest.fixture(scope="module")
def local():
    random = np.random.default_rng(0)
    table = pd.DataFrame(random.normal(size=(300, 3)) * [3, 2, 1] + 1, columns=COLUMNS)
    y = table.a - 2 * table.b + 3 * random.normal(size=300)
    shop = ["rare", *random.choice(["north", "south"], 299)]
    return table.assign(label=y, sign=(y > 0) * 1.0, grade=np.digitize(y, [-2, 2]) ** 2, shop=shop)


@pytest.fixture(scope="module")
def df(spark, local, tmp_path_factory):
    path = tmp_path_factory.mktemp("ml") / "rows.parquet"
    local.to_parquet(path)
    return spark.read.parquet(str(path))


def test_a_pipeline_is_principal_component_regression_and_survives_saving(df, local, tmp_path):
    stages = [
        VectorAssembler(inputCols=COLUMNS, outputCol="features"),
        ml.PCA(k=2),
        ml.LeastSquares().setFeaturesCol("scores"),
    ]
    Pipeline(stages=stages).fit(df).save(str(tmp_path / "model"))
    scored = PipelineModel.load(str(tmp_path / "model")).transform(df).toPandas()
    scores = decomposition.PCA(2).fit_transform(local[COLUMNS])
    assert np.allclose(np.abs(list(scored.scores)), np.abs(scores))
    assert np.allclose(
        scored.prediction, linear_model.LinearRegression().fit(scores, local.label).predict(scores)
    )


def test_cross_validation_picks_a_penalty_despite_a_rare_level_and_survives_saving(df, tmp_path):
    estimator = ml.LeastSquares(featuresCols=[*COLUMNS, "shop"])
    grid = ParamGridBuilder().addGrid(estimator.l2, np.array([100, 0])).build()
    validator = CrossValidator(
        estimator=estimator,
        estimatorParamMaps=grid,
        evaluator=RegressionEvaluator(),
        numFolds=2,
        parallelism=2,
    )
    validator.fit(df).save(str(tmp_path / "model"))
    model = CrossValidatorModel.load(str(tmp_path / "model"))
    assert model.avgMetrics[1] < model.avgMetrics[0]
    assert [list(it.values()) for it in model.getEstimatorParamMaps()] == [[100], [0]]
    expected = rds.lstsq(df, [*COLUMNS, "shop"], "label")
    assert model.bestModel.result.coefficients == pytest.approx(expected.coefficients)


@pytest.mark.parametrize(("loss", "label"), [("logistic", "sign"), ("multinomial", "grade")])
def test_evaluators_agree_with_scikit_learn(df, local, loss, label):
    """The grades are 0, 1 and 4, so probabilities must stand at their labels' places."""
    model = ml.SgdClassifier(featuresCols=COLUMNS, labelCol=label, loss=loss, l2=0.01, tol=1e-10).fit(df)
    scored, x, y = model.transform(df), local[COLUMNS], local[label]
    peer = linear_model.LogisticRegression(C=1 / 3, tol=1e-10).fit(x, y)

    def evaluated(metric):
        return MulticlassClassificationEvaluator(labelCol=label, metricName=metric).evaluate(scored)

    assert evaluated("accuracy") == pytest.approx(peer.score(x, y))
    assert evaluated("logLoss") == pytest.approx(metrics.log_loss(y, peer.predict_proba(x)), rel=1e-5)


def test_hinge_loss_ranks_without_probabilities_and_keeps_an_unusable_row(spark, df, local):
    model = ml.SgdClassifier(featuresCols=COLUMNS, labelCol="sign", loss="hinge", l2=0.1, tol=1e-3).fit(df)
    area = BinaryClassificationEvaluator(labelCol="sign", numBins=0).evaluate(model.transform(df))
    assert area == pytest.approx(
        metrics.roc_auc_score(local.sign, local[COLUMNS] @ model.result.coefficients)
    )
    (row,) = model.transform(spark.sql("SELECT 1 AS a, 2 AS b, double(NULL) AS c")).collect()
    assert row.asDict() == {"a": 1, "b": 2, "c": None, "rawPrediction": None, "prediction": None}


def test_an_estimator_is_saved_with_its_constraint_and_replaced_only_on_request(df, tmp_path):
    path = str(tmp_path / "estimator")
    ml.LeastSquares().save(path)
    estimator = ml.SgdRegressor(featuresCols=COLUMNS, constraint=rds.Box(lower=[2, -1, -9]))
    with pytest.raises(Exception, match="already exists"):
        estimator.save(path)
    estimator.write().overwrite().save(path)
    with pytest.raises(rds.FormatError, match="SgdRegressor, not a LeastSquares"):
        ml.LeastSquares.load(path)
    assert ml.SgdRegressor.load(path).fit(df).result.coefficients[:2] == pytest.approx([2, -1])


def test_a_model_saved_by_the_first_release_scores(spark):
    path = Path(__file__).parent / "golden" / "least_squares_model"
    model = ml.LeastSquaresModel.load(str(path))
    assert model.transform(spark.sql("SELECT 1 AS size, 'Oslo' AS city")).first().price == pytest.approx(13.5)
    assert json.loads((path / "metadata" / "part-00000.txt").read_text())["uid"] == model.uid


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: ml.LeastSquares(regParam=1), "l2.*not 'regParam'"),
        (lambda: ml.SgdRegressor(constraint=abs), "cannot save"),
        (lambda: ml.SgdRegressor(loss="hinge"), "A regressor's loss"),
        (lambda: ml.SgdClassifier(labelCol="shop"), "StringIndexer"),
        (lambda: ml.SgdClassifier(featuresCols=["a"], labelCol="signed"), "label -1.0 is no whole number"),
        (lambda: ml.PCA(featuresCols=COLUMNS), "k must be"),
    ],
)
def test_misuse_is_named(df, make, message):
    with pytest.raises(rds.RdsError, match=message):
        make().fit(df.selectExpr("*", "2 * sign - 1 AS signed"))
