"""The command line itself: what it refuses before Spark starts, and the real launchers."""

import json
import os
import re
import shlex
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import rds_spark as rds
from rds_spark.pipelines import report
from rds_spark.pipelines.cli import JOBS, main, prepare
from rds_spark.pipelines.delta_jars import delta_jars, delta_package
from rds_spark.pipelines.java import require_java

PROJECT = Path(__file__).parents[2]
BIN = Path(sys.executable).parent
LINE = "x;y\n1,5;4\n2,5;6\n4;9\n"  # y = 2 x + 1


@pytest.fixture
def before_spark(monkeypatch, tmp_path):
    """Work in a folder with a CSV file, as if no session were running. Starting one fails the test."""
    monkeypatch.chdir(tmp_path)
    Path("in.csv").write_text(LINE)
    monkeypatch.setattr("rds_spark.pipelines.run.paths_are_local", lambda *_: True)
    monkeypatch.setattr("rds_spark.pipelines.run.job_session", lambda *_, **__: pytest.fail("Spark started"))


@pytest.mark.parametrize(
    ("command", "config", "status", "cause"),
    [
        ("lstsq", "", 2, "required: input"),
        ("lstsq --input in.csv --lable y", "", 2, "--lable"),
        ("lstsq --config job.yaml", "input: in.csv\nlable: y", 2, "'lable' is not accepted"),
        ("lstsq --config job.yaml", "input: in.csv\nfeatures: [a, on]", 2, "in quotes"),
        ("lstsq --config job.yaml", "input: [in.csv", 2, "job.yaml"),
        ("lstsq --config absent.yaml", "", 2, "absent.yaml"),
        ("lstsq --input in.csv --method sketch --eps -1", "", 2, "eps must be"),
        ("lstsq --input in.csv --method fast", "", 2, "'direct'"),
        ("lstsq --input in.csv --read header=true", "", 2, "no read option 'header'"),
        ("lstsq --input in.csv --conf memory", "", 2, "KEY=VALUE"),
        ("lstsq --input in.csv --conf 'spark.a = 1'", "", 2, "no space in KEY"),
        ("lstsq --input in.csv --features x y", "", 2, "commas in a list"),
        ("lstsq --config job.yaml", "input: in.csv\nwhere: day = '${UNSET_DAY}'", 2, "${UNSET_DAY}"),
        ("lstsq --config job.yaml", "input: in.csv\nconf:\n  spark.a: ${UNSET_DAY}", 2, "${UNSET_DAY}"),
        ("lstsq --input in.csv --where 'x > ${run.day}'", "", 2, "${run.day}"),
        ("lstsq --config job.yaml", "input: in.csv\nwhere:", 2, "where is empty"),
        ("lstsq --config job.yaml", "input: in.csv\nkeep: []", 2, "keep is empty"),
        ("lstsq --config job.yaml", "input: in.csv\nkeep: [x, '']", 2, "item of keep is empty"),
        ("lstsq --config job.yaml", "", 2, "holds no options"),
        ("lstsq --input in.csv --keep=", "", 2, "keep is empty"),
        ("lstsq --input in.csv --seed ''", "", 2, "seed is empty"),
        ("lstsq --input in.csv --where ' '", "", 2, "where is empty"),
        ("lstsq --input in.csv --features x,,y", "", 2, "empty item"),
        ("sketch --input in.csv --kind count --by ''", "", 2, "by is empty"),
        ("sketch --input in.csv --kind count --by x,", "", 2, "empty item"),
        (
            "sketch --config job.yaml",
            "input: in.csv\nsketches: {a: {kind: count, column: }}",
            2,
            "a.column is",
        ),
        ("sgd --input in.csv --constraint box:,", "", 2, "box:LOWER,UPPER"),
        ("sgd --input in.csv --constraint box:1", "", 2, "box:LOWER,UPPER"),
        ("sgd --input in.csv --constraint ball:,1", "", 2, "ball:RADIUS"),
        ("lstsq --input absent.csv", "", 1, "does not exist"),
        ("lstsq --input in.csv --model job.yaml", "", 1, "--overwrite"),
        ("lstsq --input in.csv --model in.csv --overwrite", "", 1, "not a saved model"),
        ("leverage --input table:A --output table:default.a --overwrite", "", 1, "overlaps the input"),
        ("sgd --input in.csv --l2 -1", "", 2, "l2 must be"),
        ("sgd --input in.csv --constraint cube:1", "", 2, "ball:RADIUS"),
        ("leverage --input in.csv", "", 2, "needs --output"),
        ("leverage --input in.csv --output=", "", 2, "output is empty"),
        ("sample --input in.csv --output out --size 0", "", 2, "size must be"),
        ("leverage --input in.csv --output out.parquet --append", "", 2, "need a Delta output"),
        ("leverage --input in.csv --output in.csv --overwrite", "", 1, "overlaps the input"),
        ("leverage --input '{i,o}*.csv' --output in.csv --overwrite", "", 1, "overlaps the input"),
        ("leverage --input in.csv --output out --replace-where=", "", 2, "replace_where is empty"),
        ("lstsq --input in.csv --output out --model out/m", "", 1, "a place of its own"),
        ("lstsq --input in.csv --model in.csv/m", "", 1, "Cannot"),
        ("lstsq --input in.csv --other in.csv", "", 2, "--other"),
        ("pca --input in.csv --k 0", "", 2, "k must be"),
        ("project --input in.csv --output out --dim 0", "", 2, "dim must be"),
        ("random-features --input in.csv --output out --gamma -1", "", 2, "gamma must be"),
        ("matmul --input in.csv --left x --right y --samples 0", "", 2, "samples must be"),
        ("online --input in.csv --model m --order-by x --loss logit", "", 2, "loss must be"),
        ("online --input in.csv --model m --order-by x --output out", "", 2, "--output"),
        ("pairs --input in.csv --id x --column y --output out --threshold 2", "", 2, "threshold"),
        ("neighbors --input in.csv --id x --column y --output out --other-id z", "", 2, "not --other"),
        ("dedup --input in.csv --id x --column y --index seen", "", 2, "needs --id and --output"),
        ("dedup --input in.csv --id x --column y --output out --index ./out/", "", 1, "a place of its own"),
        ("join --input in.csv --other in.csv --column x --output out --capacity 0", "", 2, "capacity must"),
        ("join --input '*.tsv' --other in.csv --column x --output in.csv", "", 1, "overlaps the input"),
        ("skew --input in.csv --column x --partitions 0", "", 2, "partitions must be"),
        ("cluster --input in.csv", "", 2, "no job 'cluster'"),
        ("predict --input in.csv --output out --model in.csv", "", 1, "not an rds_spark"),
        ("sketch --input in.csv --kind minhash --column x --fpp 0.1", "", 2, "no option 'fpp'"),
        ("sketch --input in.csv --kind bloom --column x --by y --output out", "", 2, "needs a capacity"),
        ("sketch --config job.yaml", "input: in.csv\nsketches: {a: {kind: minhash, colum: x}}", 2, "'colum'"),
    ],
)
def test_a_bad_config_is_refused_in_one_line_before_spark_starts(
    before_spark, capsys, command, config, status, cause
):
    Path("job.yaml").write_text(config)
    with pytest.raises(SystemExit) as stop:
        main(shlex.split(command))
    printed = capsys.readouterr()
    assert (stop.value.code, printed.out, printed.err.count("\n")) == (status, "", 1)
    assert cause in printed.err


