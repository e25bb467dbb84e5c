"""`leverage_scores` and `sample_rows` on Spark."""

import numpy as np
import pytest
from pyspark.sql import functions as F

import rds_spark as rds

from ..core.linalg.support import inclusion_probabilities


def test_leverage_of_random_rows_belongs_to_the_rows_returned(spark):
    df = spark.range(300).selectExpr("rand() AS a", "IF(id = 4, NULL, randn()) AS b", "array(id) AS kept")
    table = rds.leverage_scores(df, ["a", "b"], missing="drop").toPandas()
    assert table.leverage.isna().tolist() == table.b.isna().tolist()
    table = table.dropna().assign(one=1.0)
    basis = np.linalg.qr(table[["a", "b", "one"]].to_numpy())[0]
    assert table.leverage.to_numpy() == pytest.approx((basis**2).sum(axis=1))


@pytest.mark.parametrize("method", ["leverage", "norm", "uniform"])
def test_a_sample_has_its_size_and_unbiased_weights(spark, method):
    df = spark.range(20_000).selectExpr("1 + id % 3 AS a", "IF(id = 7, 1000, 0) AS rare")
    sample = rds.sample_rows(df, ["a", "rare"], 1000, method=method).toPandas()
    assert abs(len(sample) - 1000) <= 5 * 1000**0.5
    weights = sample.sample_weight
    x = np.column_stack([1 + np.arange(20_000) % 3, 1000 * (np.arange(20_000) == 7), np.ones(20_000)])
    rows = {"leverage": np.linalg.qr(x)[0], "norm": x, "uniform": x[:, 2:]}[method]
    variance = np.sum(1 / inclusion_probabilities(np.sum(rows**2, axis=1), 1000) - 1)
    assert abs(weights.sum() - 20_000) <= 5 * variance**0.5
    assert method == "uniform" or weights[sample.rare > 0].tolist() == [1]


def test_a_coalesced_sample_is_the_same_sample(spark):
    sample = rds.sample_rows(spark.range(0, 400, 1, 2), ["id"], 100, method="uniform")
    assert sample.coalesce(1).collect() == sample.collect()


@pytest.mark.usefixtures("refusing")
def test_leverage_holds_its_rows_in_scratch_where_checkpoints_are_refused(spark, tmp_path):
    df = spark.range(50).selectExpr("randn() AS x")
    with pytest.raises(rds.StorageError, match="scratch="):
        rds.leverage_scores(df, ["x"])
    assert rds.leverage_scores(df, ["x"], scratch=tmp_path).toPandas().leverage.sum() == pytest.approx(2)


def test_weighted_leverage_is_that_of_the_rescaled_rows(spark):
    weights = "CASE id WHEN 0 THEN 0 WHEN 1 THEN NULL ELSE (1 + id % 7) / 1e4 END AS weight"
    df = spark.range(40).selectExpr("sin(id) AS a", "100 * cos(id) AS b", weights)
    plain = rds.leverage_scores(df, ["a", "b"], weight="weight", missing="drop")
    both = rds.leverage_scores(
        plain,
        ["a", "b"],
        weight=F.col("weight") * 2,
        missing="drop",
        l2=0.5,
        standardize=True,
        output="ridge",
    ).toPandas()
    assert list(both) == ["a", "b", "weight", "leverage", "ridge"]
    np.testing.assert_array_equal(both[["leverage", "ridge"]][:2], [[0, 0], [np.nan, np.nan]])
    x, w = both[["a", "b"]].to_numpy()[2:], both.weight.to_numpy()[2:]
    rows = np.column_stack([x, np.ones(38)]) * np.sqrt(w / w.sum())[:, None]
    variances = np.cov(x.T, aweights=w, ddof=0).diagonal()
    for name, l2 in (("leverage", 0), ("ridge", 0.5)):
        hat = rows @ np.linalg.solve(rows.T @ rows + np.diag([*(l2 * variances), 0]), rows.T)
        assert both[name].to_numpy()[2:] == pytest.approx(hat.diagonal())
