"""An index of the rows that were kept, against which each new batch is checked."""

import dataclasses
import os
from collections.abc import Iterable
from typing import Any, Literal

import pyarrow as pa
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F
from pyspark.sql import types as T

from rds_spark import engine
from rds_spark.core.similarity.banding import Banding
from rds_spark.core.similarity.readers import SetReader, StoredReader, stored
from rds_spark.core.similarity.shingles import Shingling
from rds_spark.engine.columns import arrow_type
from rds_spark.engine.source import Batches
from rds_spark.errors import DataError, IncompatibleError, ParameterError, StorageError
from rds_spark.similarity.candidates import Goal
from rds_spark.similarity.components import REF, ROOT
from rds_spark.similarity.duplicates import (
    RANK,
    Clustered,
    Keep,
    clusters_of,
    few,
    labelled,
    order_of,
    ranked,
)
from rds_spark.similarity.index_store import Store, stored_id_type, stored_schema
from rds_spark.similarity.pairs import pairs_of
from rds_spark.similarity.report import reported, search_report
from rds_spark.similarity.tables import Decoder, Table, require_columns

_DEFAULTS = {"threshold": 0.8, "recall": 0.99, "unit": "word", "ngram": None, "normalize": True, "seed": 0}
_KEPT_ID = "__rds_kept"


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
    ) -> None:
        if not hasattr(type(spark), "createDataFrame"):
            raise ParameterError(
                f"A DuplicateIndex takes the SparkSession first, not {type(spark).__name__}."
            )
        options = dict(zip(_DEFAULTS, (threshold, recall, unit, ngram, normalize, seed), strict=True))
        self._given = {name: value for name, value in options.items() if value is not None}
        self._store, self._columns = Store(spark, location), {"id": id, "col": col}
        self._exists = False
        self._open()

    @property
    def settings(self) -> dict[str, Any]:
        """The columns, the options, and the bands that follow from them."""
        return dict(self._settings)

    def __repr__(self) -> str:
        return f"DuplicateIndex({str(self._store)!r}, threshold={self._goal.threshold})"

    def match(self, df: DataFrame) -> DataFrame:
        """Return `left` (an id of `df`), `right` (another id, in the index) and their exact `similarity`."""
        self._open()
        batch = self._table_of(df, is_held=False)
        held = self._store.read(self._store.version()) if self._exists else self._no_rows(batch)
        pairs = pairs_of([batch, self._stored_table(held, 1)], self._goal, self._banding)
        return reported(pairs.where(F.col("left") != F.col("right")), search_report(pairs))

    def add(self, df: DataFrame, *, keep: Keep = None) -> DataFrame:
        """Store the rows of `df` that duplicate neither an earlier survivor nor each other, and return them.

        `keep` chooses within the batch, as in `drop_near_duplicates`. A row that the index holds already
        survives again, so a batch that is retried returns the same rows and stores nothing.
        """
        return self.admit(df, keep=keep)[0]

    def admit(self, df: DataFrame, *, keep: Keep = None) -> tuple[DataFrame, Clustered]:
        """Return what `add` does, and the clusters within the batch."""
        self._open()
        id = self._settings["id"]
        require_columns(df, id, self._settings["col"])
        df = engine.snapshot(df)
        order, table = order_of(df, id, keep), self._table_of(df, is_held=True)
        hashed = self._hashed(table)
        batch = self._stored_table(hashed, 0)
        labels, report = clusters_of(batch, self._goal, self._banding)
        if not self._exists:
            self._store.create(table.id_type, {**self._settings, "kind": table.kind})
            self._open()
            self._require_fit(table)
        clustered = Clustered(df, id, engine.snapshot(ranked(df, id, labels, order)), report)
        version = self._store.version()
        held = self._store.read(version)
        known = self._known(batch, held)
        beaten = self._beaten(batch, held, known, clustered.ranks)
        new = hashed.join(few(beaten, batch.count), "id", "left_anti")
        new_ids = engine.snapshot(new.select("id"))
        if count := new_ids.count():
            self._store.append(new, version)
            held = self._store.read(self._store.version())
            if held.join(few(new_ids, count), "id", "left_semi").count() < count:
                raise StorageError(f"Another batch was added to {self._store} meanwhile. Add this one again.")
        kept = few(known.union(new_ids).toDF(_KEPT_ID), batch.count)
        survivors = df.join(kept, engine.column(df, id) == F.col(_KEPT_ID), "left_semi")
        return reported(survivors, report), clustered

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
        self._goal = Goal.of("jaccard", settings["threshold"], settings["recall"], settings["seed"])
        self._shingling = Shingling.of(settings["unit"], settings["ngram"], settings["normalize"])
        self._banding = Banding(found["bands"], found["per_band"]) if found else self._goal.banding(1, 1)
        checked = {**dataclasses.asdict(self._goal), **dataclasses.asdict(self._shingling)}
        self._settings, self._exists = {**settings, **checked, **self._banding._asdict()}, found is not None

    def _table_of(self, df: DataFrame, *, is_held: bool) -> Table:
        table = Table.of(
            df, self._settings["id"], self._settings["col"], "jaccard", self._shingling, is_held=is_held
        )
        if self._exists:
            self._require_fit(table)
        return table

    def _require_fit(self, table: Table) -> None:
        self._require_id_type(table.id_type)
        if table.kind != self._settings["kind"] and table.count:
            raise IncompatibleError(
                f"The index holds {self._settings['kind']}, but this batch has {table.kind}."
            )

    def _require_id_type(self, offered: T.DataType) -> None:
        held = self._store.read().schema["id"].dataType
        if held.simpleString() != stored_id_type(offered).simpleString():
            raise IncompatibleError(
                f"The index has ids of type {held.simpleString()}, not {offered.simpleString()}. Cast them."
            )

    def _stored_table(self, rows: DataFrame, side: int) -> Table:
        columns = rows.select("id", F.col("shingles").alias("item"), "bands", "digest")
        return Table(
            columns, Decoder(self._settings["id"], StoredReader(), side), "stored sets", banded="bands"
        )

    def _no_rows(self, batch: Table) -> DataFrame:
        return self._store.spark.createDataFrame([], stored_schema(batch.id_type))

    def _hashed(self, table: Table) -> DataFrame:
        """Return the rows as the index stores them. Their text is read this once."""
        reader, banding, seed = table.decoder.reader, self._banding, self._goal.seed
        assert isinstance(reader, SetReader)
        schema = stored_schema(table.id_type)
        types = [arrow_type(field.dataType) for field in schema]

        def hash_rows(_: int, batches: Batches) -> Batches:
            for batch in batches:
                columns = [batch.column("id"), *stored(reader.tokens(batch.column("item")), banding, seed)]
                yield pa.RecordBatch.from_arrays(
                    [it.cast(to) for it, to in zip(columns, types, strict=True)], schema.names
                )

        return engine.snapshot(engine.map_rows(table.df, {"id": "id", "item": "item"}, hash_rows, schema))

    def _known(self, batch: Table, held: DataFrame) -> DataFrame:
        """Return the batch's ids that the index holds already."""
        offered = few(batch.df.select("id", F.col("digest").alias("offered")), batch.count)
        known = engine.snapshot(held.select("id", "digest").join(offered, "id", "inner"))
        for row in known.where(F.col("digest") != F.col("offered")).limit(1).collect():
            raise DataError(
                f"The index holds the id {row['id']!r} with other content. "
                "Give new rows new ids, or remove that one from the index first."
            )
        return known.select("id")

    def _beaten(self, batch: Table, held: DataFrame, touching: DataFrame, ranks: DataFrame) -> DataFrame:
        """Return the ids not to store: all of a cluster that touches the index, and the others' losers."""
        if (earlier := self._stored_table(held, 1)).count:
            pairs = pairs_of([batch, earlier], self._goal, self._banding)
            touching = engine.snapshot(touching.union(pairs.select(F.col("left").alias("id")).distinct()))
        lost_clusters = labelled(touching, "id", ranks, "inner").select(F.col(ROOT).alias("lost")).distinct()
        judged = ranks.join(lost_clusters, F.col(ROOT) == F.col("lost"), "left")
        losers = judged.where((F.col(RANK) > 1) | F.col("lost").isNotNull()).select(REF)
        return touching.union(labelled(batch.df.select("id"), "id", losers, "left_semi"))