def test_flags_override_the_file_and_defaults_stay_with_the_library(before_spark):
    Path("job.yaml").write_text(
        "input: a\nlabel: y\nl2: 1e-3\nmax_passes: 5\nconf: {spark.a.b: 1, spark.c: 2}"
    )
    flags = "--label 007 --config job.yaml --max-passes 1e2 --intercept false --conf spark.c=x=3 --overwrite"
    _, run, options = prepare("sgd", flags.split())
    assert options == {"label": "007", "l2": 0.001, "max_passes": 100, "intercept": False}
    assert (run.conf, run.overwrite) == ({"spark.a.b": 1, "spark.c": "x=3"}, True)


def test_variables_are_filled_in_before_values_get_their_types(before_spark, monkeypatch):
    for name, value in {"DAY": "2026-01-31", "ID": "20260131", "TEXT": "a: #${ID}"}.items():
        monkeypatch.setenv(name, value)
    Path("job.yaml").write_text(
        "input: in/${DAY}  # ${UNSET_DAY}\nwhere: day = '${DAY}'\nbatch_id: ${ID}\nstream: ${TEXT}\n"
        "order_by: ['t${ID}']\nread: {quote: ''}\nconf:\n  spark.a: ${ID}/${spark.b}"
    )
    _, run, options = prepare("online", ["--config=job.yaml", "--model=m${env:ID}"])
    assert (run.input, run.where) == ("in/2026-01-31", "day = '2026-01-31'")
    assert (run.read, run.conf) == ({"quote": ""}, {"spark.a": "20260131/${spark.b}"})
    assert options == {
        "model": "m20260131",
        "order_by": ("t20260131",),
        "batch_id": 20260131,
        "stream": "a: #${ID}",
    }


