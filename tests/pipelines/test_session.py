import os
import subprocess
import sys

PROGRAM = """
import sys
from rds_spark.pipelines.session import job_session, local_session

def say_if_preloaded(spark):
    print(*spark.sparkContext.parallelize([0], 1).map(lambda _: "numba" in sys.modules).collect())

for _ in range(2):
    with job_session("local[1]", delta=False) as spark:
        say_if_preloaded(spark)
say_if_preloaded(local_session(cores=1, delta=False))
"""


def test_sessions_follow_a_job_in_its_process_and_no_socket_stays(tmp_path_factory):
    folder = tmp_path_factory.mktemp("t")  # a socket's path must be short
    environment = {**os.environ, "TMPDIR": str(folder), "PYSPARK_UDS_MODE": "false"}
    printed = subprocess.check_output([sys.executable, "-c", PROGRAM], env=environment, timeout=200)
    assert printed.decode().split() == [str(sys.platform == "linux")] * 2 + ["False"]
    assert not list(folder.glob("rds-*"))
