"""A real S3 server on loopback, which is also Spark's default file system.

`make test-s3` runs these in a process of their own, since the JVM needs hadoop-aws.
"""

import os
import subprocess
import sys
import threading
from pathlib import Path

import boto3
import pyspark
import pytest
from moto.server import ThreadedMotoServer

import rds_spark as rds
from rds_spark.io import Location
from rds_spark.pipelines import delta_jars
from rds_spark.pipelines.cli import run_job
from rds_spark.pipelines.session import local_session

HOME = "s3a://lake/user/etl"


@pytest.fixture(scope="module")
def endpoint():
    server = ThreadedMotoServer("127.0.0.1", port=0, verbose=False)
    server.start()
    with pytest.MonkeyPatch.context() as patch:
        for name in [name for name in os.environ if name.startswith("AWS_")]:
            patch.delenv(name)
        url = "http://{}:{}".format(*server.get_host_and_port())
        keys = {"ACCESS_KEY_ID": "node", "SECRET_ACCESS_KEY": "key", "EC2_METADATA_DISABLED": "true"}
        for name, value in {**keys, "ENDPOINT_URL": url, "DEFAULT_REGION": "us-east-1"}.items():
            patch.setenv(f"AWS_{name}", value)
        for bucket in ("lake", "guarded"):
            boto3.client("s3", endpoint_url=url).create_bucket(Bucket=bucket)
        yield url
    server.stop()


@pytest.fixture(scope="module")
def spark(endpoint):
    (hadoop,) = Path(pyspark.__file__).parent.glob("jars/hadoop-client-api-*.jar")
    package = f"org.apache.hadoop:hadoop-aws:{hadoop.stem.rpartition('-')[2]}"
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(delta_jars, "delta_package", lambda: package)
        jars = delta_jars.delta_jars({})
    s3a = {
        "endpoint": endpoint,
        "endpoint.region": "us-east-1",
        "path.style.access": "true",
        "attempts.maximum": 1,
        "retry.limit": 1,
        "bucket.guarded.aws.credentials.provider": "org.apache.hadoop.fs.s3a.AnonymousAWSCredentialsProvider",
    }
    conf = {
        "spark.driver.memory": "2g",
        "spark.driver.extraClassPath": os.pathsep.join(map(str, jars)),
        "spark.driver.extraJavaOptions": "-Duser.name=etl -XX:TieredStopAtLevel=1",
        "spark.hadoop.fs.defaultFS": "s3a://lake",
        "spark.sql.warehouse.dir": "s3a://lake/warehouse",
        "spark.sql.shuffle.partitions": 2,
        **{f"spark.hadoop.fs.s3a.{key}": value for key, value in s3a.items()},
    }
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("HADOOP_USER_NAME", "etl")
        session = local_session(conf, cores=2, log=None)
    yield session
    session.stop()


@pytest.fixture(scope="module")
def trips(spark):
    rows = spark.range(0, 100, 1, 1).selectExpr(
        "id", "id % 7 AS km", "3 + 2 * (id % 7) AS fare", "md5(string(id)) AS text"
    )
    rows.write.parquet("data/trips")
    return spark.read.parquet("data/trips")


@pytest.fixture
def nightly(trips, tmp_path_factory, monkeypatch):
    """Run each job in a new working folder, and require that it leaves nothing there."""

    def run(job, flags):
        monkeypatch.chdir(tmp_path_factory.mktemp("night"))
        summary = run_job(job, flags.split())
        assert os.listdir() == []
        return summary

    return run


def test_the_direct_scan_reads_where_spark_has_the_same_keys(trips):
    assert rds.explain(trips, "id").source == "direct"
    assert rds.sketch(trips, rds.minhash("id")).distinct_count().value == 100


def test_what_spark_may_not_read_no_task_reads(spark, trips, endpoint):
    client = boto3.client("s3", endpoint_url=endpoint)
    source = {"Bucket": "lake", "Key": trips.inputFiles()[0].removeprefix("s3a://lake/")}
    client.copy_object(CopySource=source, Bucket="guarded", Key="t/a.parquet")
    secret = spark.read.schema(trips.schema).parquet("s3a://guarded/t")
    assert "aws.credentials.provider" in rds.explain(secret, "text").reason
    for read in (secret.collect, rds.aggregate(secret, by="text", n=rds.count()).collect):
        with pytest.raises(Exception, match="403"):
            read()


def test_a_model_is_saved_with_sparks_settings_and_loads_without_spark(trips):
    seen = rds.BloomFilter(capacity=8_000_000)  # more bytes than one message to the JVM
    seen.update(range(4_000_000))
    seen.save("s3a://lake/models/a b.rds")
    assert rds.load("/models/a b.rds") == seen
    assert Location.of("s3://lake/models").name == "s3a://lake/models"
    with pytest.raises(rds.StorageError, match="exists"):
        rds.MinHash().save("s3a://lake/models/a b.rds")
    with pytest.raises(rds.StorageError, match=r"Cannot read 's3a://lake/absent'"):
        rds.load("/absent")
    program = "import rds_spark as r; r.load('s3a://lake/models/a b.rds').save('s3a://lake/models/copy.rds')"
    subprocess.run([sys.executable, "-c", program], check=True)
    assert rds.load("/models/copy.rds") == seen
    assert Location.of("/models").names() == ["a b.rds", "copy.rds"]


def test_of_writers_at_once_one_creates_the_file(spark):
    place, winners = Location.of("race"), []

    def write(number):
        try:
            place.write(bytes([number]), overwrite=False)
        except rds.StorageError:
            return
        winners.append(number)

    threads = [threading.Thread(target=write, args=[number]) for number in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert winners == list(place.read())


def test_a_checkpoint_and_scratch_are_on_the_default_file_system(trips):
    with rds.scratch("tmp"):
        rds.sgd(trips.limit(99), ["km"], "fare", checkpoint="fit.rds")
        assert rds.leverage_scores(trips.limit(99), ["km"]).count() == 99
        assert Location.of("tmp").names()
    assert not Location.of("tmp").names()
    assert rds.load(f"{HOME}/fit.rds").coefficients == pytest.approx([2], rel=1e-3)


def test_the_index_remembers_earlier_nights(spark, trips, nightly):
    trips.selectExpr("id + 100 AS id", "text").write.parquet("data/again")
    flags = "--id id --column text --index data/index --examples 0"
    assert nightly("dedup", f"--input data/trips --output data/1.parquet {flags}")["output_rows"] == 100
    assert nightly("dedup", f"--input data/again --output data/2.parquet {flags}")["output_rows"] == 0


def test_the_learner_goes_on_from_the_last_night(nightly):
    flags = "--input data/trips --features km --label fare --order-by id --model data/learner"
    assert [nightly("online", f"{flags} --batch-id {night}")["steps"] for night in (1, 2)] == [100, 200]
    scored = nightly("predict", "--input data/trips --model data/learner --output data/scored.csv")
    assert (scored["output"], scored["output_rows"]) == (f"{HOME}/data/scored.csv", 100)


def test_a_sketch_table_is_updated_where_it_was_built(trips, nightly):
    flags = "--input data/events --output data/daily --kind minhash --column id --incremental"
    actions = []
    for _ in range(2):
        trips.write.save("data/events", "delta", "append")
        actions.append(nightly("sketch", flags)["action"])
    assert actions == ["built", "updated"]
