"""`rds.regression` through Spark, against statsmodels."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import statsmodels.formula.api as smf
from pyspark.ml.functions import array_to_vector

import rds_spark as rds
from rds_spark import functions as S
from rds_spark.engine.aggregation import ROWS, AggregationBuffer
from rds_spark.sketches.binding import Binding

SPEC = rds.regression(["x", "g", "x:g"], "ln(y)", weight="w")


@pytest.fixture(scope="module")
def local():
    """Day 0 lacks the first level, and store 3 has two rows."""
    random = np.random.default_rng(0)
    rows = pd.DataFrame(random.random((600, 3)) + 1, columns=["x", "w", "y"])
    rows = rows.assign(store=np.arange(600) % 3, day=np.arange(600) // 200, g=random.choice(list("abc"), 600))
    rows.loc[(rows.day == 0) & (rows.g == "a"), "g"] = "c"
    rows.loc[[598, 599], ["store", "g"]] = 3, "b"
    rows.loc[7, "x"] = np.nan
    return rows


@pytest.fixture(scope="module")
def df(spark, local):
    return spark.createDataFrame(local).coalesce(2)


def assert_is_the_fit(fit, rows):
    peer = smf.wls("np.log(y) ~ x * g", rows, weights=rows.w).fit()
    names = [name.replace("=", "[T.") + "]" * ("=" in name) for name in fit.feature_names]
    assert sorted(names) == sorted(peer.params.index[1:])
    assert [fit.intercept, *fit.coefficients] == pytest.approx([peer.params.Intercept, *peer.params[names]])
    assert fit.standard_errors == pytest.approx(peer.bse[names].tolist())
    assert (fit.rows, fit.dropped) == (peer.nobs, len(rows) - peer.nobs)


def test_cells_roll_up_into_the_fits_of_their_rows(spark, df, local, tmp_path):
    rds.aggregate(df, by=["store", "day"], r=SPEC).write.parquet(str(tmp_path / "cells"))
    cells = spark.read.parquet(str(tmp_path / "cells"))
    assert_is_the_fit(rds.sketch(cells, rds.merged("r")).fit(), local)
    for row in cells.where("store = 0").select("day", "r", S.coefficients("r").alias("fit")).collect():
        own = local[(local.store == 0) & (local.day == row.day)]
        assert_is_the_fit(row.fit, own)
        assert_is_the_fit(rds.from_bytes(row.r).fit(), own)

    rds.register(spark)
    query = "SELECT rds_coefficients(collect_list(r)) AS fit FROM {cells} GROUP BY store ORDER BY store"
    *stores, tiny = (row.fit for row in spark.sql(query, cells=cells).collect())
    for store, fit in enumerate(stores):
        assert_is_the_fit(fit, local[local.store == store])
    assert (tiny.rank, tiny.rows, pd.isna(tiny.standard_errors).tolist()) == (2, 2, [True])


def test_a_vector_beside_a_boolean_shares_a_pass_and_merges_with_no_rows(df, local):
    rows = df.selectExpr("array(nvl(x, double('nan')), w) AS v", "g = 'a' AS a", "y").withColumn(
        "v", array_to_vector("v")
    )
    spec = rds.regression(["a", "v"], "y")
    summary, count = rds.sketch(rows, spec, rds.count())
    fit = rds.sketch(rows.limit(0), spec).merge(summary).fit()
    peer = smf.ols("y ~ I(g == 'a') + x + w", local).fit()
    assert (count, summary.dropped, fit.feature_names) == (600, 1, ["a=true", "v[0]", "v[1]"])
    assert fit.coefficients == pytest.approx(peer.params.iloc[1:].tolist())
    assert "599 (1 dropped)" in repr(summary)


def test_a_table_of_summaries_is_kept_current(spark, df, local, tmp_path):
    source, target = str(tmp_path / "source"), str(tmp_path / "target")
    for days in ("day = 0", "day > 0"):
        df.where(days).selectExpr("*", "day AS `x:w`").write.format("delta").mode("append").save(source)
        rds.update_sketches(spark, source, target, by="store", r=SPEC, named=rds.regression(["x:w"], "y"))
    row, own = spark.read.format("delta").load(target).where("store = 1").first(), local[local.store == 1]
    assert_is_the_fit(rds.from_bytes(row.r).fit(), own)
    assert rds.from_bytes(row.named).fit().coefficients == pytest.approx(np.polyfit(own.day, own.y, 1)[:1])


def test_tiny_groups_of_wide_rows_are_folded_a_few_at_a_time(spark):
    binding = Binding(spark.range(1).selectExpr("array_repeat(1D, 200) AS v", "1D AS y"), whole_table=False)
    aggregator = rds.regression("v", "y").bind(binding)
    buffer, values = AggregationBuffer(1, [aggregator]), np.random.default_rng(0).random((100, 200))
    columns = [pa.array(range(100)), pa.array(list(values)), pa.array(values[:, 0])]
    buffer.add(ROWS, pa.record_batch(columns, ["group", *aggregator.reads]))
    sizes = [batch.nbytes for batch in buffer.finish()]
    assert sum(sizes) > 100 * 4 * 200**2
    assert max(sizes) < 5 << 20


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((["x"], None), "label must be"),
        (([], "y"), "features must be"),
        ((["x"], "g"), "'g' is of type string, but a label is a number"),
        ((["x:z"], "y"), "no column 'z'"),
    ],
)
def test_bad_input_is_refused_before_any_job(df, arguments, message):
    with pytest.raises(rds.ParameterError, match=message):
        rds.aggregate(df, r=rds.regression(*arguments))
