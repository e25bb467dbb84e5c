"""Bringing a table of sketches up to date with a Delta source."""

import itertools
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Literal, TypeAlias

from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F

from rds_spark import engine
from rds_spark.core.parameters import one_of
from rds_spark.engine import Commit, DeltaTable
from rds_spark.errors import DataError, ParameterError, StorageError
from rds_spark.io import PathLike
from rds_spark.sketches.incremental import group_diff
from rds_spark.sketches.incremental.commit_kinds import (
    ADDING,
    PERHAPS_ADDING,
    REMOVING,
    CommitKind,
    commit_kind,
    not_undone,
)
from rds_spark.sketches.incremental.definition import GROUP, Definition
from rds_spark.sketches.incremental.source import RETYPED, AppendedRows, CannotUpdate, SourceTable
from rds_spark.sketches.incremental.table import Position, SketchTable, TypesChanged
from rds_spark.sketches.specs import Spec

OnDelete: TypeAlias = Literal["keep", "rebuild"]
Action: TypeAlias = Literal["built", "updated", "rebuilt", "unchanged"]

_START_AGAIN = "pass overwrite=True to build it anew"
_CHOICE = 'Pass on_delete="keep" to leave them in the sketches, or on_delete="rebuild" to drop them.'


@dataclass(frozen=True)
class SketchUpdate:
    """What a run of `update_sketches` did."""

    action: Action
    source_version: int
    """The version of the source that the table now stands for."""
    holds_deleted_rows: bool
    """Whether the sketches may count rows that the source no longer has."""
    reason: str | None = None
    """Why more than the new rows had to be read."""


def update_sketches(
    spark: SparkSession,
    source: PathLike,
    target: PathLike,
    /,
    by: str | Sequence[str] | None = None,
    *,
    where: str | None = None,
    on_delete: OnDelete | None = None,
    overwrite: bool = False,
    scratch: engine.Scratch = None,
    **specs: Spec,
) -> SketchUpdate:
    """Fold the new rows of a Delta table into a Delta table of sketches, exactly once.

    Afterwards `target` holds what `rds.aggregate` gives on the whole of `source`, whatever happened to either
    in between. A run commits once or not at all, so it may be killed, repeated, or run twice at a time.

    Args:
        source: A path, or table:NAME.
        target: The same. The first run makes it, and later ones must have the same groups, filter and specs.
        by: Column names or SQL expressions. The columns of the specs are read in the same way.
        where: A SQL condition that picks the rows.
        on_delete: If rows were removed from the source: "keep" them in the sketches, or "rebuild" without
            them. By default that is an error, and nothing changes.
        overwrite: Build the target anew, whatever it holds.
        scratch: A folder for held rows, in place of the executors' own storage.

    >>> events, daily = (str(getfixture("tmp_path") / name) for name in ("events", "daily"))
    >>> spark.range(100).selectExpr("id % 2 AS day", "id AS user").write.format("delta").save(events)
    >>> rds.update_sketches(spark, events, daily, by="day", users=rds.minhash("user"))
    SketchUpdate(action='built', source_version=0, holds_deleted_rows=False, reason=None)
    """
    if not hasattr(type(spark), "createDataFrame"):
        raise ParameterError(f"The first argument is the Spark session, not {type(spark).__name__}.")
    with engine.holding_in(scratch):
        return update(spark, source, target, Definition.of(by, where, specs), on_delete, overwrite)


def update(
    spark: SparkSession,
    source: PathLike,
    target: PathLike,
    definition: Definition,
    on_delete: str | None,
    overwrite: bool,
) -> SketchUpdate:
    """`update_sketches`, for sketches of any names."""
    if on_delete is not None:
        one_of("on_delete", on_delete, ("keep", "rebuild"))
    reading, writing = DeltaTable(spark, source, "source"), DeltaTable(spark, target, "target")

    def attempt() -> SketchUpdate:
        with ThreadPoolExecutor(1) as background:
            detail = background.submit(writing.detail).result
            origin, table = SourceTable(reading), SketchTable(writing, definition, detail=detail)
            # The run that wrote such a position found that the two differ.
            is_fed = not overwrite and (table.position or {}).get("source", {}).get("id") == origin.id
            if (not is_fed and table.id == origin.id) or writing.place.startswith(f"{reading.place}/"):
                raise StorageError(f"The target {table} is the source, or lies inside it. Choose another.")
            run = _Run(definition, origin, table, on_delete)
            return run.rebuild("built") if overwrite or table.is_new else run.catch_up()

    return writing.until_committed(attempt)


