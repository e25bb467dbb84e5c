"""The allowlist of storage. These tests look at settings alone; tests/s3 has a server."""

import os

import pytest

from rds_spark.engine.jvm import Unavailable
from rds_spark.engine.scan.access import require_same_access
from rds_spark.engine.scan.access import s3_access as access_to


def s3_access(settings):
    return access_to(settings, "b")


@pytest.fixture
def environment(monkeypatch, tmp_path):
    for name in [name for name in os.environ if name.startswith("AWS_")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("HOME", str(tmp_path))
    return monkeypatch


@pytest.mark.parametrize(
    "key",
    [
        "fs.s3a.aws.credentials.provider",
        "fs.s3a.assumed.role.arn",
        "fs.s3a.access.grants.enabled",
        "fs.s3a.custom.signers",
        "fs.s3a.delegation.token.binding",
        "fs.s3a.ext.raz.s3.access.control.enabled",
        "fs.s3a.bucket.b.aws.credentials.provider",
        "fs.s3a.not.yet.invented",
        "hadoop.security.credential.provider.path",
    ],
)
def test_an_unknown_setting_is_left_to_spark(environment, key):
    assert (
        s3_access({"fs.s3a.connection.maximum": "200", "fs.s3a.bucket.other.x": "y"}).identity
        == "instance role"
    )
    with pytest.raises(Unavailable, match=key.removeprefix("fs.s3a.").removeprefix("bucket.b.")):
        s3_access({key: "x"})


def test_keys_must_be_those_that_pyarrow_finds(environment):
    keys = {"fs.s3a.access.key": "id", "fs.s3a.secret.key": "secret"}
    with pytest.raises(Unavailable, match="different AWS credentials"):
        s3_access(keys)
    environment.setenv("AWS_ACCESS_KEY_ID", "id")
    environment.setenv("AWS_SECRET_ACCESS_KEY", "secret")
    assert s3_access(keys) == s3_access({})
    assert "secret" not in repr(s3_access(keys))
    with pytest.raises(Unavailable, match="different AWS credentials"):
        s3_access({**keys, "fs.s3a.access.key": "another"})


def test_credentials_that_only_pyarrow_finds(environment, tmp_path):
    with environment.context() as changes:
        changes.setenv("AWS_WEB_IDENTITY_TOKEN_FILE", "token")
        with pytest.raises(Unavailable, match="different AWS credentials"):
            s3_access({})
    (tmp_path / ".aws").mkdir()
    with pytest.raises(Unavailable, match="different AWS credentials"):
        s3_access({})


@pytest.mark.parametrize("uri", ["dbfs:/a", "gs://b/a", "abfss://b@c/a", "hdfs://b/a"])
def test_other_stores_are_left_to_spark(spark, uri):
    assert require_same_access(spark, ["file:/a"]) == {}
    with pytest.raises(Unavailable, match="do not open"):
        require_same_access(spark, ["file:/a", uri])


def test_another_connector_of_local_files_is_left_to_spark(spark):
    session = spark.newSession()
    session.conf.set("fs.file.impl", "org.apache.hadoop.fs.viewfs.ViewFileSystem")
    session.conf.set("fs.viewfs.mounttable.default.link./a", "other:/a")
    session.conf.set("fs.file.impl.disable.cache", "true")
    with pytest.raises(Unavailable, match="ViewFileSystem"):
        require_same_access(session, ["file:/a"])
