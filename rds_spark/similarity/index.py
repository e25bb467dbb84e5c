"""Incremental deduplication: an index of earlier survivors, against which each new batch is checked."""

import dataclasses
import os
from collections.abc import Iterable
from typing import Any, Literal

import pyarrow as pa
from pyspark.sql import DataFrame, SparkSession, Window
from pyspark.sql import functions as F
from pyspark.sql import types as T

from rds_spark import engine
from rds_spark.core.similarity.lsh import Banding, LshOptions
from rds_spark.core.similarity.readers import IndexReader, SetReader, index_columns
from rds_spark.engine import Batches, CommitConflict
from rds_spark.errors import DataError, IncompatibleError, ParameterError
from rds_spark.similarity.candidates import Candidates, candidates
from rds_spark.similarity.components import REF, ROOT
from rds_spark.similarity.duplicates import RANK, Clustering, broadcast_if_few, join_by_ref
from rds_spark.similarity.index_table import IndexTable, stored_id_type, stored_schema
from rds_spark.similarity.item_table import NO_VECTORS, BatchDecoder, ItemTable, ref_of
from rds_spark.similarity.ordering import Keep, OrderedRows
from rds_spark.similarity.pairs import verified

_OPTIONS = ("threshold", "recall", "unit", "ngram", "normalize", "seed")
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
        scratch: A folder for rows that must be held, safe from the loss of an executor.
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
        options = dict(zip(_OPTIONS, (threshold, recall, unit, ngram, normalize, seed), strict=True))
        self._given = {name: value for name, value in options.items() if value is not None}
        self._table, self._columns = IndexTable(spark, location), {"id": id, "col": col}
        self._scratch, self._exists = scratch, False
        self._open()

    @property
    def settings(self) -> dict[str, Any]:
        """The columns, the options, and the bands that follow from them."""
        return dict(self._settings)

    def __repr__(self) -> str:
        return f"DuplicateIndex({str(self._table)!r}, threshold={self._options.threshold})"

    def match(self, df: DataFrame) -> DataFrame:
        """Return `left` (an id of `df`), `right` (another id, in the index) and their exact `similarity`."""
        self._open()
        with engine.holding_in(self._scratch):
            batch = self._items_of(df, is_held=False)
            if self._exists:
                indexed = self._table.read(self._table.head().version)
            else:
                indexed = self._table.spark.createDataFrame([], stored_schema(batch.id_type))
            return self._pairs(batch, indexed)[0].where(F.col("left") != F.col("right"))

    def add(self, df: DataFrame, *, keep: Keep = None) -> DataFrame:
        """Store the rows of `df` that duplicate neither an earlier survivor nor each other, and return them.

        `keep` chooses within the batch, as in `drop_near_duplicates`. A row that the index holds already
        survives again, so a batch that is retried returns the same rows and stores nothing. Batches that are
        added at the same time take effect one after the other.
        """
        survivors, clustering = self.admit(df, keep=keep)
        clustering.ranks.close()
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
            schema = self._table.read().select("id").schema
            try:
                rows = [(listed,)] if is_one else [(it,) for it in listed]
                gone = self._table.spark.createDataFrame(rows, schema)
            except (TypeError, ValueError) as error:
                raise ParameterError(f"These are not ids of the index: {error}") from None
        self._require_id_type(gone.schema["id"].dataType)
        return self._table.delete(gone)

    def _admit(self, rows: OrderedRows) -> tuple[DataFrame, Clustering]:
        batch, options = self._items_of(rows.df, is_held=True), self._options
        with self._hashed(batch) as hashed:
            clustering = Clustering.of(rows, options, self._indexed_items(hashed, 0))
            if not self._exists and batch.kind != NO_VECTORS:
                self._table.create(batch.id_type, {**self._settings, "kind": batch.kind})
                self._open()
                if self._options != options:  # Another writer created it first, with other settings.
                    return self._admit(rows)
                self._require_fit(batch)
            if self._exists:
                dropped = self._table.until_committed(lambda: self._append(hashed, clustering))
            else:  # A first batch without vectors has no duplicates, and does not fix their length.
                dropped = batch.df.select("id").limit(0)
        dropped = engine.with_report(dropped.toDF(_DROPPED_ID), clustering.report)
        is_dropped = engine.column(rows.df, rows.id) == F.col(_DROPPED_ID)
        return rows.df.join(dropped, is_dropped, "left_anti"), clustering

    def _append(self, hashed: DataFrame, clustering: Clustering) -> DataFrame:
        """Try once to store the new survivors. Return the ids of the rows that do not survive."""
        head = self._table.head()
        rejected = self._rejected(hashed, self._table.read(head.version), clustering)
        changed = F.min(F.when(F.col("digest") != F.col("stored"), F.col("id")))
        ((count, changed_id),) = rejected.df.agg(F.count("*"), changed).collect()
        if changed_id is not None:
            raise DataError(
                f"The index holds the id {changed_id!r} with other content. "
                "Give new rows new ids, or remove that one from the index first."
            )
        new = hashed.join(broadcast_if_few(rejected.df.select("id"), count), "id", "left_anti")
        if count == clustering.report.rows or self._table.append(new, head):
            return broadcast_if_few(rejected.df.where(F.col("stored").isNull()).select("id"), count)
        rejected.close()
        raise CommitConflict

    def _rejected(self, hashed: DataFrame, indexed: DataFrame, clustering: Clustering) -> engine.Held:
        """Return the rows not to store: a whole cluster if it matches the index, else all but its first.

        Each has its id, its digest, and the digest that is `stored` under that id, if any.
        """
        pairs, found = self._pairs(self._indexed_items(hashed, 0), indexed)
        matched = pairs.select(F.col("left").alias("id"), F.lit(True).alias("is_matched")).distinct()
        refs = broadcast_if_few(hashed.select(ref_of(hashed, "id").alias(REF)), clustering.report.rows)
        known = join_by_ref(indexed, "id", refs, "left_semi").select("id", F.col("digest").alias("stored"))
        rows = hashed.select("id", "digest").join(known, "id", "left").join(matched, "id", "left")
        touches = F.col("stored").isNotNull() | F.col("is_matched").isNotNull()
        cluster = Window.partitionBy(ROOT, F.when(F.col(ROOT).isNull(), F.col("id")))
        is_rejected = F.max(touches).over(cluster) | (F.col(RANK) > 1)
        judged = join_by_ref(rows, "id", clustering.ranks.df).withColumn("is_rejected", is_rejected)
        rejected = engine.materialize(judged.where("is_rejected").select("id", "digest", "stored"))
        found.close()
        return rejected

    def _pairs(self, batch: ItemTable, indexed: DataFrame) -> tuple[DataFrame, Candidates]:
        """Whether two rows are paired depends on them alone, so a retry against a fuller index agrees."""
        tables = batch, self._indexed_items(indexed, 1)
        found = candidates(tables, self._options, listing=True)
        return verified(found, tables, self._options.threshold, by_family=False), found

    def _open(self) -> None:
        if self._exists:
            return
        found = self._table.settings()
        for name, value in self._given.items():
            if found is not None and found[name] != value:
                raise IncompatibleError(
                    f"The index {self._table} was built with {name}={found[name]!r}, not {value!r}. "
                    "Leave the option out, or build another index."
                )
        columns = {role: name for role, name in self._columns.items() if name is not None}
        settings: dict[str, Any] = {**self._given, **(found or {}), **columns}
        if not all(isinstance(settings.get(role), str) for role in self._columns):
            raise ParameterError(
                f"There is no index at {self._table}. To create one, give the names id and col."
            )
        options = LshOptions.of(**{name: settings[name] for name in _OPTIONS if name in settings})
        banding = Banding(found["bands"], found["per_band"]) if found else options.banding()
        self._options, self._exists = dataclasses.replace(options, fixed_banding=banding), found is not None
        checked = {name: getattr(options, name) for name in ("metric", "threshold", "recall", "seed")}
        self._settings: dict[str, Any] = settings | checked | vars(options.shingling) | banding._asdict()

    def _items_of(self, df: DataFrame, *, is_held: bool) -> ItemTable:
        id, col = self._settings["id"], self._settings["col"]
        table = ItemTable.of(df, id, col, "jaccard", self._options.shingling, is_held=is_held)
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
        stored = self._table.read().schema["id"].dataType.simpleString()
        if stored != stored_id_type(offered).simpleString():
            raise IncompatibleError(
                f"The index has ids of type {stored}, not {offered.simpleString()}. Cast them."
            )

    def _indexed_items(self, rows: DataFrame, side: int) -> ItemTable:
        columns = rows.select("id", F.col("shingles").alias("item"), "bands", "digest")
        decoder = BatchDecoder(self._settings["id"], IndexReader(), side)
        return ItemTable(columns, decoder, "stored sets", band_column="bands")

    def _hashed(self, table: ItemTable) -> engine.Held:
        """Return the rows as the index stores them. Their text is read this once."""
        reader, banding, seed = table.decoder.reader, self._options.banding(), self._options.seed
        assert isinstance(reader, SetReader)
        schema = stored_schema(table.id_type)

        def hash_rows(_: int, batches: Batches) -> Batches:
            for batch in batches:
                tokens = reader.tokens(batch.column("item"))
                columns = [batch.column("id"), *index_columns(tokens, banding, seed)]
                yield pa.record_batch(columns, schema.names)

        rows = engine.map_rows(table.df, {"id": "id", "item": "item"}, hash_rows, schema)
        return engine.materialize(rows, eager=False)