@dataclass(frozen=True)
class _Run:
    definition: Definition
    source: SourceTable
    table: SketchTable
    on_delete: str | None

    def catch_up(self) -> SketchUpdate:
        position = self._position()
        if position is None:
            return self._rebuild_unless_lossy(f"the log of {self.table} no longer says what it holds")
        try:
            commits = self.source.commits_after(position)
        except CannotUpdate as cause:
            return self._rebuild_unless_lossy(str(cause))
        if position["kept"] and self.on_delete == "rebuild":
            return self.rebuild("rebuilt", "the sketches held deleted rows")
        if not commits:
            return SketchUpdate("unchanged", position["source"]["version"], position["kept"])
        kinds = set(map(commit_kind, commits))
        if self.on_delete == "keep" or position["kept"]:
            self._require_no_refill(position, not_undone(commits))
        reason = next((f"the source had {it}" for it in commits if commit_kind(it) not in ADDING), None)
        if kinds <= PERHAPS_ADDING:
            try:
                return self._fold(position, commits, keeping=False)
            except CannotUpdate as cause:
                reason = reason or str(cause)
        assert reason is not None
        removal = next((commit for commit in commits if commit_kind(commit) in REMOVING), None)
        if removal and self.on_delete is None:
            raise DataError(f"Rows were removed from {self.source} ({removal}). {_CHOICE}")
        is_plain = not (removal or position["kept"] or kinds & {CommitKind.RESTORE, CommitKind.UNKNOWN})
        if is_plain or self.on_delete == "rebuild":
            return self.rebuild("rebuilt", reason, commits[-1])  # a later commit might be a delete
        if kinds - ADDING and kinds <= ADDING | group_diff.DIFFABLE:
            try:
                return self._fold(position, commits, keeping=True)
            except CannotUpdate as cause:
                reason = str(cause)
        return self._rebuild_unless_lossy(reason, commits)

    def rebuild(self, action: Action, reason: str | None = None, at: Commit | None = None) -> SketchUpdate:
        newest, rows = self._snapshot(at)
        position = self.source.position(newest, self.definition.narrowed(rows), kept=False)
        self.table.replace(self.definition.aggregate(rows), position, self.definition.time_zone(rows))
        return SketchUpdate(action, newest.version, False, reason)

    def _position(self) -> Position | None:
        table = self.table
        if table.stored and table.stored["query"]:
            raise ParameterError(f"{table} is fed by a stream. Choose another target, or {_START_AGAIN}.")
        table.require_ours(_START_AGAIN)
        read = table.position and table.position["source"]
        if read and read["id"] != self.source.id and read["name"] != str(self.source):
            raise ParameterError(
                f"{table} was built from {read['name']}, not {self.source}. Keep to that, or {_START_AGAIN}."
            )
        return table.position

    def _fold(self, position: Position, commits: list[Commit], *, keeping: bool) -> SketchUpdate:
        """Add the appended rows. If `keeping`, pass over deletes, and build rewritten groups anew."""
        definition, kinds = self.definition, set(map(commit_kind, commits))
        kept = position["kept"] or (keeping and CommitKind.DELETE in kinds)
        with self.source.appended(position, commits, definition.narrowed, strict=not keeping) as added:
            newest, reason = added.commits[-1], None
            reached = self.source.position(newest, added.rows, kept=kept)
            try:
                if keeping and kinds - ADDING - {CommitKind.DELETE}:
                    reason = "rows were rewritten, so their groups were built anew"
                    kept = self._recompute_groups(position, added, reached)
                else:
                    self.table.add(definition.aggregate(added.rows), reached)
            except TypesChanged:
                raise CannotUpdate(RETYPED) from None
        return SketchUpdate("updated", newest.version, kept, reason)

    def _recompute_groups(self, position: Position, added: AppendedRows, reached: Position) -> bool:
        """Build the rewritten groups anew, and return whether deleted rows are kept."""
        definition, source = self.definition, self.source.delta
        appended = definition.aggregate(added.rows)
        if not self.table.fits(appended):
            raise TypesChanged
        changes = group_diff.changed_groups(definition, source, added.commits)
        with engine.materialize(changes, eager=False) as changed:
            groups = changed.where("rewritten")
            lossy = groups.where("removed").select(GROUP)
            if position["kept"]:
                before = definition.aggregate(source.read(position["source"]["version"]))
                short = group_diff.uncontained_groups(
                    definition, definition.among(self.table.rows, groups), before
                )
                lossy = lossy.union(short.select(GROUP))
            self._require_none(lossy, "rows were rewritten")
            now = definition.aggregate(source.read(added.commits[-1].version))
            sketches = definition.among(appended, groups, "left_anti").union(definition.among(now, groups))
            kept = reached["kept"] or not changed.where("removed").isEmpty()
            self.table.add(sketches, {**reached, "kept": kept}, replacing=groups.select(GROUP))
        return kept

    def _rebuild_unless_lossy(self, reason: str, commits: Sequence[Commit] = ()) -> SketchUpdate:
        """Where `commits` are unknown or cannot be read, compare the sketches to detect removed rows."""
        if self.on_delete == "rebuild":
            return self.rebuild("rebuilt", reason)
        definition, table = self.definition, self.table
        newest, rows = self._snapshot(commits[-1] if commits else None)
        sketches = definition.aggregate(rows)
        if not table.fits(sketches):
            raise DataError(
                f"{table} must be rebuilt, since {reason}, and with other types. That would drop any deleted "
                'rows that it holds: to allow it, pass on_delete="rebuild".'
            )
        with (
            engine.materialize(sketches, eager=False) as fresh,
            engine.materialize(
                group_diff.uncontained_groups(definition, table.rows, fresh), eager=False
            ) as short,
        ):
            first = short.orderBy(F.desc("lacks"), "gone").first()
            if first and self.on_delete is None:
                group, verb = group_diff.named(first, definition), "are" if first.lacks else "may be"
                raise DataError(
                    f"Rows of {group} {verb} missing from {self.source}, which was read whole since "
                    f"{reason}. {_CHOICE}"
                )
            gone = short.where("gone").select(GROUP)
            if first:
                lossy = short.where("lacks" if group_diff.has_keys(definition) else "true")
                self._require_none(lossy.where("NOT gone"), reason)
                writes = [it for it in not_undone(commits) if commit_kind(it) is CommitKind.REPLACE_WHERE]
                replaced = group_diff.replaced_groups(definition, table.rows, writes)
                if replaced is not None:  # its rows may have moved to another group
                    self._require_none(gone.join(replaced, GROUP, "left_semi"), reason)
            kept = bool(first) and not gone.isEmpty()
            if kept:
                fresh = fresh.unionByName(definition.among(table.rows, gone))
            reached = self.source.position(newest, definition.narrowed(rows), kept=kept)
            table.replace(fresh, reached, definition.time_zone(rows))
        return SketchUpdate("rebuilt", newest.version, kept, reason)

    def _require_no_refill(self, position: Position, commits: list[Commit]) -> None:
        """A `replaceWhere` that finds no rows only appends, so those that are kept would count twice."""
        if not position["kept"]:
            commits = list(itertools.dropwhile(lambda it: commit_kind(it) not in REMOVING, commits))
        refills = [
            it for it in commits if commit_kind(it) is CommitKind.APPEND and it.metrics.get("numFiles") != "0"
        ]
        replaced = group_diff.replaced_groups(self.definition, self.table.rows, refills)
        if replaced is not None:
            self._require_none(replaced, "replaceWhere wrote where rows had been deleted")

    def _require_none(self, lossy: DataFrame, reason: str) -> None:
        if first := lossy.first():
            group = group_diff.named(first, self.definition)
            raise DataError(
                f"Since {reason}, {group} of {self.table} must be built anew, and would lose its deleted "
                'rows. Copy what you need of it, then pass on_delete="rebuild".'
            )

    def _snapshot(self, at: Commit | None) -> tuple[Commit, DataFrame]:
        newest = at or self.source.newest()
        rows = self.source.delta.read(newest.version)
        self.definition.require_repeatable(rows)
        return newest, rows