@pytest.mark.parametrize("name", JOBS)
def test_each_job_has_its_script_its_example_and_its_help(name, capsys):
    assert f'main(["{name}"' in (PROJECT / "jobs" / f"{name}.py").read_text()
    assert prepare(name, [f"--config={PROJECT}/conf/{name}.yaml"])[1].input
    with pytest.raises(SystemExit, match="0"):
        main([name, "--help"])
    options = re.findall(r"^  (--\S+)(?: \S+)?\s+(\S+)", capsys.readouterr().out, re.MULTILINE)
    assert "--input" in dict(options)
    assert [flag for flag, text in options if text.startswith(("--", "Default:", "Required."))] == []


def test_json_can_be_asked_for_in_the_file(before_spark, capsys):
    Path("job.yaml").write_text("input: absent.csv\njson: true")
    with pytest.raises(SystemExit, match="1"):
        main(["lstsq", "--config", "job.yaml"])
    assert "does not exist" in json.loads(capsys.readouterr().out)["error"]


@pytest.mark.parametrize(
    "flags",
    [
        "--input in.csv --cnof spark.hadoop.fs.s3a.secret.key=hunter2",
        "--input in.csv --mastre sc://127.0.0.1:1/;token=hunter2",
        "--input in.csv --method unknown://me:hunter2@lake/m",
        "--config job.yaml",
        "--config broken.yaml",
        "--config properties.yaml",
        "--input in.csv --conf 'spark.my.secret.key hunter2'",
        "--input in.csv --conf spark.my.pin:hunter2",
        "--input in.csv --conf spark.my.secret.key hunter2",
        "--input in.csv --conf spark.my.secret.key= hunter2",
        "--input in.csv --cnof 'spark.my.pin hunter2'",
        "--input in.csv --seed 'spark.my.api.key hunter2'",
    ],
)
def test_a_failure_shows_no_secret(before_spark, capsys, flags):
    Path("job.yaml").write_text("input: in.csv\nconf: [{fs.azure.account.key.lake: hunter2}]")
    Path("broken.yaml").write_text("input: in.csv\nconf:\n  spark.my.pin: hunter2: x")
    Path("properties.yaml").write_text("input: in.csv\nconf:\n  spark.my.pin hunter2")
    with pytest.raises(SystemExit):
        main(["lstsq", "--json", *shlex.split(flags)])
    assert "hunter2" not in "".join(capsys.readouterr())


def test_on_databricks_a_failure_is_an_exception_with_the_cause(monkeypatch):
    monkeypatch.setenv("DATABRICKS_RUNTIME_VERSION", "15.4")
    with pytest.raises(rds.RdsError, match="l2 must be"):
        main(["--job=sgd", "--input=table:t", "--l2=-1"])


def test_json_is_strict_and_text_cannot_steer_the_terminal():
    summary = {"r": float("nan"), "results": [{"key": "\x1b[2J\n"}]}
    assert json.loads(report.as_json(summary))["r"] is None
    assert r"\x1b[2J\n" in report.as_text(summary)


