"""`matmul`, `project`, `random_features`, `svd` and `pca` on Spark."""

import numpy as np
import pandas as pd
import pytest
from pyspark.ml.linalg import Vectors
from pyspark.sql import functions as F

import rds_spark as rds
from rds_spark.engine import deliberate_cause, recording


@pytest.fixture(scope="module")
def table(spark, tmp_path_factory):
    x = np.random.default_rng(0).normal(size=(500, 40)) * 0.8 ** np.arange(40) + 3
    path = str(tmp_path_factory.mktemp("linalg") / "rows.parquet")
    pd.DataFrame({"id": range(500), "x": list(x), "y": np.sin(x[:, 0])}).to_parquet(path)
    return spark.read.parquet(path), x


def column(df, name):
    return np.array([row[name] for row in df.select(name).collect()])


def test_products_of_columns_and_arrays(table):
    df, x = table
    exact = x.T @ np.column_stack([np.arange(500), np.sin(x[:, 0])])
    assert rds.matmul(df, "x", ["id", "y"]).value == pytest.approx(exact)
    assert rds.matmul(df, "x", "x").value == pytest.approx(x.T @ x)
    sampled = rds.matmul(df, "x", ["id", "y"], samples=100)
    assert 0 < np.linalg.norm(sampled.value - exact) <= sampled.error_bound
    norms = np.linalg.norm(x) * np.linalg.norm([np.arange(500), np.sin(x[:, 0])])
    assert sampled.error_bound <= 5 * norms / 100**0.5  # Bernstein's factor at delta = 0.001 is 4.4


def test_a_product_drops_a_row_that_either_side_lacks(spark):
    df = spark.createDataFrame([(1, 2), (None, 3), (4, None)], "a int, b int")
    found = rds.matmul(df, ["a"], ["a", "b"], missing="drop")
    assert (found.value.tolist(), found.dropped) == ([[1, 2]], 2)
    with pytest.raises(rds.DataError, match="'a' has 1 null, 'b' has 1 null"):
        rds.matmul(df, ["a"], ["a", "b"])


def test_two_tables_projected_with_one_seed_are_comparable(spark, table):
    df, x = table
    other = spark.createDataFrame([(Vectors.sparse(40, dict(enumerate(x[7]))),), (None,)], ["v"])
    same, absent = rds.project(other, "v", dim=9, missing="drop").collect()
    assert same.projection == pytest.approx(column(rds.project(df, "x", dim=9), "projection")[7])
    assert absent.projection is None


def test_a_projection_names_a_missing_value(spark):
    with pytest.raises(Exception, match="Column 'a' has 1 null") as caught:
        rds.project(spark.createDataFrame([(None,)], "a double"), ["a"], dim=2).collect()
    assert isinstance(deliberate_cause(caught.value), rds.DataError)


def test_rows_narrower_than_eps_needs_are_kept_as_they_are(table):
    df, x = table
    assert np.array_equal(column(rds.project(df, "x"), "projection"), x)


@pytest.mark.parametrize("method", ["exact", "krylov"])
def test_pca_matches_scikit_learn_after_loading(table, method):
    from sklearn.decomposition import PCA

    df, x = table
    found, peer = rds.from_bytes(rds.pca(df, "x", 3, method=method, tolerance=1e-9).to_bytes()), PCA(3).fit(x)
    assert found.explained_variance == pytest.approx(peer.explained_variance_)
    assert found.explained_variance_ratio == pytest.approx(peer.explained_variance_ratio_)
    signs = np.sign(np.sum(found.components * peer.components_, axis=1))  # Its own vary with its release.
    assert np.allclose(column(found.transform(df), "scores"), peer.transform(x) * signs, atol=1e-7)
    assert found.reconstruction_error == pytest.approx(
        np.linalg.norm(x - peer.inverse_transform(peer.transform(x)))
    )


