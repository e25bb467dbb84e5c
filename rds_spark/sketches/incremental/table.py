"""The target table: its stored definition and position, and optimistic commits.

The definition is in a column's metadata, which outlives the log. The position in the source is the
`userMetadata` of each commit, and so is atomic with the sketches.
"""

import contextlib
import functools
import itertools
import json
import uuid
from collections.abc import Callable, Iterator, Mapping
from typing import Any, TypeAlias

from pyspark.sql import DataFrame, Row
from pyspark.sql import functions as F

from rds_spark import engine
from rds_spark.engine import Commit, CommitConflict, DeltaTable
from rds_spark.errors import FormatError, ParameterError, StorageError
from rds_spark.sketches.aggregators import HEADER_KEY
from rds_spark.sketches.incremental.commit_kinds import restored_version, row_changes
from rds_spark.sketches.incremental.definition import GROUP, Definition, session_zone
from rds_spark.sketches.incremental.replace_where import NOTHING, covering_predicate

Position: TypeAlias = Mapping[str, Any]

KEY, FORMAT = "rds_spark.sketch_table", 1


class TypesChanged(Exception):
    """The new sketches do not merge with the stored ones."""


class SketchTable:
    """One version of the table. `query` is the id of the stream that feeds it, if one does.

    `detail` waits for a DESCRIBE DETAIL that is under way. Delta replays the log for it, which takes about as
    long as finding the new rows, and a table that has a definition needs it only to commit.
    """

    def __init__(
        self,
        delta: DeltaTable,
        definition: Definition,
        query: str | None = None,
        detail: Callable[[], Row | None] | None = None,
    ) -> None:
        self._delta, self._definition, self.query = delta, definition, query
        self._described = detail or functools.cache(delta.detail)
        self.position: Position | None = None
        self.stored: dict[str, Any] | None = None
        self.last_change: Commit | None = None
        self._foreign_write: Commit | None = None
        if detail:
            with contextlib.suppress(Exception):  # It may not exist. Any other error recurs below.
                self._read()
        if self.stored is None and self._detail is None:
            _require_vacant(delta)
        elif self.stored is None:
            self._read()

    def _read(self) -> None:
        history = self._delta.history()
        newest = next(history)
        self.rows = self._delta.read(newest.version)
        stored = _stored_definition(self.rows, self._delta)
        changes = row_changes(itertools.chain([newest], history))
        last = next(changes, None)
        self._txn_version = (last or newest).version + 1
        if stored and last:
            self.position, self._foreign_write = _position_at(last, changes, self._delta)
        self.stored, self.last_change = stored, last

    @property
    def _detail(self) -> Row | None:
        detail = self._described()
        if detail is None and self.stored:  # It was made or dropped between the two reads.
            raise CommitConflict
        return detail

    def __str__(self) -> str:
        return str(self._delta)

    @property
    def id(self) -> str | None:
        return None if self._detail is None else self._detail["id"]

    @property
    def is_new(self) -> bool:
        """An empty table that was made beforehand, for its properties or partitions, counts as new."""
        return self.stored is None and (self._detail is None or self._detail["numFiles"] == 0)

    def require_ours(self, start_again: str) -> None:
        """Refuse a table that others wrote to, or that was built differently."""
        if self.stored is None:
            raise StorageError(
                f"{self} exists, and is no incremental table. Choose another, or {start_again}."
            )
        given = self._definition.described()
        zone = self.stored["time_zone"] and session_zone(self.rows)
        for name, before, now in _differences(self.stored, {**given, "time_zone": zone}):
            raise ParameterError(
                f"{self} was built with {name} = {before!r}, not {now!r}. Keep to that, or {start_again}."
            )
        if self._foreign_write and self._foreign_write.version > 0:  # a clone begins with rows, and no notes
            raise StorageError(
                f"Something else wrote to {self} ({self._foreign_write}). RESTORE it to the version before, "
                f"or {start_again}."
            )

    def fits(self, sketches: DataFrame) -> bool:
        groups_of = self._definition.groups_of
        return _types(self.rows) == _types(sketches) and groups_of(self.rows) == groups_of(sketches)

    def replace(self, sketches: DataFrame, position: Position, time_zone: str | None) -> None:
        """Commit `sketches` as the whole table."""
        described = self._definition.described()
        stored = {"format": FORMAT, **described, "time_zone": time_zone, "query": self.query}
        last = sketches.schema[-1]
        metadata = {**last.metadata, KEY: json.dumps(stored)}
        noted = F.col(engine.quoted(last.name)).alias(last.name, metadata=metadata)
        rows = sketches.select(*map(engine.quoted, sketches.columns[:-1]), noted)
        if self._detail is None:  # Delta drops the note of a plain CREATE TABLE
            self._commit(rows, position, "error" if self._delta.is_path else "overwrite")
        elif stored == self.stored and self.fits(sketches):
            self._commit(rows, position, "overwrite")
        else:
            partitions = [name for name in self._detail["partitionColumns"] if name in rows.columns]
            self._commit(rows, position, "overwrite", partitions=partitions, overwriteSchema="true")

    def add(self, sketches: DataFrame, position: Position, replacing: DataFrame | None = None) -> None:
        """Merge `sketches` into the table, from which the groups in `replacing` are dropped first."""
        if not self.fits(sketches):
            raise TypesChanged
        definition = self._definition
        position = {**position, "after": self.position and self.position["run"]}
        with engine.materialize(sketches, eager=False) as new:
            touched = new.select(*map(engine.quoted, definition.groups_of(new)))
            old = self.rows
            if replacing is not None:
                touched = touched.union(replacing.select(f"{GROUP}.*")) if definition.by else touched
                old = definition.among(old, replacing, "left_anti")
            condition = covering_predicate(touched)
            if condition == NOTHING:
                self._commit(self.rows.limit(0), position, "append")
                return
            merged = definition.merge((old if condition is None else old.where(condition)).unionByName(new))
            self._commit(merged, position, "overwrite", **({"replaceWhere": condition} if condition else {}))

    def _commit(self, rows: DataFrame, position: Position, mode: str, **options: Any) -> None:
        """Compare and swap: the transaction id derives from the state read, so one commit at most follows."""
        run = uuid.uuid4().hex
        if self.query:
            application, version = f"{KEY}:{self.query}", position["batch"]
        else:
            application, version = (
                (KEY, 0) if self._detail is None else (f"{KEY}:{self.id}", self._txn_version)
            )
        note = json.dumps({KEY: FORMAT, "run": run, "after": None, **position})
        own, earlier = self._delta.commit_once(
            rows, mode, transaction=(application, version), note=note, **options
        )
        if foreign := _position_at(own, row_changes(earlier), self._delta)[1]:
            raise StorageError(
                f"Something else wrote to {self} meanwhile ({foreign}). RESTORE it to the version before."
            )


