"""Every public feature once, against an answer from pandas, NumPy or scikit-learn.

The parameters make the sketches exact on these few rows. Tests marked `full` are not in the short form.
"""

import numpy as np
import pytest
from pyspark.ml import Pipeline, PipelineModel
from pyspark.ml.linalg import Vectors
from pyspark.sql import functions as F
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression

import rds_spark as rds
from rds_spark import functions as S
from rds_spark import ml
from rds_spark.engine.udfs import has_arrow_udfs
from rds_spark.pipelines.cli import run_job

full = pytest.mark.full
FEATURES = ["a", "b", "c"]
TWINS = [(number, number + 1) for number in range(0, 200, 2)]


def rows(df):
    return sorted(map(tuple, df.collect()))


def column(df, name):
    return np.array([value for _, value in rows(df.select("id", name))])


def design(frame):
    return np.column_stack([frame[FEATURES], np.ones(len(frame))])


def solution(frame):
    return np.linalg.lstsq(design(frame), frame.y, rcond=None)[0]


def leverages(x):
    return (np.linalg.qr(x)[0] ** 2).sum(axis=1)


def model(fit):
    return [*fit.coefficients, fit.intercept]


def changing(session):
    """Return rows whose `x` is new at every reading. Spark's own rand() repeats for the same partitions."""
    fresh = "xxhash64(reflect('java.util.UUID', 'randomUUID')) / 9e18"
    return session.range(0, 60, 1, 2).selectExpr("id", f"{fresh} AS x")


# Sketches


def test_sketches(files, computed, frame):
    specs = rds.bloom("user"), rds.minhash("user"), rds.count_min("url"), rds.frequent_items("url")
    seen, users, pages, top = rds.sketch(files, *specs)
    counts = frame.url.value_counts()
    assert seen.contains(frame.user).all()
    assert users.distinct_count().value == frame.user.nunique()
    assert pages.estimate(counts.index.tolist()).tolist() == counts.tolist()
    assert [(url, count.value) for url, count in top.top(2)] == list(counts[:2].items())
    assert rds.sketch(computed, specs[2]).to_bytes() == pages.to_bytes()


def test_groups_and_column_functions(files, frame):
    daily = rds.aggregate(files, by=["day"], users=rds.minhash("user"), n=rds.count(), ids=rds.sum("id"))
    exact = frame.groupby("day").agg({"user": "nunique", "url": "size", "id": "sum"})
    assert rows(daily.select("day", S.distinct_count("users"), "n", "ids")) == list(exact.itertuples())


@full
def test_roll_ups_and_set_algebra_on_delta(session, computed, frame, tmp_path):
    daily = rds.aggregate(computed, by=["day"], users=rds.minhash("user"), top=rds.frequent_items("url"))
    daily.write.format("delta").save(str(tmp_path / "daily"))
    daily = session.read.format("delta").load(str(tmp_path / "daily"))
    everyone = rds.sketch(daily, rds.merged("users"))
    everyone.save(tmp_path / "everyone.rds")
    assert rds.load(tmp_path / "everyone.rds").distinct_count().value == frame.user.nunique()

    first, a, b = rds.MinHash(), set(frame.user[frame.day == 1]), set(frame.user[frame.day == 0])
    first.update(sorted(b))
    sets = (S.distinct_count(each("users", first)) for each in (S.union, S.intersection, S.difference))
    shares = S.jaccard("users", first, bounds=True)["upper"], S.containment("users", first)
    ((*found, top),) = daily.where("day = 1").select(*sets, *shares, S.top_items("top", 1)).collect()
    both = len(a & b)
    assert found == pytest.approx([len(a | b), both, len(a - b), both / len(a | b), both / len(a)])
    assert top[0][0] == frame.url[frame.day == 1].mode()[0]


@full
def test_aggregate_functions_and_sql(session, files, frame):
    seen, pages, users = rds.BloomFilter(1000, fpp=1e-6), rds.CountMinSketch(), rds.MinHash()
    for sketch, keys in ((seen, frame.user), (pages, frame.url), (users, frame.user)):
        sketch.update(keys)
    aggregates = S.bloom_agg("user", 1000, 1e-6), S.count_min_agg("url"), S.minhash_agg("user").alias("users")
    built = files.agg(*aggregates, S.frequent_items_agg("url"))
    *stored, top = built.first()
    assert stored == [seen.to_bytes(), pages.to_bytes(), users.to_bytes()]
    assert rds.from_bytes(top).top(1)[0][0] == frame.url.mode()[0]
    assert built.agg(S.merge_agg("users")).first()[0] == users.to_bytes()

    rds.register(session, seen=seen, pages=pages)
    user, visits = int(frame.user[0]), int((frame.url == "/1").sum())
    asked = session.sql(f"SELECT explode(array({user}, {user + 1000}, NULL)) AS user, '/1' AS url")
    in_python = S.might_contain(seen, "user"), S.frequency(pages, "url")
    in_sql = F.expr("rds_might_contain('seen', user)"), F.expr("rds_frequency('pages', url)")
    answers = [tuple(row) for row in asked.select(*in_python, *in_sql).collect()]
    assert answers == [(is_seen, visits) * 2 for is_seen in (True, False, False)]
    if has_arrow_udfs():
        assert files.selectExpr("rds_minhash_agg(user)").first()[0] == users.to_bytes()


