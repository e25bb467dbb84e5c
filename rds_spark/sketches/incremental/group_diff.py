"""Which groups gained or lost rows: from a diff of two source versions, or from the sketches alone.

A group may be recomputed from the source only if its sketches hold no deleted rows.
"""

import functools
import itertools
import operator
from collections.abc import Sequence

from pyspark.sql import Column, DataFrame, Row, Window
from pyspark.sql import functions as F

from rds_spark.core.sketches.column import contains
from rds_spark.engine import Commit, DeltaTable, quoted
from rds_spark.sketches import specs
from rds_spark.sketches.incremental.commit_kinds import CommitKind, commit_kind, replaced_where, row_changes
from rds_spark.sketches.incremental.definition import GROUP, Definition
from rds_spark.sketches.incremental.source import CannotUpdate

_MOST_DIFFS = 24  # each costs two scans of the source
_ROUNDING = 1e-9
# For each kind of commit: when a group must be recomputed, and when its sketches hold deleted rows.
_RULES = {
    CommitKind.UPDATE: ("gained OR lost", "false"),
    CommitKind.DELETE: ("gained", "lost"),
    CommitKind.REPLACE_WHERE: ("(gained OR lost) AND NOT expired", "expired"),
    CommitKind.OVERWRITE: ("gained", "lost"),
    CommitKind.UPDATE_AND_DELETE: ("gained OR lost", "lost"),  # a lost row may have moved, or gone
}
DIFFABLE = set(_RULES)


def changed_groups(definition: Definition, source: DeltaTable, commits: Sequence[Commit]) -> DataFrame:
    """Return each GROUP that `commits` have `rewritten`, or `removed` rows of, or both."""
    runs = itertools.groupby(row_changes(commits), functools.partial(_refined_kind, source))
    diffed = [(kind, list(run)) for kind, run in runs if kind in _RULES]
    if len(diffed) > _MOST_DIFFS:
        raise CannotUpdate(f"rows were rewritten {len(diffed)} times")
    diffs = [
        _difference(definition, source, run)
        .selectExpr(GROUP, *_RULES[kind])
        .toDF(GROUP, "rewritten", "removed")
        for kind, run in diffed
    ]
    groups = functools.reduce(lambda left, right: left.union(right), diffs).groupBy(GROUP)
    return groups.agg(*(F.max(it).alias(it) for it in ("rewritten", "removed"))).where("rewritten OR removed")


def replaced_groups(definition: Definition, stored: DataFrame, commits: Sequence[Commit]) -> DataFrame | None:
    """Return each stored GROUP that is known to lie within a `replaceWhere` of `commits`, if one can be."""
    conditions = sorted({condition for condition in map(replaced_where, commits) if condition})
    found = [groups for it in conditions if (groups := definition.meeting(stored, it)) is not None]
    return functools.reduce(lambda left, right: left.union(right), found) if found else None


def uncontained_groups(definition: Definition, stored: DataFrame, fresh: DataFrame) -> DataFrame:
    """Return each stored GROUP that may hold rows which `fresh` lacks.

    It `lacks` them for certain if `fresh` does not contain it, and is `gone` if `fresh` has no such group.
    In the others a total has changed, where added rows can hide removed ones.
    """
    names = list(definition.sketches)

    def packed(sketches: DataFrame, name: str) -> DataFrame:
        return definition.keyed(sketches).select(GROUP, F.struct(*map(quoted, names)).alias(name))

    def covers(whole: str, part: str, among: Sequence[str]) -> Column:
        checks = (_covers(definition.sketches[it], F.col(whole)[it], F.col(part)[it]) for it in among)
        return functools.reduce(operator.and_, checks, F.lit(True))

    growing = [name for name, spec in definition.sketches.items() if not isinstance(spec, specs.SumSpec)]
    totals = [name for name, spec in definition.sketches.items() if not _is_idempotent(spec)]
    is_gone = F.col("new").isNull()
    lacks = is_gone | ~covers("new", "old", growing)
    is_unchanged = covers("old", "new", totals) & covers("new", "old", totals)
    pairs = packed(stored, "old").join(packed(fresh, "new"), GROUP, "left")
    return pairs.where(lacks | ~is_unchanged).select(GROUP, lacks.alias("lacks"), is_gone.alias("gone"))


def has_keys(definition: Definition) -> bool:
    """Say whether there is a sketch of keys. In a count or a sum, added rows can hide removed ones."""
    return not all(isinstance(it, specs.TotalSpec | specs.ExtremeSpec) for it in definition.sketches.values())


def named(row: Row, definition: Definition) -> str:
    parts = ", ".join(f"{part!s:.60}" for part in row[GROUP])
    return f"the group ({parts})" if definition.by else "the table"


def _refined_kind(source: DeltaTable, commit: Commit) -> CommitKind:
    """Older Delta records a dynamic overwrite as a whole one. Only the former leaves files in place."""
    kind = commit_kind(commit)
    if kind is CommitKind.OVERWRITE and commit.operation == "WRITE":
        before, after = (source.read(commit.version - back).inputFiles() for back in (1, 0))
        return kind if set(before).isdisjoint(after) else CommitKind.REPLACE_WHERE
    return kind


def _difference(definition: Definition, source: DeltaTable, run: Sequence[Commit]) -> DataFrame:
    """Return for each GROUP whether it `gained` and whether it `lost` rows in consecutive commits.

    It `expired` if they added no row anywhere, and left none with its values of the group columns that their
    conditions mention: ``replaceWhere("day < 9")`` with the rows of day 8 only drops the days before.
    """
    before, after = source.read(run[0].version - 1), source.read(run[-1].version)
    old, new = definition.contributions(before), definition.contributions(after)
    signed = old.withColumn("sign", F.lit(-1)).union(new.withColumn("sign", F.lit(1)))
    balances = signed.groupBy(*old.columns).agg(F.sum("sign").alias("balance"), F.max("sign").alias("last"))
    groups = balances.groupBy(GROUP).agg(
        (F.max("balance") > 0).alias("gained"),
        (F.min("balance") < 0).alias("lost"),
        (F.max("last") > 0).alias("remains"),
    )
    parts = definition.groups_in(after, " ".join(replaced_where(commit) or "" for commit in run))
    if not parts:
        return groups.withColumn("expired", F.lit(False))
    is_emptied = ~F.max("remains").over(Window.partitionBy(*parts))
    groups = groups.crossJoin(groups.agg(F.max("gained").alias("any_gained")))
    return groups.withColumn("expired", is_emptied & ~F.col("any_gained"))


def _is_idempotent(spec: specs.Spec) -> bool:
    """A sketch of a set that contains the stored one equals their union, so to replace it loses nothing."""
    return isinstance(spec, specs.ExtremeSpec) or (isinstance(spec, specs.KeySpec) and spec.layout.IDEMPOTENT)


def _covers(spec: specs.Spec, new: Column, old: Column) -> Column:
    if isinstance(spec, specs.CountSpec):
        return new >= old
    if isinstance(spec, specs.ExtremeSpec):
        return new.eqNullSafe((F.greatest if isinstance(spec, specs.MaxSpec) else F.least)(new, old))
    if isinstance(spec, specs.SumSpec):
        is_close = F.abs(new.cast("double") - old.cast("double")) <= _ROUNDING * F.abs(old.cast("double"))
        return old.isNull() | new.eqNullSafe(old) | F.coalesce(is_close, F.lit(False))
    return F.udf(lambda whole, part: contains(whole, part), "boolean")(new, old)  # Spark warns of type hints
