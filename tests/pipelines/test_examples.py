"""The schedulers' examples: their arguments pass the parser. tests/platforms runs them."""

import ast
import re
from pathlib import Path

import yaml

from rds_spark.pipelines.cli import _split_off_job, prepare

PROJECT = Path(__file__).parents[2]


def test_the_bundles_tasks_call_the_entry_point_with_valid_flags():
    bundle = yaml.safe_load((PROJECT / "examples/databricks/databricks.yml").read_text())
    runs = []
    for task in bundle["resources"]["jobs"]["nightly"]["tasks"]:
        wheel = task["python_wheel_task"]
        assert (
            f"\n    {wheel['entry_point']} = {wheel['package_name']}." in (PROJECT / "setup.cfg").read_text()
        )
        named = [f"--{key}={value}" for key, value in wheel.get("named_parameters", {}).items()]
        flags = [re.sub(r"\$\{var\.(\w+)\}", r"\1", it) for it in wheel.get("parameters", named)]
        runs.append(prepare(*_split_off_job(flags))[1])
    assert runs[0].output == runs[1].input
    assert runs[0].scratch in bundle["variables"]
    assert runs[1].overwrite


def test_the_dags_steps_have_scripts_and_valid_flags():
    tree = ast.parse((PROJECT / "examples/airflow/daily_users.py").read_text())
    steps = next(ast.literal_eval(it.value) for it in tree.body if isinstance(it, ast.Assign))
    sketch, query = (prepare(name, flags)[1] for name, flags in steps.items())
    assert sketch.output == query.input
    assert all((PROJECT / "jobs" / f"{name}.py").exists() for name in steps)
