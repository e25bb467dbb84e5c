import csv
import datetime
import decimal
import re

import numpy as np
import pandas as pd
import pytest
from pyspark.ml.linalg import Vectors
from pyspark.sql import functions as F
from scipy.spatial.distance import cdist
from sklearn.feature_extraction.text import CountVectorizer

import rds_spark as rds
from rds_spark import engine
from rds_spark.core.similarity import lsh
from rds_spark.core.similarity.lsh import Banding
from rds_spark.similarity import candidates, components, neighbors
from rds_spark.similarity.item_table import ref_of


def texts(spark, rows):
    return spark.createDataFrame(list(enumerate(rows)), "id long, text string")


def vectors(spark, matrix):
    return spark.createDataFrame(pd.DataFrame({"id": range(len(matrix)), "x": matrix.tolist()}))


def as_dict(pairs):
    rows = pairs.collect()
    found = {(row.left, row.right): row.similarity for row in rows}
    assert len(found) == len(rows)
    return found


def clusters(result):
    return dict(map(tuple, result.collect()))


def test_dblp_acm_pairs_are_those_of_brute_force(spark, shared_data):
    def read(name):
        with open(shared_data / "dblp_acm" / name, encoding="latin-1" if "DBLP" in name else "utf-8") as file:
            return [(row["id"], f"{row['title']} {row['authors']}") for row in csv.DictReader(file)]

    dblp, acm = read("DBLP2.csv"), [(int(id), text) for id, text in read("ACM.csv")]
    words = CountVectorizer(preprocessor=str.casefold, token_pattern=r"\w+", binary=True).fit_transform(
        [text for _, text in dblp + acm]
    )
    a, b = words[: len(dblp)], words[len(dblp) :]
    common = (a @ b.T).toarray()
    exact = common / np.asarray(a.sum(1) + b.sum(1).T - common)
    expected = {(dblp[i][0], acm[j][0]): exact[i, j] for i, j in np.argwhere(exact >= 0.5)}

    left, right = (
        spark.createDataFrame(dblp, "id string, text string"),
        spark.createDataFrame(acm, "n int, t string"),
    )
    found = as_dict(
        rds.similar_pairs(left, "id", "text", 0.5, other=right, other_id="n", other_col="t", ngram=1)
    )
    assert found.items() <= expected.items()
    assert len(found) >= 0.99 * len(expected) > 2176


def test_short_empty_and_foreign_texts(spark):
    random = np.random.default_rng(0)
    chinese, thai = ("".join(map(chr, first + random.integers(0, 40, 300))) for first in (0x4E00, 0x0E01))
    arabic = ["ذهب الولد إلى المدرسة صباحا", "تقع مدينة القاهرة على النيل"]
    rows = ["cat", "dog", "cat", "", "", None, None, chinese, chinese[:99] + "水" + chinese[100:]]
    rows += [thai, thai[:99] + "ฮ" + thai[100:], *arabic]
    found = clusters(rds.near_duplicates(texts(spark, rows), "id", "text", ngram=5))
    assert found == {id: id for id in range(len(rows))} | {2: 0, 8: 7, 10: 9}


def test_pairs_lie_at_or_above_the_threshold(spark):
    rows = [[1, 2, 3], [1, 2, 4, 5], [3, 2, 1, 1], [], None, [], [7, 8, 9], [7, 8, 10]]
    df = spark.createDataFrame(list(enumerate(rows)), "id int, tokens array<int>")
    assert as_dict(rds.similar_pairs(df, "id", "tokens", 0.5, recall=0.9999)) == {(0, 2): 1, (6, 7): 0.5}
    assert as_dict(rds.similar_pairs(df, "id", "tokens", 1)) == {(0, 2): 1}


def test_common_tokens_give_no_pairs_and_few_candidates(spark):
    df = spark.range(20_000).select(
        "id", F.array(F.col("id").cast("string"), F.lit("ltd"), F.lit("street")).alias("x")
    )
    pairs = rds.similar_pairs(df, "id", "x", 0.9)
    assert pairs.count() == 0
    assert rds.search_report(pairs).candidates < 20_000**2 / 20


