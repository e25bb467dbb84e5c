"""Embeddings of words and of vertices: the truncated SVD of the positive PMI of what occurs together."""

import functools
from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa
from pyspark.sql import DataFrame
from pyspark.sql import types as T

from rds_spark import engine
from rds_spark.core.batching import buffered
from rds_spark.core.embeddings.walks import Walks, positive_pmi, transitions
from rds_spark.core.embeddings.words import Texts
from rds_spark.core.features.decoding import to_arrow
from rds_spark.core.graph.bands import Band, Cut, Entries
from rds_spark.core.graph.survey import Survey
from rds_spark.core.parameters import fraction, positive, random_seed, whole_number
from rds_spark.core.randomness import Purpose, stream
from rds_spark.embeddings.factorizing import MAX_K, ROWS, factorize, sparse_vectors
from rds_spark.engine import Batches
from rds_spark.errors import DataError, ParameterError
from rds_spark.features.columns import DOUBLES
from rds_spark.features.texts import MAX_WORDS, text_input, vocabulary
from rds_spark.graph.edges import read_graph, require_free
from rds_spark.graph.matrix import Matrix, cut_for
from rds_spark.graph.report import GraphReport, reported

BLOCK_NUMBERS = 1 << 25  # of the SVD's block, which each of its tasks returns: wider rows are hashed
_CONTEXT_POWER = 0.75  # word2vec draws its negative samples by this power of the counts
_PAIRS_AT_ONCE = 1 << 22


def word_embeddings(
    df: DataFrame,
    col: engine.ColumnLike,
    k: int = 100,
    *,
    window: int = 5,
    negatives: float = 1,
    min_count: int = 5,
    max_words: int = 100_000,
    tolerance: float = 0.01,
    output: str = "embedding",
    seed: int = 0,
    scratch: engine.Scratch = None,
) -> DataFrame:
    """Return each `word`, its `count`, and `k` coordinates. Words of like contexts have a high cosine.

    They are U sqrt(S) of the shifted positive PMI matrix, which word2vec factorizes implicitly (Levy and
    Goldberg, 2014). `graph_report` gives the singular values and their residual.

    >>> texts = spark.createDataFrame([["cats purr"], ["dogs purr"], ["taxes rise"]] * 5, ["text"])
    >>> vectors = dict(rds.word_embeddings(texts, "text", 4).select("word", "embedding").collect())
    >>> vectors["cats"] == vectors["dogs"] != vectors["taxes"]
    True

    Args:
        col: Text, or an array of tokens that are taken as they are.
        k: The length of an embedding.
        window: How many words on each side are a word's context.
        negatives: The PMI is shifted down by the logarithm of this, as by word2vec's negative samples.
        min_count: Leave out the words that occur less often.
        max_words: Keep this many words, the most frequent.
        tolerance: The residual at which the SVD stops.
        output: What to call the embedding.
        seed: Fixes the SVD's start.
        scratch: A folder for held rows, in place of the executors' own storage.
    """
    k, window = whole_number("k", k, 1, MAX_K), whole_number("window", window, 1, 1000)
    min_count, max_words = (
        whole_number("min_count", min_count),
        whole_number("max_words", max_words, k, MAX_WORDS),
    )
    solver = k, positive("negatives", negatives), fraction("tolerance", tolerance), random_seed(seed)
    require_free(output, "word", "count")
    with engine.holding_in(scratch), engine.Rows(df, text_input(df, col), repeat=True) as rows:
        words, counts, _ = vocabulary(rows, min_count, max_words, k, by_text=False)
        order = np.argsort(np.arange(len(words)) * 0.6180339887 % 1)  # spreads frequent words over the bands
        words, counts = words.take(order), counts[order]
        cut = cut_for(len(words), np.minimum(2 * window * counts, len(words)).sum())
        shared, step = engine.share(df.sparkSession, words), _PAIRS_AT_ONCE // window

        def pairs(batches: Batches) -> Iterator[Entries]:
            for batch in batches:
                texts = Texts.of(batch.column(0)).within(shared.get())
                for start in range(0, len(texts.codes), step):
                    yield texts.neighbors(window, start, start + step).mirrored()

        sent = engine.Messages.of(rows, lambda batches: cut.scatter(pairs(batches)))
        schema = T.StructType().add("word", T.StringType()).add("count", T.LongType()).add(output, DOUBLES)
        with Matrix(sent, cut, "word_embeddings") as together:
            result, facts = _embed(together, [words, pa.array(counts)], schema, _CONTEXT_POWER, *solver)
    return reported(result, GraphReport(vertices=len(words), **facts))


