"""Building sketches of a DataFrame: of all its rows, or of each group."""

import copy
import math
from collections.abc import Sequence
from typing import Any

from pyspark.sql import DataFrame

from rds_spark import engine
from rds_spark.core.sketches.bloom import BloomLayout, OverfullError
from rds_spark.core.summary import Summaries
from rds_spark.engine import KeyColumns, listed
from rds_spark.errors import ParameterError
from rds_spark.sketches.aggregators import SpecAggregator
from rds_spark.sketches.binding import Binding
from rds_spark.sketches.combiner import Combiner
from rds_spark.sketches.precompiling import precompiling_for
from rds_spark.sketches.specs import KeySpec, Spec, UnsizedBloomSpec, bloom, minhash

_SIZING_K = 2**14  # a filter that is sized from the data gets about 4% to spare
_SIZING_CONFIDENCE = 1 - 1e-6
_LEAST_CAPACITY = 1000


def sketch(df: DataFrame, /, *specs: Spec, scratch: engine.Scratch = None) -> Any:
    """Return the sketch of all rows, in one pass. Several specs share the pass, and give a tuple.

    The bytes of a Bloom filter, Count-Min or MinHash depend on neither partitioning nor row order. A filter
    without a capacity takes two passes, and `scratch` is a folder to hold the keys between them.

    >>> visits = spark.createDataFrame([("ada", "/"), ("bo", "/"), ("ada", "/buy")], ["user", "url"])
    >>> "bo" in rds.sketch(visits, rds.bloom("user"))
    True
    >>> users, pages = rds.sketch(visits, rds.minhash("user"), rds.count_min("url"))
    >>> users.distinct_count().value, pages.estimate(["/"]).tolist()
    (2.0, [2])
    """
    if not specs:
        raise ParameterError("Say what to build, as in rds.sketch(df, rds.minhash('user')).")
    binding = Binding(df, whole_table=True)
    unsized = [at for at, spec in enumerate(specs) if isinstance(spec, UnsizedBloomSpec)]
    aggregators = [
        binding.bind(minhash(spec.columns, _SIZING_K) if at in unsized else spec)
        for at, spec in enumerate(specs)
    ]
    with (
        precompiling_for(specs, by_group=False),
        engine.holding_in(scratch),
        engine.Rows(df, binding.inputs, repeat=bool(unsized), numbered=False) as rows,
    ):
        if rows.explanation.source == "bridge" and not unsized:
            folded = _fold_combined(rows, aggregators, Combiner(df, binding.inputs, (), specs, aggregators))
        else:
            folded = _fold(rows, aggregators)
        results = [_result(df, *each) for each in zip(specs, folded, strict=True)]
        if unsized:
            filters = [binding.bind(_sized(specs[at], results[at])) for at in unsized]
            for at, filled in zip(unsized, _fold(rows, filters), strict=True):
                results[at] = filled.result()
    return results[0] if len(specs) == 1 else tuple(results)


def aggregate(df: DataFrame, /, by: KeyColumns | None = None, **specs: Spec) -> DataFrame:
    """Return a row for each group: the `by` columns, then a column for each spec, named by its keyword.

    Sketches come as binary columns, ready to store, to roll up with `rds.merged`, and to read with
    `rds_spark.functions`. The result is lazy. Null is a group like any other.

    >>> visits = spark.createDataFrame([(1, "ada"), (1, "bo"), (2, "ada")], "day int, user string")
    >>> daily = rds.aggregate(visits, by=["day"], users=rds.minhash("user"), visits=rds.count())
    >>> daily.dtypes
    [('day', 'int'), ('users', 'binary'), ('visits', 'bigint')]
    >>> rds.sketch(daily, rds.merged("users")).distinct_count().value
    2.0
    """
    if not specs:
        raise ParameterError(
            "Say what to build, as in rds.aggregate(df, by='day', users=rds.minhash('user'))."
        )
    binding = Binding(df, whole_table=False)
    aggregators = {name: binding.bind(spec) for name, spec in specs.items()}
    groups = () if by is None or (isinstance(by, list | tuple) and not by) else listed(by)
    combiner = Combiner(df, binding.inputs, groups, list(specs.values()), list(aggregators.values()))
    with precompiling_for(specs.values(), by_group=True):
        return engine.fold_by(df, groups, binding.inputs, aggregators, combine=combiner.combine)


def _fold(rows: engine.Rows, aggregators: Sequence[Any]) -> Summaries:
    size = sum(each.max_bytes for each in aggregators)
    return rows.fold(lambda _: Summaries(map(copy.copy, aggregators)), size=size)


def _fold_combined(rows: engine.Rows, aggregators: Sequence[SpecAggregator], combiner: Combiner) -> Summaries:
    if folded := combiner.collect():
        rows.count_pass()
        return folded
    if combined := combiner.combine():
        rows.read_instead(combined.df, combined.inputs)
    return _fold(rows, combined.aggregators if combined else aggregators)


def _result(df: DataFrame, spec: Spec, folded: SpecAggregator) -> Any:
    try:
        return folded.result()
    except OverfullError:
        if not isinstance(spec, KeySpec):
            raise
    # A saturated filter gives no estimate of its keys, so count them.
    assert isinstance(spec.layout, BloomLayout)
    raise spec.layout.overfull(sketch(df, minhash(spec.columns, _SIZING_K)).distinct_count().value)


def _sized(spec: Spec, keys: Any) -> Spec:
    assert isinstance(spec, UnsizedBloomSpec)
    capacity = math.ceil(keys.distinct_count(confidence=_SIZING_CONFIDENCE).upper)
    return bloom(spec.columns, max(capacity, _LEAST_CAPACITY), spec.fpp, seed=spec.seed)