def test_huge_clusters_take_linear_work(spark):
    count, words = 100_000, [" ".join(f"{letter}{n}" for n in range(40)) for letter in "ab"]
    text = F.when(F.col("id") < count, words[0]).otherwise(F.concat(F.lit(words[1] + " "), "id"))
    result = rds.near_duplicates(spark.range(2 * count).select("id", text.alias("text")), "id", "text")
    assert clusters(result.groupBy("cluster").count()) == {0: count, count: count}
    report = rds.search_report(result)
    assert report.edges <= report.comparisons <= 16 * 2 * count  # one for each row and band
    assert report.buckets_cut_short == 0


def chain(spark, count):
    order = np.random.default_rng(0).permutation(count)
    return texts(spark, [" ".join(f"w{n}" for n in range(2 * at, 2 * at + 100)) for at in order])


def test_a_shuffled_chain_is_one_cluster(spark):
    assert set(clusters(rds.near_duplicates(chain(spark, 1000), "id", "text")).values()) == {0}


def test_the_routes_of_large_tables_give_the_same_clusters(spark, monkeypatch):
    monkeypatch.setattr(candidates, "LISTED_BYTES", 0)
    monkeypatch.setattr(components, "EDGES_IN_ONE_TASK", 0)
    df = chain(spark, 24).union(
        spark.createDataFrame([(50, "x"), (51, "X"), (52, "y")], "id long, text string")
    )
    before = checkpoints(spark)
    found = clusters(rds.near_duplicates(df, "id", "text", 0.95, recall=0.9999))
    assert found == dict.fromkeys(range(24), 0) | {50: 50, 51: 50, 52: 52}
    assert len(checkpoints(spark) - before) <= 2  # the input and the labels, but none of the rounds


def checkpoints(spark):
    return set(spark.sparkContext._jsc.getPersistentRDDs())


def test_buckets_that_are_split_lose_no_pair_and_one_cut_short_warns(spark, monkeypatch):
    monkeypatch.setattr(candidates, "GROUP_BYTES", 2000)
    monkeypatch.setattr(lsh, "jaccard_banding", lambda *_: Banding(1, 1))
    shared = " ".join(f"w{n}" for n in range(200))
    df = texts(spark, [f"{shared} kind{id % 2}" for id in range(300)])
    expected = {(a, b): 1 for a in range(300) for b in range(a + 2, 300, 2)}
    assert as_dict(rds.similar_pairs(df, "id", "text", 1)) == expected
    across = as_dict(rds.similar_pairs(df, "id", "text", 1, other=df.where("id < 40")))
    assert across == {(a, b): 1 for a in range(300) for b in range(a % 2, 40, 2)}

    with pytest.warns(rds.BucketWarning, match="too large to search fully") as caught:
        kept = rds.drop_near_duplicates(df, "id", "text", 1)
    assert [it.filename for it in caught if it.category is rds.BucketWarning] == [__file__]
    cut = rds.search_report(kept).buckets_cut_short
    # One kind is joined by the row that all parts meet. The other keeps a row in each part.
    assert sorted(np.bincount([row.id % 2 for row in kept.collect()])) == [1, cut]
    assert cut > 4


def test_scratch_stands_in_for_checkpoints(spark, refusing, tmp_path):
    df = spark.range(40).select("id", (F.rand() * 3).cast("int").cast("string").alias("text"))
    with pytest.raises(rds.StorageError, match="scratch="):
        rds.near_duplicates(df, "id", "text")
    kept = rds.drop_near_duplicates(df, "id", F.upper(df["text"]), scratch=tmp_path).collect()
    assert sorted(text for _, text in kept) == ["0", "1", "2"]
    assert len(list(tmp_path.iterdir())) == 2  # the input and the ranks


