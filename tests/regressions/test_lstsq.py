"""`lstsq` on Spark."""

import secrets

import numpy as np
import pandas as pd
import pytest
from pyspark.ml.linalg import Vectors
from pyspark.sql import functions as F

import rds_spark as rds

from ..core.linalg.support import nist


@pytest.fixture(scope="module")
def forms(spark):
    """The same rows as columns, arrays, and dense, sparse and mixed vectors."""
    random = np.random.default_rng(0)
    x = random.integers(-9, 9, (200, 3)) * (random.random((200, 3)) < 0.6)
    y = x @ [1, 2, 3] + random.normal(size=200)
    rows = []
    for at, row in enumerate(x.tolist()):
        full, thin = Vectors.dense(row), Vectors.sparse(3, {i: it for i, it in enumerate(row) if it})
        rows.append((at, *row, row, full, thin, thin if at % 2 else full, float(y[at])))
    return spark.createDataFrame(rows, ["id", "a", "b", "c", "array", "dense", "sparse", "mixed", "y"]), x, y


@pytest.fixture(scope="module")
def shop(spark):
    rows = [
        (["north", "south", "west"][at % 3], at % 2 == 0, float(at), 2.0 * at + 10 * (at % 3) + (at % 2 == 0))
        for at in range(30)
    ]
    rows += [(None, True, 1.0, 5.0), ("west", True, None, 5.0), ("west", True, float("nan"), 5.0)]
    return spark.createDataFrame(rows, "region string, sale boolean, `unit price` double, y double")


@pytest.mark.parametrize("method", ["direct", "sketch"])
def test_every_form_of_the_features_gives_the_same_answer(forms, method):
    df, x, y = forms
    first, *others = (rds.lstsq(df, it, "y", method=method) for it in (list("abc"), *df.columns[4:8]))
    for other in others:
        assert other.coefficients == pytest.approx(first.coefficients, rel=1e-12)
    exact = np.linalg.lstsq(np.column_stack([x, np.ones(200)]), y, rcond=None)[0]
    assert np.append(first.coefficients, first.intercept) == pytest.approx(
        exact, abs=1e-12 if method == "direct" else 0.5
    )
    assert first.passes == 1


@pytest.mark.parametrize("method", ["auto", "precondition", "sketch", "sample"])
def test_a_timestamp_has_slope_two(spark, method):
    df = spark.range(1000).selectExpr("1.7e9 + id AS x", "2 * id AS y")
    fit = rds.lstsq(df, ["x"], "y", method=method)
    assert (fit.coefficients[0], fit.intercept) == pytest.approx((2, -3.4e9), rel=1e-12)


def test_filip_from_parquet(spark, shared_data, tmp_path):
    x, y, certified, _ = nist(shared_data)["Filip"]
    pd.DataFrame({"x": list(x), "y": y}).to_parquet(tmp_path / "filip.parquet")
    fit = rds.lstsq(spark.read.parquet(str(tmp_path / "filip.parquet")), "x", "y")
    assert np.append(fit.intercept, fit.coefficients) == pytest.approx(certified, rel=1e-7)


@pytest.mark.usefixtures("as_on_a_cluster")
def test_four_rows_in_sixteen_partitions_with_dependent_columns(spark):
    df = spark.range(0, 4, 1, 16).selectExpr("id AS a", "2 * id AS b", "7 AS c", "5 * id + 1 AS y")
    fit = rds.lstsq(df, ["a", "b", "c"], "y")
    assert fit.rank == 2
    assert [*fit.coefficients, fit.intercept] == pytest.approx([1, 2, 0, 1])
    assert "rank 2 of 4" in fit.summary()


def test_a_constant_label_is_predicted_exactly(spark):
    fit = rds.lstsq(spark.range(9).selectExpr("id", "0.1D AS y"), ["id"], "y")
    assert (fit.coefficients[0], fit.intercept, fit.residual_norm, fit.r_squared) == (0, 0.1, 0, 1)


def test_missing_values_are_counted_over_the_whole_table(shop):
    expected = "Column 'region' has 1 null, 'unit price' has 1 null, 'unit price' has 1 NaN or infinite value"
    with pytest.raises(rds.DataError, match=expected):
        rds.lstsq(shop, shop.columns[:3], "y")


