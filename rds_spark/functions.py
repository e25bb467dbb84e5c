"""Column functions and aggregates over sketches: ``from rds_spark import functions as S``.

Wherever a function takes a sketch, it takes a sketch object, or the name or Column of stored sketches.
An object is sent to each worker once; a column is read row by row. A null sketch gives null.
An array of sketches, as from ``collect_list``, stands for their union.
The aggregates stand beside Spark's own in ``agg``, also under ``rollup`` and ``cube``, and take ``over``.
Write a column whose own name holds a dot in backticks, which `rds` functions also accept.
"""

from collections.abc import Sequence
from functools import partial

import pyarrow as pa
from pyspark.sql import Column

from rds_spark.core.parameters import fraction, whole_number
from rds_spark.core.sketches.minhash import CONFIDENCE
from rds_spark.engine import ColumnLike, KeyColumns
from rds_spark.sketches import lookups, specs, udafs
from rds_spark.sketches.expressions import SketchLike, over_sketches

__all__ = [
    "bloom_agg",
    "containment",
    "count_min_agg",
    "difference",
    "distinct_count",
    "frequency",
    "frequent_items_agg",
    "intersection",
    "jaccard",
    "merge_agg",
    "might_contain",
    "minhash_agg",
    "top_items",
    "union",
]


def might_contain(bloom: SketchLike, key: KeyColumns) -> Column:
    """Say whether a Bloom filter might hold the key. False is certain; a null key is absent.

    >>> seen = rds.sketch(spark.range(3), rds.bloom("id"))
    >>> spark.range(2, 9).where(might_contain(seen, "id")).collect()
    [Row(id=2)]
    """
    return over_sketches("might_contain", [bloom], lookups.might_contain, pa.bool_(), key)


def frequency(count_min: SketchLike, key: KeyColumns, *, bounds: bool = False) -> Column:
    """Return how often the key occurred, never too low; with `bounds`, struct(value, lower, upper)."""
    result = lookups.BOUNDS if bounds else pa.int64()
    return over_sketches("frequency", [count_min], partial(lookups.frequency, bounds=bounds), result, key)


def distinct_count(minhash: SketchLike, *, bounds: bool = False, confidence: float = CONFIDENCE) -> Column:
    """Estimate the number of distinct keys; with `bounds`, as struct(value, lower, upper)."""
    return _estimate("distinct_count", [minhash], bounds, confidence)


def jaccard(a: SketchLike, b: SketchLike, *, bounds: bool = False, confidence: float = CONFIDENCE) -> Column:
    """Estimate the share of all keys that are in both MinHash sketches."""
    return _estimate("jaccard", [a, b], bounds, confidence)


def containment(
    a: SketchLike, b: SketchLike, *, bounds: bool = False, confidence: float = CONFIDENCE
) -> Column:
    """Estimate the share of the keys of `a` that are in `b`. Null, within [0, 1], if nothing can be told."""
    return _estimate("containment", [a, b], bounds, confidence)


def union(a: SketchLike, *others: SketchLike) -> Column:
    """Return the sketch of the keys in any of these, which may be of any one kind. Nulls are skipped."""
    return over_sketches("union", [a, *others], lookups.combine, pa.binary())


def intersection(a: SketchLike, *others: SketchLike) -> Column:
    """Return the MinHash sketch of the keys in all of these.

    >>> ids = spark.range(8).selectExpr("id AS a", "id + 4 AS b", "5 AS c")
    >>> sets = rds.aggregate(ids, a=rds.minhash("a"), b=rds.minhash("b"), c=rds.minhash("c"))
    >>> sets.select(distinct_count(difference(intersection("a", "b"), "c"))).first()[0]
    3.0
    """
    return over_sketches("intersection", [a, *others], lookups.combine, pa.binary())


def difference(a: SketchLike, *others: SketchLike) -> Column:
    """Return the MinHash sketch of the keys in `a` and in none of the others."""
    return over_sketches("difference", [a, *others], lookups.combine, pa.binary())


def top_items(frequent: SketchLike, n: int = 10) -> Column:
    """Return the `n` heaviest of `FrequentItems`, as an array of (item as text, value, lower, upper)."""
    compute = partial(lookups.top_items, n=whole_number("n", n, 0))
    return over_sketches("top_items", [frequent], compute, lookups.TOP_ITEMS)


def bloom_agg(col: KeyColumns, capacity: int, fpp: float = 0.01, *, seed: int = 0) -> Column:
    """The aggregate for `rds.bloom`. Above a capacity of one million, it must be alone in its `agg`."""
    return udafs.build("bloom_agg", specs.bloom(col, capacity, fpp, seed=seed))


def count_min_agg(
    col: KeyColumns,
    eps: float = 1e-4,
    delta: float = 0.01,
    *,
    weight: ColumnLike | None = None,
    seed: int = 0,
) -> Column:
    """The aggregate for `rds.count_min`."""
    return udafs.build("count_min_agg", specs.count_min(col, eps, delta, weight=weight, seed=seed))


def minhash_agg(col: KeyColumns, k: int = 4096, *, seed: int = 0) -> Column:
    """The aggregate for `rds.minhash`.

    >>> sketches = spark.range(10).groupBy().agg(minhash_agg("id").alias("ids"))
    >>> sketches.select(distinct_count("ids")).first()[0]
    10.0
    """
    return udafs.build("minhash_agg", specs.minhash(col, k, seed=seed))


def frequent_items_agg(col: KeyColumns, eps: float = 1e-4, *, weight: ColumnLike | None = None) -> Column:
    """The aggregate for `rds.frequent_items`."""
    return udafs.build("frequent_items_agg", specs.frequent_items(col, eps, weight=weight))


def merge_agg(col: ColumnLike) -> Column:
    """The aggregate for `rds.merged`: the union of a group's stored sketches."""
    return udafs.merge("merge_agg", col)


def _estimate(name: str, sketches: Sequence[SketchLike], bounds: bool, confidence: float) -> Column:
    compute = partial(lookups.estimate, confidence=fraction("confidence", confidence) if bounds else None)
    return over_sketches(name, sketches, compute, lookups.BOUNDS if bounds else pa.float64())
