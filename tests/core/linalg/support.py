"""Matrices in memory that make passes as a table does, so that the mathematics is tested without Spark."""

import functools
import json
import pickle
from types import SimpleNamespace

import numpy as np
import pyarrow as pa
from scipy import sparse, stats

from rds_spark.core.blocks import Block

FALSE_ALARM = 1e-6
FORMS = [np.asarray, sparse.csr_matrix]


class LocalRows:
    def __init__(self, x, y=None, weights=None, *, partner=None, partitions=3, batch=1000):
        self.width, self.passes = x.shape[1], 0
        self._whole = Block(x, None if y is None else pa.array(y), weights, partner)
        self._partitions, self._batch = partitions, batch

    def fold(self, zero, *, size):
        self.passes += 1
        summaries = []
        for number, partition in enumerate(self._whole.pieces(-(-len(self._whole) // self._partitions))):
            summary = zero(number)
            for block in partition.pieces(self._batch):
                summary.update(block)
            summaries.append(pickle.loads(pickle.dumps(summary, protocol=5)))
        return functools.reduce(lambda left, right: left.merge(right), summaries)

    def share(self, value):
        return SimpleNamespace(get=lambda: value)

    def report(self, state):
        self.state = state


def nist(shared_data):
    """Each set's features, label, and certified coefficients and standard errors, intercept first."""
    sets = {}
    for name, found in json.loads((shared_data / "nist_strd.json").read_text()).items():
        x, y, certified, errors = (
            np.array(found[key], float) for key in ("x", "y", "certified", "certified_sd")
        )
        sets[name] = (x ** found["terms"][1:] if found["model"] == "powers_of_x" else x), y, certified, errors
    return sets


def most_failures(trials, chance):
    return stats.binom.isf(FALSE_ALARM, trials, chance)


def matrix(shape, rows=2000, width=6):
    random = np.random.default_rng(0)
    x, noise = random.normal(size=(rows, width)), random.normal(size=rows)
    if shape == "coherent":
        x[:width] = 1e4 * np.eye(width)
        noise[width] = 300
    if shape == "repeated":
        x, noise = np.tile(x[:10], (rows // 10, 1)), np.tile(noise[:10], rows // 10)
    return x, x @ np.arange(width) + noise


def uneven(seed, width):
    random = np.random.default_rng(seed)
    return (
        random.normal(size=(2000, width))
        * random.lognormal(size=(2000, 1))
        * (random.random((2000, width)) < 0.7)
    )


def assert_mean(draws, expected, deviation):
    """`deviation` is a bound from theory on the standard deviation of one draw."""
    draws = np.asarray(draws)
    margin = stats.norm.isf(FALSE_ALARM / draws[0].size) * deviation / len(draws) ** 0.5
    assert np.abs(draws.mean(axis=0) - expected).max() <= margin


def inclusion_probabilities(scores, size):
    """Return min(1, c * scores), for the c at which they sum to `size`."""
    from scipy.optimize import brentq

    return np.minimum(1, scores * brentq(lambda c: np.minimum(1, c * scores).sum() - size, 0, 1e9))
