"""Words, walks and the matrices that the embeddings factorize, without Spark."""

import numpy as np
import pyarrow as pa
import pytest
from scipy import sparse
from sklearn.feature_extraction.text import TfidfVectorizer

from rds_spark.core.embeddings.pmi import positive_pmi
from rds_spark.core.embeddings.texts import Texts, tf_idf
from rds_spark.core.embeddings.walks import Walks, transitions
from rds_spark.core.graph.row_blocks import Entries

from ..graph.support import adjacency, in_memory, nearest_agrees, planted
from .support import topical_texts


def words_of(column):
    texts = Texts.of(column)
    return [texts.words.take(codes).to_pylist() for codes in np.split(texts.codes, texts.offsets[1:-1])]


def dense(entries, shape):
    return sparse.coo_matrix((entries.weights.astype(float), entries[:2]), shape=shape).toarray()


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("  The cat's  HAT,\tsnake_case 42!", ["the", "cat", "s", "hat", "snake_case", "42"]),
        ("CAF\u00c9 cafe\u0301\u00a0\ufb01n", ["caf\u00e9", "caf\u00e9", "fin"]),
        ("ПРИВЕТ, мир", ["привет", "мир"]),
        ("हिन्दी भाषा", ["हिन्दी", "भाषा"]),
        ("我爱Spark。", ["我", "爱", "spark"]),
        ("?!", []),
        ("", []),
        (None, []),
    ],
)
def test_words(text, words):
    assert words_of(pa.array(["before", "x", text, "y"]).slice(1)) == [["x"], words, ["y"]]
    assert words_of(pa.array([text], pa.large_string())) == [words]


def test_invalid_utf8_parts_words():
    assert words_of(pa.array([b"ab\xffcd e"]).view(pa.string())) == [["ab", "cd", "e"]]


def test_tokens_are_taken_as_they_are():
    assert words_of(pa.array([["New York", None, "", "a"], None, []])) == [["New York", "a"], [], []]


def test_tf_idf_is_that_of_scikit_learn():
    texts = [*topical_texts(50, 2, 40, 30), ""]
    peer = TfidfVectorizer(sublinear_tf=True, min_df=18).fit(texts)
    counts = Texts.of(pa.array(texts)).within(pa.array(peer.get_feature_names_out().tolist())).counts()
    rows = tf_idf(counts, peer.idf_)
    np.testing.assert_allclose(dense(rows.entries(), (51, len(peer.idf_))), peer.transform(texts).toarray())


def test_neighbours_are_counted_within_a_text_and_across_pieces():
    texts = Texts.of(pa.array(topical_texts(6, 2, 8, 7)))
    expected = np.zeros((8, 8))
    for codes in texts.codes.reshape(6, 7):
        for left, right in np.ndindex(7, 7):
            expected[codes[left], codes[right]] += max(4 - abs(left - right), 0) * (left != right)
    pieces = [texts.cooccurrences(3, start, start + 5).mirrored() for start in range(0, 42, 5)]
    np.testing.assert_array_equal(dense(Entries.joined(pieces), (8, 8)), expected)


def test_walks_sample_the_deepwalk_matrix():
    heads, tails = planted(12, 60, 2, 0.3, power=2.5)
    weights = np.random.default_rng(0).uniform(0.1, 3, 60)
    (block,), matrix = in_memory(heads, tails, weights, parts=1).blocks, adjacency(heads, tails, weights)
    degrees = matrix.sum(axis=1)
    walks = Walks.starting(block, 100_000, degrees.mean())
    for _ in range(3):
        walks = walks.advanced(transitions(block), np.uint64(1))
    found = dense(walks.visits(), (12, 12)) * degrees.mean() / 6
    steps = sum(np.linalg.matrix_power(matrix / degrees[:, None], power) for power in (1, 2, 3)) / 3
    # A row is a mean of at least 50,000 walks, each between 0 and the degree: Hoeffding, at 1e-6 in all.
    margin = np.sqrt(np.log(4 * 144 / 1e-6) / 2 / 50_000) * (degrees[:, None] + degrees) / 2
    assert (np.abs(found - degrees[:, None] * steps) <= margin).all()


def test_hashed_contexts_keep_the_communities():
    (block,) = in_memory(*planted(1200, 60_000, 4, 0.2), parts=1).blocks
    hashed = positive_pmi(block, block.sums() / block.sums().sum(), 1, 300)
    left = np.linalg.svd(dense(hashed.entries(), (1200, 300)), full_matrices=False)[0]
    assert nearest_agrees(left[:, :4], np.arange(1200) % 4) > 0.99
