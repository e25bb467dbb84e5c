import json
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest
from scipy.stats import binom

from rds_spark.core.similarity.items import Items
from rds_spark.core.similarity.lsh import (
    Banding,
    LshOptions,
    cosine_banding,
    hyperplane_agreement,
    jaccard_banding,
)
from rds_spark.core.similarity.readers import SetReader, index_columns
from rds_spark.core.similarity.shingles import Shingling
from rds_spark.core.similarity.signatures import hyperplane_bands, minhash_bands, minhashes
from rds_spark.errors import ParameterError


def pairs_of_sets(count, size, shared):
    tokens = np.arange(2 * count * size).reshape(count, 2, size)
    tokens[:, 1, :shared] = tokens[:, 0, :shared]
    return SetReader("x", Shingling()).tokens(pa.array(tokens.reshape(-1, size).tolist()))


def five_sigma(chance, trials):
    return 5 * np.sqrt(chance * (1 - chance) / trials)


@pytest.mark.parametrize(("size", "shared"), [(3, 2), (9, 8), (90, 80)])
def test_minhashes_agree_independently_with_the_jaccard_similarity(size, shared):
    count, exact = 10_000, shared / (2 * size - shared)
    sets = pairs_of_sets(count, size, shared)
    signatures = minhashes(sets, 100, seed=3)
    assert (signatures[::2] == signatures[1::2]).mean() == pytest.approx(
        exact, abs=five_sigma(exact, 100 * count)
    )
    for banding in (jaccard_banding(exact, 0.99), Banding(4, 6)):
        keys = minhash_bands(sets, banding, 0)
        promised = 1 - (1 - exact**banding.per_band) ** banding.bands
        assert banding.recall(exact) == pytest.approx(promised)
        found = (keys[::2] == keys[1::2]).any(axis=1).mean()
        assert found == pytest.approx(promised, abs=five_sigma(promised, count))


@pytest.mark.parametrize("is_sparse", [False, True])
def test_hyperplanes_keep_the_promised_recall(is_sparse):
    count, width, cosine = 5000, 24, 0.8
    a, b = np.random.default_rng(0).normal(size=(2, count, width))
    a /= np.linalg.norm(a, axis=1, keepdims=True)
    b -= a * (a * b).sum(axis=1, keepdims=True)
    b = cosine * a + 0.6 * b / np.linalg.norm(b, axis=1, keepdims=True)
    banding = cosine_banding(cosine, 0.9, 10**6, width)
    second = Items.vectors(b).as_sparse() if is_sparse else Items.vectors(b)
    found = (hyperplane_bands(Items.vectors(a), banding, 0) == hyperplane_bands(second, banding, 0)).any(
        axis=1
    )
    promised = 1 - (1 - (1 - np.arccos(cosine) / np.pi) ** banding.per_band) ** banding.bands
    assert banding.recall(hyperplane_agreement(cosine)) == pytest.approx(promised)
    assert promised >= 0.9
    assert found.mean() == pytest.approx(promised, abs=five_sigma(promised, count))


@pytest.mark.parametrize(("metric", "seeds"), [("jaccard", 2000), ("cosine", 200)])
def test_one_pair_at_the_threshold_is_missed_under_a_tenth_of_the_seeds(metric, seeds):
    banding = LshOptions.of(0.8, metric, recall=0.9).banding(10**6, 2)
    if metric == "jaccard":
        pair, band_keys = pairs_of_sets(1, 9, 8), minhash_bands
    else:
        pair, band_keys = Items.vectors(np.array([[1, 0], [0.8, 0.6]])), hyperplane_bands
    missed = sum(not np.equal(*band_keys(pair, banding, seed)).any() for seed in range(seeds))
    assert 0 < missed <= binom.isf(1e-4, seeds, 0.1)


@pytest.mark.parametrize("threshold", [0.01, 0.3, 0.5, 0.8, 0.999, 1.0])
@pytest.mark.parametrize("recall", [0.5, 0.99, 0.9999])
def test_bands_are_the_fewest_that_reach_the_recall(threshold, recall):
    bands, per_band = jaccard_banding(threshold, recall)
    assert 1 - (1 - threshold**per_band) ** (bands - 1) < recall <= 1 - (1 - threshold**per_band) ** bands


def test_a_hopeless_threshold_is_refused():
    with pytest.raises(ParameterError, match="1,024 bands"):
        jaccard_banding(0.001, 0.99)


def test_stored_hashes_never_change():
    golden = json.loads((Path(__file__).parents[2] / "golden" / "duplicate_index.json").read_text())
    for unit, expected in golden["stored"].items():
        digests, bands, shingles = index_columns(
            Shingling(unit, 2)(pa.array(golden["texts"])), Banding(2, 3), seed=7
        )
        assert [
            [d.as_py(), b.as_py().hex(), s.as_py().hex()]
            for d, b, s in zip(digests, bands, shingles, strict=True)
        ] == expected
