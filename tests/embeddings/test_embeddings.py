"""The embeddings on real Spark, and the stored topic model."""

import re
from pathlib import Path

import numpy as np
import pytest
from pyspark.sql import functions as F
from scipy import linalg
from sklearn.feature_extraction.text import TfidfVectorizer

import rds_spark as rds
from rds_spark.embeddings import factorization

from ..core.embeddings.support import topical_texts
from ..core.graph.support import (
    nearest_agrees,
    planted,
)
from ..graph.support import values


@pytest.fixture
def validated(spark):
    """Have Spark check each Arrow batch of a task against the declared schema."""
    key = "spark.sql.execution.arrow.pyspark.validateSchema.enabled"
    before = spark.conf.get(key, "false")
    spark.conf.set(key, "true")
    yield
    spark.conf.set(key, before)


def test_lsa_is_that_of_scikit_learn_and_finds_planted_topics(stored, validated):
    texts = topical_texts(400, 4, 200, 40)
    df = stored(id=range(402), text=[*texts, None, "unheard"])
    model = rds.lsa(df, "text", 4)
    peer = TfidfVectorizer(sublinear_tf=True, min_df=2).fit_transform([*texts, "unheard"]).toarray()
    np.testing.assert_allclose(model.singular_values, linalg.svdvals(peer)[:4])
    found = [row.embedding for row in rds.from_bytes(model.to_bytes()).transform(df).orderBy("id").collect()]
    assert found[400:] == [None, None]
    np.testing.assert_allclose(found[:400], model.predict(texts), atol=1e-12)
    assert nearest_agrees(found[:400], np.arange(400) % 4) > 0.99


def test_one_task_and_many_find_the_same_topics(stored, validated, monkeypatch):
    df = stored(text=topical_texts(600, 4, 6000, 60))
    options = {"k": 4, "min_count": 1, "tolerance": 0.05}
    in_one = rds.lsa(df, "text", **options)
    monkeypatch.setattr(factorization, "_LOCAL_ENTRIES", 0)
    in_many = rds.lsa(df, "text", **options)
    assert len(in_one.words) > 2048  # so that both iterate
    assert in_one.passes == in_many.passes
    np.testing.assert_allclose(in_one.components, in_many.components, atol=1e-9)


def test_word_embeddings_factorize_the_shifted_pmi_and_find_planted_topics(stored, validated):
    texts = topical_texts(3000, 4, 100, 20)
    df = stored(text=texts).select(F.split("text", " ").alias("tokens"))
    found = rds.word_embeddings(df, "tokens", 4, window=2, negatives=1.1)
    codes, together = np.array([re.findall(r"\d+", it) for it in texts], int), np.zeros((100, 100))
    for distance, weight in ((1, 2), (2, 1)):
        np.add.at(together, (codes[:, :-distance], codes[:, distance:]), weight)
    together += together.T
    contexts = together.sum(axis=0) ** 0.75
    ratios = together / together.sum(axis=1, keepdims=True) / (contexts / contexts.sum())
    left, singular, _ = linalg.svd(np.log(np.maximum(ratios / 1.1, 1)))
    rows = found.orderBy(F.expr("int(substr(word, 2))")).toPandas()
    np.testing.assert_array_equal(rows["count"], np.bincount(codes.ravel()))
    np.testing.assert_allclose(
        np.abs(np.stack(rows.embedding)), np.abs(left[:, :4]) * singular[:4] ** 0.5, atol=1e-7
    )
    assert nearest_agrees(np.stack(rows.embedding), np.arange(100) % 4) == 1


def test_node_embeddings_find_planted_communities(stored, validated):
    heads, tails = planted(600, 9000, 4, 0.25, power=2.8)
    edges = stored(src=[f"{it:03}" for it in heads], dst=[f"{it:03}" for it in tails])
    found = rds.node_embeddings(edges, 4, window=3)
    assert nearest_agrees(values(found), np.arange(600) % 4) > 0.98
    report = rds.graph_report(found.select("id"))
    assert (report.vertices, report.converged) == (600, True)


def test_too_few_words(stored):
    with pytest.raises(rds.DataError, match="min_count = 2 leaves 1"):
        rds.lsa(stored(text=["a b", "a c"]), "text", 2)


def test_topics_that_have_not_converged_say_so_and_are_stored_so(stored):
    with pytest.warns(rds.ConvergenceWarning, match="max_passes"):
        model = rds.lsa(stored(text=topical_texts(600, 4, 3000, 40)), "text", 8, max_passes=3)
    assert not model.converged
    assert not rds.from_bytes(model.to_bytes()).converged


def test_words_that_have_not_converged_say_so_once(stored):
    df = stored(text=topical_texts(600, 4, 3000, 40))
    with pytest.warns(rds.ConvergenceWarning, match="max_passes") as caught:
        found = rds.word_embeddings(df, "text", 8, min_count=1, max_passes=3)
    assert [it.category for it in caught].count(rds.ConvergenceWarning) == 1
    assert not rds.graph_report(found).converged


def test_a_stored_model_opens_and_embeds_as_it_did():
    stored = (Path(__file__).parents[1] / "golden" / "topic_model.rds").read_bytes()
    model = rds.from_bytes(stored)
    assert model.to_bytes() == stored
    assert model.converged
    assert (model.words, model.topics(1)) == (["cat", "dog", "tax"], [["dog"], ["tax"]])
    expected = [[0.6, 0], [2.2 / 5**0.5, 0], [0, 1], [np.nan, np.nan]]
    np.testing.assert_allclose(model.predict(["Cat", "dog, cat", "a tax", "fish"]), expected)
