"""Matrices in memory that make passes as a table does, so that the mathematics is tested without Spark."""

import functools
import json
import pickle
from types import SimpleNamespace

import numpy as np
import pyarrow as pa
import pytest

from rds_spark.core.blocks import Block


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


@pytest.fixture(scope="session")
def local():
    return LocalRows


@pytest.fixture(scope="session")
def nist(shared_data):
    """Each set's features, label, and certified coefficients and standard errors, intercept first."""
    sets = {}
    for name, found in json.loads((shared_data / "nist_strd.json").read_text()).items():
        x, y, certified, errors = (
            np.array(found[key], float) for key in ("x", "y", "certified", "certified_sd")
        )
        sets[name] = (x ** found["terms"][1:] if found["model"] == "powers_of_x" else x), y, certified, errors
    return sets