@full
def test_a_sketch_larger_than_one_message(session):
    keys = session.range(0, 1000, 1, 2)
    seen = rds.sketch(keys, rds.bloom("id", 30_000_000))  # 36 MB, which Connect uploads as a file
    assert session.range(990, 1010).where(S.might_contain(seen, "id")).count() == 10


@full
def test_joins_skew_and_population(session, files, computed, frame):
    listed = session.range(0, 2000, 3)
    unlisted = rds.bloom_join(computed.select("id"), listed, "id", "anti", force=True)
    assert rows(unlisted) == [(id,) for id in frame.id if id % 3 or id >= 2000]
    pages = session.createDataFrame([("/1", 1), ("/2", 2)], "url string, page long")
    joined = rds.balanced_join(files.select("id", "url"), pages, "url", partitions=8, force=True)
    assert rows(joined) == sorted((u, id, int(u[1])) for id, u in frame.url.items() if u in ("/1", "/2"))
    assert rds.skew_report(files, "url", partitions=8).hot_keys[0][0] == "/1"
    size = rds.estimate_population(files, "user")
    assert size.lower <= 900 <= size.upper < 1.2 * size.lower


@full
def test_incremental_sketches(session, files, frame, scratch, tmp_path):
    events, daily, live = (str(tmp_path / name) for name in ("events", "daily", "live"))
    specs, actions = {"users": rds.minhash("user"), "n": rds.count()}, []
    for part in ("id < 2000", "id >= 2000"):
        files.where(part).select("day", "user").coalesce(1).write.format("delta").mode("append").save(events)
        actions.append(rds.update_sketches(session, events, daily, by="day", scratch=scratch, **specs).action)
    assert actions == ["built", "updated"]
    stream = session.readStream.format("delta").load(events)
    writer = rds.stream_sketches(stream, live, by="day", checkpoint=str(tmp_path / "progress"), **specs)
    writer.trigger(availableNow=True).start().awaitTermination()
    exact = list(frame.groupby("day").agg({"user": "nunique", "id": "size"}).itertuples())
    for path in (daily, live):
        stored = rows(session.read.format("delta").load(path).select("day", "users", "n"))
        assert [(day, rds.from_bytes(it).distinct_count().value, n) for day, it, n in stored] == exact


def test_a_workers_error_arrives_as_it_is(files):
    with pytest.raises(rds.DataError, match="negative"):
        rds.sketch(files, rds.count_min("url", weight=F.col("day") - 1))


# Matrices and models


def test_least_squares(files, frame):
    fit = rds.lstsq(files, FEATURES, "y")
    assert model(fit) == pytest.approx(solution(frame))
    assert column(fit.transform(files), "prediction") == pytest.approx(design(frame) @ solution(frame))


def test_regression_by_group(computed, frame):
    cells = rds.aggregate(computed, by=["day", "url"], r=rds.regression(FEATURES, "y"))
    days = rds.aggregate(cells, by="day", r=rds.merged("r")).select("day", S.coefficients("r"))
    for day, fit in days.collect():
        assert model(fit) == pytest.approx(solution(frame[frame.day == day]))


@full
def test_other_routes_to_least_squares(session, computed, frame):
    def residual(coefficients):
        return np.linalg.norm(design(frame) @ coefficients - frame.y)

    assert model(rds.lstsq(computed, "vector", "y", method="precondition")) == pytest.approx(solution(frame))
    for method in ("sketch", "sample"):
        fit = rds.lstsq(computed, FEATURES, "y", method=method)
        assert residual(model(fit)) <= 1.1 * residual(solution(frame))
    mixed = [(Vectors.sparse(2, {0: 1.0}), 3.0), (Vectors.dense(0, 1), 4.0), (Vectors.dense(1, 1), 6.0)]
    assert model(rds.lstsq(session.createDataFrame(mixed, ["v", "y"]), "v", "y")) == pytest.approx([2, 3, 1])
    by_page = rds.lstsq(computed, ["url"], "y").transform(computed)
    assert column(by_page, "prediction") == pytest.approx(frame.groupby("url").y.transform("mean"))


