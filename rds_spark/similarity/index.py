"""An index of the rows that were kept, against which each new batch is checked."""

import dataclasses
import os
from collections.abc import Iterable
from typing import Any, Literal

import pyarrow as pa
from pyspark.sql import DataFrame, SparkSession, Window
from pyspark.sql import functions as F
from pyspark.sql import types as T

from rds_spark import engine
from rds_spark.core.similarity.lsh import Banding
from rds_spark.core.similarity.readers import SetReader, StoredReader, stored
from rds_spark.core.similarity.shingles import Shingling
from rds_spark.engine import Batches, CommitConflict
from rds_spark.errors import DataError, IncompatibleError, ParameterError
from rds_spark.similarity.candidates import Candidates, LshTarget, candidates
from rds_spark.similarity.components import REF, ROOT
from rds_spark.similarity.duplicates import RANK, Clustering, broadcast_if_few, join_by_ref
from rds_spark.similarity.index_table import IndexTable, stored_id_type, stored_schema
from rds_spark.similarity.item_table import NO_VECTORS, BatchDecoder, ItemTable, ref_of
from rds_spark.similarity.ordering import Keep, OrderedRows
from rds_spark.similarity.pairs import verified

_DEFAULTS = {"threshold": 0.8, "recall": 0.99, "unit": "word", "ngram": None, "normalize": True, "seed": 0}
_DROPPED_ID = "__rds_dropped"


