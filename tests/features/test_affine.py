"""Scoring as SQL, by MLlib, and in Python where the JVM is out of reach, against NumPy."""

import re

import numpy as np
import pyarrow as pa
import pytest
from pyspark.ml.linalg import Vectors

import rds_spark as rds
from rds_spark.core.features.encoding import Encoding
from rds_spark.engine import deliberate_cause
from rds_spark.features import affine_sql
from rds_spark.features.affine import with_affine

WEIGHTS, OFFSETS = np.array([[0.0, 2.0], [3.0, -1.0]]), np.array([10.0, 20.0])
FORMS = [Encoding(["a.b", "flag"]), Encoding(["list"], 2), Encoding(["dense"], 2), Encoding(["sparse"], 2)]


@pytest.fixture(params=["sql", "mllib", "python"])
def route(request, monkeypatch):
    if request.param != "sql":
        monkeypatch.setattr(affine_sql, "_MOST_BYTECODE", 0)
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


@pytest.mark.parametrize(
    ("outputs", "options"),
    [
        (0, {"baselines": ["text", "flag"]}),
        (slice(2), {"unseen": "zero"}),
        (0, {"baselines": ["text"], "fill": np.array([3, 0.25, 1])}),
    ],
)
def test_sql_scores_categories_as_the_encoded_matrix_does(spark, monkeypatch, outputs, options):
    monkeypatch.delattr("rds_spark.features.affine.with_values")
    levels = sorted(["", "A", "a", "a ", 'it\'s "${x}" \\', "\0", "é😀", *map(str, range(40))])
    texts = [*levels, "unseen", None, "a", "a", "a", "a"]
    table = {"text": texts, "x": [*map(float, range(len(texts) - 3)), None, np.nan, -np.inf]}
    table["flag"] = [None if at == 5 else at % 2 == 0 for at in range(len(texts))]
    encoding = Encoding(list(table), levels={"text": levels, "flag": [False, True]}, **options)
    weights = np.random.default_rng(0).normal(size=(2, encoding.width))[outputs]
    df = spark.createDataFrame(list(zip(*table.values(), strict=True)), "text string, x double, flag boolean")
    if spark.version >= "4":
        df = df.withColumn("text", df.text.cast("string collate UTF8_LCASE"))
    scored = with_affine(df, encoding, weights, OFFSETS[outputs], "score")
    x, usable = encoding.encode([pa.array(it) for it in table.values()])
    for at, (row, expected) in enumerate(
        zip(scored.collect(), x @ weights.T + OFFSETS[outputs], strict=True)
    ):
        assert row.score == (pytest.approx(expected.tolist()) if usable[at] else None)
    assert "from_json" not in scored._jdf.queryExecution().optimizedPlan().toString()  # It is parsed once.


@pytest.mark.parametrize(("kind", "outputs"), [("double", 1), ("int", 10), ("string", 1), ("string", 10)])
def test_the_longest_sql_is_short_enough_for_the_jit_compiler(spark, tmp_path, kind, outputs):
    spark.range(1).write.parquet(str(tmp_path / "rows"))

    def case(count):
        names = [f"x{at}" for at in range(count)]
        df = spark.read.schema(", ".join(f"{it} {kind}" for it in names)).parquet(str(tmp_path / "rows"))
        return df, Encoding(names, levels={it: ["a", "b"] for it in names if kind == "string"})

    df, encoding = next(it for it in map(case, range(40, 0, -1)) if affine_sql.is_suited(*it, outputs))
    scored = with_affine(df, encoding, np.ones((outputs, encoding.width)), np.zeros(outputs), "score")
    code = spark._jvm.PythonSQLUtils.explainString(scored._jdf.queryExecution(), "codegen")
    assert max(map(int, re.findall(r"maxMethodCodeSize:(\d+)", code))) < 8000