def _position_at(
    commit: Commit, earlier: Iterator[Commit], table: DeltaTable
) -> tuple[Position | None, Commit | None]:
    """Return the position after `commit`, or else a foreign write, or neither if the log has expired.

    `earlier` are the commits before it that changed rows, newest first.
    """
    origin, position = _follow_restores(commit, earlier, table)
    if position is None:
        return None, origin
    if position["after"] and (previous := next(earlier, None)):
        origin, before = _follow_restores(previous, earlier, table)
        if origin and (before is None or before["run"] != position["after"]):
            return None, previous
    return position, None


def _follow_restores(
    commit: Commit, earlier: Iterator[Commit], table: DeltaTable
) -> tuple[Commit | None, Position | None]:
    """Follow RESTOREs to the commit that wrote the rows, and return it with its position."""
    while (version := restored_version(commit)) is not None:
        restored = next((it for it in earlier if it.version <= version), None)
        if restored is None:
            return None, None
        commit = restored
    is_ours = (commit.note or "").startswith(f'{{"{KEY}":')
    return commit, _parsed(commit.note or "", KEY, table) if is_ours else None


def _stored_definition(rows: DataFrame, table: DeltaTable) -> dict[str, Any] | None:
    texts = [field.metadata[KEY] for field in rows.schema if KEY in field.metadata]
    return _parsed(texts[0], "format", table) if texts else None


def _parsed(text: str, version_key: str, table: DeltaTable) -> dict[str, Any]:
    try:
        record = json.loads(text)
        version = record[version_key]
    except (ValueError, KeyError, TypeError):
        raise FormatError(f"What {table} stores of itself is damaged: {text[:80]!r}.") from None
    if version != FORMAT:
        raise FormatError(
            f"{table} has format {version}, and this release reads {FORMAT}. Upgrade rds_spark."
        )
    return record


def _differences(stored: Mapping[str, Any], given: Mapping[str, Any]) -> Iterator[tuple[str, Any, Any]]:
    for name in ("by", "where", "time_zone"):
        if stored[name] != given[name]:
            yield name.replace("time_zone", "spark.sql.session.timeZone"), stored[name], given[name]
    if sorted(stored["sketches"]) != sorted(given["sketches"]):
        yield "sketches", list(stored["sketches"]), list(given["sketches"])
    for name, before in stored["sketches"].items():
        for option in {**before, **(now := given["sketches"][name])}:
            if before.get(option) != now.get(option):
                yield f"{name}.{option}", before.get(option), now.get(option)


def _types(sketches: DataFrame) -> dict[str, tuple[str, str | None]]:
    """A sketch's header holds the type of its keys."""
    return {it.name: (it.dataType.simpleString(), it.metadata.get(HEADER_KEY)) for it in sketches.schema}


def _require_vacant(delta: DeltaTable) -> None:
    """A first run that is killed before it reaches the catalog leaves a table, which the next adopts."""
    if delta.is_occupied():
        if delta.detail() is not None:
            raise CommitConflict
        raise StorageError(f"{delta} holds something other than a Delta table. Choose another place.")
    folder = None if delta.is_path else delta.default_folder()
    if folder is None:
        return
    if folder.detail() is None:
        is_foreign = folder.is_occupied()
    else:
        is_foreign = _stored_definition(folder.read(next(folder.history()).version), folder) is None
    if is_foreign:
        raise StorageError(f"{delta} would replace the files in {folder}. Choose another name.")
