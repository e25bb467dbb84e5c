"""The input of a search: a DataFrame of ids with sets or vectors, the same in every pass."""

import dataclasses
import functools
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np
import pyarrow as pa
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F
from pyspark.sql import types as T

from rds_spark import engine
from rds_spark.core.arrays import Longs
from rds_spark.core.batching import buffered
from rds_spark.core.buffers import values
from rds_spark.core.similarity.readers import ItemReader, SetReader, VectorReader
from rds_spark.core.similarity.routing import ItemBlock
from rds_spark.core.similarity.shingles import Shingling
from rds_spark.core.summary import TransientState
from rds_spark.engine import Key, require_batch, select, type_name
from rds_spark.errors import DataError, LimitError, ParameterError
from rds_spark.features.columns import describe

S = TypeVar("S")

NO_VECTORS = "no vectors"
_SUSPECTS = 1000
_SALTS = 16  # Among a billion ids, a salt has a collision with probability 5%.


@dataclass(frozen=True)
class BatchDecoder:
    """The part of a table that workers need. Batches hold "hash", "item" and perhaps "id"."""

    id_name: str
    reader: ItemReader
    side: int

    def refs(self, batch: pa.RecordBatch) -> Longs:
        if batch.column("hash").null_count:
            raise _null_id(self.id_name)
        return values(batch.column("hash"), np.int64) & ~1 | self.side

    def blocks(self, batches: Iterable[pa.RecordBatch]) -> Iterator[ItemBlock]:
        """Yield the rows that can match, in large blocks."""
        blocks = (self._block(batch) for batch in batches if batch.num_rows)
        return map(ItemBlock.concatenate, buffered(filter(None, blocks)))

    def _block(self, batch: pa.RecordBatch) -> ItemBlock:
        rows, items = self.reader.items(batch.column("item"))
        ids = batch.column("id").take(rows) if "id" in batch.schema.names else None
        return ItemBlock(self.refs(batch)[rows], items, ids)


@dataclass(frozen=True)
class ItemTable:
    """`df` has the columns "id" and "item". Band keys are computed from the column `band_column`.

    `kind` says what the items are, in words. Two tables can be compared if it is the same.
    Another `salt` hashes the ids to other refs.
    """

    df: DataFrame
    decoder: BatchDecoder
    kind: str
    width: int = 0
    band_column: str = "item"
    salt: int = 0

    @classmethod
    def of(
        cls,
        df: DataFrame,
        id: str,
        col: engine.ColumnLike,
        metric: str,
        shingling: Shingling,
        *,
        side: int = 0,
        is_held: bool = False,
    ) -> "ItemTable":
        require_columns(df, id, col)
        narrow = select(df, [id, col]).toDF("id", "item")
        narrow = narrow if is_held else engine.stabilize(narrow).df
        reader, kind, width = reader_of(narrow, str(col), metric, shingling)
        table = cls(narrow, BatchDecoder(id, reader, side), kind, width)
        if " collate " in table.id_type.simpleString():  # Equal ids may then differ in their hashes.
            table.require_unique()
        return table

    @functools.cached_property
    def count(self) -> int:
        return self.df.count()

    @property
    def id_type(self) -> T.DataType:
        return self.df.schema["id"].dataType

    def rows(self, column: str = "item", *, with_ids: bool = False) -> engine.Rows:
        is_key = _is_plain(self.id_type) and not self.salt
        hashes = Key.of(self.df, ("id",)).hashes() if is_key else _id_hash(self.df, "id", self.salt)
        return engine.Rows(self.df, {"hash": hashes, "item": column, **({"id": "id"} if with_ids else {})})

    def with_distinct_refs(self) -> tuple["ItemTable", int]:
        """Return the table under a salt at which no refs collide, and its count. Refuse a bad id."""
        for salt in range(_SALTS):
            table = dataclasses.replace(self, salt=salt)
            counts = self.df.groupBy(ref_of(self.df, "id", salt).alias("ref")).count()
            shared = F.min(F.when(F.col("count") > 1, F.col("ref")))
            ((rows, refs, named, suspect),) = counts.agg(
                F.sum("count"), F.count("*"), F.count("ref"), shared
            ).collect()
            if named < refs:
                raise _null_id(self.decoder.id_name)
            if suspect is None:
                return table, rows or 0
            table.require_unique(np.array([suspect]))
        raise LimitError(f"{rows:,} rows are too many to tell apart by 63 bits. Search the table in parts.")

    def require_unique(self, suspects: Longs | None = None) -> None:
        """Refuse a repeated id, among all rows or those with these refs."""
        rows = self.df.where(F.col("id").isNotNull())
        if suspects is not None:
            rows = rows.where(ref_of(rows, "id", self.salt).isin((suspects[:_SUSPECTS] & ~1).tolist()))
        for first in rows.groupBy("id").count().where("count > 1").orderBy("id").head(1):
            raise DataError(
                f"Column {self.decoder.id_name!r} has the id {first['id']!r} in {first['count']:,} rows. "
                "Give each row an id of its own."
            )

    def require_comparable(self, other: "ItemTable") -> None:
        if self.kind != other.kind and NO_VECTORS not in (self.kind, other.kind):
            raise ParameterError(f"One table holds {self.kind} and the other {other.kind}. Make them alike.")


