"""One local Spark session with Delta, shared by the tests and the doctests."""

import inspect
from pathlib import Path

import pytest

# Serverless compute lets a user read and set only a few settings.
SERVERLESS_SETTINGS = {
    "spark.sql.ansi.enabled",
    "spark.sql.files.maxPartitionBytes",
    "spark.sql.legacy.timeParserPolicy",
    "spark.sql.session.timeZone",
    "spark.sql.shuffle.partitions",
}


def pytest_addoption(parser):
    group = parser.getgroup("platforms")
    group.addoption("--hosted", action="store_true", help="use the Spark of tests/platforms/hosts.py")
    group.addoption("--full", action="store_true", help="run the long forms of the platform and Delta tests")
    group.addoption("--install", action="store_true", help="also install the package, in each way")
    group.addoption("--modes", default="ansi-off,refusing", help="of the tour: ansi-on, ansi-off, refusing")


@pytest.fixture(scope="session")
def spark(request, tmp_path_factory):
    from pyspark.sql import SparkSession

    from rds_spark.pipelines.session import local_session, quick_workers

    conf = {
        "spark.driver.memory": "3g",
        # The tests' jobs are too short for the optimizing compiler to pay.
        "spark.driver.extraJavaOptions": "-XX:TieredStopAtLevel=1 -XX:ReservedCodeCacheSize=240m",
        "spark.sql.shuffle.partitions": 4,
        "spark.sql.warehouse.dir": tmp_path_factory.mktemp("warehouse"),
    }
    with quick_workers() as quick:
        conf |= {key: value for key, value in quick.items() if "socket" in key}
        if request.config.getoption("hosted"):
            session = SparkSession.builder.getOrCreate()
        else:
            session = local_session(conf, cores=2, log=None)  # pytest shows the log of a failed test
        yield session
        session.stop()


@pytest.fixture
def as_on_a_cluster(monkeypatch):
    """Keep one task per partition. On a local master the engine would run one per core."""
    monkeypatch.setattr("rds_spark.engine.tree.local_slots", lambda spark: None)


@pytest.fixture
def refusing(spark, monkeypatch):
    """Make `spark` refuse caches, checkpoints and most settings, as serverless compute does."""
    from pyspark.errors import AnalysisException

    def refuse(*arguments, **options):
        raise AnalysisException("[NOT_SUPPORTED_WITH_SERVERLESS] This session refuses that.")

    def guarded(method):
        def call(conf, key, *rest, **options):
            is_sparks_own = inspect.currentframe().f_back.f_globals["__name__"].startswith("pyspark.")
            return (method if is_sparks_own or key in SERVERLESS_SETTINGS else refuse)(
                conf, key, *rest, **options
            )

        return call

    for name in ("cache", "persist", "unpersist", "checkpoint", "localCheckpoint"):
        monkeypatch.setattr(type(spark.range(0)), name, refuse)
    for name in ("get", "set"):
        monkeypatch.setattr(type(spark.conf), name, guarded(getattr(type(spark.conf), name)))
    return spark


@pytest.fixture(scope="session")
def shared_data():
    folder = Path(__file__).parent.parent / "shared" / "data"
    if not folder.is_dir():
        pytest.skip("the outside data in ../shared/data is absent")
    return folder


@pytest.fixture(autouse=True)
def _doctest_names(request):
    """Give doctests `rds`, and `spark` if they use it."""
    if isinstance(request.node, pytest.DoctestItem):
        import rds_spark

        names = request.getfixturevalue("doctest_namespace")
        names["rds"] = rds_spark
        if any("spark." in example.source for example in request.node.dtest.examples):
            names["spark"] = request.getfixturevalue("spark")
