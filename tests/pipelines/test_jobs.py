"""Each job through its command line, in the shared session."""

import json
import re
import shlex
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import rds_spark as rds
from rds_spark.pipelines.cli import main

PROJECT = Path(__file__).parents[2]


@pytest.fixture(scope="module")
def tables(tmp_path_factory):
    """The tables that conf/ and docs/jobs.md speak of."""
    folder = tmp_path_factory.mktemp("jobs")
    random, rows = np.random.default_rng(0), np.arange(600)
    events = pd.DataFrame(
        {
            "time": [f"2026-0{1 + row // 400}-0{1 + row % 2} 12:00:00" for row in rows],
            "user": rows // 2,
            "url": np.where(rows % 3, "/home", "/pricing"),
        }
    )
    flights = pd.DataFrame(
        {
            "flight": rows,
            "carrier": random.choice(["AA", "UA"], 600),
            "dep_delay": random.exponential(20, 600),
            "distance": random.uniform(100, 3000, 600),
        }
    )
    flights["arr_delay"] = flights.dep_delay - flights.distance / 500 + random.normal(0, 10, 600)
    flights["late"] = flights.arr_delay > 15
    for name, table in (("events", events), ("flights", flights)):
        (folder / "data" / name).mkdir(parents=True)
        table.to_parquet(folder / "data" / name / "part-0.parquet")
    return folder, flights


@pytest.fixture
def flights(tables):
    return tables[1]


@pytest.fixture
def run(spark, tables, capsys, monkeypatch):
    """Run a command among those tables, and return its JSON summary with its exit status."""
    monkeypatch.chdir(tables[0])

    def run(command):
        arguments = [str(PROJECT / it) if it.startswith("conf/") else it for it in shlex.split(command)]
        status = 0
        capsys.readouterr()
        try:
            main([*arguments, "--json"])
        except SystemExit as stop:
            status = stop.code
        return {**json.loads(capsys.readouterr().out), "exit": status}

    return run


def answers(summary):
    assert summary["succeeded"], summary["error"]
    return [tuple(row.values()) for row in summary["results"]]


def test_daily_sketches_roll_up_to_the_exact_answers(run):
    built = run("sketch --config conf/sketch.yaml")
    assert built["output_rows"] == 4
    assert answers(run("query --config conf/query.yaml")) == [
        ("2026-01", 200, 200, 200),
        ("2026-02", 100, 100, 100),
    ]
    assert answers(run("query --input data/daily --column pages --keys /pricing,/none")) == [
        ("/pricing", 200, 200, 200),
        ("/none", 0, 0, 0),
    ]
    assert answers(run("query --input data/daily --column top_pages --top 1")) == [("/home", 400, 400, 400)]
    february = "query --input data/daily --column seen --where 'month(day) = 2' --keys"
    assert answers(run(f"{february} 5,250")) == [("5", False), ("250", True)]
    assert "long keys, and 'ada' is not one" in run(f"{february} ada")["error"]
    assert "Choose one of users, seen, pages, top_pages" in run("query --input data/daily")["error"]


def test_a_bloom_filter_of_all_rows_is_sized_from_them(run):
    built = run("sketch --input data/events --kind bloom --column user,url --output seen.parquet")
    assert [(it["source"], it["passes"]) for it in built["sources"]] == [("direct", 2)]
    found = run("query --input seen.parquet --keys '(0,/pricing),(2,/pricing)'")
    assert answers(found) == [("(0,/pricing)", True), ("(2,/pricing)", False)]


def test_a_sketch_without_output_prints_its_answer(run):
    summary = run("sketch --input data/events --kind minhash --column 'pmod(user, 7)' --by url")
    assert answers(summary) == [("/home", 7, 7, 7), ("/pricing", 7, 7, 7)]
    assert summary["sources"][0]["source"] == "bridge"


