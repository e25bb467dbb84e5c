"""The schedulers' examples, for two nights. Neither scheduler runs, so the tests fill in the templates."""

import ast
import re
import uuid
from pathlib import Path

import pytest
import yaml

from rds_spark.pipelines.cli import main

pytestmark = pytest.mark.full
EXAMPLES = Path(__file__).parents[2] / "examples"
NIGHTS = {"2026-01-30": range(30), "2026-01-31": range(20, 70)}  # the users of each day


def events(spark, day):
    users = spark.range(NIGHTS[day].start, NIGHTS[day].stop, 1, 1)
    return users.selectExpr(f"timestamp'{day} 12:00:00' AS time", "id AS user").write.format("delta")


def test_the_bundle_runs_two_nights_where_checkpoints_are_refused(refusing, tmp_path):
    bundle = yaml.safe_load((EXAMPLES / "databricks/databricks.yml").read_text())
    schema = f"nightly_{uuid.uuid4().hex}"
    variables = {name: {"schema": schema, "scratch": str(tmp_path)}[name] for name in bundle["variables"]}
    refusing.sql(f"CREATE SCHEMA {schema}")
    for day, users_so_far in zip(NIGHTS, (30, 70), strict=True):
        events(refusing, day).mode("append").saveAsTable(f"{schema}.events")
        for task in bundle["resources"]["jobs"]["nightly"]["tasks"]:
            wheel = task["python_wheel_task"]
            named = [f"--{key}={value}" for key, value in wheel.get("named_parameters", {}).items()]
            flags = wheel.get("parameters", named)
            main([re.sub(r"\$\{var\.(\w+)\}", lambda it: variables[it[1]], flag) for flag in flags])
        assert [row.estimate for row in refusing.table(f"{schema}.monthly_users").collect()] == [users_so_far]


def test_the_dag_runs_two_nights_and_a_retry(spark, tmp_path):
    tree = ast.parse((EXAMPLES / "airflow/daily_users.py").read_text())
    steps = next(ast.literal_eval(it.value) for it in tree.body if isinstance(it, ast.Assign))

    def run(job, day):
        flags = [it.replace("{{ var.value.lake }}", str(tmp_path)) for it in steps[job]]
        main([job, *(it.replace("{{ macros.ds_add(ds, -1) }}", day) for it in flags)])

    for day in NIGHTS:
        events(spark, day).mode("append").save(str(tmp_path / "events"))
        for job in steps:
            run(job, day)
    run("sketch", day)
    daily, monthly = (
        spark.read.format("delta").load(f"{tmp_path}/{it}_users") for it in ("daily", "monthly")
    )
    assert (daily.count(), [row.estimate for row in monthly.collect()]) == (2, [70])
