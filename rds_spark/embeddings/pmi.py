"""Embeddings of words and of vertices: the truncated SVD of the positive PMI of their co-occurrences."""

import functools
from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa
from pyspark.sql import DataFrame
from pyspark.sql import types as T

from rds_spark import engine
from rds_spark.core.batching import buffered
from rds_spark.core.embeddings.pmi import positive_pmi
from rds_spark.core.embeddings.texts import Texts
from rds_spark.core.embeddings.walks import Walks, transitions
from rds_spark.core.features.decoding import to_arrow
from rds_spark.core.graph.report import GraphReport
from rds_spark.core.graph.row_blocks import Entries, RowBlock, RowPartitioner
from rds_spark.core.graph.stats import GraphStats
from rds_spark.core.parameters import positive, whole_number
from rds_spark.core.randomness import Purpose, stream
from rds_spark.embeddings.factorization import Factorizer
from rds_spark.engine import Batches, Messages
from rds_spark.errors import DataError
from rds_spark.features.columns import DOUBLES
from rds_spark.features.texts import MAX_WORDS, text_input, vocabulary
from rds_spark.graph.edges import read_graph, require_free
from rds_spark.graph.matrix import DistributedMatrix, partitioner_for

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
    max_passes: int | None = None,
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
        max_passes: Stop it after this many, with a warning. By default 300.
        output: What to call the embedding.
        seed: Fixes the SVD's start.
        scratch: A folder for held rows, in place of the executors' own storage.
    """
    factorizer, negatives = Factorizer(k, tolerance, max_passes, seed), positive("negatives", negatives)
    window, min_count = whole_number("window", window, 1, 1000), whole_number("min_count", min_count)
    max_words = whole_number("max_words", max_words, factorizer.k, MAX_WORDS)
    require_free(output, "word", "count")
    with engine.holding_in(scratch), engine.Rows(df, text_input(df, col), repeat=True) as rows:
        words, counts, _ = vocabulary(rows, min_count, max_words, factorizer.k, by_text=False)
        order = np.argsort(np.arange(len(words)) * 0.6180339887 % 1)  # Fibonacci hashing balances the blocks.
        words, counts = words.take(order), counts[order]
        partitioner = partitioner_for(len(words), np.minimum(2 * window * counts, len(words)).sum())
        shared, step = engine.share(df.sparkSession, words), _PAIRS_AT_ONCE // window

        def pairs(batches: Batches) -> Iterator[Entries]:
            for batch in batches:
                texts = Texts.of(batch.column(0)).within(shared.get())
                for start in range(0, len(texts.codes), step):
                    yield texts.cooccurrences(window, start, start + step).mirrored()

        sent = Messages.of(rows, lambda batches: partitioner.scatter(pairs(batches)))
        schema = T.StructType().add("word", T.StringType()).add("count", T.LongType()).add(output, DOUBLES)
        with DistributedMatrix(sent, partitioner, "word_embeddings") as together:
            labels = [words, pa.array(counts)]
            return _embed(together, labels, schema, _CONTEXT_POWER, negatives, factorizer)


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
    max_passes: int | None = None,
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
        max_passes: Stop it after this many, with a warning. By default 300.
        output: What to call the embedding.
        seed: Fixes the walks and the SVD's start.
        scratch: A folder for held rows, in place of the executors' own storage.
    """
    factorizer, negatives = Factorizer(k, tolerance, max_passes, seed), positive("negatives", negatives)
    window, walks = whole_number("window", window, 1, 40), whole_number("walks", walks, 1, 100_000)
    require_free(output, "id")

    def partition(vertices: int, rows: int) -> RowPartitioner:
        return partitioner_for(vertices, 2 * max(rows, vertices * walks * window))

    with read_graph(edges, src, dst, weight, scratch, title="node_embeddings", partition=partition) as graph:
        graph.require_vertices(factorizer.k, factorizer.k)
        stats = GraphStats.of(graph.matrix)
        visits = _visits(graph.matrix, float(stats.degrees.mean()) or 1.0, walks, window, factorizer.seed)
        schema = T.StructType().add("id", graph.id_type).add(output, DOUBLES)
        with DistributedMatrix(visits, graph.matrix.partitioner, "node_embeddings") as together:
            return _embed(together, [graph.ids], schema, 1.0, negatives, factorizer, **stats.counts)


def _visits(graph: DistributedMatrix, mean_degree: float, walks: int, window: int, seed: int) -> Messages:
    """Return the co-occurrences in random walks. A step shuffles each walk to its last vertex's block."""
    partitioner, key = graph.partitioner, stream(seed, Purpose.ROW_SAMPLE)

    def onward(steps: RowBlock, arrivals: Iterator[Walks], is_last: bool) -> engine.Routed:
        groups = (Walks(*map(np.concatenate, zip(*it, strict=True))) for it in buffered(arrivals))
        moved = (it.advanced(steps, key) for it in groups)
        if is_last:
            return partitioner.scatter(it.visits() for it in moved)
        return ((to, it.take(chosen)) for it in moved for to, chosen in partitioner.route(it.paths[:, -1]))

    def first_step(block: RowBlock) -> engine.Routed:
        return onward(transitions(block), iter([Walks.starting(block, walks, mean_degree)]), window == 1)

    def next_step(is_last: bool, inboxes: engine.Inboxes) -> engine.Routed:
        for _, inbox in inboxes:
            yield from onward(next(inbox), inbox, is_last)

    blocks = graph.send(lambda block: [(block.first // partitioner.height, transitions(block))])
    sent = graph.send(first_step, stream=1)  # so that a block arrives ahead of its walks
    for step in range(2, window + 1):
        met = engine.shuffle(blocks.union(sent), len(partitioner))
        sent = met.map(functools.partial(next_step, step == window), stream=1)
    return sent


def _embed(
    together: DistributedMatrix,
    labels: list[pa.Array],
    schema: T.StructType,
    power: float,
    negatives: float,
    factorizer: Factorizer,
    **facts: Any,
) -> DataFrame:
    """Return each row's `labels` and its U sqrt(S) = PMI V / sqrt(S), given the co-occurrence counts."""
    measured = together.gather(lambda it, _: (it.sums(), len(it.columns)), None, size=8 * together.size)
    sums, entries = zip(*measured, strict=True)
    contexts = np.concatenate(sums) ** power
    if not contexts.any():
        raise DataError("No two occur together, so there is nothing to embed.")
    width = min(together.size, BLOCK_NUMBERS // (factorizer.k + 10))
    pmi = contexts / contexts.sum(), negatives, width

    def embedded(block: RowBlock, state: Any) -> list[pa.Array]:
        pmi, labels, projection = state
        return [*(it[block.span] for it in labels), to_arrow(positive_pmi(block, *pmi).times(projection))]

    blocks = together.send(lambda block: [(0, block)])
    found = factorizer.factorize(
        blocks, lambda block, pmi: positive_pmi(block, *pmi), pmi, width, sum(entries)
    )
    values = found.singular_values
    projection = found.components.T / np.sqrt(np.where(values > 1e-7 * values[0], values, np.inf))
    rows = together.table(embedded, (pmi, labels, np.ascontiguousarray(projection)), schema)
    facts |= {name: getattr(found, name) for name in ("passes", "residual", "converged")}
    facts |= {"vertices": together.size, "singular_values": tuple(values.tolist())}
    return engine.with_report(engine.materialize(rows).df, GraphReport(**facts))
