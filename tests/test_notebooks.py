"""The notebooks run from top to bottom, draw their plots, and show what their text says."""

import runpy
from pathlib import Path

import matplotlib
import matplotlib.pyplot as plt
import numpy as np
import pytest

NOTEBOOKS = Path(__file__).parent.parent / "notebooks"


@pytest.fixture
def run(spark, monkeypatch, tmp_path):
    """Run a notebook, save its plots in the test's folder, and return its variables."""
    matplotlib.use("agg")

    def save():
        plt.savefig(tmp_path / f"plot-{len(list(tmp_path.iterdir()))}.png")
        plt.close()

    def run(name, plots):
        monkeypatch.setattr(plt, "show", save)
        variables = runpy.run_path(str(NOTEBOOKS / f"{name}.py"))
        assert len(list(tmp_path.glob("*.png"))) == plots
        return variables

    return run


@pytest.mark.parametrize("path", sorted(NOTEBOOKS.glob("*.py")), ids=lambda path: path.stem)
def test_is_in_the_source_format_of_databricks(path):
    header, body = path.read_text().split("\n", 1)
    assert header == "# Databricks notebook source"
    for cell in body.split("\n# COMMAND ----------\n"):
        is_magic = [line.startswith("# MAGIC") for line in cell.strip().splitlines()]
        assert is_magic
        assert all(is_magic) if cell.strip().startswith("# MAGIC %") else not any(is_magic)


def test_audience_overlap(run, spark):
    found = run("audience_overlap", plots=2)
    reach = found["reach"]
    assert len(reach) == 14
    assert reach.exact.between(reach.lower, reach.upper).all()
    assert found["shares"].loc["email", "tv"] == 0  # their ranges of users are apart
    assert not spark.catalog.tableExists(found["table"])


def test_near_duplicates(run):
    found = run("near_duplicates", plots=1)
    copies = found["copies"]
    assert not copies.found[copies.similarity < 0.7].any()
    assert copies.found[copies.similarity >= 0.7].mean() >= 0.99
    assert found["survivors"] == {2024: 3000, 2020: 3000 - copies.found.sum()}


def test_regression_with_leverage(run):
    found = run("regression_with_leverage", plots=2)
    fit = found["fit"]
    assert np.all(abs(fit.coefficients - [1.8, 0.5]) < 4 * fit.standard_errors)
    errors = {method: np.median(abs(prices - 0.5)) for method, prices in found["prices"].items()}
    assert errors["leverage"] < errors["uniform"] / 10


def test_online_learning(run):
    history = run("online_learning", plots=1)["history"]
    assert (history.regret <= history.bound).all()
    assert history.discount[6] > 0 > history.discount[7]
    assert (history.regret.loc[7:] < 0).all()
