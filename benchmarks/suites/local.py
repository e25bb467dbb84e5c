"""A batch `update` without Spark, beside single-machine libraries. Each gets the input it is fastest on."""

import collections
from collections.abc import Callable
from typing import Any

import abloom
import datasketch
import datasketches
import numpy as np
import rbloom

import rds_spark as rds
from benchmarks.harness import Bench, Run
from benchmarks.keys import keys_of, short

TITLE = "Sketches without Spark"
_KEYS = 2_000_000


def run(bench: Bench) -> None:
    count = int(_KEYS * bench.scale)
    for kind in ("long", "string"):
        keys = keys_of(np.random.default_rng(bench.seed).permutation(count), kind)
        _compare(bench, f"{short(count)} {kind}s, in memory", keys, keys_of(count + np.arange(100_000), kind))


def _compare(bench: Bench, label: str, keys: Any, absent: Any) -> None:
    listed, count, strangers = keys.to_pylist(), len(keys), absent.to_pylist()

    def rate(bloom: Any) -> str:
        found = (
            bloom.contains(absent) if isinstance(bloom, rds.BloomFilter) else [x in bloom for x in strangers]
        )
        return f"{np.mean(found):.2%} false"

    def excess(estimates: Any) -> str:
        return f"{np.mean(estimates) / (1e-4 * count):.3f} of the bound"

    def miscount(estimate: float) -> str:
        return f"{estimate / count - 1:+.1%}"

    def datasketch_minhash() -> Any:
        signature = datasketch.MinHash(128)
        for start in range(0, count, 2000):
            signature.update_batch([str(key).encode() for key in listed[start : start + 2000]])
        return signature

    width, depth = (
        datasketches.count_min_sketch.suggest_num_buckets(1e-4),
        datasketches.count_min_sketch.suggest_num_hashes(0.99),
    )
    contests = {
        "Bloom": (
            lambda: rds.BloomFilter(count, 0.01),
            rate,
            [
                Run("abloom", _batch(lambda: abloom.BloomFilter(count, 0.01), listed), rate),
                Run("rbloom", _batch(lambda: rbloom.Bloom(count, 0.01), listed), rate),
            ],
        ),
        "Count-Min": (
            rds.CountMinSketch,
            lambda counts: excess(counts.estimate(absent)),
            [
                Run(
                    "datasketches",
                    _each(lambda: datasketches.count_min_sketch(depth, width), listed),
                    lambda counts: excess(list(map(counts.get_estimate, strangers))),
                )
            ],
        ),
        "MinHash": (
            rds.MinHash,
            lambda sample: miscount(sample.distinct_count().value),
            [
                Run(
                    "datasketches theta",
                    _each(lambda: datasketches.update_theta_sketch(12), listed),
                    lambda x: miscount(x.get_estimate()),
                ),
                Run("datasketch, 128 hashes", datasketch_minhash, lambda x: miscount(x.count())),
            ],
        ),
    }
    for work, (make, judge, peers) in contests.items():
        if bench.wants(work, label):
            from_array = Run(f"{work} `update`, array", _batch(make, keys), judge)
            from_list = Run(f"{work} `update`, Python list", _batch(make, listed), judge)
            bench.compare_each(label, [*((from_array, [peer]) for peer in peers), (from_list, peers[:1])])


def _batch(make: Callable[[], Any], keys: Any) -> Callable[[], Any]:
    def build() -> Any:
        sketch = make()
        sketch.update(keys)
        return sketch

    return build


def _each(make: Callable[[], Any], keys: list[Any]) -> Callable[[], Any]:
    """For a peer that has no batch update: the tightest loop that Python has."""

    def build() -> Any:
        sketch = make()
        collections.deque(map(sketch.update, keys), maxlen=0)
        return sketch

    return build