@pytest.mark.parametrize(
    ("search", "field", "value"),
    [
        (lambda df: rds.similar_pairs(df, "id", "text"), "rows", 3),
        (lambda df: rds.similar_pairs(df.where("id > 0"), "id", "text"), "candidates", 0),
        (lambda df: rds.near_duplicates(df, "id", "text"), "edges", 1),
        (lambda df: rds.drop_near_duplicates(df, "id", "text"), "edges", 1),
        (lambda df: rds.nearest_neighbors(df, None, "id", "text", metric="jaccard"), "method", "exact"),
    ],
)
def test_a_report_survives_select_where_and_cache(spark, search, field, value):
    df = texts(spark, ["cat", "Cat", "dog"])
    result = search(df)
    selected = result.select(F.col(result.columns[0]).alias("first"))
    cached = selected.where("first >= 0").cache()
    cached.count()
    for derived in (selected, cached, cached.where("first > 0")):
        assert getattr(rds.search_report(derived), field) == value
    cached.unpersist()
    with pytest.raises(rds.ParameterError, match="does not derive from the result of a similarity search"):
        rds.search_report(df)


def test_a_search_of_survivors_has_its_own_report_and_the_callers_alias_resolves(spark):
    kept = rds.drop_near_duplicates(texts(spark, ["cat", "Cat", "dog"]).alias("mine"), "id", "text")
    assert sorted(row.id for row in kept.select("mine.id").collect()) == [0, 2]
    pairs = rds.similar_pairs(kept, "id", "text")
    assert (rds.search_report(kept).rows, rds.search_report(pairs).rows) == (3, 2)


def test_scratch_is_used_whenever_it_is_given(spark, tmp_path, as_on_a_cluster):
    before, df = checkpoints(spark), chain(spark, 60).repartition(3)
    found = rds.near_duplicates(df, "id", "text", scratch=tmp_path)
    assert not checkpoints(spark) - before
    assert clusters(found) == dict.fromkeys(range(60), 0)
    assert list(tmp_path.iterdir())


def test_dropping_duplicates_takes_few_spark_jobs(spark, tmp_path):
    texts(spark, ["cat", "Cat", "dog"]).write.parquet(path := str(tmp_path / "texts"))
    df, context = spark.read.parquet(path), spark.sparkContext
    context.setLocalProperty("spark.jobGroup.id", path)
    try:
        assert len(rds.drop_near_duplicates(df, "id", "text").collect()) == 2
    finally:
        context.setLocalProperty("spark.jobGroup.id", None)
    # Two each to count, bucket, verify, rank and drop, and one for the components.
    assert 0 < len(context.statusTracker().getJobIdsForGroup(path)) <= 11


def test_ids_that_share_a_ref_keep_their_own_pairs_and_neighbors(spark):
    twin = 3749389272386112240
    rows = [(1, "a b"), (2, "a b"), (twin, "c d"), (3, "c d")]
    df = spark.createDataFrame(rows, "id long, text string")
    assert df.select(ref_of(df, "id")).distinct().count() == 3
    assert as_dict(rds.similar_pairs(df, "id", "text")) == {(1, 2): 1, tuple(sorted((3, twin))): 1}
    found = rds.nearest_neighbors(df, None, "id", "text", 1, metric="jaccard")
    assert clusters(found.select("query", "neighbor")) == {1: 2, 2: 1, 3: twin, twin: 3}


def test_empty_arrays_match_nothing_by_cosine(spark):
    df = spark.createDataFrame(
        list(enumerate([[], [1.0, 2.0], [], [2.0, 4.0], None])), "id int, x array<float>"
    )
    assert clusters(rds.near_duplicates(df, "id", "x", metric="cosine")) == {0: 0, 1: 1, 2: 2, 3: 1, 4: 4}


