"""`rds.sgd` on Spark."""

import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from pyspark.ml.linalg import Vectors
from pyspark.sql import functions as F
from scipy import special
from sklearn.linear_model import LogisticRegression

import rds_spark as rds
from rds_spark.core.optim.oracle import Oracle
from rds_spark.errors import ConvergenceWarning

from ..core.optim import support

NAMES = ["a", "b", "c", "d"]
X, Y = support.problem("logistic", 3000, 4, condition=30, scales=100)
LOCAL = pd.DataFrame(X, columns=NAMES).assign(y=Y, id=range(len(Y)))


@pytest.fixture
def by_passes(monkeypatch):
    """Keep these small tables from fitting in the first pass's sample."""
    monkeypatch.setattr("rds_spark.core.optim.dataset_stats.SAMPLE_ENTRIES", 4000)


@pytest.fixture(scope="module")
def table(spark, tmp_path_factory):
    path = tmp_path_factory.mktemp("sgd") / "rows.parquet"
    LOCAL.to_parquet(path)
    return spark.read.parquet(str(path))


@pytest.fixture(scope="module")
def model(table):
    return rds.sgd(table, NAMES, "y", loss="logistic")


def test_a_small_table_takes_one_pass_and_matches_scikit_learn(model):
    peer = LogisticRegression(C=np.inf, solver="newton-cholesky", tol=1e-12).fit(X, Y)
    np.testing.assert_allclose(model.coefficients, peer.coef_[0], rtol=1e-6)
    assert (model.converged, model.passes, model.rank, model.classes) == (True, 1, 5, [0, 1])


def test_partitions_sorted_by_label_give_the_same_optimum(table, model, by_passes, as_on_a_cluster):
    fit = rds.sgd(table.repartitionByRange(4, "y", "id"), NAMES, "y", loss="logistic")
    assert fit.converged
    assert fit.objective == pytest.approx(model.objective, rel=1e-6)
    assert [entry["passes"] for entry in fit.history] == list(range(2, fit.passes + 1))
    assert fit.passes <= 6


def test_transform_adds_the_class_and_its_probability(table, model):
    holed = table.withColumn("a", F.when(F.col("id") != 7, F.col("a")))
    scored = model.transform(holed).orderBy("id")
    assert scored.columns == [*table.columns, "prediction", "probability"]
    expected = special.expit(X @ model.coefficients + model.intercept)
    expected[7] = np.nan
    found = scored.toPandas()
    np.testing.assert_allclose(found["probability"], expected)
    np.testing.assert_array_equal(found["prediction"], np.where(np.isnan(expected), np.nan, expected > 0.5))
    np.testing.assert_allclose(model.predict_probability(found), expected)
    assert model.predict(found)[6:8].tolist() == [int(expected[6] > 0.5), None]
    with pytest.raises(rds.ParameterError, match="'probability' already exists"):
        model.transform(scored, output="again")


def test_string_classes_categories_weights_and_missing_values(spark):
    rows = [("red", "ant", 3.0), ("red", "bee", 1.0), ("red", "cat", 1.0), ("red", None, 9.0)]
    rows += [("blue", "ant", 1.0), ("blue", "bee", 1.0), ("blue", "cat", 2.0), ("blue", "dog", 0.0)]
    df = spark.createDataFrame(rows, "colour string, animal string, w double")
    fit = rds.sgd(df, ["colour"], "animal", loss="multinomial", weight="w", missing="drop")
    assert (fit.classes, fit.feature_names, fit.rows, fit.dropped) == (
        ["ant", "bee", "cat"],
        ["colour=red"],
        6,
        1,
    )
    red, blue, green = fit.transform(
        spark.createDataFrame([("red",), ("blue",), ("green",)], "colour string")
    ).collect()
    assert (red.prediction, blue.prediction, green.prediction, green.probability) == (
        "ant",
        "cat",
        None,
        None,
    )
    assert [*red.probability, *blue.probability] == pytest.approx([0.6, 0.2, 0.2, 0.25, 0.25, 0.5])


