"""The tests here run on whichever Spark the `spark` fixture gives. `make test-platforms` tries each."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

ROWS, FILES = 2400, 3
OPT_IN = ("full", "hosted", "install")  # markers, and the options that they wait for


def pytest_generate_tests(metafunc):
    if "session" in metafunc.fixturenames:
        metafunc.parametrize("session", metafunc.config.getoption("modes").split(","), indirect=True)


def pytest_collection_modifyitems(config, items):
    left_out = [
        item
        for item in items
        if any(item.get_closest_marker(need) and not config.getoption(need) for need in OPT_IN)
    ]
    config.hook.pytest_deselected(items=left_out)
    items[:] = [item for item in items if item not in left_out]


@pytest.fixture
def session(request, spark):
    """Spark in one of the modes. One that refuses caching runs ANSI mode, as serverless compute does."""
    mode, key = request.param, "spark.sql.ansi.enabled"
    before = spark.conf.get(key)
    spark.conf.set(key, {"ansi-on": "true", "ansi-off": "false", "refusing": "true"}[mode])
    yield request.getfixturevalue("refusing") if mode == "refusing" else spark
    spark.conf.set(key, before)


@pytest.fixture
def scratch(request, session, tmp_path):
    """A folder only where the session needs one."""
    return tmp_path / "scratch" if "refusing" in request.fixturenames else None


@pytest.fixture(scope="session")
def frame():
    """The tour's rows. Of the first 200, each odd one has the text of the one before, with one more word."""
    random = np.random.default_rng(0)
    ids, x = np.arange(ROWS), random.normal(size=(ROWS, 3)) * [3, 2, 1]
    signal = x @ [1, -2, 0.5] + 4
    texts = [" ".join(f"w{word}" for word in words) for words in random.integers(0, 10**6, (ROWS, 40))]
    texts[1:200:2] = [f"{text} more" for text in texts[0:200:2]]
    return pd.DataFrame(
        {
            "id": ids,
            "day": ids % 3,
            "user": 2**62 + random.integers(0, 900, ROWS),  # no double holds these, and sums overflow
            "url": [f"/{page}" for page in np.minimum(random.zipf(1.5, ROWS), 50)],
            **dict(zip("abc", x.T, strict=True)),
            "vector": list(x),
            "y": signal + random.normal(size=ROWS),
            "label": (signal - 4 + 4 * random.logistic(size=ROWS) > 0).astype(np.int64),
            "text": texts,
        }
    )


@pytest.fixture(scope="session")
def parquet(frame, tmp_path_factory):
    folder, table = tmp_path_factory.mktemp("tour"), pa.Table.from_pandas(frame)
    for number in range(FILES):
        pq.write_table(table.slice(number * ROWS // FILES, ROWS // FILES), folder / f"{number}.parquet")
    return str(folder)


@pytest.fixture
def files(session, parquet):
    """The rows as plain files, which classic Spark scans directly."""
    return session.read.parquet(parquet)


@pytest.fixture
def computed(files):
    """The same rows by a plan that takes the bridge, and that nothing proves repeatable."""
    return files.where("rand() < 2 * (id + 1)")