def test_survivors_follow_keep_in_any_partitioning(spark, as_on_a_cluster):
    rows = [(f"{id:03}", f"text {id % 20}", id // 20 % 3) for id in range(100)]
    df = spark.createDataFrame(rows, "`the.id` string, text string, score int")
    for partitions in (1, 7):
        kept = rds.drop_near_duplicates(df.repartition(partitions), "the.id", "text", keep=F.desc("score"))
        assert sorted(map(tuple, kept.collect())) == rows[40:60]


@pytest.mark.parametrize(
    ("kind", "ids"),
    [
        ("decimal(9,2)", [decimal.Decimal(it) for it in ("1.5", "2", "10")]),
        ("timestamp", [datetime.datetime(2020, 1, day) for day in (1, 2, 3)]),
        ("struct<a:string,b:string>", [(None, "a"), ("a", None), ("b", "a")]),
    ],
)
def test_ids_of_any_orderable_type(spark, kind, ids):
    df = spark.createDataFrame(list(zip(ids, "aab", strict=True))[::-1], f"id {kind}, text string")
    assert clusters(rds.near_duplicates(df, "id", "text")) == {ids[0]: ids[0], ids[1]: ids[0], ids[2]: ids[2]}
    assert as_dict(rds.similar_pairs(df, "id", "text")) == {(ids[0], ids[1]): 1}


def test_parquet_is_scanned_directly_and_a_small_table_filters_a_large_one(spark, tmp_path):
    texts(spark, [f"text {n}" for n in range(500)]).write.parquet(str(tmp_path / "large"))
    with engine.recording() as passes:
        large, small = spark.read.parquet(str(tmp_path / "large")), texts(spark, ["TEXT 7", "other"])
        assert as_dict(rds.similar_pairs(large, "id", "text", other=small)) == {(7, 0): 1}
    assert [it.source for it in passes].count("direct") == 2


def test_cosine_pairs_of_dense_and_sparse_vectors(spark):
    random = np.random.default_rng(0)
    matrix = random.normal(size=(400, 6)) * (random.random((400, 6)) < 0.9)
    rows = [
        Vectors.sparse(6, {at: x for at, x in enumerate(row) if x}) if n > 300 else Vectors.dense(row)
        for n, row in enumerate(matrix)
    ]
    df = spark.createDataFrame(
        list(enumerate([*rows, None, Vectors.dense([0] * 6), Vectors.sparse(6, {})])), ["id", "x"]
    )
    exact = 1 - cdist(matrix, matrix, "cosine")
    found = as_dict(rds.similar_pairs(df, "id", "x", 0.9, metric="cosine"))
    assert found == pytest.approx({pair: exact[pair] for pair in found})
    assert min(found.values()) >= 0.9
    assert len(found) >= 0.98 * np.triu(exact >= 0.9, 1).sum()


def test_no_rows_give_no_results(spark):
    empty = spark.createDataFrame([], "id long, text string, x array<double>")
    assert rds.drop_near_duplicates(empty, "id", "text").collect() == []
    assert rds.similar_pairs(empty, "id", "x", metric="cosine").collect() == []
    assert rds.nearest_neighbors(empty, vectors(spark, np.eye(2)), "id", "x", 1).collect() == []


@pytest.mark.parametrize(
    ("rows", "message"),
    [([("a", "x"), ("b", "y"), ("a", None)], "the id 'a' in 2 rows"), ([(None, "x")], "'id' has a null id")],
)
def test_bad_ids_are_named(spark, rows, message):
    df = spark.createDataFrame(rows, "id string, text string")
    with pytest.raises(rds.DataError, match=message):
        rds.near_duplicates(df, "id", "text")
    with pytest.raises(rds.DataError, match=message):
        rds.nearest_neighbors(df, None, "id", "text", 1, metric="jaccard")


@pytest.mark.skipif(not hasattr(F, "collate"), reason="collations came with Spark 4")
def test_ids_that_their_collation_calls_equal_are_repeated(spark):
    df = texts(spark, ["a", "A"]).select(F.collate("text", "UTF8_LCASE").alias("id"), "text")
    with pytest.raises(rds.DataError, match="in 2 rows"):
        rds.similar_pairs(df, "id", "text")


@pytest.mark.parametrize(
    ("column", "options", "message"),
    [
        ("text", {"threshold": 80}, "at most 1, not 80"),
        ("text", {"metric": "cosine"}, 'pass metric="jaccard"'),
        ("x", {}, 'pass metric="cosine"'),
        ("txt", {}, "no column 'txt'"),
        ("text", {"keep": 3}, "keep must be columns or sort orders"),
        ("x", {"metric": "cosine"}, "has a null or NaN inside a vector"),
    ],
)
def test_bad_arguments_are_named(spark, column, options, message):
    df = spark.createDataFrame([(1, "a", [1.0, float("nan")])], "id long, text string, x array<double>")
    with pytest.raises(rds.RdsError, match=re.escape(message)):
        rds.drop_near_duplicates(df, "id", column, **options)


def test_signatures_estimate_the_similarity(spark):
    rows = [" ".join(map(str, range(first, first + 60))) for first in (0, 20)]
    a, b, empty = (
        row.signature
        for row in rds.minhash_signatures(texts(spark, [*rows, ""]), "text", 1000, ngram=1).collect()
    )
    assert np.mean(np.equal(a, b)) == pytest.approx(0.5, abs=5 * np.sqrt(0.25 / 1000))
    assert empty is None


def ranked(result):
    table = result.toPandas().sort_values(["query", "rank"])
    return table["neighbor"].to_numpy(), table.iloc[:, 3].to_numpy()


@pytest.mark.parametrize(("metric", "shared_bytes"), [("cosine", 1 << 20), ("euclidean", 1)])
def test_neighbors_are_those_of_brute_force(spark, monkeypatch, metric, shared_bytes):
    monkeypatch.setattr(neighbors, "SHARED_BYTES", shared_bytes)
    matrix, queries = np.split(np.random.default_rng(0).normal(size=(560, 8)), [500])
    result = rds.nearest_neighbors(
        vectors(spark, matrix), vectors(spark, queries), "id", "x", 4, metric=metric
    )
    found, scores = ranked(result)
    exact = cdist(queries, matrix, metric)
    assert found.tolist() == exact.argsort()[:, :4].ravel().tolist()
    assert (1 - scores if metric == "cosine" else scores) == pytest.approx(np.sort(exact)[:, :4].ravel())
    assert rds.search_report(result).recall == (1, 1, 1)


def test_jaccard_neighbors_share_something(spark):
    df = texts(spark, ["a b c", "a b d", "a e f", "z", None])
    found = rds.nearest_neighbors(df, None, "id", "text", 1, metric="jaccard", ngram=1).collect()
    assert sorted((row.query, row.similarity) for row in found) == [(0, 0.5), (1, 0.5), (2, 0.2)]


def test_cells_reach_the_recall_that_they_report(spark, monkeypatch):
    monkeypatch.setattr(neighbors, "CHEAP_PRODUCTS", 0)
    monkeypatch.setattr(neighbors, "TILE_BYTES", 1000)  # so that cells have several shards
    plan, overlaps = neighbors._plan_ivf, []

    def noting_overlap(table, sample, asked, *rest):
        overlaps.append(np.isin(asked.refs[:500], sample.block.refs[:500]).mean())
        return plan(table, sample, asked, *rest)

    monkeypatch.setattr(neighbors, "_plan_ivf", noting_overlap)
    matrix = np.random.default_rng(0).normal(size=(5000, 4))
    result = rds.nearest_neighbors(vectors(spark, matrix), None, "id", "x", 5, metric="euclidean", recall=0.9)
    exact = cdist(matrix, matrix).argsort()[:, 1:6]
    recall = (ranked(result)[0].reshape(-1, 5, 1) == exact[:, None, :]).any(axis=2).mean()
    report = rds.search_report(result)
    assert report.method == "cells"
    assert overlaps[0] < 0.2  # Queries that the cells were fitted to would flatter them. Chance gives 0.1.
    assert 0.9 <= recall < 1
    assert report.recall.lower <= recall <= report.recall.upper
