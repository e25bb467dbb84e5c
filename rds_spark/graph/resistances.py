"""Effective resistances of edges, and the sparsifier that samples by them."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa
from pyspark.sql import DataFrame
from pyspark.sql import functions as F
from pyspark.sql import types as T

from rds_spark import engine
from rds_spark.core.graph.report import GraphReport
from rds_spark.core.graph.resistances import MIN_WIDTH, EdgeSampler, ResistanceSketch, projections_for
from rds_spark.core.graph.row_blocks import RowBlock, RowBlockMatrix
from rds_spark.core.graph.stats import GraphStats
from rds_spark.core.parameters import fraction, random_seed, whole_number
from rds_spark.errors import LimitError
from rds_spark.graph.edges import Graph, read_graph, require_free
from rds_spark.graph.report import reported

MAX_PROJECTIONS = 20_000
_READING: dict[str, Any] = {"width": MIN_WIDTH, "loops": False}


def effective_resistances(
    edges: DataFrame,
    *,
    eps: float = 0.25,
    delta: float = 0.01,
    src: engine.ColumnLike = "src",
    dst: engine.ColumnLike = "dst",
    weight: engine.ColumnLike | None = None,
    max_passes: int | None = None,
    output: str = "resistance",
    seed: int = 0,
    scratch: engine.Scratch = None,
) -> DataFrame:
    """Return each distinct edge as `src` < `dst`, with its `weight`, its resistance, and if it is a `bridge`.

    Each resistance is within a factor 1 +- eps with probability 1 - delta; a bridge's is exact. Weights are
    conductances, so weight times resistance is the edge's leverage. Self-loops are left out.

    >>> edges = spark.createDataFrame([(1, 2, 1.0), (2, 1, 3.0), (2, 3, 0.5)], ["src", "dst", "weight"])
    >>> sorted(map(tuple, rds.effective_resistances(edges).collect()))
    [(1, 2, 4.0, 0.25, True), (2, 3, 0.5, 2.0, True)]

    Args:
        eps: The relative error. The time grows as 1 / eps^2.
        delta: The chance that an edge's error is larger.
        src: One end of each edge: an id of any type.
        dst: The other end.
        weight: By default the column "weight", or 1 if there is none.
        max_passes: Stop after this many, with a warning. By default 2,000, or 100,000 on a small graph.
        output: What to call the resistance.
        seed: Fixes the projections.
        scratch: A folder for held rows, in place of the executors' own storage.
    """
    eps, delta, seed = fraction("eps", eps), fraction("delta", delta), random_seed(seed)
    max_passes = None if max_passes is None else whole_number("max_passes", max_passes)
    require_free(output, "src", "dst", "weight", "bridge")
    projections, error = projections_for(eps, delta, MAX_PROJECTIONS)
    if projections > MAX_PROJECTIONS:
        raise LimitError(
            f"eps = {eps:g} needs over {MAX_PROJECTIONS:,} Laplacian solves. Raise eps or delta."
        )

    def sketch(matrix: RowBlockMatrix, stats: GraphStats) -> ResistanceSketch:
        return ResistanceSketch.of(matrix, stats, projections, error, max_passes, seed)

    added = T.StructField(output, T.DoubleType()), T.StructField("bridge", T.BooleanType())
    with read_graph(edges, src, dst, weight, scratch, title="effective_resistances", **_READING) as graph:
        return reported(*_edge_table(graph, sketch, ResistanceSketch.estimates, *added))


def sparsify(
    edges: DataFrame,
    eps: float = 0.5,
    *,
    delta: float = 0.01,
    src: engine.ColumnLike = "src",
    dst: engine.ColumnLike = "dst",
    weight: engine.ColumnLike | None = None,
    max_passes: int | None = None,
    seed: int = 0,
    scratch: engine.Scratch = None,
) -> DataFrame:
    """Return few edges, as `src` < `dst` and `weight`, whose Laplacian is within 1 +- eps of the graph's.

    With probability 1 - delta that holds for every quadratic form at once, so for every cut and eigenvalue.
    About 2.3 n ln(4 n / delta) / eps^2 edges stay. Bridges always do; self-loops, which cross no cut, never.

    >>> clique = spark.sql("SELECT a.id src, b.id dst FROM range(600) a JOIN range(600) b ON a.id < b.id")
    >>> report = rds.graph_report(rds.sparsify(clique, 0.9))
    >>> report.edges, report.edges_kept < 25_000
    (179700, True)

    Args:
        eps: The relative error of the Laplacian.
        delta: The chance that the error is larger.
        src: One end of each edge: an id of any type.
        dst: The other end.
        weight: By default the column "weight", or 1 if there is none.
        max_passes: Stop after this many, with a warning, and keep every edge.
        seed: Fixes the projections and the sample.
        scratch: A folder for held rows, in place of the executors' own storage.
    """
    eps, delta, seed = fraction("eps", eps), fraction("delta", delta), random_seed(seed)
    max_passes = None if max_passes is None else whole_number("max_passes", max_passes)

    def sampler(matrix: RowBlockMatrix, stats: GraphStats) -> EdgeSampler:
        return EdgeSampler.of(matrix, stats, eps, delta, max_passes, seed)

    with read_graph(edges, src, dst, weight, scratch, title="sparsify", **_READING) as graph:
        result, report = _edge_table(graph, sampler, lambda found, block: [found.sample(block)])
    return reported(result, replace(report, edges_kept=result.count()))


def _edge_table(
    graph: Graph, solve: Callable[..., Any], select: Callable[[Any, RowBlock], Any], *added: T.StructField
) -> tuple[DataFrame, GraphReport]:
    """Run `solve`, and materialize what `select` takes from its result: a block's edges and added columns."""

    def solved(matrix: RowBlockMatrix) -> tuple[Any, GraphReport]:
        found = solve(matrix, stats := GraphStats.of(matrix, heaviest=True))
        return found, GraphReport(**stats.counts, **found.facts, passes=matrix.passes)

    def columns(block: RowBlock, state: tuple[Any, pa.Array]) -> list[pa.Array]:
        found, ids = state
        (heads, tails, weights), *others = select(found, block)
        return [ids.take(heads), ids.take(tails), *map(pa.array, [weights.astype(np.float64), *others])]

    found, report = graph.matrix.solve(solved, rewrites=True)
    schema = T.StructType().add("src", graph.id_type).add("dst", graph.id_type).add("weight", T.DoubleType())
    rows = graph.matrix.table(columns, (found, graph.ids), T.StructType([*schema, *added]))
    ordered = rows.withColumns({"src": F.least("src", "dst"), "dst": F.greatest("src", "dst")})
    return engine.materialize(ordered).df, report