def test_a_real_table_fits_as_it_is_and_scores_after_loading(spark, shop, tmp_path):
    rds.lstsq(shop, shop.columns[:3], "y", missing="drop").save(tmp_path / "fit")
    fit = rds.load(tmp_path / "fit")
    expected = {"region=south": 10, "region=west": 20, "sale=true": 1, "unit price": 2}
    assert dict(zip(fit.feature_names, fit.coefficients, strict=True)) == pytest.approx(expected)
    assert (fit.rows, fit.dropped) == (30, 3)
    later = spark.createDataFrame(
        [(1, "west", False), (1, "east", False), (None, "west", True)], ["unit price", "region", "sale"]
    )
    assert [row.prediction for row in fit.transform(later).collect()] == [pytest.approx(22), None, None]
    assert fit.predict(later.toPandas()) == pytest.approx([22, np.nan, np.nan], nan_ok=True)
    with pytest.raises(
        rds.ParameterError, match="'region' has type int, but the model was fitted on a string"
    ):
        fit.transform(later.selectExpr("`unit price`", "1 AS region", "sale"))


def test_imputation_is_saved_with_the_model(shop):
    fit = rds.from_bytes(rds.lstsq(shop, ["unit price"], "y", missing="impute").to_bytes())
    table = shop.toPandas()
    filled = table["unit price"].fillna(table["unit price"].mean())
    line = np.polyfit(filled, table.y, 1)
    assert [row.prediction for row in fit.transform(shop).collect()] == pytest.approx(
        np.polyval(line, filled)
    )


@pytest.mark.parametrize(
    ("columns", "options", "error", "message"),
    [
        (
            "IF(id = 5, array(1, 2, 3), array(1, 2)) AS x",
            {},
            rds.DataError,
            "'x' has a row of length 3 where 2",
        ),
        (
            "array(1, IF(id < 2, NULL, id)) AS x",
            {},
            rds.DataError,
            "'x' has 2 null, NaN or infinite elements",
        ),
        ("id - 3 AS x", {"weight": "x"}, rds.DataError, "negative weight, -3"),
        ("CAST(NULL AS double) AS x", {"missing": "drop"}, rds.DataError, "no rows to use.*'x' has 9 nulls"),
        ("CAST(NULL AS double) AS x", {"missing": "impute"}, rds.DataError, "no value to impute"),
        ("current_date() AS x", {}, rds.ParameterError, "'x' has type date.*unix_date"),
        ("localtimestamp() AS x", {}, rds.ParameterError, "Cast it to a timestamp.*unix_seconds"),
        ("current_date() AS x", {"weight": "x"}, rds.ParameterError, "weight 'x' has type date.*unix_date"),
        ("IF(id < 4, array(1), array(1, 2)) AS x", {}, rds.DataError, "length 2 where 1"),
        ("array_repeat(1, 0) AS x", {}, rds.DataError, "'x' has a row of length 0"),
        ("CAST(NULL AS array<int>) AS x", {}, rds.DataError, "'x' has 9 nulls"),
        ("id AS z", {}, rds.ParameterError, "no column 'x'"),
        ("id AS x", {"l2": -1}, rds.ParameterError, "l2 must be"),
        ("id AS x", {"method": "qr"}, rds.ParameterError, "method must be"),
        ("id AS x", {"method": "sketch", "eps": 1e-9}, rds.LimitError, "Raise eps"),
    ],
)
def test_bad_input_is_named(spark, columns, options, error, message):
    with pytest.raises(error, match=message):
        rds.lstsq(spark.range(9).selectExpr(columns, "id AS y"), ["x"], "y", **options)


def test_rows_that_change_between_passes_are_fitted_from_one_reading(spark):
    fresh = F.udf(lambda: secrets.randbits(30), "long").asNondeterministic()
    df = spark.range(50).select(fresh().alias("x")).selectExpr("x", "3 * x + 1 AS y")
    fit = rds.lstsq(df, ["x"], "y")
    assert (fit.coefficients[0], fit.intercept) == pytest.approx((3, 1), rel=1e-12)
    assert fit.passes == 4  # two that disagree, and two on the cache


@pytest.mark.parametrize("width", [2, 40])
def test_the_first_pass_finds_the_length_of_arrays(spark, width):
    """A job of its own would compute the whole plan again. Here the first partition has only nulls."""
    computed = spark.sparkContext.accumulator(0)
    counted = F.udf(lambda at: computed.add(1) or at, "long").asNondeterministic()
    row = f"IF(id < 100, NULL, transform(sequence(1, {width}), at -> sin(id * at)))"
    df = spark.range(0, 200, 1, 2).select(counted("id").alias("id")).selectExpr(f"{row} AS x")
    fit = rds.lstsq(df, "x", F.coalesce(F.expr("3 * x[1]"), F.lit(0)), missing="drop")
    assert fit.coefficients == pytest.approx(3 * np.eye(width)[1], abs=1e-12)
    assert (fit.dropped, computed.value) == (100, 200 * fit.passes)
