"""Latent semantic analysis."""

from dataclasses import replace

import numpy as np
from pyspark.sql import DataFrame

from rds_spark import engine
from rds_spark.core.embeddings.texts import Texts, tf_idf
from rds_spark.core.parameters import whole_number
from rds_spark.embeddings.factorization import Factorizer
from rds_spark.engine import Batches
from rds_spark.features.texts import MAX_WORDS, text_input, vocabulary
from rds_spark.models.topics import TopicModel


def lsa(
    df: DataFrame,
    col: engine.ColumnLike,
    k: int = 100,
    *,
    min_count: int = 2,
    max_words: int = 100_000,
    tolerance: float = 0.01,
    max_passes: int | None = None,
    seed: int = 0,
    scratch: engine.Scratch = None,
) -> TopicModel:
    """Return the `k` leading topics of documents: the truncated SVD of their TF-IDF rows.

    A row holds (1 + ln count) (1 + ln((1 + documents) / (1 + documents with the word))), scaled to length 1.
    The model's `transform` embeds these documents, or any others.

    >>> texts = spark.createDataFrame([["cat dog"], ["Dog, cat!"], ["cat dog"], ["tax"], ["tax"]], ["text"])
    >>> model = rds.lsa(texts, "text", 2)
    >>> model.topics(1)[1], model.predict(["a tax"]).round(6).tolist()[0][1]
    (['tax'], 1.0)

    Args:
        col: Text, or an array of tokens that are taken as they are.
        k: The length of an embedding.
        min_count: Leave out the words that are in fewer documents.
        max_words: Keep this many words, the most frequent.
        tolerance: The residual at which the SVD stops.
        max_passes: Stop it after this many, with a warning. By default 300.
        seed: Fixes its start.
        scratch: A folder for held rows, in place of the executors' own storage.
    """
    factorizer, min_count = Factorizer(k, tolerance, max_passes, seed), whole_number("min_count", min_count)
    max_words = whole_number("max_words", max_words, factorizer.k, MAX_WORDS)
    with engine.holding_in(scratch), engine.Rows(df, text_input(df, col), repeat=True) as rows:
        words, counts, documents = vocabulary(rows, min_count, max_words, factorizer.k, by_text=True)
        idf = 1 + np.log((1 + documents) / (1 + counts))
        shared = engine.share(df.sparkSession, words)

        def count(batches: Batches) -> engine.Routed:
            words = shared.get()
            for batch in batches:
                block = Texts.of(batch.column(0)).within(words).counts()
                yield 0, replace(block, columns=block.columns.astype(np.min_scalar_type(len(words))))

        blocks = engine.Messages.of(rows, count)
        found = factorizer.factorize(blocks, tf_idf, idf, len(words), int(counts.sum()))
    return TopicModel(
        column=col if isinstance(col, str) else None,
        words=words.to_pylist(),
        idf=idf,
        components=found.components,
        singular_values=found.singular_values,
        explained=float(found.explained_variance_ratio.sum()),
        documents=documents,
        passes=found.passes,
        residual=found.residual,
        converged=found.converged,
    )
