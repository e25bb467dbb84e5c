import functools
import pickle

import numpy as np
import pytest
from scipy import stats

from rds_spark.core.sampling import BottomKSample


def sampled(keys, costs, budget, tasks=1, batches=1):
    """Return the sampled row numbers, with each task's sample pickled before the merge."""
    samples = []
    for own in np.array_split(np.arange(len(keys)), tasks):
        sample = BottomKSample(budget, np.take)
        for rows in np.array_split(own, batches):
            sample.add(rows, keys[rows], costs[rows])
        samples.append(pickle.loads(pickle.dumps(sample)))
    return [row for rows in functools.reduce(BottomKSample.merge, samples).batches() for row in rows]


@pytest.mark.parametrize(("tasks", "batches"), [(1, 1), (1, 40), (7, 3), (600, 1)])
@pytest.mark.parametrize("budget", [0, 300, 10**6])
@pytest.mark.parametrize("hashed", [False, True])
def test_the_sample_is_the_longest_prefix_by_key_that_fits(tasks, batches, budget, hashed):
    random = np.random.default_rng(0)
    keys = 2**62 + random.permutation(500) if hashed else random.random(500)  # too close for floats
    costs, expected, used = random.integers(1, 30, 500), [], 0
    for row in sorted(range(500), key=keys.tolist().__getitem__):
        if (used := used + costs[row]) <= budget:
            expected.append(row)
    assert sampled(keys, costs, budget, tasks, batches) == sorted(expected)


def test_every_row_is_equally_likely():
    random, ones = np.random.default_rng(0), np.ones(40, np.int64)
    rows = np.concatenate([sampled(random.random(40), ones, 5, tasks=2, batches=4) for _ in range(400)])
    assert stats.chisquare(np.bincount(rows, minlength=40)).pvalue > 1e-4
