"""A source, a target, and what the target must hold by the sketch objects, which know nothing of Spark."""

import json
import shutil
from collections import defaultdict
from pathlib import Path

import pytest

import rds_spark as rds
from rds_spark.engine.delta import DeltaTable

COLUMNS = "day int, user long, url string"
SPECS = {
    "users": rds.minhash("user", 8),
    "seen": rds.bloom("user", 1000),
    "pages": rds.count_min("url", 0.05),
    "top": rds.frequent_items("url", 0.1),  # exact, since there are three pages
    "views": rds.count(),
    "total": rds.sum("user"),
}


def rebuilt(rows):
    groups = defaultdict(list)
    for day, *rest in rows:
        groups[day].append(rest)
    table = {}
    for day, members in groups.items():
        users, urls = map(list, zip(*members, strict=True))
        sketches = rds.MinHash(8), rds.BloomFilter(1000), rds.CountMinSketch(0.05), rds.FrequentItems(0.1)
        for sketch, keys in zip(sketches, (users, users, urls, urls), strict=True):
            sketch.update(keys)
        table[day] = (*(sketch.to_bytes() for sketch in sketches), len(users), sum(users))
    return table


class Pipeline:
    """`appended` is every row that the source has been given."""

    specs, columns = SPECS, COLUMNS

    def __init__(self, spark, source, target):
        self.spark, self.source, self.target, self.appended = spark, str(source), str(target), []

    def frame(self, *days, each=12):
        first = 1000 * len(self.appended)
        rows = [(day, first + at, f"/{at % 3}") for at, day in enumerate(days * each)]
        self.appended += rows
        values = ", ".join(
            f"({'int(NULL)' if day is None else day}, {user}L, '{url}')" for day, user, url in rows
        )
        return self.spark.sql(f"SELECT * FROM VALUES {values} AS t(day, user, url)").coalesce(1)

    def append(self, *days, mode="append", **options):
        DeltaTable(self.spark, self.source, "source").write(self.frame(*days), mode, **options)

    def sql(self, statement):
        names = {role: self.name(getattr(self, role)) for role in ("source", "target")}
        return self.spark.sql(statement.format(**names)).collect()

    def name(self, place):
        return place.removeprefix("table:") if place.startswith("table:") else f"delta.`{place}`"

    def run(self, **options):
        return rds.update_sketches(self.spark, self.source, self.target, **{"by": "day", **SPECS, **options})

    def check(self, rows=None):
        """Compare every byte with a rebuild of `rows`, or of the source as it is."""
        expected = rebuilt(self.sql("SELECT day, user, url FROM {source}") if rows is None else rows)
        stored = self.sql("SELECT * FROM {target}")
        assert list(stored[0].asDict()) == ["day", *SPECS]
        assert len(stored) == len(expected)
        assert {day: tuple(rest) for day, *rest in stored} == expected

    def refuses(self, error, match, **options):
        before = self.log()
        with pytest.raises(error, match=match):
            self.run(**options)
        assert self.log() == before

    def log(self):
        """Return the actions of each commit of a target that is a path."""
        commits = sorted(Path(self.target, "_delta_log").glob("*.json"))
        return [[json.loads(line) for line in it.read_text().splitlines()] for it in commits]

    def expire(self, place):
        """Do what Delta does after 30 days: drop the log before a checkpoint."""
        self.spark.sql(f"ALTER TABLE delta.`{place}` SET TBLPROPERTIES (delta.checkpointInterval = 1)")
        files = list(Path(place, "_delta_log").glob("0*"))
        newest = max(it.name[:20] for it in files if "checkpoint" in it.name)
        for file in files:
            if file.name[:20] < newest:
                file.unlink()

    def copy(self, folder):
        twin = Pipeline(self.spark, folder / "events", folder / "daily")
        twin.appended = list(self.appended)
        shutil.copytree(self.source, twin.source)
        shutil.copytree(self.target, twin.target)
        return twin


@pytest.fixture
def empty(spark, tmp_path):
    return Pipeline(spark, tmp_path / "raw {events} 100%", tmp_path / "it's [daily]")


@pytest.fixture(scope="session")
def first_run(spark, tmp_path_factory):
    folder = tmp_path_factory.mktemp("incremental")
    pipeline = Pipeline(spark, folder / "events", folder / "daily")
    pipeline.append(1, 2, 3, None)
    assert pipeline.run() == rds.SketchUpdate("built", 0, False)
    return pipeline


@pytest.fixture
def built(first_run, tmp_path):
    """Days 1, 2, 3 and null, after the first run. Both tables have moved since, which must not matter."""
    return first_run.copy(tmp_path)


@pytest.fixture
def thorough(request):
    if not request.config.getoption("full"):
        pytest.skip("Delta commits are slow, so the rarer histories run with --full")


@pytest.fixture
def before_write(monkeypatch):
    """Have something happen once, between a run's reading and its next write of sketches."""
    write, waiting = DeltaTable.write, []

    def interrupted(table, *arguments, **options):
        if waiting and "userMetadata" in options:
            waiting.pop()()
        write(table, *arguments, **options)

    monkeypatch.setattr(DeltaTable, "write", interrupted)
    return waiting.append
