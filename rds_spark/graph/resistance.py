"""Effective resistances of edges, and the sparsifier that samples by them."""

from typing import Any

import numpy as np
import pyarrow as pa
from pyspark.sql import DataFrame
from pyspark.sql import functions as F
from pyspark.sql import types as T

from rds_spark import engine
from rds_spark.core.graph import resistances
from rds_spark.core.graph.bands import Band, Entries, Passes
from rds_spark.core.graph.resistances import LEAST_WIDTH, SPARSIFIER_PROJECTIONS, Resistances
from rds_spark.core.graph.survey import Survey
from rds_spark.core.parameters import fraction, random_seed, whole_number
from rds_spark.errors import LimitError
from rds_spark.graph.edges import Graph, read_graph, require_free
from rds_spark.graph.report import GraphReport, reported

MAX_PROJECTIONS = 20_000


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
        max_passes: Give up, with an error, after this many.
        output: What to call the resistance.
        seed: Fixes the projections.
        scratch: A folder for held rows, in place of the executors' own storage.
    """
    eps, delta, seed = fraction("eps", eps), fraction("delta", delta), random_seed(seed)
    max_passes = None if max_passes is None else whole_number("max_passes", max_passes)
    require_free(output, "src", "dst", "weight", "bridge")
    projections, error = resistances.projections_for(eps, delta, MAX_PROJECTIONS)
    if projections > MAX_PROJECTIONS:
        raise LimitError(
            f"eps = {eps:g} needs over {MAX_PROJECTIONS:,} Laplacian solves. Raise eps or delta."
        )

    def estimate(graph: Passes) -> tuple[Resistances, dict[str, Any]]:
        survey = Survey.of(graph, heaviest=True)
        return resistances.project(graph, survey, projections, error, max_passes, seed), survey.counts

    def columns(band: Band, state: tuple[Resistances, pa.Array]) -> list[pa.Array]:
        found, values, is_bridge = state[0].estimates(band)
        return [*_edge_columns(found, state[1]), pa.array(values), pa.array(is_bridge)]

    options: dict[str, Any] = {"title": "effective_resistances", "width": LEAST_WIDTH, "loops": False}
    with engine.holding_in(scratch), read_graph(edges, src, dst, weight, **options) as graph:
        found, counts = graph.matrix.solve(estimate, rewrites=True)
        schema = _edge_schema(graph).add(output, T.DoubleType()).add("bridge", T.BooleanType())
        result = _settled_edges(graph.matrix.table(columns, (found, graph.ids), schema))
    facts: dict[str, Any] = {"passes": graph.matrix.passes, "projections": projections}
    return reported(result, GraphReport(**counts, **facts, residual=found.error))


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
        max_passes: Give up, with an error, after this many.
        seed: Fixes the projections and the sample.
        scratch: A folder for held rows, in place of the executors' own storage.
    """
    eps, delta, seed = fraction("eps", eps), fraction("delta", delta), random_seed(seed)
    max_passes = None if max_passes is None else whole_number("max_passes", max_passes)

    def estimate(graph: Passes) -> tuple[resistances.Sampler, dict[str, Any]]:
        survey = Survey.of(graph, heaviest=True)
        return resistances.Sampler.of(graph, survey, eps, delta, max_passes, seed), survey.counts

    def columns(band: Band, state: tuple[resistances.Sampler, pa.Array]) -> list[pa.Array]:
        return _edge_columns(state[0].sample(band), state[1])

    options: dict[str, Any] = {"title": "sparsify", "width": LEAST_WIDTH, "loops": False}
    with engine.holding_in(scratch), read_graph(edges, src, dst, weight, **options) as graph:
        sampler, counts = graph.matrix.solve(estimate, rewrites=True)
        result = _settled_edges(graph.matrix.table(columns, (sampler, graph.ids), _edge_schema(graph)))
    facts: dict[str, Any] = {"passes": graph.matrix.passes, "edges_kept": result.count()}
    if sampler.found is not None:
        facts |= {"projections": SPARSIFIER_PROJECTIONS, "residual": sampler.found.error}
    return reported(result, GraphReport(**counts, **facts))


def _edge_schema(graph: Graph) -> T.StructType:
    return T.StructType().add("src", graph.id_type).add("dst", graph.id_type).add("weight", T.DoubleType())


def _edge_columns(edges: Entries, ids: pa.Array) -> list[pa.Array]:
    return [ids.take(edges.rows), ids.take(edges.columns), pa.array(edges.weights.astype(np.float64))]


def _settled_edges(rows: DataFrame) -> DataFrame:
    return engine.materialize(
        rows.withColumns({"src": F.least("src", "dst"), "dst": F.greatest("src", "dst")})
    ).df
