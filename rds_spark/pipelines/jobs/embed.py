"""The embed job."""

from typing import Any, Literal

import rds_spark as rds
from rds_spark.engine import require_new
from rds_spark.errors import ParameterError
from rds_spark.pipelines.job import Names, Summary, check_options, job, require_known
from rds_spark.pipelines.jobs.communities import edge_rows, write_converged
from rds_spark.pipelines.jobs.convergence import require_convergence
from rds_spark.pipelines.jobs.features import keep_columns, require_columns
from rds_spark.pipelines.run import Run

_TOPICS_SHOWN = 10


@job(rds.node_embeddings, rds.word_embeddings, rds.spectral_embedding)
def embed(
    run: Run,
    *,
    kind: Literal["documents", "words", "nodes", "spectral"],
    k: int,
    column: str | None = None,
    min_count: int | None = None,
    tolerance: float | None = None,
    model: str | None = None,
    keep: Names | None = None,
    **options: Any,
) -> Summary:
    """Write an embedding for each document, each word, or each vertex of a graph.

    Args:
        kind: documents is LSA, words is like word2vec, nodes is like DeepWalk, and spectral is the Laplacian
            eigenmap.
        k: The length of an embedding.
        column: For documents and words: text, or an array of tokens.
        min_count: Leave out rarer words. Default: 2 documents for documents, 5 occurrences for words.
        tolerance: The residual at which the iteration stops. Default: 0.01, and 0.001 for spectral.
        model: For documents: a file to save the model in, with which the predict job embeds new ones.
        keep: For documents: the input's columns to write beside the embedding. By default, all.
        window: The words on each side that are a word's context, or the steps of a walk.
        regularization: For spectral: as in the communities job.
        max_passes: Stop after this many, with a warning, and write what they reach.
    """
    run.require_output()
    options |= {key: it for key, it in (("min_count", min_count), ("tolerance", tolerance)) if it is not None}
    if (column is None) == (kind in ("documents", "words")):
        raise ParameterError("Documents and words need --column, and a graph has --src and --dst instead.")
    if kind == "documents":
        return _embed_documents(run, str(column), k, model, keep, options)
    if model is not None or keep is not None:
        raise ParameterError(f"--model and --keep are for documents, not for {kind}.")
    functions: dict[str, Any] = {
        "words": rds.word_embeddings,
        "nodes": rds.node_embeddings,
        "spectral": rds.spectral_embedding,
    }
    function, arguments = functions[kind], [k] if column is None else [column, k]
    require_known(function, options, f"The kind {kind}")
    check_options(function, *arguments, **options)
    result = function(run.rows() if column else edge_rows(run, options), *arguments, **options)
    return write_converged(run, result, function, options)


def _embed_documents(
    run: Run, column: str, k: int, model: str | None, keep: Names | None, options: dict[str, Any]
) -> Summary:
    output = options.pop("output", "embedding")
    require_known(rds.lsa, options, "The kind documents")
    check_options(rds.lsa, column, k, **options)
    run.check_model(model)
    df = run.rows(written=True)
    require_new(df, output)
    require_columns(df, keep)
    fit = rds.lsa(df, column, k, **options)
    require_convergence(fit, rds.lsa, options)
    run.write(keep_columns(fit.transform(df, output=output), df, keep))
    run.save(fit, model)
    return {
        "model": model,
        "words": len(fit.words),
        **{it: getattr(fit, it) for it in ("documents", "explained", "passes", "residual", "converged")},
        "topics": [{"words": " ".join(words)} for words in fit.topics(8)[:_TOPICS_SHOWN]],
    }