def test_lstsq_equals_numpy_and_keeps_its_model(run, flights):
    summary = run("lstsq --config conf/lstsq.yaml --features 'd*'")
    x = np.column_stack([flights.dep_delay, flights.distance, np.ones(600)])
    exact = np.linalg.lstsq(x, flights.arr_delay, rcond=None)[0]
    assert summary["coefficients"] == pytest.approx({"dep_delay": exact[0], "distance": exact[1]})
    assert rds.load("data/delay.model").intercept == summary["intercept"] == pytest.approx(exact[2])
    again = run("lstsq --config conf/lstsq.yaml")
    assert (again["exit"], "--overwrite" in again["error"]) == (1, True)


def test_predict_applies_the_model_of_sgd(run, flights):
    fitted = run("sgd --config conf/sgd.yaml")
    assert fitted["converged"]
    assert run("predict --config conf/predict.yaml")["output_rows"] == 600
    scores, weights = pd.read_parquet("data/scores.parquet").sort_values("flight"), fitted["coefficients"]
    margins = fitted["intercept"] + flights.carrier.map(lambda it: weights.get(f"carrier={it}", 0))
    margins += weights["dep_delay"] * flights.dep_delay + weights["distance"] * flights.distance
    assert list(scores) == ["carrier", "flight", "prediction", "probability"]
    np.testing.assert_allclose(scores.probability, 1 / (1 + np.exp(-margins)))


def test_libsvm_rows_are_scored_even_without_the_last_feature(run):
    Path("train.libsvm").write_text("2 1:1\n-3 2:1\n1 1:2 2:1\n")
    Path("new.libsvm").write_text("0 1:5\n")
    assert run("lstsq --input train.libsvm --intercept false --model svm.model")["succeeded"]
    assert run("predict --input new.libsvm --model svm.model --keep label --output new.jsonl")["succeeded"]
    assert json.loads(Path("new.jsonl").read_text())["prediction"] == pytest.approx(10)


def test_sgd_takes_a_constraint(run):
    summary = run("sgd --input data/flights --features d* --label arr_delay --constraint box:0,0.5")
    assert summary["coefficients"] == pytest.approx({"dep_delay": 0.5, "distance": 0}, abs=1e-9)


def test_leverage_equals_the_hat_matrix(run, flights):
    assert run("leverage --config conf/leverage.yaml --output hat.parquet")["output_rows"] == 600
    q = np.linalg.qr(np.column_stack([flights.dep_delay, flights.distance, np.ones(600)]))[0]
    scores = pd.read_parquet("hat.parquet").sort_values("flight").leverage
    np.testing.assert_allclose(scores, (q**2).sum(axis=1))


def test_the_examples_of_the_manual_run(run):
    commands = re.findall(
        r"^rds-spark (.* data/.*)", (PROJECT / "docs" / "jobs.md").read_text(), re.MULTILINE
    )
    assert len(commands) >= 6
    assert [run(command).get("error") for command in commands] == [None] * len(commands)


@pytest.mark.parametrize(
    ("command", "status", "cause"),
    [
        ("lstsq --input data/flights --features distanse --label arr_delay", 2, "closest are 'distance'"),
        ("lstsq --input data/flights --where 'distance >'", 1, "Syntax error"),
        ("lstsq --input table:no_such_table", 1, "no_such_table"),
        ("lstsq --input gaps.csv --features x --label y", 1, "--missing drop"),
        ("sketch --input gaps.csv --kind count_min --column x --weight y --output w.parquet", 1, "negative"),
        ("sketch --input data/events --kind minhash --column 'raise_error(url)'", 1, "/"),
    ],
)
def test_a_failure_is_one_line(run, command, status, cause):
    Path("gaps.csv").write_text("x,y\n1,-2\n,3\n")
    summary = run(command)
    assert (summary["succeeded"], summary["exit"]) == (False, status)
    assert cause in summary["error"]
    assert "\n" not in summary["error"]
    assert len(summary["error"]) < 400
