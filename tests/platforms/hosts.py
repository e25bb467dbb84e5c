"""Run pytest against a Spark whose executors lack rds_spark until it is shipped to them.

    python tests/platforms/hosts.py connect [PYTEST ARGUMENTS]   a Connect server, and a client without Java
    python tests/platforms/hosts.py cluster [PYTEST ARGUMENTS]   spark-submit --py-files, with two executors

Everything listens on loopback, lives in a temporary folder and ends with this process.
"""

import contextlib
import os
import shutil
import signal
import socket
import subprocess
import sys
import sysconfig
import tempfile
import time
import venv
from pathlib import Path

import pyspark

PROJECT = Path(__file__).resolve().parents[2]
START_SECONDS = 240

SUBMITTED = "import sys, pytest; sys.exit(pytest.main(sys.argv[1:]))"
CLIENT = f"""
import sys
from pyspark.sql import SparkSession

SparkSession.builder.getOrCreate().addArtifact(sys.argv.pop(1), pyfile=True)
{SUBMITTED}
"""


class Host:
    def __init__(self, folder):
        self.folder = folder
        self.archive = shutil.make_archive(str(folder / "rds_spark"), "zip", PROJECT, "rds_spark")
        self.environment = {
            **{key: value for key, value in os.environ.items() if not key.startswith(("SPARK", "PYSPARK"))},
            "PYTHONPATH": "",
            "PYSPARK_PYTHON": str(python_without_the_package(folder / "python")),
            "SPARK_HOME": str(spark_home(folder / "spark")),
            "SPARK_LOCAL_IP": "127.0.0.1",
        }

    def submit(self, master, *arguments):
        from rds_spark.pipelines.delta_jars import delta_jars
        from rds_spark.pipelines.session import DELTA_SETTINGS

        jars = os.pathsep.join(map(str, delta_jars({})))
        settings = {
            **DELTA_SETTINGS,
            "spark.driver.extraClassPath": jars,
            "spark.executor.extraClassPath": jars,
            # These JVMs are too short-lived for the optimizing compiler to pay.
            "spark.driver.extraJavaOptions": "-XX:TieredStopAtLevel=1 -XX:ReservedCodeCacheSize=240m",
            "spark.executor.extraJavaOptions": "-XX:TieredStopAtLevel=1 -XX:ReservedCodeCacheSize=240m",
            "spark.driver.memory": "2g",
            "spark.driver.host": "127.0.0.1",
            "spark.driver.bindAddress": "127.0.0.1",
            "spark.connect.grpc.binding.address": "127.0.0.1",
            "spark.local.dir": self.folder,
            "spark.ui.enabled": "false",
            "spark.ui.showConsoleProgress": "false",
            "spark.sql.shuffle.partitions": 4,
            "spark.databricks.delta.snapshotPartitions": 2,
        }
        flags = [f"--conf={key}={value}" for key, value in settings.items()]
        return [self.folder / "spark" / "bin" / "spark-submit", f"--master={master}", *flags, *arguments]

    @contextlib.contextmanager
    def running(self, command, **streams):
        """Yield a process in a group of its own, so that none of its children outlives the block."""
        process = subprocess.Popen(
            command, cwd=self.folder, env=self.environment, start_new_session=True, **streams
        )
        try:
            yield process
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()


def python_without_the_package(folder):
    """Return a Python that has this one's libraries. It misses editable installs, which need .pth files."""
    venv.create(folder, symlinks=True)
    libraries = sysconfig.get_path("purelib", vars={"base": folder})
    Path(libraries, "libraries.pth").write_text(sysconfig.get_path("purelib"))
    return folder / "bin" / "python"


def spark_home(folder):
    """Executors work inside Spark's home, so give them a temporary one."""
    (folder / "conf").mkdir(parents=True)
    for part in ("bin", "jars", "python"):
        (folder / part).symlink_to(Path(pyspark.__file__).parent / part)
    return folder


def cluster(host, arguments, log):
    script = host.folder / "submitted.py"
    script.write_text(SUBMITTED)
    command = host.submit("local-cluster[2,1,1024]", "--py-files", host.archive, script, *arguments)
    with host.running(command, stderr=log) as driver:
        return driver.wait()


def connect(host, arguments, log):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    command = host.submit(
        "local[2]",
        f"--conf=spark.connect.grpc.binding.port={port}",
        "--class=org.apache.spark.sql.connect.service.SparkConnectServer",
        "spark-internal",
    )
    with host.running(command, stdout=log, stderr=log) as server:
        deadline = time.monotonic() + START_SECONDS
        while "Spark Connect server started" not in Path(log.name).read_text():
            if server.poll() is not None or time.monotonic() > deadline:
                return 1
            time.sleep(0.2)
        host.environment |= {"SPARK_REMOTE": f"sc://127.0.0.1:{port}", "JAVA_HOME": str(host.folder / "none")}
        with host.running([sys.executable, "-c", CLIENT, host.archive, *arguments]) as client:
            return client.wait()


def main(name, *given):
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))
    arguments = [os.path.abspath(it) if os.path.exists(it.partition("::")[0]) else it for it in given]
    with tempfile.TemporaryDirectory(prefix="rds-spark-host-") as folder:
        host, log_path = Host(Path(folder)), Path(folder, "spark.log")
        with log_path.open("w") as log:
            status = {"cluster": cluster, "connect": connect}[name](host, ["--hosted", *arguments], log)
        if status:
            last_lines = [line for line in log_path.read_text().splitlines() if line[:1] != "\t"][-10:]
            print("The end of Spark's log:", *(line[:200] for line in last_lines), sep="\n", file=sys.stderr)
    return status


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
