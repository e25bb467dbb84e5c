"""Two absorbed effects with clustered errors, beside pyfixest on the same files. Loading counts."""

import functools
import warnings
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

import rds_spark as rds
from benchmarks.harness import Bench, Run

TITLE = "Fixed effects"

_YEARS, _WORKERS_PER_FIRM, _FILES = 10, 10, 8
# The chance that a worker changes firm in a year, and the faster of pyfixest's demeaners there.
_DESIGNS = {"random firms": (1.0, "MapDemeaner"), "10% movers a year": (0.1, "LsmrDemeaner")}


def run(bench: Bench) -> None:
    rows = int(1e7 * bench.scale)
    for design, (mobility, demeaner) in _DESIGNS.items():
        workers = rows // _YEARS
        data = f"{rows / 1e6:g}M rows, {workers:,} workers, {workers // _WORKERS_PER_FIRM:,} firms, {design}"
        if bench.wants("lstsq absorb", data):
            write = functools.partial(_write, workers, mobility, bench.seed)
            _compare(bench, bench.dataset(f"panel-{rows}-{mobility}", write), data, demeaner)


def _compare(bench: Bench, path: str, data: str, demeaner: str) -> None:
    import pyfixest  # A slow first run counts, so the import must come before it.

    def ours() -> Any:
        df = bench.spark.read.parquet(path)
        return rds.lstsq(df, ["a", "b"], "y", absorb=["worker", "firm"], cluster="firm")

    def theirs() -> Any:
        options = {
            "lean": True,
            "copy_data": False,
            "store_data": False,
            "demeaner": getattr(pyfixest, demeaner)(),
        }
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # It warns of singletons.
            return pyfixest.feols(
                "y ~ a + b | worker + firm", pd.read_parquet(path), {"CRV1": "firm"}, **options
            )

    def our_result(fit: Any) -> str:
        return f"{fit.coefficients[0]:.8f} +- {fit.standard_errors[0]:.6e}; passes: {fit.passes}"

    def their_result(fit: Any) -> str:
        return f"{fit.coef().iloc[0]:.8f} +- {fit.se().iloc[0]:.6e}"

    contender = Run("`lstsq`, two effects, clustered", ours, our_result)
    floor = bench.read_floor(bench.spark.read.parquet(path))
    bench.compare(data, [contender], [Run("pyfixest", theirs, their_result)], floor)


def _write(workers: int, mobility: float, seed: int, path: str) -> None:
    """Write a row for each worker and year, in random order. The features are correlated with the effects."""
    random, firms = np.random.default_rng(seed), workers // _WORKERS_PER_FIRM
    offers = random.integers(0, firms, (workers, _YEARS))
    last_move = np.maximum.accumulate(np.arange(_YEARS) * (random.random(offers.shape) < mobility), axis=1)
    order = random.permutation(offers.size)
    worker, firm = order // _YEARS, np.take_along_axis(offers, last_move, axis=1).ravel()[order]
    skill, premium, slope = random.normal(size=workers)[worker], *random.normal(size=(2, firms))[:, firm]
    a, b, noise = random.normal(size=(3, len(order)))
    y = 0.5 * (a + skill) - (b + premium) + skill + premium + noise + slope * a
    table = pd.DataFrame({"worker": worker, "firm": firm, "a": a + skill, "b": b + premium, "y": y})
    Path(path).mkdir()
    for part in range(_FILES):
        table[part * len(table) // _FILES : (part + 1) * len(table) // _FILES].to_parquet(
            f"{path}/{part}.parquet"
        )
