"""The jobs communities, embed and sparsify, from their example configurations."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import normalized_mutual_info_score as agreement

import rds_spark as rds
from rds_spark.pipelines.cli import run_job

from ..core.embeddings.support import topical_texts
from ..core.graph.support import adjacency, clique, generalized_eigenvalues, nearest_agrees, planted

CONF = Path(__file__).parents[2] / "conf"
PARQUET = ["--output-format", "parquet"]


@pytest.fixture(autouse=True)
def _tables(spark, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    heads, tails = planted(200, 4000, 4, 0.1)
    tables = {
        "links": {"src": heads, "dst": tails},
        "articles": {"id": range(200), "text": topical_texts(200, 4, 80, 60)},
    }
    for name, columns in tables.items():
        Path("data", name).mkdir(parents=True)
        pd.DataFrame(columns).to_parquet(f"data/{name}/part-0.parquet")


def test_communities():
    summary = run_job("communities", ["--config", str(CONF / "communities.yaml"), *PARQUET])
    rows = pd.read_parquet("data/communities")
    assert agreement(rows.cluster, rows.id % 4) == 1
    assert (summary["converged"], summary["cluster_sizes"]) == (True, [50] * 4)


def test_sparsify():
    heads, tails = clique(range(500))
    pd.DataFrame({"src": heads, "dst": tails}).to_parquet("data/links/part-0.parquet")
    summary = run_job("sparsify", ["--config", str(CONF / "sparsify.yaml")])
    rows = pd.read_parquet("data/sparse_links.parquet")
    assert summary["output_rows"] == len(rows) < len(heads) / 2
    sparser = adjacency(rows.src, rows.dst, rows.weight)
    assert np.abs(generalized_eigenvalues(sparser, adjacency(heads, tails)) - 1).max() <= 0.5


def test_embed_documents():
    run_job(
        "embed", ["--config", str(CONF / "embed.yaml"), "--keep", "id", "--model", "topics.rds", *PARQUET]
    )
    rows = pd.read_parquet("data/article_vectors")
    assert list(rows) == ["id", "embedding"]
    assert nearest_agrees(np.stack(rows.embedding), rows.id % 4) > 0.99
    assert rds.load("topics.rds").documents == 200


def test_embed_vertices():
    flags = "--input data/links --output out.parquet --kind spectral --k 3 --output-column place"
    assert len(run_job("embed", flags.split())["eigenvalues"]) == 4
    rows = pd.read_parquet("out.parquet")
    assert nearest_agrees(np.stack(rows.place), rows.id % 4) == 1


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--kind words", "need --column"),
        ("--kind spectral --walks 3", "has no option 'walks'"),
        ("--kind nodes --model m.rds", "are for documents"),
    ],
)
def test_embed_refuses_the_options_of_another_kind(flags, message):
    with pytest.raises(rds.ParameterError, match=message):
        run_job("embed", f"--input data/links --output out --k 2 {flags}".split())


@pytest.mark.filterwarnings("ignore::rds_spark.errors.ConvergenceWarning")
@pytest.mark.parametrize(
    ("name", "flags", "advice"),
    [
        ("communities", "--input data/links --k 4", "Raise --tolerance, or set --max-passes"),
        ("resistances", "--input data/links", "written. Set --max-passes"),
        ("embed", "--input data/articles --kind documents --column text --k 8 --model m.rds", "--max-passes"),
    ],
)
def test_an_unconverged_result_is_written_only_within_a_budget(name, flags, advice, monkeypatch):
    pd.DataFrame({"text": topical_texts(600, 4, 3000, 40)}).to_parquet("data/articles/part-0.parquet")
    # Lower the default limits, and solve from the driver, which alone sees that.
    monkeypatch.setattr("rds_spark.graph.edges.EDGES_IN_ONE_TASK", 0)
    monkeypatch.setattr("rds_spark.core.graph.spectral.pass_limit", lambda *_: 2)
    monkeypatch.setattr("rds_spark.core.graph.resistances.pass_limit", lambda *_: 3)
    monkeypatch.setattr("rds_spark.embeddings.factorization._MAX_PASSES", 3)
    flags = [*flags.split(), "--output", "out.parquet"]
    with pytest.raises(rds.LimitError, match=advice):
        run_job(name, flags)
    assert [it.name for it in Path().iterdir()] == ["data"]
    summary = run_job(name, [*flags, "--max-passes", "3"])
    assert summary["converged"] is False
    assert len(pd.read_parquet("out.parquet")) == summary["output_rows"] > 0