def test_leverage_belongs_to_the_rows_returned(session, scratch):
    if scratch:
        with pytest.raises(rds.StorageError, match="scratch="):
            rds.leverage_scores(changing(session), ["x"])
    _, x, scores = np.array(rows(rds.leverage_scores(changing(session), ["x"], scratch=scratch))).T
    assert scores == pytest.approx(leverages(np.column_stack([x, np.ones(len(x))])))


@full
def test_samples_products_and_projections(files, computed, frame, scratch):
    x = frame[FEATURES].to_numpy()
    with rds.scratch(scratch):
        ids, weights = np.array(rows(rds.sample_rows(files, FEATURES, 100).select("id", "sample_weight"))).T
    assert 1 / weights == pytest.approx(100 / 4 * leverages(design(frame))[ids.astype(int)], rel=0.01)
    assert rds.matmul(files, FEATURES, "vector").value == pytest.approx(x.T @ x)
    sampled = rds.matmul(computed, FEATURES, FEATURES, samples=1000)
    assert np.linalg.norm(sampled.value - x.T @ x) <= sampled.error_bound < np.linalg.norm(x.T @ x)
    few = files.where("id < 20")
    projected = column(rds.project(few, "vector", dim=rds.projection_dim(20, eps=0.2)), "projection")
    assert (projected**2).sum(axis=1) == pytest.approx((x[:20] ** 2).sum(axis=1), rel=0.2)
    lifted = column(rds.random_features(few, FEATURES, 2500, gamma=0.05), "random_features")
    kernel = np.exp(-0.05 * ((x[:20] - x[0]) ** 2).sum(axis=1))
    assert lifted @ lifted[0] == pytest.approx(kernel, abs=5 / 2500**0.5)


@full
def test_svd_and_pca(files, computed, frame):
    x = frame[FEATURES].to_numpy()
    found = rds.svd(computed, "vector", 2, method="krylov")
    assert found.singular_values == pytest.approx(np.linalg.svd(x, compute_uv=False)[:2])
    left, values, _ = np.linalg.svd(x - x.mean(axis=0), full_matrices=False)
    scores = column(rds.pca(files, FEATURES, 2).transform(files), "scores")
    assert abs(scores) == pytest.approx(abs(left * values)[:, :2])


@full
def test_sgd(computed, frame):
    fit = rds.sgd(computed, FEATURES, "label", loss="logistic", l2=1 / len(frame), tol=1e-10)
    peer = LogisticRegression(tol=1e-10).fit(frame[FEATURES], frame.label)
    assert model(fit) == pytest.approx([*peer.coef_[0], *peer.intercept_], abs=1e-4)
    assert (column(fit.transform(computed), "prediction") == peer.predict(frame[FEATURES])).mean() > 0.999


@full
def test_online_learning(files, frame):
    learner, weights = rds.OnlineLearner(step_size=0.01), np.zeros(4)
    learner.partial_fit(files, features=FEATURES, label="y", order_by="id")
    for row, y in zip(design(frame), frame.y, strict=True):
        weights -= 0.01 * (row @ weights - y) * row
    assert model(learner) == pytest.approx(weights)


@full
def test_a_saved_ml_pipeline(files, frame, tmp_path):
    stages = [ml.PCA(featuresCols=FEATURES, k=3), ml.LeastSquares(featuresCol="scores", labelCol="y")]
    Pipeline(stages=stages).fit(files).save(str(tmp_path / "model"))
    predicted = PipelineModel.load(str(tmp_path / "model")).transform(files)
    assert column(predicted, "prediction") == pytest.approx(design(frame) @ solution(frame))


# Similarity


@full
def test_pairs_and_clusters(files, computed, frame, scratch):
    pairs = rows(rds.similar_pairs(computed, "id", "text", scratch=scratch))
    assert pairs == [(*twins, pytest.approx(38 / 39)) for twins in TWINS]
    clusters = rds.near_duplicates(files, "id", "text", scratch=scratch)
    assert rows(clusters) == [(id, id - id % 2 * (id < 200)) for id in frame.id]
    assert rds.search_report(clusters).edges == len(TWINS)
    kept = rds.drop_near_duplicates(computed, "id", "text", keep=computed["id"].desc(), scratch=scratch)
    assert rows(kept.select("id")) == [(id,) for id in frame.id if id % 2 or id >= 200]
    a, twin, other = column(rds.minhash_signatures(files.where("id < 3"), "text", 128), "signature")
    assert (a == twin).mean() > 0.85 > 0.05 > (a == other).mean()