class DuplicateIndex:
    """The survivors of all earlier batches, as hashes in a Delta table, compared by Jaccard similarity.

    The first `add` creates the table and stores the settings. After that the location alone opens it, and
    an option that differs from the stored one is an error. The options are those of `similar_pairs`.

    >>> index = rds.DuplicateIndex(spark, getfixture("tmp_path") / "seen", "id", "text")
    >>> monday = spark.createDataFrame([(1, "cat"), (2, "dog")], "id long, text string")
    >>> tuesday = spark.createDataFrame([(3, "Cat!"), (4, "owl")], "id long, text string")
    >>> index.add(monday).count()
    2
    >>> index.add(tuesday).collect()
    [Row(id=4, text='owl')]

    Args:
        location: A path, or table:NAME for a table in the catalog.
        id: The batches' column that names each row once, over all batches.
        col: Their column of text or of tokens.
        scratch: A folder for held rows, in place of the executors' own storage.
    """

    def __init__(
        self,
        spark: SparkSession,
        location: "str | os.PathLike[str]",
        id: str | None = None,
        col: str | None = None,
        *,
        threshold: float | None = None,
        recall: float | None = None,
        unit: Literal["word", "char"] | None = None,
        ngram: int | None = None,
        normalize: bool | None = None,
        seed: int | None = None,
        scratch: engine.Scratch = None,
    ) -> None:
        if not hasattr(type(spark), "createDataFrame"):
            raise ParameterError(
                f"A DuplicateIndex takes the SparkSession first, not {type(spark).__name__}."
            )
        options = dict(zip(_DEFAULTS, (threshold, recall, unit, ngram, normalize, seed), strict=True))
        self._given = {name: value for name, value in options.items() if value is not None}
        self._store, self._columns = IndexTable(spark, location), {"id": id, "col": col}
        self._scratch, self._exists = scratch, False
        self._open()

    @property
    def settings(self) -> dict[str, Any]:
        """The columns, the options, and the bands that follow from them."""
        return dict(self._settings)

    def __repr__(self) -> str:
        return f"DuplicateIndex({str(self._store)!r}, threshold={self._target.threshold})"

    def match(self, df: DataFrame) -> DataFrame:
        """Return `left` (an id of `df`), `right` (another id, in the index) and their exact `similarity`."""
        self._open()
        with engine.holding_in(self._scratch):
            batch = self._table_of(df, is_held=False)
            held = self._store.read(self._store.head().version) if self._exists else self._no_rows(batch)
            pairs, found = self._pairs(batch, held)
        return engine.with_report(pairs.where(F.col("left") != F.col("right")), found.report)

    def add(self, df: DataFrame, *, keep: Keep = None) -> DataFrame:
        """Store the rows of `df` that duplicate neither an earlier survivor nor each other, and return them.

        `keep` chooses within the batch, as in `drop_near_duplicates`. A row that the index holds already
        survives again, so a batch that is retried returns the same rows and stores nothing. Batches that are
        added at the same time take effect one after the other.
        """
        survivors, clustered = self.admit(df, keep=keep)
        clustered.ranks.close()
        return survivors

    def admit(self, df: DataFrame, *, keep: Keep = None) -> tuple[DataFrame, Clustering]:
        """Return what `add` does, and the clusters within the batch."""
        self._open()
        with engine.holding_in(self._scratch):
            return self._admit(OrderedRows.of(df, self._settings["id"], self._settings["col"], keep))

    def remove(self, ids: DataFrame | Iterable[Any]) -> int:
        """Forget these ids: a list, or a DataFrame with the id column. Return how many the index held."""
        self._open()
        if not self._exists:
            return 0
        if hasattr(type(ids), "mapInArrow"):
            table: Any = ids
            gone = table.select(engine.column(table, self._settings["id"]).alias("id"))
        else:
            listed: Any = getattr(ids, "tolist", lambda: ids)()
            is_one = isinstance(listed, str | bytes) or not isinstance(listed, Iterable)
            schema = self._store.read().select("id").schema
            try:
                gone = self._store.spark.createDataFrame(
                    [(it,) for it in ([listed] if is_one else listed)], schema
                )
            except (TypeError, ValueError) as error:
                raise ParameterError(f"These are not ids of the index: {error}") from None
        self._require_id_type(gone.schema["id"].dataType)
        return self._store.delete(gone)

    def _admit(self, rows: OrderedRows) -> tuple[DataFrame, Clustering]:
        table, hashed_with = self._table_of(rows.df, is_held=True), self._hashing
        with self._hashed(table) as hashed:
            clustered = Clustering.among(rows, self._stored_table(hashed, 0), self._target, self._banding)
            if not self._exists:
                if table.kind == NO_VECTORS:  # Nothing can match, and their length is yet unknown.
                    return engine.with_report(rows.df, clustered.report), clustered
                self._store.create(table.id_type, {**self._settings, "kind": table.kind})
                self._open()
                if self._hashing != hashed_with:  # Another writer created it first, with other settings.
                    return self._admit(rows)
                self._require_fit(table)
            dropped = self._store_new(hashed, clustered).toDF(_DROPPED_ID)
        is_dropped = engine.column(rows.df, rows.id) == F.col(_DROPPED_ID)
        return rows.df.join(engine.with_report(dropped, clustered.report), is_dropped, "left_anti"), clustered

    def _store_new(self, hashed: DataFrame, clustered: Clustering) -> DataFrame:
        """Store the rows that win, and return the ids of those that do not survive."""

        def attempt() -> DataFrame:
            head = self._store.head()
            held = self._unwanted(hashed, self._store.read(head.version), clustered)
            unwanted = held.df
            changed = F.min(F.when(F.col("digest") != F.col("stored"), F.col("id")))
            ((count, changed_id),) = unwanted.agg(F.count("*"), changed).collect()
            if changed_id is not None:
                raise DataError(
                    f"The index holds the id {changed_id!r} with other content. "
                    "Give new rows new ids, or remove that one from the index first."
                )
            new = hashed.join(broadcast_if_few(unwanted.select("id"), count), "id", "left_anti")
            if count == clustered.report.rows or self._store.append(new, head):
                return broadcast_if_few(unwanted.where(F.col("stored").isNull()).select("id"), count)
            held.close()
            raise CommitConflict

        return self._store.until_committed(attempt)

    def _unwanted(self, hashed: DataFrame, held: DataFrame, clustered: Clustering) -> engine.Held:
        """Return the rows not to store: all of a cluster that touches the index, and the others' losers.

        Each has its id, its digest, and the digest that is `stored` under that id, if any.
        """
        pairs, found = self._pairs(self._stored_table(hashed, 0), held)
        matched = pairs.select(F.col("left").alias("id"), F.lit(True).alias("is_matched")).distinct()
        refs = broadcast_if_few(hashed.select(ref_of(hashed, "id").alias(REF)), clustered.report.rows)
        known = join_by_ref(held, "id", refs, "left_semi").select("id", F.col("digest").alias("stored"))
        rows = hashed.select("id", "digest").join(known, "id", "left").join(matched, "id", "left")
        touches = F.col("stored").isNotNull() | F.col("is_matched").isNotNull()
        cluster = Window.partitionBy(ROOT, F.when(F.col(ROOT).isNull(), F.col("id")))
        is_unwanted = F.max(touches).over(cluster) | (F.col(RANK) > 1)
        judged = join_by_ref(rows, "id", clustered.ranks.df).withColumn("is_unwanted", is_unwanted)
        unwanted = engine.materialize(judged.where("is_unwanted").select("id", "digest", "stored"))
        found.memberships.close()
        return unwanted

    def _pairs(self, batch: ItemTable, held: DataFrame) -> tuple[DataFrame, Candidates]:
        """Whether two rows are paired depends on them alone, so a retry against a fuller index agrees."""
        tables = batch, self._stored_table(held, 1)
        found = candidates(tables, self._target, listing=True, banding=self._banding)
        return verified(found, tables, self._target.threshold, by_family=False), found

    @property
    def _hashing(self) -> tuple[LshTarget, Shingling, Banding]:
        return self._target, self._shingling, self._banding

    def _open(self) -> None:
        if self._exists:
            return
        found = self._store.settings()
        for name, value in self._given.items():
            if found is not None and found[name] != value:
                raise IncompatibleError(
                    f"The index {self._store} was built with {name}={found[name]!r}, not {value!r}. "
                    "Leave the option out, or build another index."
                )
        columns = {role: name for role, name in self._columns.items() if name is not None}
        settings: dict[str, Any] = {**_DEFAULTS, **self._given, **(found or {}), **columns}
        if not all(isinstance(settings.get(role), str) for role in self._columns):
            raise ParameterError(
                f"There is no index at {self._store}. To create one, give the names id and col."
            )
        self._target = LshTarget.of("jaccard", settings["threshold"], settings["recall"], settings["seed"])
        self._shingling = Shingling.of(settings["unit"], settings["ngram"], settings["normalize"])
        self._banding = Banding(found["bands"], found["per_band"]) if found else self._target.banding(1, 1)
        checked = {**dataclasses.asdict(self._target), **dataclasses.asdict(self._shingling)}
        self._settings, self._exists = {**settings, **checked, **self._banding._asdict()}, found is not None

    def _table_of(self, df: DataFrame, *, is_held: bool) -> ItemTable:
        table = ItemTable.of(
            df, self._settings["id"], self._settings["col"], "jaccard", self._shingling, is_held=is_held
        )
        if self._exists:
            self._require_fit(table)
        return table

    def _require_fit(self, table: ItemTable) -> None:
        self._require_id_type(table.id_type)
        if table.kind not in (self._settings["kind"], NO_VECTORS) and table.count:
            raise IncompatibleError(
                f"The index holds {self._settings['kind']}, but this batch has {table.kind}."
            )

    def _require_id_type(self, offered: T.DataType) -> None:
        held = self._store.read().schema["id"].dataType
        if held.simpleString() != stored_id_type(offered).simpleString():
            raise IncompatibleError(
                f"The index has ids of type {held.simpleString()}, not {offered.simpleString()}. Cast them."
            )

    def _stored_table(self, rows: DataFrame, side: int) -> ItemTable:
        columns = rows.select("id", F.col("shingles").alias("item"), "bands", "digest")
        return ItemTable(
            columns, BatchDecoder(self._settings["id"], StoredReader(), side), "stored sets", banded="bands"
        )

    def _no_rows(self, batch: ItemTable) -> DataFrame:
        return self._store.spark.createDataFrame([], stored_schema(batch.id_type))

    def _hashed(self, table: ItemTable) -> engine.Held:
        """Return the rows as the index stores them. Their text is read this once."""
        reader, banding, seed = table.decoder.reader, self._banding, self._target.seed
        assert isinstance(reader, SetReader)
        schema = stored_schema(table.id_type)

        def hash_rows(_: int, batches: Batches) -> Batches:
            for batch in batches:
                columns = [batch.column("id"), *stored(reader.tokens(batch.column("item")), banding, seed)]
                yield pa.record_batch(columns, schema.names)

        rows = engine.map_rows(table.df, {"id": "id", "item": "item"}, hash_rows, schema)
        return engine.materialize(rows, eager=False)
