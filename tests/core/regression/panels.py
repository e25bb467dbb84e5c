"""Rows with keys that regroup in memory as they do on Spark, and a panel to fit on them."""

import functools
import pickle
import warnings

import numpy as np
import pandas as pd
import pyarrow as pa
from pyspark import cloudpickle

from rds_spark.core.blocks import Block

from ..linalg.support import LocalRows


def sent(value):
    return pickle.loads(cloudpickle.dumps(value, protocol=5))


class LocalParts:
    def __init__(self, tasks, rows):
        self.tasks, self._rows = [task for task in tasks if task], rows

    def fold(self, zero, *, size):
        self._rows.passes += 1
        summaries = [zero(number) for number in range(len(self.tasks))]
        for summary, task in zip(summaries, self.tasks, strict=True):
            for part in task:
                summary.update(part)
        return functools.reduce(lambda left, right: left.merge(right), map(sent, summaries))

    def collect(self, function, *, size):
        return [sent(function(part)) for task in self.tasks for part in task]

    def regroup(self, scatter, routes):
        messages = sorted(
            (sent(it) for task in self.tasks for it in scatter(iter(task))), key=lambda it: it[0]
        )
        assert all(0 <= route < routes for route, _ in messages)
        return LocalParts([[it for route, it in messages if route % 3 == at] for at in range(3)], self._rows)

    def hold(self, split, kinds):
        self._rows.held = held = [list(map(sent, split(iter(task)))) for task in self.tasks]
        return [
            LocalParts([[it for at, it in task if at == kind] for task in held], self._rows)
            for kind in range(kinds)
        ]


class KeyedRows(LocalRows):
    def __init__(self, table, features, label, keys=(), weight=None, frequency=None, form=np.asarray):
        super().__init__(x := form(table[features].to_numpy(float)), batch=400)
        counts = None if frequency is None else table[frequency].to_numpy(float)
        weights = counts if weight is None else table[weight].to_numpy() * (1 if counts is None else counts)
        hashes = [pd.util.hash_array(table[name].to_numpy()).view(np.int64) for name in keys]
        keys = np.stack(hashes).T if keys else None
        self._whole = Block(x, pa.array(table[label].to_numpy()), weights, None, counts, keys)

    def regroup(self, scatter, routes):
        tasks = [list(it.pieces(self._batch)) for it in self._whole.pieces(len(self._whole) // 3 + 1)]
        return LocalParts(tasks, self).regroup(scatter, routes)


def panel(rows=3000, seed=0):
    """Workers who move between firms. The noise is uneven, and correlated within firms and years."""
    random = np.random.default_rng(seed)
    worker, year = random.integers(0, rows // 3, rows), random.integers(0, 12, rows)
    firm = np.where(random.random(rows) < 0.7, worker % 150, (random.pareto(1, rows) * 60).astype(int))
    table = pd.DataFrame({"worker": worker, "firm": firm, "year": year, "state": firm % 20})
    table["a"] = random.normal(size=rows) + np.sin(worker) + np.cos(firm) + 5
    table["b"] = (random.random(rows) < 0.1) * random.exponential(size=rows)
    table["w"], table["n"] = random.uniform(0.1, 3, rows), random.integers(1, 4, rows)
    noise = random.normal(size=rows) * (1 + table.b) + (table.a - 5) * (np.sin(firm) + np.sin(year))
    table["y"] = 0.5 * table.a - table.b + np.cos(worker) + np.sin(3 * firm) + year / 5 + noise
    table["flag"] = (table.y > 4).astype(int)
    table["count"] = random.poisson(np.exp(table.y.clip(-9, 9) / 4))
    return table


def feols(formula, table, vcov, **options):
    """Return pyfixest's fit, to full precision.

    Version 0.60 keeps the effects in the order of a set, but finds the nested ones by the formula's order.
    """
    import pyfixest

    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # It warns of singletons.
        demeaner = pyfixest.MapDemeaner(fixef_tol=1e-12, fixef_maxiter=10**6)
        fit = pyfixest.feols(formula, table, demeaner=demeaner, **options)
    names = [name.partition("(")[2].rstrip(")") for name in fit._k_fe.index]
    fit.levels, stated = dict(zip(names, fit._k_fe, strict=True)), fit._fixef
    fit._fixef = "+".join(names)
    fit.vcov(vcov)
    fit._fixef = stated
    return fit


def repeated(table):
    return table.loc[table.index.repeat(table.n)].reset_index(drop=True)