def test_arrays_and_dense_sparse_and_mixed_vectors_give_the_same_answer(spark, model):
    def sparse_vector(row):
        return Vectors.sparse(4, range(4), row)

    rows = [
        (
            row,
            Vectors.dense(row),
            sparse_vector(row),
            (sparse_vector if at % 2 else Vectors.dense)(row),
            bool(label),
        )
        for at, (row, label) in enumerate(zip(X.tolist(), Y, strict=True))
    ]
    df = spark.createDataFrame(rows, ["array", "dense", "sparse", "mixed", "y"]).coalesce(1)
    for features in df.columns[:-1]:
        np.testing.assert_allclose(
            rds.sgd(df, features, "y", loss="logistic").coefficients, model.coefficients, rtol=1e-7
        )


def test_hinge_and_poisson_predictions(table):
    hinge = rds.sgd(table, NAMES, F.col("y") > 0, loss="hinge", l2=1e-3)
    poisson = rds.sgd(table, NAMES, "y", loss="poisson")
    found = poisson.transform(hinge.transform(table), output="rate").orderBy("id").toPandas()
    assert list(found.columns[-2:]) == ["prediction", "rate"]
    np.testing.assert_array_equal(found["prediction"], X @ hinge.coefficients + hinge.intercept > 0)
    np.testing.assert_allclose(found["rate"], np.exp(X @ poisson.coefficients + poisson.intercept))


def test_an_unconverged_fit_warns_and_can_go_on(table, model, by_passes, capsys):
    with pytest.warns(ConvergenceWarning, match="ran out of passes"):
        short = rds.sgd(table, NAMES, "y", loss="logistic", max_passes=2)
    assert (short.converged, short.status) == (False, "max_passes")
    assert rds.sgd(table, NAMES, "y", loss="logistic", start=model, progress=True).passes == 2
    assert re.search(f"sgd: 2 passes .* objective {model.objective:.6g}", capsys.readouterr().err)
    with pytest.raises(rds.IncompatibleError, match="Leave start out"):
        rds.sgd(table, NAMES[::-1], "y", loss="logistic", start=model)


def test_a_start_may_lack_a_category(spark):
    df = spark.createDataFrame([("a", 1.0), ("b", 2.0), ("c", 9.0)], "kind string, y double").coalesce(1)
    fit = rds.sgd(df, ["kind"], "y", start=rds.sgd(df.where("kind != 'b'"), ["kind"], "y"))
    assert fit.history[0]["objective"] == pytest.approx(1 / 2 / 3)
    assert fit.coefficients == pytest.approx([1, 8])


@pytest.mark.filterwarnings("ignore::rds_spark.errors.ConvergenceWarning")
@pytest.mark.parametrize(
    "options", [{}, {"method": "adagrad", "steps": 3000, "sampling": "lipschitz"}], ids=["auto", "adagrad"]
)
def test_a_killed_fit_resumes_from_its_checkpoint(table, tmp_path, by_passes, monkeypatch, options):
    monkeypatch.setattr("rds_spark.core.optim.classical._ROUND_ENTRIES", 8000)
    options = {"loss": "logistic", **options}
    whole, evaluate, path = rds.sgd(table, NAMES, "y", **options), Oracle.evaluate, tmp_path / "fit.rds"

    def die_in_the_third_round(oracle, *arguments, **keywords):
        if path.exists() and len(rds.load(path).history) == 2:
            raise KeyboardInterrupt
        return evaluate(oracle, *arguments, **keywords)

    with monkeypatch.context() as patch:
        patch.setattr(Oracle, "evaluate", die_in_the_third_round)
        with pytest.raises(KeyboardInterrupt):
            rds.sgd(table, NAMES, "y", checkpoint=path, **options)
    saved = rds.load(path)
    assert (saved.status, saved.converged) == ("running", False)
    resumed = rds.sgd(table, NAMES, "y", checkpoint=path, **options)
    assert resumed.history[:2] == saved.history
    assert resumed.history[2]["objective"] == pytest.approx(saved.objective, rel=1e-12)
    assert (resumed.status, resumed.objective) == (whole.status, pytest.approx(whole.objective, rel=1e-6))


