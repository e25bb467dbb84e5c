import numpy as np
import pytest
from scipy import stats

import rds_spark as rds

FAILURE = 1e-6


def of(start, stop, k=4096, seed=0):
    sketch = rds.MinHash(k, seed=seed)
    sketch.update(np.arange(start, stop))
    return sketch


def test_it_is_exact_up_to_k_keys():
    assert of(0, 4096).merge(of(0, 4096)).distinct_count() == (4096, 4096, 4096)
    assert of(0, 4097).distinct_count().lower < of(0, 4097).distinct_count().upper
    assert of(1, 6).jaccard(of(4, 9)) == (0.25, 0.25, 0.25)
    assert of(1, 6).containment(of(4, 9)) == (0.4, 0.4, 0.4)
    assert of(0, 4000).intersection_count(of(3000, 7000)) == (1000, 1000, 1000)


def test_the_empty_set_is_known_exactly_beside_any_other():
    empty, large = of(0, 0), of(0, 10**5)
    assert empty.jaccard(large) == large.containment(empty) == large.intersection_count(empty) == (0, 0, 0)
    assert empty.containment(large) == empty.jaccard(empty) == (1, 1, 1)
    assert large.difference(empty) == large
    assert empty.difference(large) == empty


@pytest.mark.parametrize(
    ("a", "b", "c"),
    [((0, 3000), (1000, 5000), (2500, 2700)), ((0, 70), (5, 75), (0, 9)), ((0, 20), (10, 20_000), (15, 17))],
    ids=["large", "just over k", "tiny against large"],
)
def test_intervals_cover_and_counts_are_unbiased_over_many_seeds(a, b, c):
    x, y, z = (set(range(*span)) for span in (a, b, c))
    truths = np.array([len(y), len(x & y), len((x & y) - z), len(x & y) / len(x | y), len(x & y) / len(x)])
    found, seeds = [], 300
    for seed in range(seeds):
        p, q, r = (of(*span, k=64, seed=seed) for span in (a, b, c))
        composed = p.intersection(q).difference(r).distinct_count
        methods = [q.distinct_count, p.intersection_count, composed, p.jaccard, p.containment]
        operands = [(), (q,), (), (q,), (q,)]
        found.append(
            [method(*given, confidence=0.9) for method, given in zip(methods, operands, strict=True)]
        )
    values, lowers, uppers = np.moveaxis(found, 2, 0)
    assert (((truths < lowers) | (truths > uppers)).sum(axis=0) <= stats.binom.isf(FAILURE, seeds, 0.1)).all()
    assert abs(values[:, 0].mean() / len(y) - 1) <= stats.norm.isf(FAILURE) / np.sqrt(63 * seeds)


def test_bounds_stay_honest_for_10_000_users_against_50_million():
    everyone, few = rds.MinHash(), of(5000, 15_000)
    for start in range(10_000, 50_010_000, 2_000_000):
        everyone.update(np.arange(start, start + 2_000_000))
    both, share, total = (
        few.intersection_count(everyone),
        few.containment(everyone),
        everyone.distinct_count(),
    )
    assert both.lower <= 5000 <= both.upper < 12_000
    assert share.lower <= 0.5 <= share.upper
    assert total.lower <= 50_000_000 <= total.upper < 1.1 * total.lower