def node_embeddings(
    edges: DataFrame,
    k: int = 64,
    *,
    src: engine.ColumnLike = "src",
    dst: engine.ColumnLike = "dst",
    weight: engine.ColumnLike | None = None,
    window: int = 5,
    walks: int = 40,
    negatives: float = 1,
    tolerance: float = 0.01,
    output: str = "embedding",
    seed: int = 0,
    scratch: engine.Scratch = None,
) -> DataFrame:
    """Return each vertex's `id` and `k` coordinates. Vertices whose random walks meet have a high cosine.

    They are U sqrt(S) of the matrix that DeepWalk factorizes implicitly (Qiu and others, 2018), sampled by
    short walks. `graph_report` gives the singular values and their residual.

    >>> edges = spark.createDataFrame(map(tuple, "ab bc ca xy yz zx".split()), ["src", "dst"])
    >>> vectors = dict(rds.node_embeddings(edges, 2).collect())
    >>> [round(sum(x * y for x, y in zip(vectors["a"], vectors[other])), 6) > 0 for other in "bx"]
    [True, False]

    Args:
        k: The length of an embedding.
        src: One end of each edge: an id of any type.
        dst: The other end.
        weight: How strongly an edge ties its ends. By default the column "weight", or 1 if there is none.
        window: The steps of a walk.
        walks: How many start at a vertex of mean degree. More give less noise, and take longer.
        negatives: The PMI is shifted down by the logarithm of this, as by DeepWalk's negative samples.
        tolerance: The residual at which the SVD stops.
        output: What to call the embedding.
        seed: Fixes the walks and the SVD's start.
        scratch: A folder for held rows, in place of the executors' own storage.
    """
    k, window = whole_number("k", k, 1, MAX_K), whole_number("window", window, 1, 40)
    walks, seed = whole_number("walks", walks, 1, 100_000), random_seed(seed)
    solver = k, positive("negatives", negatives), fraction("tolerance", tolerance), seed
    require_free(output, "id")

    def cutter(vertices: int, rows: int) -> Cut:
        return cut_for(vertices, 2 * max(rows, vertices * walks * window))

    with (
        engine.holding_in(scratch),
        read_graph(edges, src, dst, weight, title="node_embeddings", cutter=cutter) as graph,
    ):
        if k > len(graph.ids):
            raise ParameterError(
                f"k = {k:,} needs as many vertices, and the graph has {len(graph.ids):,}. Lower k."
            )
        survey = Survey.of(graph.matrix)
        visits = _visits(graph.matrix, float(survey.degrees.mean()) or 1.0, walks, window, seed)
        schema = T.StructType().add("id", graph.id_type).add(output, DOUBLES)
        with Matrix(visits, graph.matrix.cut, "node_embeddings") as together:
            result, facts = _embed(together, [graph.ids], schema, 1.0, *solver)
    return reported(result, GraphReport(**survey.counts, **facts))


def _visits(graph: Matrix, mean_degree: float, per_vertex: int, window: int, seed: int) -> engine.Messages:
    """Return the entries that random walks sample. At each step a walk meets the band of its last vertex."""
    cut, key = graph.cut, stream(seed, Purpose.ROW_SAMPLE)

    def onward(steps: Band, arrivals: Iterator[Walks], is_last: bool) -> Iterator[tuple[int, Any]]:
        groups = (Walks(*map(np.concatenate, zip(*it, strict=True))) for it in buffered(arrivals))
        moved = (walks.advanced(steps, key) for walks in groups)
        if is_last:
            return cut.scatter(walks.visits() for walks in moved)
        return ((band, it.take(chosen)) for it in moved for band, chosen in cut.route(it.paths[:, -1]))

    def first_step(band: Band) -> Iterator[tuple[int, Any]]:
        return onward(transitions(band), iter([Walks.starting(band, per_vertex, mean_degree)]), window == 1)

    def next_step(is_last: bool, inboxes: engine.Inboxes) -> engine.Routed:
        for _, inbox in inboxes:
            yield from onward(next(inbox), inbox, is_last)

    bands = graph.send(lambda band: [(band.first // cut.height, transitions(band))])
    sent = graph.send(first_step, stream=1)  # so that a band arrives ahead of its walks
    for step in range(2, window + 1):
        met = engine.shuffle(bands.union(sent), len(cut))
        sent = met.map(functools.partial(next_step, step == window), stream=1)
    return sent


def _embed(
    together: Matrix,
    labels: list[pa.Array],
    schema: T.StructType,
    power: float,
    k: int,
    negatives: float,
    tolerance: float,
    seed: int,
) -> tuple[DataFrame, dict[str, Any]]:
    """Return the labels of the rows of a matrix of counts with their embedding, and facts for the report."""
    sums = together.gather(lambda band, _: band.sums(), None, size=8 * together.size)
    contexts = np.concatenate(sums) ** power
    if not contexts.any():
        raise DataError("No two occur together, so there is nothing to embed.")
    width = min(together.size, BLOCK_NUMBERS // (k + 10))
    pmi = contexts / contexts.sum(), negatives, width

    def vectors(band: Band, pmi: Any) -> list[pa.Array]:
        return [sparse_vectors(positive_pmi(band, *pmi), pmi[-1])]

    def embedded(band: Band, state: Any) -> list[pa.Array]:
        pmi, labels, projection = state
        return [*(it[band.span] for it in labels), to_arrow(positive_pmi(band, *pmi).times(projection))]

    found = factorize(together.table(vectors, pmi, ROWS), width, k, tolerance, seed)
    values = found.singular_values
    projection = found.components.T / np.sqrt(np.where(values > 1e-7 * values[0], values, np.inf))
    result = engine.materialize(
        together.table(embedded, (pmi, labels, np.ascontiguousarray(projection)), schema)
    ).df
    return result, {
        "passes": found.passes,
        "residual": found.residual,
        "singular_values": tuple(values.tolist()),
    }
