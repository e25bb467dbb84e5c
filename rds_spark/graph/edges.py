"""A DataFrame of edges, read as an undirected graph on the vertices 0 to n - 1."""

import contextlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
from pyspark.sql import DataFrame
from pyspark.sql import functions as F
from pyspark.sql import types as T

from rds_spark import engine
from rds_spark.core.graph.row_blocks import Entries, RowPartitioner
from rds_spark.core.graph.vertices import VertexCollector, VertexIndex, edge_weights
from rds_spark.core.grouping import group_hashes
from rds_spark.engine import Batches, arrow_type, is_column, is_groupable, require_batch, run_task
from rds_spark.errors import DataError, ParameterError
from rds_spark.graph.matrix import DistributedMatrix, partitioner_for

MAX_VERTICES = 10_000_000
# One task solves a graph of at most this many edges, and of this many vertices times vectors.
EDGES_IN_ONE_TASK, NUMBERS_IN_ONE_TASK = 1 << 22, 1 << 21
_ID_BYTES = 32 << 20  # of a large task's ids
_ROWS_PER_PARTITION = 1 << 19


@dataclass(frozen=True)
class Graph:
    """Entry (u, v) of `matrix` is the weight of all rows between `ids[u]` and `ids[v]`, either way."""

    matrix: DistributedMatrix
    ids: pa.Array
    id_type: T.DataType

    def require_vertices(self, needed: int, k: int) -> None:
        if len(self.ids) < needed:
            raise ParameterError(
                f"k = {k:,} needs {needed:,} vertices, and the graph has {len(self.ids):,}. Lower k."
            )

    def table(self, name: str, values: pa.Array, data_type: T.DataType) -> DataFrame:
        """Return `id` and a value for each vertex. Tasks make the rows, far faster than the driver would."""
        spark, size = self.matrix.spark, len(self.ids)
        schema = T.StructType([T.StructField("id", self.id_type), T.StructField(name, data_type)])
        shared = engine.share(
            spark, pa.record_batch([self.ids, values.cast(arrow_type(data_type))], schema.names)
        )

        def task(_: int, batches: Batches) -> Batches:
            return (shared.get().take(batch.column(0)) for batch in batches)

        return run_task(spark.range(0, size, 1, -(-size // _ROWS_PER_PARTITION)), task, schema)


@contextlib.contextmanager
def read_graph(
    edges: DataFrame,
    src: engine.ColumnLike,
    dst: engine.ColumnLike,
    weight: engine.ColumnLike | None,
    scratch: engine.Scratch,
    *,
    title: str,
    width: int = 1,
    limit: int = MAX_VERTICES,
    loops: bool = True,
    partition: Callable[[int, int], RowPartitioner] | None = None,
) -> Iterator[Graph]:
    """Read the edges twice: for their ids, and into row blocks. The solver iterates on `width` vectors.

    `partition` overrides the choice of blocks, given the numbers of vertices and of rows.
    """
    inputs, id_type = _columns(edges, src, dst, weight)
    names = [str(it) for it in inputs.values()]
    way_out = "Lower k" if limit < MAX_VERTICES else "Split it, or drop the vertices of few edges"
    kind, limit = arrow_type(id_type), min(limit, MAX_VERTICES)
    with engine.holding_in(scratch), engine.Rows(edges, inputs, repeat=True, numbered=False) as rows:
        collector = rows.fold(lambda _: VertexCollector(names, kind, limit, way_out), size=_ID_BYTES)
        hashes, ids = collector.vertices()
        if not len(ids):
            raise DataError("There are no edges. Check the input's filters.")
        if partition is not None:
            partitioner = partition(len(ids), collector.rows)
        elif collector.rows <= EDGES_IN_ONE_TASK and len(ids) * width <= NUMBERS_IN_ONE_TASK:
            partitioner = RowPartitioner.into(len(ids), 1)
        else:
            partitioner = partitioner_for(len(ids), 2 * collector.rows)
        index = engine.share(edges.sparkSession, VertexIndex(hashes))

        def send(batches: Batches) -> engine.Routed:
            return partitioner.scatter(_entries(it, index.get(), names, loops) for it in batches)

        with DistributedMatrix(engine.Messages.of(rows, send), partitioner, title) as matrix:
            yield Graph(matrix, ids, id_type)


def require_free(output: str, *taken: str) -> None:
    if not isinstance(output, str) or output.lower() in taken:
        raise ParameterError(f"output must be a name other than {', '.join(taken)}, not {output!r}.")


def _entries(batch: pa.RecordBatch, index: VertexIndex, names: list[str], loops: bool) -> Entries:
    heads, tails = (index.find(group_hashes([ids])) for ids in batch.columns[:2])
    if min(heads.min(), tails.min()) < 0:
        raise DataError("The edges changed between two passes. Write them to a table, and read one version.")
    weights = edge_weights(batch, names[2]) if len(names) > 2 else np.ones(len(heads), np.uint8)
    entries = Entries(heads, tails, weights)
    return (entries if loops else entries.take(heads != tails)).mirrored()


def _columns(
    edges: DataFrame, src: engine.ColumnLike, dst: engine.ColumnLike, weight: engine.ColumnLike | None
) -> tuple[dict[str, engine.ColumnLike], T.DataType]:
    """Return the engine's inputs, and the type of an id."""
    require_batch(edges)
    if weight is None and "weight" in map(str.lower, edges.columns):
        weight = "weight"
    given = {"src": src, "dst": dst} | ({} if weight is None else {"weight": weight})
    for role, column in given.items():
        if not is_column(column):
            raise ParameterError(f"{role} must be a column or its name, not {column!r}.")
    head, tail, *others = engine.column_types(edges, list(given.values()))
    if others and not isinstance(others[0], T.NumericType):
        raise ParameterError(
            f"The weight {weight!r} has type {others[0].simpleString()}. Cast it to a number."
        )
    are_whole = all(isinstance(it, T.IntegralType) for it in (head, tail))  # which hash alike
    if not (are_whole or head.simpleString() == tail.simpleString()) or not is_groupable(head):
        raise ParameterError(
            f"The ids have types {head.simpleString()} and {tail.simpleString()}. "
            "Cast both to one type, such as a long or a plain string."
        )
    if head != tail:
        (head,) = engine.column_types(edges, [F.coalesce(*(engine.column(edges, it) for it in (src, dst)))])
    return given, head