def fold_parts(
    rows: engine.Rows,
    parts: Callable[[list[pa.RecordBatch]], Iterable[Any]],
    zero: Callable[[], S],
    size: int,
) -> S:
    """Fold what `parts` makes of each batch, as `Rows.fold` does the batches themselves."""
    return rows.fold(lambda _: _OfParts(zero(), parts), size=size).summary


class _OfParts(TransientState):
    def __init__(self, summary: Any, parts: Callable[[list[pa.RecordBatch]], Iterable[Any]]) -> None:
        self.summary, self._parts = summary, parts

    def update(self, batch: pa.RecordBatch) -> None:
        for part in self._parts([batch]):
            self.summary.update(part)

    def merge(self, other: "_OfParts") -> "_OfParts":
        self.summary = self.summary.merge(other.summary)
        return self


def require_columns(df: DataFrame, id: str, col: engine.ColumnLike) -> None:
    if not isinstance(id, str) or not engine.is_column(col):
        raise ParameterError(
            f"id must be a column's name, and col a name or a Column, not {id!r} and {col!r}. "
            "Combine several columns with struct or concat_ws first."
        )
    id_type, _ = engine.column_types(df, [id, col])
    require_batch(df)
    if not _is_orderable(id_type):
        raise ParameterError(f"The id {id!r} has type {id_type.simpleString()}, which has no order. Cast it.")


def ref_of(df: DataFrame, id: str, salt: int = 0) -> Column:
    """Return the ref of each row on side 0, computed in Spark."""
    return _id_hash(df, id, salt).bitwiseAND(F.lit(~1))


def reader_of(df: DataFrame, name: str, metric: str, shingling: Shingling) -> tuple[ItemReader, str, int]:
    """Return the reader of the column "item", what it holds in words, and the length of its vectors."""
    data_type = df.schema["item"].dataType
    element = data_type.elementType if isinstance(data_type, T.ArrayType) else None
    is_vector = type(data_type).__name__ == "VectorUDT"
    shown = f"Column {name!r} has type {data_type.simpleString()}"
    if metric == "jaccard" and isinstance(data_type, T.StringType):
        return SetReader(name, shingling), "text", 0
    if metric == "jaccard" and element and type_name(element) not in (None, "double"):
        return SetReader(name, shingling), f"{type_name(element)} tokens", 0
    if metric == "jaccard" and not is_vector:
        way_out = 'For vectors, pass metric="cosine"' if element else "Cast it to a string"
        raise ParameterError(
            f"{shown}, but Jaccard compares text, or arrays of strings or integers. {way_out}."
        )
    if not is_vector and not isinstance(element, T.NumericType):
        raise ParameterError(
            f'{shown}, but {metric} compares vectors. For text or tokens, pass metric="jaccard".'
        )
    filled = df.where(F.col("item").isNotNull() if is_vector else F.size("item") > 0)
    try:
        width = describe(filled.select(F.col("item").alias(name)), [name]).width
        kind = f"vectors of length {width:,}"
    except DataError:
        if not filled.isEmpty():
            raise
        width, kind = 1, NO_VECTORS
    if metric == "jaccard":
        return SetReader(name, shingling, width), kind, width
    return VectorReader(name, width, unit=metric == "cosine"), kind, width


def _id_hash(df: DataFrame, id: str, salt: int) -> Column:
    if _is_plain(*engine.column_types(df, [id])) and not salt:
        return Key.of(df, (id,)).native_hash()
    column = engine.column(df, id)  # Spark's hash skips nested nulls, which the text shows.
    return F.when(column.isNotNull(), F.xxhash64(F.lit(salt), column, column.cast("string")))


def _is_plain(data_type: T.DataType) -> bool:
    return type_name(data_type) not in (None, "decimal", "null")


def _is_orderable(data_type: T.DataType) -> bool:
    if isinstance(data_type, T.StructType):
        return all(_is_orderable(field.dataType) for field in data_type)
    if isinstance(data_type, T.ArrayType):
        return _is_orderable(data_type.elementType)
    return isinstance(data_type, T.AtomicType) and data_type.typeName() != "variant"


def _null_id(name: str) -> DataError:
    return DataError(f"Column {name!r} has a null id. Give each row an id of its own.")