def test_unfinished_iterations_warn_and_show_progress(table, monkeypatch, capsys, caplog):
    caplog.set_level("INFO", "rds_spark")
    monkeypatch.setattr("rds_spark.engine.progress._QUIET_SECONDS", 0)
    with pytest.warns(rds.ConvergenceWarning, match="svd stopped at a residual"):
        assert not rds.svd(table[0], "x", 3, method="krylov", max_passes=3, tolerance=1e-12).converged
    with pytest.warns(rds.ConvergenceWarning, match="short of full precision after 5 passes"):
        assert "NOT CONVERGED" in rds.lstsq(table[0], "x", "y", method="precondition", max_passes=5).summary()
    assert "lstsq: 1 passes" in capsys.readouterr().err
    assert "lstsq: 5 passes" in caplog.text


def test_more_components_than_columns_are_refused(table):
    with pytest.raises(rds.ParameterError, match="k must be a whole number from 1 to 40, not 41"):
        rds.pca(table[0], "x", 41)


def test_vectors_in_parquet_are_fitted_and_scored(spark, tmp_path):
    rows = [(Vectors.dense(1, 0), 3.0), (Vectors.sparse(2, {1: 1}), 4.0), (Vectors.dense(1, 1), 6.0)]
    spark.createDataFrame(rows, ["v", "y"]).write.parquet(str(tmp_path / "vectors"))
    df = spark.read.parquet(str(tmp_path / "vectors"))
    scored = rds.lstsq(df, "v", "y").transform(df).collect()
    assert [row.prediction for row in scored] == pytest.approx([row.y for row in scored])


def test_scores_and_samples_read_from_files_keep_every_column(spark, tmp_path):
    rows = [(Vectors.sparse(9, {at % 9: at}), at % 2, [at, None], None if at else "a") for at in range(90)]
    made = spark.createDataFrame(rows, ["v", "part", "a list", "text"]).withColumn(
        "at", F.current_timestamp()
    )
    made.write.partitionBy("part").parquet(str(tmp_path / "rows"))
    df = spark.read.parquet(str(tmp_path / "rows"))
    with recording() as passes:
        scored, sample = rds.leverage_scores(df, "v"), rds.sample_rows(df, "v", 30)
    assert [it.source for it in passes] == ["direct"] * 5
    originals, scores = sorted(map(str, df.collect())), scored.collect()
    assert sorted(map(str, scored.drop("leverage").collect())) == originals
    assert sum(row.leverage for row in scores) == pytest.approx(10)
    assert set(map(str, sample.drop("sample_weight").collect())) < set(originals)


def test_an_empty_table_is_projected_to_an_empty_table(table):
    empty = table[0].where("id < 0")
    assert rds.random_features(rds.project(empty, "x", dim=3), "projection").collect() == []


def test_arrays_too_wide_for_an_exact_pca_are_iterated_on(spark, tmp_path):
    x = np.outer(np.arange(5.0), np.ones(2500))
    pd.DataFrame({"x": list(x)}).to_parquet(tmp_path / "wide.parquet")
    found = rds.pca(spark.read.parquet(str(tmp_path / "wide.parquet")), "x", 1)
    assert (found.method, found.explained_variance[0]) == ("krylov", pytest.approx(2.5 * 2500))


def test_the_struct_of_a_vector_is_a_vector(spark, tmp_path):
    rows = [(Vectors.dense(3, 0),), (Vectors.sparse(2, {1: -4}),), (None,)]
    df = spark.createDataFrame(rows, ["v"]).select(F.unwrap_udt("v").alias("v")).coalesce(1)
    df.write.parquet(str(tmp_path / "structs"))
    for source in (df, spark.read.parquet(str(tmp_path / "structs"))):
        found = rds.svd(source, "v", 2, method="krylov", missing="drop")
        assert found.singular_values == pytest.approx([4, 3])
    scores = [row.scores for row in found.transform(df).collect()]
    assert scores == [pytest.approx([0, 3]), pytest.approx([-4, 0]), None]


def test_a_standardized_pca_is_that_of_scikit_learn_after_its_scaler(table):
    from sklearn.decomposition import PCA
    from sklearn.preprocessing import StandardScaler

    df, x = table
    found, scaled = (
        rds.from_bytes(rds.pca(df, "x", 3, standardize=True).to_bytes()),
        StandardScaler().fit_transform(x),
    )
    peer = PCA(3, svd_solver="full").fit(scaled)
    assert found.explained_variance == pytest.approx(peer.explained_variance_)
    assert np.abs(column(found.transform(df), "scores")) == pytest.approx(np.abs(peer.transform(scaled)))
