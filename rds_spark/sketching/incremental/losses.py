"""Which groups can be built anew from the source without losing rows that only their sketches remember."""

import functools
import itertools
import operator
from collections.abc import Sequence

from pyspark.sql import Column, DataFrame, Row
from pyspark.sql import functions as F

from rds_spark.core.sketches.containment import contains
from rds_spark.engine import quoted
from rds_spark.engine.delta import Commit, DeltaTable
from rds_spark.sketching import specs
from rds_spark.sketching.incremental.definition import GROUP, Definition
from rds_spark.sketching.incremental.effects import Effect, effect_of
from rds_spark.sketching.incremental.source import CannotUpdate

_MOST_STRETCHES = 24  # each costs two scans of the source
_ROUNDING = 1e-9
# For each effect: when a group must be built anew, and when its sketches hold rows that were removed.
_VERDICTS = {
    Effect.UPDATE: ("gained OR lost", "false"),
    Effect.DELETE: ("gained", "lost"),
    Effect.REPLACE_WHERE: ("gained", "lost AND NOT gained"),
    Effect.OVERWRITE: ("gained", "lost"),
}
EXPLAINED = set(_VERDICTS)


def rewritten_groups(definition: Definition, source: DeltaTable, commits: Sequence[Commit]) -> DataFrame:
    """Return each GROUP that `commits` rewrote, and whether they also `removed` rows of it."""
    changes = [commit for commit in commits if effect_of(commit) is not Effect.NONE]
    stretches = [(it, list(run)) for it, run in itertools.groupby(changes, effect_of) if it in _VERDICTS]
    if len(stretches) > _MOST_STRETCHES:
        raise CannotUpdate(f"rows were rewritten {len(stretches)} times")
    verdicts = [
        _difference(definition, source.read(run[0].version - 1), source.read(run[-1].version))
        .selectExpr(GROUP, *_VERDICTS[effect])
        .toDF(GROUP, "rewritten", "removed")
        for effect, run in stretches
    ]
    groups = functools.reduce(lambda left, right: left.union(right), verdicts).groupBy(GROUP)
    return (
        groups.agg(*(F.max(it).alias(it) for it in ("rewritten", "removed")))
        .where("rewritten")
        .drop("rewritten")
    )


def shortfalls(definition: Definition, stored: DataFrame, fresh: DataFrame) -> DataFrame:
    """Return each stored GROUP that holds something which `fresh` lacks, and whether it is `gone` from it."""
    names = list(definition.sketches)

    def packed(sketches: DataFrame, name: str) -> DataFrame:
        return definition.keyed(sketches).select(GROUP, F.struct(*map(quoted, names)).alias(name))

    pairs = packed(stored, "old").join(packed(fresh, "new"), GROUP, "left")
    # A sum may fall as rows are added, so it is asked only where nothing else can tell.
    telling = [name for name in names if not isinstance(definition.sketches[name], specs.SumSpec)] or names
    checks = (_covers(definition.sketches[it], F.col("new")[it], F.col("old")[it]) for it in telling)
    is_gone = F.col("new").isNull()
    return pairs.where(is_gone | ~functools.reduce(operator.and_, checks)).select(
        GROUP, is_gone.alias("gone")
    )


def named(row: Row, definition: Definition) -> str:
    return (
        f"the group ({', '.join(f'{part!s:.60}' for part in row[GROUP])})" if definition.by else "the table"
    )


def _difference(definition: Definition, before: DataFrame, after: DataFrame) -> DataFrame:
    """Return for each GROUP whether it `gained` and whether it `lost` rows."""
    old, new = definition.contributions(before), definition.contributions(after)
    signed = old.withColumn("sign", F.lit(-1)).union(new.withColumn("sign", F.lit(1)))
    balances = signed.groupBy(*old.columns).agg(F.sum("sign").alias("balance")).groupBy(GROUP)
    return balances.agg((F.max("balance") > 0).alias("gained"), (F.min("balance") < 0).alias("lost"))


def _covers(spec: specs.Spec, new: Column, old: Column) -> Column:
    if isinstance(spec, specs.CountSpec):
        return new >= old
    if isinstance(spec, specs.SumSpec):
        is_close = F.abs(new.cast("double") - old.cast("double")) <= _ROUNDING * F.abs(old.cast("double"))
        return old.isNull() | new.eqNullSafe(old) | F.coalesce(is_close, F.lit(False))
    return F.udf(lambda whole, part: contains(whole, part), "boolean")(new, old)  # Spark warns of type hints
