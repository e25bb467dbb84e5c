"""Stored models. The golden files were written by the first release, and every later one must read them."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from pyspark.ml.linalg import Vectors
from scipy import sparse

import rds_spark as rds
from rds_spark.core import records
from rds_spark.core.envelope import Kind, seal

GOLDEN = Path(__file__).parent.parent / "golden"
ROWS = {"size": [1.0, None, 2.0], "city": ["Oslo", "Lima", "Rome"]}


def test_a_stored_fit_scores_and_reports():
    """Fitted on sizes 1, 2, 3 in each city, with prices 3, 6, 6 in Lima and 10 more in Oslo."""
    fit = rds.load(GOLDEN / "least_squares.rds")
    assert fit.predict(ROWS) == pytest.approx([13.5, 5, np.nan], nan_ok=True)
    assert fit.intervals()[0] == pytest.approx(1.5 + 3.1824463053 * 0.5 * np.array([-1, 1]))
    assert fit.summary().splitlines() == [
        "Least squares (direct) on 6 rows, in 2 passes",
        "R squared 0.981481, residual norm 1.73205, rank 3 of 3, condition number 1",
        "Standard errors: classical. Tests use Student's t with 3 degrees of freedom.",
        "",
        "              coefficient     std error     lower 95%     upper 95%       p value",
        "(intercept)             2        1.1547      -1.67477       5.67477         0.182",
        "size                  1.5           0.5    -0.0912232       3.09122        0.0577",
        "city=Oslo              10      0.816497       7.40154       12.5985       0.00117",
    ]
    assert fit.summary(limit=1).endswith("... and 1 more features")


def test_a_stored_decomposition_scores():
    """The PCA of (1, 1), (4, 5) and (7, 9)."""
    found = rds.load(GOLDEN / "decomposition.rds")
    assert found.explained_variance == pytest.approx([25])
    assert found.predict({"x": np.array([[7.0, 9.0]])})[0] == pytest.approx([5])


@pytest.mark.parametrize("data", [{"size": [1.0]}, np.ones((1, 2)), {"size": ["big"], "city": ["Oslo"]}])
def test_unlike_local_data_is_refused(data):
    with pytest.raises(rds.ParameterError, match="columns"):
        rds.load(GOLDEN / "least_squares.rds").predict(data)


def test_a_body_that_is_no_model_is_refused():
    with pytest.raises(rds.FormatError, match="other fields"):
        rds.from_bytes(seal(Kind.LEAST_SQUARES, records.pack({"rows": 1})))


def test_local_columns_of_unequal_length_are_refused():
    with pytest.raises(rds.ParameterError, match=r"different numbers of rows: \[1, 3\]"):
        rds.load(GOLDEN / "least_squares.rds").predict({"size": [1.0, 2.0, 3.0], "city": ["Oslo"]})


def test_one_local_row_without_its_category_is_imputed():
    fit = rds.load(GOLDEN / "least_squares.rds")
    assert fit.predict({"size": [2.0], "city": [None]}) == pytest.approx([5])


def test_local_vectors_may_be_those_of_spark_or_scipy():
    found = rds.load(GOLDEN / "decomposition.rds")
    vectors = [None, Vectors.dense(7, 9), Vectors.sparse(2, {1: 8})]
    assert found.predict(pd.DataFrame({"x": vectors}))[:, 0] == pytest.approx([np.nan, 5, 0], nan_ok=True)
    assert found.predict({"x": sparse.csr_matrix([[7, 9], [0, 8]])})[:, 0] == pytest.approx([5, 0])


def test_fits_that_were_stored_without_a_covariance_say_how_to_get_one():
    with pytest.raises(rds.ParameterError, match='again with cov="classical"'):
        rds.load(GOLDEN / "least_squares.rds").prediction_intervals(ROWS)
    fit = rds.load(GOLDEN / "sgd.rds")
    assert (fit.standard_errors, fit.covariance, fit.p_values) == (None, None, None)
    assert all(name in fit.summary() for name in fit.feature_names)
    with pytest.raises(rds.ParameterError, match="no intervals"):
        fit.intervals()