@full
def test_nearest_neighbors(files, frame, scratch):
    x = frame[FEATURES].to_numpy()
    queries = files.where("id < 5")
    near = rds.nearest_neighbors(files, queries, "id", "vector", 3, metric="euclidean", scratch=scratch)
    exact = [np.argsort(np.linalg.norm(x - query, axis=1))[:3] for query in x[:5]]
    assert [row[2] for row in rows(near.select("query", "rank", "neighbor"))] == np.ravel(exact).tolist()


@full
def test_an_index_of_earlier_batches(session, files, scratch, tmp_path):
    index, texts = rds.DuplicateIndex(session, tmp_path / "index", "id", "text"), files.select("id", "text")
    with rds.scratch(scratch):
        assert index.add(texts.where("id IN (0, 1, 2)")).count() == 2
        assert [row[:2] for row in rows(index.match(texts.where("id IN (3, 4)")))] == [(3, 2)]
        assert index.remove([0]) == 1


# Graphs


@pytest.fixture
def barbell(session):
    """Two cliques of 20 vertices, and one edge between them."""
    edges = [(a, b) for a in range(40) for b in range(a + 1, 40) if a // 20 == b // 20 or (a, b) == (0, 20)]
    return session.createDataFrame(edges, "src long, dst long")


@full
def test_spectral_methods(barbell, scratch):
    found = rds.spectral_clusters(barbell, 2, scratch=scratch)
    assert column(found, "cluster").tolist() in ([0] * 20 + [1] * 20, [1] * 20 + [0] * 20)
    assert rds.graph_report(found).converged
    sides = np.sign(column(rds.spectral_embedding(barbell, 1, scratch=scratch), "embedding")[:, 0])
    assert (sides * sides[0]).tolist() == [1] * 20 + [-1] * 20


@full
def test_resistances_and_sparsifiers(session, barbell, scratch):
    found = rows(rds.effective_resistances(barbell, scratch=scratch).select("src", "dst", "resistance"))
    assert [row[2] for row in found] == pytest.approx(
        [1 if row[1] - row[0] == 20 else 0.1 for row in found], 0.25
    )
    clique = session.sql("SELECT a.id src, b.id dst FROM range(300) a JOIN range(300) b ON a.id < b.id")
    thinned = rds.sparsify(clique, 0.9, scratch=scratch)
    src, dst, weight = zip(*rows(thinned), strict=True)
    assert rds.graph_report(thinned.select("src")).edges_kept == len(src) < 300 * 299 / 4
    matrix = np.zeros((300, 300))
    matrix[src, dst] = matrix[dst, src] = weight
    assert np.linalg.eigvalsh(np.diag(matrix.sum(axis=1)) - matrix)[1:] == pytest.approx(300, rel=0.9)


@full
def test_embeddings(session, barbell, scratch):
    def is_split(vectors, first):
        """Say whether the `first` rows, and only those, point the way of row 0."""
        cosines = vectors @ vectors[0] / np.linalg.norm(vectors, axis=1) / np.linalg.norm(vectors[0])
        return cosines[:first].min() > cosines[first:].max()

    texts = ["ant bee cat", "bee cat ant ant", "cat ant bee", "tax vat wage", "wage tax vat"] * 5
    documents = session.createDataFrame(enumerate(texts), "id long, text string")
    with rds.scratch(scratch):
        topics = column(rds.lsa(documents, "text", 2).transform(documents), "embedding")
        words = np.array([row[-1] for row in rows(rds.word_embeddings(documents, "text", 2))])
        vertices = column(rds.node_embeddings(barbell, 2, window=2), "embedding")
    left, values, _ = np.linalg.svd(TfidfVectorizer(sublinear_tf=True).fit_transform(texts).toarray())
    assert abs(topics) == pytest.approx(abs(left[:, :2] * values[:2]), abs=1e-3)
    assert is_split(words, 3)
    assert is_split(vertices, 20)


# Jobs


@full
def test_jobs_in_the_running_session(session, parquet, frame, tmp_path):
    output = str(tmp_path / "daily")
    run_job(
        "sketch",
        f"--input={parquet},--format=parquet,--output={output},--kind=minhash,--column=user,--by=day".split(
            ","
        ),
    )
    daily = session.read.format("delta").load(output).select("day", S.distinct_count("sketch"))
    assert rows(daily) == list(frame.groupby("day").user.nunique().items())
    frame[[*FEATURES, "y"]].to_csv(tmp_path / "rows.csv", sep=";", index=False)
    summary = run_job("lstsq", [f"--input={tmp_path / 'rows.csv'}", "--features=a,b,c", "--label=y"])
    assert [*summary["coefficients"].values(), summary["intercept"]] == pytest.approx(solution(frame))
