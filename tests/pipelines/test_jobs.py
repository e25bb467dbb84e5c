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
    texts = [" ".join(f"w{word}" for word in random.integers(0, 1000, 20)) for _ in range(6)]
    articles = pd.DataFrame(  # 6 repeats 0 on the same day, and 7 repeats 1 on the next
        {
            "id": range(8),
            "day": ["2026-01-01"] * 5 + ["2026-01-02", "2026-01-01", "2026-01-02"],
            "text": texts + texts[:2],
            "embedding": list(random.normal(size=(8, 40))),
        }
    )
    opted_out = pd.DataFrame({"user": range(0, 300, 3), "url": "/leave"})
    named = {"events": events, "flights": flights, "articles": articles, "opted_out": opted_out}
    named["links"] = pd.DataFrame({"src": [1, 2, 3, 3], "dst": [2, 3, 1, 4]})  # a triangle with a tail
    for name, table in named.items():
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


def test_datasketches_kinds_are_printed_or_stored_and_rolled_up(run):
    of_users = "sketch --input data/events --column user --kind"
    assert answers(run(f"{of_users} theta --lg-k 9")) == [(300, 300, 300)]
    assert run(f"{of_users} quantiles --k 600 --by url --output data/spread")["output_rows"] == 2
    assert answers(run("query --input data/spread --quantiles 0.5,1")) == [(0.5, *[149] * 3), (1, *[299] * 3)]
    assert "from 0 to 1" in run("query --input data/spread --quantiles 50")["error"]


def test_regressions_of_a_csv_are_stored_by_group_and_rolled_up(run, flights):
    flights.to_csv("data/flights.csv", index=False)
    model = "--kind regression --column 'ln(distance),dep_delay:distance' --label arr_delay"
    assert run(f"sketch --input data/flights.csv --output data/fits --by carrier {model}")["output_rows"] == 2
    x = np.column_stack([np.ones(600), np.log(flights.distance), flights.dep_delay * flights.distance])
    names, estimates, *_ = zip(*answers(run("query --input data/fits")), strict=True)
    assert names == ("(intercept)", "ln(distance)", "dep_delay:distance")
    assert estimates == pytest.approx(np.linalg.lstsq(x, flights.arr_delay, rcond=None)[0])


def test_an_append_of_thetas_with_another_key_type_is_refused(run, request):
    if not request.config.getoption("full"):
        pytest.skip("Delta commits are slow")
    command = "sketch --input data/events --kind theta --output data/thetas --output-format delta --column"
    assert run(f"{command} user")["succeeded"]
    assert "long keys cannot be used with string keys" in run(f"{command} url --append")["error"]
    assert run(f"{command} user --append --lg-k 10")["succeeded"]


def test_a_bloom_filter_of_all_rows_is_sized_from_them(run):
    built = run("sketch --input data/events --kind bloom --column user,url --output seen.parquet")
    assert [(it["source"], it["passes"]) for it in built["sources"]] == [("direct", 2)]
    found = run("query --input seen.parquet --keys '(0,/pricing),(2,/pricing)'")
    assert answers(found) == [("(0,/pricing)", True), ("(2,/pricing)", False)]


def test_a_sketch_without_output_prints_its_answer(run):
    summary = run("sketch --input data/events --kind minhash --column 'pmod(user, 7)' --by url")
    assert answers(summary) == [("/home", 7, 7, 7), ("/pricing", 7, 7, 7)]
    assert summary["sources"][0]["source"] == "direct"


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


def test_a_box_may_leave_out_its_lower_limit(run, flights):
    summary = run("sgd --input data/flights --features d* --label arr_delay --constraint box:,0.5")
    slope = np.polyfit(flights.distance, flights.arr_delay - 0.5 * flights.dep_delay, 1)[0]
    assert summary["coefficients"] == pytest.approx({"dep_delay": 0.5, "distance": slope}, rel=1e-3)


@pytest.mark.parametrize(
    "fit",
    [
        "sgd --features d* --label arr_delay --method gd --step-size 1e-12",
        "pca --features d*,arr_delay --k 1 --method krylov --tolerance 1e-300",
    ],
    ids=["sgd", "pca"],
)
def test_a_fit_that_misses_its_tolerance_replaces_nothing_unless_given_a_budget(run, tmp_path, fit):
    model, output = tmp_path / "m.model", tmp_path / "out.csv"
    good = (PROJECT / "tests/golden/least_squares.rds").read_bytes()
    model.write_bytes(good)
    output.write_text("old\n1\n")
    command = f"{fit} --input data/flights --model {model} --output {output} --overwrite"
    failed = run(command)
    assert (failed["exit"], "set --max-passes" in failed["error"]) == (1, True)
    assert (model.read_bytes(), output.read_text()) == (good, "old\n1\n")
    accepted = run(f"{command} --max-passes 3")
    assert (accepted["exit"], accepted["converged"], rds.load(model).converged) == (0, False, False)


