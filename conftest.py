"""One local Spark session with Delta, shared by the tests and the doctests."""

from pathlib import Path

import pytest


@pytest.fixture(scope="session")
def spark(tmp_path_factory):
    from rds_spark.pipelines.session import local_session

    conf = {
        "spark.driver.memory": "3g",
        "spark.sql.shuffle.partitions": 4,
        "spark.sql.warehouse.dir": tmp_path_factory.mktemp("warehouse"),
    }
    session = local_session(conf, cores=2, log=None)  # pytest shows the log of a failed test
    yield session
    session.stop()


@pytest.fixture
def as_on_a_cluster(monkeypatch):
    """Keep one task per partition. On a local master the engine would run one per core."""
    monkeypatch.setattr("rds_spark.engine.tree.local_slots", lambda spark: None)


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
