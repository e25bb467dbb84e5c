"""The allowlist of storage: where PyArrow is known to read under the same identity as Spark.

A setting, a connector or an extension that is not named here may enforce access rules that a task would
bypass. That is why GCS and Azure are absent: their connectors choose credentials in other ways than PyArrow.
"""

import os
import re
from collections.abc import Iterable, Mapping

from pyspark.sql import SparkSession

from rds_spark.engine.jvm import HadoopFileSystem, Unavailable
from rds_spark.engine.scan.request import S3Access
from rds_spark.engine.scan.storage import key_digest, own_identity, split_uri
from rds_spark.engine.session import setting

_LOCAL_CONNECTORS = {
    "org.apache.hadoop.fs.LocalFileSystem",
    "org.apache.hadoop.fs.RawLocalFileSystem",
    "org.apache.hadoop.hive.ql.io.ProxyLocalFileSystem",
}
_S3_CONNECTOR = "org.apache.hadoop.fs.s3a.S3AFileSystem"
_CENTRAL_ENDPOINT = "s3.amazonaws.com"
_EXTENSIONS = {
    "io.delta.sql.DeltaSparkSessionExtension",
    "org.apache.iceberg.spark.extensions.IcebergSparkSessionExtensions",
}
# After "fs.s3a.": the endpoint and the keys, which are matched below, and settings of speed or of writes.
_S3_SETTINGS = re.compile(
    r"endpoint(\.region)?|path\.style\.access|connection\.ssl\.enabled|access\.key|secret\.key|session\.token"
    r"|impl(\.disable\.cache)?|connection\.(maximum|ttl|(\w+\.)?timeout)|(threads|retry|attempts|multipart)\..*"
    r"|(committer|fast\.upload|vectored|prefetch|directory\.marker|create)(\..*)?|block\.size|buffer\.dir"
    r"|readahead\.range|experimental\.input\.fadvise|input\.stream\.type|downgrade\.syncable\.exceptions"
    r"|max\.total\.tasks|user\.agent\.prefix"
)


def require_same_access(spark: SparkSession, uris: Iterable[str]) -> dict[str, S3Access]:
    """Refuse any other storage, and return how to reach each S3 bucket."""
    if unknown := set(re.findall(r"[^,\s]+", setting(spark, "spark.sql.extensions", ""))) - _EXTENSIONS:
        raise Unavailable(f"the extension {min(unknown)} may control access")
    hadoop, buckets = HadoopFileSystem(spark), {}
    for scheme, authority in sorted({split_uri(uri)[:2] for uri in uris}):
        if scheme not in ("file", "s3a", "s3"):
            raise Unavailable(f"workers do not open {scheme}: paths themselves")
        root = f"{scheme}://{authority}/"
        connector = hadoop.connector(root)
        if connector not in (_LOCAL_CONNECTORS if scheme == "file" else {_S3_CONNECTOR}):
            raise Unavailable(f"access to the files is through {connector}")
        if scheme != "file":
            if any(name.startswith("AWS_") for name in spark.sparkContext.environment):
                raise Unavailable("workers have AWS variables of their own")
            changed = hadoop.changed_settings(root, r"^(fs\.s3a|hadoop\.security\.cred)")
            buckets[authority], cached = (s3_access(it, authority) for it in changed)
            if cached != buckets[authority]:
                raise Unavailable("the settings of S3 changed after Spark first opened the bucket")
    return buckets


def s3_access(changed: Mapping[str, str], bucket: str) -> S3Access:
    """Return what a bucket's connector uses, given its settings that are not Hadoop's defaults.

    The default providers take keys from the settings, then from the environment, then the instance role.
    """
    settings = {key.removeprefix("fs.s3a."): it for key, it in changed.items() if ".s3a.bucket." not in key}
    own = f"fs.s3a.bucket.{bucket}."
    settings |= {key.removeprefix(own): it for key, it in changed.items() if key.startswith(own)}
    for key in sorted(settings):
        if not _S3_SETTINGS.fullmatch(key):
            raise Unavailable(f"access to the files may depend on the setting {key}, which only Spark reads")
    keys = [settings.get(key) for key in ("access.key", "secret.key", "session.token")]
    identity = own_identity(os.environ)
    if identity is None or (any(keys) and identity != key_digest(*keys)):
        raise Unavailable("Spark and PyArrow may find different AWS credentials")
    endpoint = settings.get("endpoint", _CENTRAL_ENDPOINT)
    if endpoint == _CENTRAL_ENDPOINT:
        return S3Access(identity, None, None)
    if "://" not in endpoint:
        endpoint = f"{'http' if settings.get('connection.ssl.enabled') == 'false' else 'https'}://{endpoint}"
    return S3Access(identity, endpoint, settings.get("endpoint.region"))