def test_a_checkpoint_of_another_fit_is_left_alone(table, model, tmp_path):
    path = tmp_path / "fit.rds"
    rds.sgd(table, NAMES, "y", checkpoint=path)
    stored = path.read_bytes()
    with pytest.raises(rds.IncompatibleError, match=r"l2=0\.0, not 1\.0"):
        rds.sgd(table, NAMES, "y", l2=1, checkpoint=path)
    with pytest.raises(rds.IncompatibleError, match="other rows"):
        rds.sgd(table.where("id > 0"), NAMES, "y", checkpoint=path)
    with pytest.raises(rds.IncompatibleError, match="other rows"):
        rds.sgd(table.withColumn("y", 1 - F.col("y")), NAMES, "y", checkpoint=path)
    assert path.read_bytes() == stored
    model.save(path, overwrite=True)
    with pytest.raises(rds.StorageError, match="not a checkpoint"):
        rds.sgd(table, NAMES, "y", checkpoint=path)


@pytest.mark.usefixtures("refusing")
def test_scratch_holds_changing_rows_where_caches_are_refused(spark, tmp_path, by_passes):
    df = spark.range(0, 1000, 1, 2).selectExpr("double(reflect('java.lang.Math', 'random')) AS x")
    df = df.selectExpr("x", "2 * x + 1 AS y")
    with pytest.raises(rds.DataError, match="scratch="):
        rds.sgd(df, ["x"], "y")
    assert rds.sgd(df, ["x"], "y", scratch=tmp_path).coefficients == pytest.approx([2])


def test_nearly_equal_columns_that_are_mostly_zero(spark, by_passes):
    df = spark.range(0, 2000, 1, 2).selectExpr(
        "IF(id % 5 = 0, 1700000000 + id * 9973, 0) AS began", "IF(id % 5 = 0, id % 7, 0) AS length"
    )
    df = df.selectExpr("began", "began + length AS ended", "3 * length + 1 AS y")
    fit = rds.sgd(df, ["began", "ended"], "y")
    assert (fit.converged, fit.rank) == (True, 3)
    assert fit.coefficients == pytest.approx([-3, 3])


def test_the_plot_shows_the_history(model):
    figure = pytest.importorskip("matplotlib.figure").Figure()
    assert model.plot(figure.subplots()) is figure
    gaps = figure.axes[0].lines[0].get_ydata()
    assert gaps[0] == pytest.approx(model.history[0]["gap"] / model.history[0]["objective"])
    assert len(gaps) == len(model.history)


def test_stored_models_open_and_predict_without_spark():
    golden = Path(__file__).parent.parent / "golden"
    program = f"""
import sys, rds_spark as rds
fit, learner = rds.load({str(golden / "sgd.rds")!r}), rds.load({str(golden / "online_learner.rds")!r})
rows = {{"colour": ["red", "blue"]}}
print(fit.predict(rows).tolist(), fit.predict_probability(rows).round(6).tolist(), fit.separated)
learner.partial_fit([[1.0]], [1001.0], batch_id=1).partial_fit([[1.0]], [-1000.0], batch_id=2)
print(learner.coefficients.tolist(), learner.steps, learner.cumulative_loss, "pyspark" in sys.modules)
"""
    printed = subprocess.run(
        [sys.executable, "-c", program], capture_output=True, text=True, check=True
    ).stdout
    assert printed.splitlines() == ["['yes', 'no'] [0.75, 0.25] []", "[1.0] 3 3002.0 False"]


def test_separated_levels_are_named_in_the_fit_and_its_warning(spark, monkeypatch):
    monkeypatch.setattr("rds_spark.core.optim.dataset_stats.SAMPLE_ENTRIES", 6000)
    x, y, level = support.with_levels("logistic", 0)
    rows = pd.DataFrame({"x": x[:, 0], "g": np.array(list("abcd"))[level], "y": y * (level != 3)})
    with pytest.warns(ConvergenceWarning, match="for 'g=d', 'g=a'.* The rest has converged"):
        model = rds.sgd(spark.createDataFrame(rows).coalesce(2), ["x", "g"], "y", loss="logistic")
    assert (model.separable, model.converged) == (True, False)
    assert rds.from_bytes(model.to_bytes()).separated == ["g=d", "g=a"]
    kept = np.isin(level, [1, 2])
    support.assert_fits_the_other_rows(model, "logistic", x[kept], y[kept])