@pytest.mark.parametrize(
    ("banner", "cause"), [(None, "there is none"), ('java version "1.8.0_392"', "not on Java 8")]
)
def test_a_missing_or_old_java_is_named(tmp_path, monkeypatch, banner, cause):
    if banner:
        (tmp_path / "bin").mkdir()
        (tmp_path / "bin" / "java").write_text(f"#!/bin/sh\necho '{banner}' >&2\n")
        (tmp_path / "bin" / "java").chmod(0o755)
    monkeypatch.setenv("JAVA_HOME", str(tmp_path))
    with pytest.raises(rds.RdsError, match=f"{cause}.*Install Java 17"):
        require_java()


def test_a_wheel_task_passes_named_parameters_and_keeps_its_session(spark, tmp_path, monkeypatch, capsys):
    (tmp_path / "in.csv").write_text(LINE)
    named = [f"--input={tmp_path}/in.csv", "--job=lstsq", "--features=X", "--label=y", "--json=true"]
    monkeypatch.setattr(sys, "argv", ["task", *named])
    with ThreadPoolExecutor() as pool:  # a thread that has no active session of its own
        pool.submit(main).result()
    assert json.loads(capsys.readouterr().out)["coefficients"] == pytest.approx({"X": 2})
    assert spark.range(3).count() == 3


def test_rds_spark_starts_its_own_spark_and_prints_nothing_but_the_summary(tmp_path, monkeypatch):
    monkeypatch.setenv("RDS_SPARK_PROGRESS", "0")  # or a slow machine would get a line of progress
    (tmp_path / "in.csv").write_text(LINE)
    command = [BIN / "rds-spark", *shlex.split("lstsq --input in.csv --features x --label y --json")]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=False)
    assert (done.returncode, done.stderr, os.listdir(tmp_path)) == (0, "", ["in.csv"])
    assert json.loads(done.stdout)["intercept"] == pytest.approx(1)


def test_spark_submit_writes_delta_with_the_local_properties(spark, tmp_path):
    (tmp_path / "in.csv").write_text(LINE)
    command = [BIN / "spark-submit", "--properties-file", "conf/local.properties"]
    command += ["jobs/sketch.py", "--input", tmp_path / "in.csv", "--output", tmp_path / "out"]
    command += ["--kind", "minhash", "--column", "y", "--json"]
    activated = {**os.environ, "PATH": f"{BIN}{os.pathsep}{os.environ['PATH']}"}
    done = subprocess.run(command, cwd=PROJECT, env=activated, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stdout
    assert [line for line in done.stderr.splitlines() if "incubator" not in line] == []  # Java's own note
    assert json.loads(done.stdout)["output_rows"] == 1
    (stored,) = spark.read.format("delta").load(str(tmp_path / "out")).collect()
    assert rds.from_bytes(stored.sketch).distinct_count().value == 3


def test_jars_that_cannot_be_fetched_fail_with_ivys_reason(tmp_path, monkeypatch, caplog):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    (tmp_path / "ivy.xml").write_text(  # a repository that is an empty folder
        '<ivysettings><settings defaultResolver="empty"/><resolvers><filesystem name="empty">'
        f'<artifact pattern="{tmp_path}/[artifact].[ext]"/></filesystem></resolvers></ivysettings>'
    )
    with pytest.raises(
        rds.RdsError, match=r"unresolved dependency: io\.delta#delta-spark\S+ not found\. Name"
    ):
        delta_jars({"spark.jars.ivySettings": f"{tmp_path}/ivy.xml", "spark.jars.ivy": f"{tmp_path}/ivy"})
    assert list((tmp_path / "rds_spark" / "jars").iterdir()) == []
    assert [it.name for it in caplog.records if "Fetching io.delta" in it.message] == ["rds_spark"]


def test_the_cluster_properties_name_the_locked_delta():
    assert delta_package() in (PROJECT / "conf" / "cluster.properties").read_text()


def test_the_demo_fits_a_terminal_and_its_ranges_hold_the_exact_answers(spark, capsys):
    main(["demo"])
    printed = capsys.readouterr().out
    assert max(map(len, printed.splitlines())) <= 100
    checked = 0
    for line in printed.replace(",", "").splitlines():
        for lower, upper in re.findall(r"([\d.]+) to ([\d.]+)", line):
            assert float(lower) <= float(line.split()[-1]) <= float(upper), line
            checked += 1
    assert checked >= 20
