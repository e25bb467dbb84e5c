"""Folds and their held-out errors, against scikit-learn on the same splits."""

import pickle

import numpy as np
import pyarrow as pa
import pytest
from scipy import sparse, stats
from sklearn.linear_model import Ridge

from rds_spark.core.blocks import Block, dense
from rds_spark.core.linalg.gram import Gram
from rds_spark.core.linalg.tsqr import Tsqr
from rds_spark.core.regression import held_out
from rds_spark.core.regression.folds import Folds

RANDOM = np.random.default_rng(0)
X = RANDOM.normal(size=(600, 4)) * (RANDOM.random((600, 4)) < 0.8) * [1, 10, 0.1, 1] + [0, 0, 0, 50]
Y, W = X @ [1, 0.1, 3, 1] + RANDOM.normal(size=600), RANDOM.random(600) + 0.5


class Kept(list):
    update = list.append

    def merge(self, other):
        return Kept(self + other)


def folded(x, y, zero=Kept, *, parts=1, seed=0, **more):
    whole = Block(x, pa.array(y), **more)
    found = Folds(5, seed, zero)
    for block in whole.pieces(-(-len(y) // parts)):
        part = Folds(5, seed, zero)
        part.update(block)
        found = found.merge(pickle.loads(pickle.dumps(part)))
    return found


def labels(found):
    return [sorted(np.concatenate([block.y for block in fold])) for fold in found.summaries]


def test_folds_depend_on_the_values_and_the_seed_alone():
    expected, order = labels(folded(X, Y)), RANDOM.permutation(600)
    assert stats.chisquare([len(it) for it in expected]).pvalue > 1e-4
    for form in (np.asfortranarray, sparse.csr_matrix):
        assert labels(folded(form(X[order]), Y[order], parts=7)) == expected
    assert labels(folded(X, Y, seed=1)) != expected


@pytest.mark.parametrize("kind", [Tsqr, Gram])
@pytest.mark.parametrize(("intercept", "standardize"), [(True, False), (True, True), (False, True)])
def test_held_out_errors_are_those_of_refitting(kind, intercept, standardize):
    penalties = [0.0, 0.01, 3.0]
    folds = folded(X, Y, weights=W).summaries
    summaries = folded(X, Y, lambda: kind(4, centred=intercept), parts=3, weights=W).summaries
    found = held_out.held_out_squares(summaries, penalties, standardize)
    for (block,), row in zip(folds, found, strict=True):
        train = ~np.isin(Y, block.y)
        scale = np.sqrt(np.cov(X[train].T, aweights=W[train], ddof=0).diagonal()) if standardize else 1
        for l2, squares in zip(penalties, row, strict=True):
            peer = Ridge(l2 * W[train].sum(), fit_intercept=intercept).fit(
                X[train] / scale, Y[train], W[train]
            )
            assert squares == pytest.approx(
                block.weights @ (block.y - peer.predict(dense(block.x) / scale)) ** 2
            )


@pytest.mark.parametrize("rows", [600, 200_000])
def test_repeated_rows_are_noticed(rows):
    values = RANDOM.normal(size=rows)
    assert not folded(values[:, None], values, parts=3).has_repeats
    values[: rows // 10] = 0
    assert folded(values[:, None], values, parts=3).has_repeats


def test_the_copies_of_a_row_are_a_multinomial_draw():
    """An even split would leak: each fold would mirror the others."""
    copies = np.append(np.full(599, 20.0), 1e12 + 3)
    counts = np.zeros((5, 600))
    for fold, (block,) in zip(
        counts, folded(X, Y, weights=copies, frequencies=copies).summaries, strict=True
    ):
        fold[np.isin(Y, block.y)] = block.frequencies
    assert np.array_equal(counts.sum(axis=0), copies)
    statistic = ((counts[:, :-1] - 4) ** 2 / 4).sum()
    assert 1e-4 < stats.chi2(4 * 599).cdf(statistic) < 1 - 1e-4


def test_a_cluster_stays_in_one_fold():
    keys = RANDOM.integers(-(2**63), 2**63, 40)[np.arange(600) % 40, None]
    held = [
        {*np.concatenate([it.y for it in fold])}
        for fold in folded(X, np.arange(600) % 40.0, keys=keys).summaries
    ]
    assert sum(map(len, held)) == 40
