"""Column functions and aggregates over sketches: ``from rds_spark import functions as S``.

Wherever a function takes a sketch, it takes a sketch object, or the name or Column of stored sketches.
An object is sent to each worker once; a column is read row by row. A null sketch gives null.
An array of sketches, as from ``collect_list``, stands for their union.
The aggregates stand beside Spark's own in ``agg``, also under ``rollup`` and ``cube``, and take ``over``.
Write a column whose own name holds a dot in backticks, which `rds` functions also accept.
"""

from collections.abc import Sequence
from decimal import Decimal
from functools import partial
from numbers import Real
from typing import Any, TypeAlias

import numpy as np
import pyarrow as pa
from pyspark.sql import Column, SparkSession
from pyspark.sql import functions as F
from pyspark.sql.types import DataType, StringType

from rds_spark import engine
from rds_spark.core.parameters import fraction, non_negative, whole_number
from rds_spark.core.sketches.base import CONFIDENCE
from rds_spark.core.sketches.frequent_items import top_type
from rds_spark.engine import ColumnLike, KeyColumns
from rds_spark.errors import ParameterError
from rds_spark.sketches import lookups, specs, udafs
from rds_spark.sketches.expressions import SketchLike, over_sketches

__all__ = [
    "bloom_agg",
    "coefficients",
    "containment",
    "count_min_agg",
    "difference",
    "distinct_count",
    "frequency",
    "frequent_items_agg",
    "hll_agg",
    "intersection",
    "jaccard",
    "merge_agg",
    "might_contain",
    "minhash_agg",
    "quantile",
    "quantiles_agg",
    "rank",
    "theta_agg",
    "top_items",
    "union",
]
Numbers: TypeAlias = float | Sequence[float] | ColumnLike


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
    """Estimate the distinct keys of a MinHash, theta or HLL; with `bounds`, as (value, lower, upper)."""
    return _estimate("distinct_count", [minhash], bounds, confidence)


def jaccard(a: SketchLike, b: SketchLike, *, bounds: bool = False, confidence: float = CONFIDENCE) -> Column:
    """Estimate the share of all keys that are in both MinHash or theta sketches."""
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
    """Return the MinHash or theta sketch of the keys in all of these.

    >>> ids = spark.range(8).selectExpr("id AS a", "id + 4 AS b", "5 AS c")
    >>> sets = rds.aggregate(ids, a=rds.minhash("a"), b=rds.minhash("b"), c=rds.minhash("c"))
    >>> sets.select(distinct_count(difference(intersection("a", "b"), "c"))).first()[0]
    3.0
    """
    return over_sketches("intersection", [a, *others], lookups.combine, pa.binary())


def difference(a: SketchLike, *others: SketchLike) -> Column:
    """Return the MinHash or theta sketch of the keys in `a` and in none of the others."""
    return over_sketches("difference", [a, *others], lookups.combine, pa.binary())


def top_items(frequent: SketchLike, n: int = 10, *, item_type: DataType | str = "string") -> Column:
    """Return the `n` heaviest of `FrequentItems`, as an array of (item, value, lower, upper).

    Items are text, unless `item_type` gives the key's type, such as "bigint" or "struct<a: int, b: date>".

    >>> top = spark.range(5).agg(frequent_items_agg(F.lit(7)).alias("top"))
    >>> top.select(top_items("top", item_type="int")).first()[0]
    [Row(item=7, value=5, lower=5, upper=5)]
    """
    items = engine.arrow_type(_data_type(item_type))
    compute = partial(lookups.top_items, n=whole_number("n", n, 0), item_type=items)
    return over_sketches("top_items", [frequent], compute, top_type(items))


def quantile(
    sketch: SketchLike, q: Numbers, *, bounds: bool = False, confidence: float = CONFIDENCE
) -> Column:
    """Estimate the least value with a share `q` of all at or below it. A list of shares gives an array.

    >>> spark.range(1, 101).agg(quantile(quantiles_agg("id"), [0.5, 0.9])).first()[0]
    [50.0, 90.0]
    """
    return _distribution("quantile", sketch, q, bounds, confidence)


def rank(sketch: SketchLike, x: Numbers, *, bounds: bool = False, confidence: float = CONFIDENCE) -> Column:
    """Estimate the share of the values in `Quantiles` that are at most `x`. A list gives an array."""
    return _distribution("rank", sketch, x, bounds, confidence)


def coefficients(
    regression: SketchLike, l2: float = 0.0, *, intercept: bool = True, standardize: bool = False
) -> Column:
    """Fit each `RegressionSummary`. The struct's fields are named like a `LeastSquaresFit`'s attributes."""
    options: dict[str, Any] = {"intercept": bool(intercept), "standardize": bool(standardize)}
    compute = partial(lookups.coefficients, l2=non_negative("l2", l2), **options)
    return over_sketches("coefficients", [regression], compute, lookups.FITS)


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


def theta_agg(col: KeyColumns, lg_k: int = 12) -> Column:
    """The aggregate for `rds.theta`."""
    return udafs.build("theta_agg", specs.theta(col, lg_k))


def hll_agg(col: KeyColumns, lg_k: int = 12) -> Column:
    """The aggregate for `rds.hll`."""
    return udafs.build("hll_agg", specs.hll(col, lg_k))


def quantiles_agg(col: ColumnLike, k: int = 200) -> Column:
    """The aggregate for `rds.quantiles`."""
    return udafs.build("quantiles_agg", specs.quantiles(col, k))


def merge_agg(col: ColumnLike) -> Column:
    """The aggregate for `rds.merged`: the union of a group's stored sketches."""
    return udafs.merge("merge_agg", col)


def _estimate(name: str, sketches: Sequence[SketchLike], bounds: bool, confidence: float) -> Column:
    compute = partial(lookups.estimate, confidence=fraction("confidence", confidence) if bounds else None)
    return over_sketches(name, sketches, compute, lookups.estimate_type(bounds))


def _distribution(name: str, sketch: SketchLike, at: Any, bounds: bool, confidence: float) -> Column:
    compute = partial(lookups.distribution, confidence=fraction("confidence", confidence) if bounds else None)
    if engine.is_column(at):
        return over_sketches(name, [sketch], compute, lookups.estimate_type(bounds), at)
    numbers = [_point(name, number) for number in np.atleast_1d(at).tolist()]
    if np.ndim(at):
        result = lookups.estimate_type(bounds, is_array=True)
        return over_sketches(name, [sketch], partial(compute, several=numbers), result)
    return over_sketches(name, [sketch], compute, lookups.estimate_type(bounds), F.lit(numbers[0]))


def _point(name: str, number: Any) -> float:
    if not isinstance(number, Real | Decimal) or (name == "quantile" and not 0 <= float(number) <= 1):
        wanted = "a share between 0 and 1" if name == "quantile" else "a number"
        raise ParameterError(f"{name} takes {wanted}, not {number!r}.")
    return float(number)


def _data_type(wanted: DataType | str) -> DataType:
    if wanted == "string":  # spares a call to Spark
        return StringType()
    return SparkSession.active().range(0).select(F.lit(None).cast(wanted)).schema[0].dataType