def test_leverage_equals_the_hat_matrix(run, flights):
    assert run("leverage --config conf/leverage.yaml --output hat.parquet")["output_rows"] == 600
    q = np.linalg.qr(np.column_stack([flights.dep_delay, flights.distance, np.ones(600)]))[0]
    scores = pd.read_parquet("hat.parquet").sort_values("flight").leverage
    np.testing.assert_allclose(scores, (q**2).sum(axis=1))


def embeddings(path="data/articles", column="embedding"):
    return np.stack(pd.read_parquet(path).sort_values("id")[column])


def test_a_sample_has_weights_that_add_up_to_the_table(run):
    written = run("sample --config conf/sample.yaml --method uniform")["output_rows"]
    weights = pd.read_parquet("data/sample.parquet").sample_weight
    assert written == len(weights) == pytest.approx(100, abs=46)  # 5 standard deviations
    np.testing.assert_allclose(weights, 6)


def test_pca_and_svd_equal_numpy_and_predict_applies_them(run, flights):
    x = flights[["dep_delay", "distance", "arr_delay"]].to_numpy()
    left, values, _ = np.linalg.svd(x - x.mean(axis=0), full_matrices=False)
    assert run("pca --config conf/pca.yaml")["singular_values"] == pytest.approx(values[:2])
    assert run("predict --input data/flights --model data/flights.pca --output scores.csv")["succeeded"]
    scores = [json.loads(it) for it in pd.read_csv("scores.csv").sort_values("flight").scores]
    np.testing.assert_allclose(np.abs(scores), np.abs(left * values)[:, :2], atol=1e-6)

    values = np.linalg.svd(embeddings())[1][:3]
    assert run("svd --config conf/svd.yaml")["singular_values"] == pytest.approx(values)
    np.testing.assert_allclose(np.linalg.norm(embeddings("data/topics.parquet", "scores"), axis=0), values)


def test_project_and_random_features_keep_their_promises(run):
    squares = ((embeddings()[:, None] - embeddings()) ** 2).sum(axis=2)
    assert run("project --config conf/project.yaml --dim 2000 --output-column p")["output_rows"] == 8
    short = embeddings("data/projected.parquet", "p")  # both tolerances are 5 standard deviations
    np.testing.assert_allclose(((short[:, None] - short) ** 2).sum(axis=2), squares, rtol=0.16)
    assert run("random_features --config conf/random_features.yaml --dim 2500")["output_rows"] == 8
    lifted = embeddings("data/lifted.parquet", "random_features")
    np.testing.assert_allclose(lifted @ lifted.T, np.exp(-0.01 * squares), atol=0.1)


def test_matmul_names_each_entry(run, flights):
    assert answers(run("matmul --config conf/matmul.yaml")) == [
        (name, "arr_delay", pytest.approx(flights[name] @ flights.arr_delay))
        for name in ("dep_delay", "distance")
    ]


def test_online_learns_each_batch_once(run, flights):
    assert run("online --config conf/online.yaml")["rows"] == 300
    second = "online --config conf/online.yaml --where 'flight >= 300' --batch-id 2"
    learned, rerun = run(second), run(second)
    expected = rds.OnlineLearner(loss="logistic").partial_fit(flights[["dep_delay"]].values, flights.late)
    assert learned["coefficients"] == pytest.approx({"dep_delay": expected.coefficients[0]})
    assert (rerun["rows"], rerun["steps"], len(rerun["warnings"])) == (0, 600, 1)
    assert run(f"{second} --l2 1")["exit"] == 1
    assert run("predict --input data/flights --model data/late.learner --output late.parquet")["succeeded"]
    scored = pd.read_parquet("late.parquet")
    np.testing.assert_allclose(scored.probability, expected.predict_probability(scored[["dep_delay"]].values))


