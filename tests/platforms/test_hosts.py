"""The short form of the platforms that need a Spark of their own, and proof that each is what it claims."""

import ipaddress
import os
import subprocess
import sys
from pathlib import Path

import psutil
import pytest
from pyspark.sql import functions as F

import rds_spark as rds
from rds_spark.engine.session import is_connect

HERE = Path(__file__).parent


@pytest.mark.parametrize(
    ("host", "mode", "chosen"),
    [
        ("connect", "refusing", "test_hosts or sketches or leverage or arrives"),
        ("cluster", "ansi-on", "test_hosts or test_faults or least_squares"),
    ],
    ids=["connect", "cluster"],
)
def test_short_form(request, host, mode, chosen):
    if request.config.getoption("hosted") or request.config.getoption("full"):
        pytest.skip("make test-platforms runs the whole")
    command = [sys.executable, HERE / "hosts.py", host, HERE, f"--modes={mode}", "-k", chosen]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stdout + done.stderr


@pytest.mark.hosted
def test_workers_have_the_package_only_from_the_shipped_archive(spark):
    def look(_):
        import rds_spark

        environment = {**os.environ, "PYTHONPATH": ""}
        command = [sys.executable, "-I", "-c", "import rds_spark"]
        alone = subprocess.run(command, env=environment, capture_output=True, text=True, check=False)
        return f"{rds_spark.__file__} {alone.stderr}"

    (seen,) = spark.range(0, 1, 1, 1).select(F.udf(look)("id")).first()
    assert "rds_spark.zip/rds_spark/" in seen
    assert "No module named 'rds_spark'" in seen
    assert is_connect(spark) or "rds_spark.zip/" in rds.__file__


@pytest.mark.hosted
def test_the_host_listens_on_loopback_only(spark):
    spark.range(4).repartition(2).collect()
    launcher = next(it for it in psutil.Process().parents() if "hosts.py" in " ".join(it.cmdline()[:2]))
    sockets = [each for child in launcher.children(recursive=True) for each in child.net_connections("tcp")]
    addresses = {each.laddr.ip.removeprefix("::ffff:") for each in sockets if each.status == "LISTEN"}
    assert addresses
    assert all(ipaddress.ip_address(address).is_loopback for address in addresses), addresses
