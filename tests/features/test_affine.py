"""Scoring in the JVM, and in Python where the JVM is out of reach, against NumPy."""

import numpy as np
import pytest
from pyspark.ml.linalg import Vectors

import rds_spark as rds
from rds_spark.core.features.encoding import Encoding
from rds_spark.engine import deliberate_cause
from rds_spark.features.affine import with_affine

WEIGHTS, OFFSETS = np.array([[0.0, 2.0], [3.0, -1.0]]), np.array([10.0, 20.0])
FORMS = [Encoding(["a.b", "flag"]), Encoding(["list"], 2), Encoding(["dense"], 2), Encoding(["sparse"], 2)]


@pytest.fixture(params=["jvm", "python"])
def route(request, monkeypatch):
    if request.param == "python":
        monkeypatch.setattr("rds_spark.engine.jvm.mllib._ONE_OUTPUT", "absent.Model")
        monkeypatch.setattr("rds_spark.engine.jvm.mllib._MANY_OUTPUTS", "absent.Model")
    else:
        monkeypatch.delattr("rds_spark.features.affine.with_values")
    return request.param


@pytest.fixture(scope="module")
def rows(spark):
    """Two usable rows, and then each way to be unusable, in the feature whose first weight is zero."""
    made = [
        (
            a,
            flag,
            [a, float(flag)],
            Vectors.dense(a, flag),
            Vectors.sparse(2, {0: a, 1: 1} if flag else {0: a}),
        )
        for a, flag in [(1.5, True), (-4.0, False), (np.nan, True), (-np.inf, False)]
    ]
    made += [(None, True, [None, 1.0], None, None), (1.0, None, None, None, None)]
    return spark.createDataFrame(made, ["a.b", "flag", "list", "dense", "sparse"]).coalesce(1)


@pytest.mark.parametrize("outputs", [0, slice(2)])
def test_every_form_is_scored_and_unusable_rows_are_null(rows, route, outputs):
    scored = rows
    for at, encoding in enumerate(FORMS):
        scored = with_affine(scored, encoding, WEIGHTS[outputs], OFFSETS[outputs], f"score.{at}")
    expected = (np.array([[1.5, 1], [-4, 0]]) @ WEIGHTS.T + OFFSETS)[:, outputs].tolist() + [None] * 4
    assert [row[5:] for row in scored.collect()] == [(it,) * len(FORMS) for it in expected]
    assert scored.schema.fields[:5] == rows.schema.fields


@pytest.mark.parametrize("name", ["list", "sparse"])
def test_a_row_of_another_length_is_named(rows, name):
    with pytest.raises(Exception, match="length") as caught:
        with_affine(rows, Encoding([name], 3), np.ones(3), 0.0, "score").collect()
    cause = deliberate_cause(caught.value)
    assert isinstance(cause, rds.DataError)
    assert str(cause).startswith(f"Column {name!r} has a row of length 2 where 3 is expected")


def test_a_later_filter_still_prunes_the_files_that_are_scored(spark, tmp_path):
    """The other day's rows have the wrong length, so scoring them would fail."""
    days = spark.range(1, 3).selectExpr("id AS day", "array_repeat(5, int(id)) AS x")
    days.write.partitionBy("day").parquet(str(tmp_path / "days"))
    scored = with_affine(spark.read.parquet(str(tmp_path / "days")), Encoding(["x"], 2), np.ones(2), 1.0, "y")
    assert [row.y for row in scored.where("day = 2").collect()] == [11]


def test_one_component_is_scored_as_an_array(rows):
    scored = with_affine(rows, Encoding(["dense"], 2), WEIGHTS[:1], OFFSETS[:1], "scores")
    assert [row.scores for row in scored.collect()] == [[12], [10], *[None] * 4]
