"""Paths and files without Spark. tests/s3 has those of a session."""

import os
from concurrent.futures import ThreadPoolExecutor

import pytest

import rds_spark as rds
from rds_spark.io import Location


def test_every_spelling_of_a_local_path_is_one_file(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", str(tmp_path))
    path = tmp_path / "a b[1]" / "é"
    spellings = [path, "a b[1]/é", "~/a b[1]/./é/", path.as_uri(), f"file:{path}", f"file://localhost{path}"]
    assert {Location.resolve(it, None).local_path for it in spellings} == {str(path)}
    assert Location.resolve(path, None).pattern.endswith(r"/a b\[1\]/é")


def test_of_writers_at_once_one_creates_the_file_and_no_draft_stays(tmp_path):
    place = Location.resolve(tmp_path / "new" / "file", None)

    def wins(number):
        try:
            place.write(bytes([number]), overwrite=False)
        except rds.StorageError:
            return False
        return True

    with ThreadPoolExecutor(8) as pool:
        results = list(pool.map(wins, range(32)))
    assert [number for number, won in enumerate(results) if won] == list(place.read())
    assert place.parent.names() == ["file"]


def test_a_failed_write_leaves_the_old_file_and_nothing_else(tmp_path, monkeypatch):
    def fail(descriptor):
        raise OSError(28, "No space left on device")

    place = Location.resolve(tmp_path / "file", None)
    place.write(b"old", overwrite=False)
    monkeypatch.setattr(os, "fsync", fail)
    with pytest.raises(rds.StorageError, match="No space left"):
        place.write(b"new", overwrite=True)
    assert (place.read(), os.listdir(tmp_path)) == (b"old", ["file"])


def test_dbfs_is_a_mount_only_on_databricks(monkeypatch):
    with pytest.raises(rds.StorageError, match="only from Databricks"):
        Location.resolve("dbfs:/models/m", None).read()
    monkeypatch.setenv("DATABRICKS_RUNTIME_VERSION", "15.4")
    mounted = [
        Location.resolve(it, None).local_path for it in ("dbfs:/m", "dbfs:/Volumes/a/m", "/Volumes/a/m")
    ]
    assert mounted == ["/dbfs/m", "/Volumes/a/m", "/Volumes/a/m"]


def test_a_password_is_never_shown():
    assert str(Location.on_server("s3a://id:se/cret@bucket/a")) == "s3a://id:***@bucket/a"