def test_online_learns_a_day_whose_rows_come_late(run, tmp_path):
    night = f"online --config conf/online.yaml --model {tmp_path}/m --batch-id"
    for batch_id in (3, 5):
        assert run(f"{night} {batch_id} --where 'flight % 6 = {batch_id}'")["rows"] == 100
    before = (tmp_path / "m").read_bytes()
    assert run(f"{night} 4 --where 'flight < 0' --allow-empty")["rows"] == 0
    pd.DataFrame({"flight": [1], "dep_delay": [np.nan], "late": [True]}).to_parquet(
        tmp_path / "nulls.parquet"
    )
    for unusable in ("--where 'flight < 0'", f"--input {tmp_path}/nulls.parquet"):
        failed = run(f"{night} 4 {unusable}")
        assert (failed["exit"], "--allow-empty" in failed["error"]) == (1, True)
    assert (tmp_path / "m").read_bytes() == before
    late = run(f"{night} 4 --where 'flight % 6 = 4'")
    assert (late["rows"], late["steps"]) == (100, 300)


def test_the_similarity_jobs_find_the_planted_duplicates(run):
    for name in ("pairs", "clusters", "signatures", "neighbors"):
        assert run(f"{name} --config conf/{name}.yaml").get("error") is None
    assert sorted(pd.read_parquet("data/pairs.parquet").values.tolist()) == [[0, 6, 1], [1, 7, 1]]
    assert list(embeddings("data/clusters.parquet", "cluster")) == [0, 1, 2, 3, 4, 5, 0, 1]
    signatures = embeddings("data/signatures.parquet", "signature")
    assert list((signatures == signatures[0]).mean(axis=1)) == [1, 0, 0, 0, 0, 0, 1, 0]
    unit = embeddings() / np.linalg.norm(embeddings(), axis=1, keepdims=True)
    found = pd.read_parquet("data/neighbors.parquet").sort_values(["query", "rank"]).neighbor
    assert list(found) == list(np.argsort(-unit[:5] @ unit.T)[:, :3].ravel())


def test_an_index_is_filled_matched_and_emptied(run):
    assert run("dedup --config conf/dedup_daily.yaml --examples 0")["output_rows"] == 5
    assert run("forget --config conf/forget.yaml")["rows_removed"] == 1
    look = "pairs --input data/articles --where 'id > 5' --id id --column text --index data/seen_articles"
    assert run(f"{look} --output held.parquet")["succeeded"]
    assert pd.read_parquet("held.parquet").values.tolist() == [[7, 1, 1]]


def test_the_jobs_on_keys(run):
    assert run("join --config conf/join.yaml")["output_rows"] == 400
    assert all(pd.read_parquet("data/allowed.parquet").user % 3)
    assert run("join --config conf/join.yaml --how left --output both.parquet")["output_rows"] == 600
    both = pd.read_parquet("both.parquet")
    assert list(both.url_other.notna()) == list(both.user % 3 == 0)
    hot = run("skew --config conf/skew.yaml")["hot_keys"]
    assert [(it["key"], it["estimate"]) for it in hot] == [("/home", 400), ("/pricing", 200)]
    assert run("population --config conf/population.yaml --other data/opted_out")["estimate"] == 300


def test_the_jobs_on_edges(run):
    assert run("resistances --config conf/resistances.yaml").get("error") is None
    found = pd.read_parquet("data/resistances.parquet").sort_values(["src", "dst"])
    assert list(found.resistance) == pytest.approx([2 / 3, 2 / 3, 2 / 3, 1], rel=0.25)


def test_predict_applies_a_topic_model(run):
    fit = "embed --config conf/embed.yaml --k 2 --model t.model --output fitted.parquet --output-column e"
    assert run(fit).get("error") is None
    assert run("predict --input data/articles --model t.model --output e.parquet --output-column e")[
        "succeeded"
    ]
    again, fitted = (pd.read_parquet(it).set_index("id").e[0] for it in ("e.parquet", "fitted.parquet"))
    np.testing.assert_allclose(again, fitted, atol=1e-9)


def test_a_warning_of_the_library_reaches_the_summary(run):
    summary = run("sgd --input data/flights --features arr_delay --label late --loss logistic")
    assert "--l2" in summary["warnings"][0]


def test_the_summary_names_a_level_that_separates(run):
    Path("levels.csv").write_text("g,y\na,0\na,1\nb,0\nb,1\nc,0\nc,0\n")
    assert run("sgd --input levels.csv --features g --label y --loss logistic")["separated"] == ["g=c"]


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
        ("lstsq --input data/flights --where 'distance >'", 2, "Syntax error"),
        ("lstsq --input data/flights --where 'distanse > 0'", 2, "distanse"),
        ("forget --input data/articles --id id --index misspelt", 1, "no index"),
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
