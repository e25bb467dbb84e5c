"""From Hadoop's URIs to PyArrow's filesystems."""

import functools
from collections.abc import Iterable
from urllib.parse import unquote

import pyarrow as pa
from pyarrow import fs
from pyspark.sql import SparkSession

from rds_spark.engine.direct import jvm
from rds_spark.engine.direct.model import File, NotDirect
from rds_spark.engine.source import ScanSurprise

# HDFS is absent because PyArrow would start a JVM inside every Python worker.
_SCHEMES = {"s3": "s3", "s3a": "s3", "gs": "gs", "abfs": "abfs", "abfss": "abfss"}
# PyArrow sees none of these, so it would ask another server, or ask under another identity.
_S3_ACCESS = r"^fs\.s3a?\.(bucket\..*\.)?(endpoint|access\.key|awsAccessKeyId|assumed\.role\.arn)$"
_AZURE_ACCESS = r"^fs\.azure\.(account\.(key|oauth2)|sas\.(fixed|token)|abfs\.endpoint)"
_ACCESS_SETTINGS = {
    "s3": _S3_ACCESS,
    "gs": r"^(fs\.gs|google\.cloud)\..*(root\.url|keyfile|private\.key|impersonation|token\.provider)",
    "abfs": _AZURE_ACCESS,
    "abfss": _AZURE_ACCESS,
}


def split_uri(uri: str) -> tuple[str, str, str]:
    """Return the scheme, the authority and the decoded path."""
    scheme, _, rest = uri.partition(":")
    if not rest.startswith("//"):
        return scheme, "", unquote(rest)
    authority, slash, path = rest[2:].partition("/")
    return scheme, authority, unquote(slash + path)


def require_reachable(spark: SparkSession, uris: Iterable[str]) -> None:
    """Refuse storage that PyArrow does not reach the way Spark does."""
    for scheme in sorted({uri.partition(":")[0] for uri in uris} - {"file"}):
        if scheme not in _SCHEMES:
            raise NotDirect(f"workers do not open {scheme}: paths themselves")
        hadoop = spark._jsparkSession.sessionState().newHadoopConf()
        settings = jvm.fetch(spark, hadoop.getValByRegex(_ACCESS_SETTINGS[_SCHEMES[scheme]]))
        for key, value in sorted(settings.items()):
            if value and not (key.endswith("endpoint") and value.endswith(".amazonaws.com")):
                raise NotDirect(f"access to the files is set by {key}, which only Spark reads")


def open_file(file: File) -> pa.NativeFile:
    """Open the file, if it is still the one that Spark listed."""
    scheme, authority, path = split_uri(file.uri)
    filesystem, root = _filesystem(scheme, authority)
    found = filesystem.get_file_info(root + path)
    if found.size != file.size or not _same_time(file.modified_ms, found.mtime_ns):
        raise ScanSurprise("the size or the time is not what Spark listed")
    return filesystem.open_input_file(root + path)


def _same_time(listed_ms: int | None, found_ns: int | None) -> bool:
    if listed_ms is None or found_ns is None:
        return True
    found_ms = found_ns // 10**6
    # Some Java versions and some stores tell whole seconds only.
    return listed_ms in (found_ms, found_ms // 1000 * 1000) or found_ms == listed_ms // 1000 * 1000


@functools.cache
def _filesystem(scheme: str, authority: str) -> tuple[fs.FileSystem, str]:
    if scheme == "file":
        return fs.LocalFileSystem(), ""
    options = "?retry_limit_seconds=15" if scheme == "gs" else ""  # give up soon: the bridge is waiting
    filesystem, root = fs.FileSystem.from_uri(f"{_SCHEMES[scheme]}://{authority}{options}")
    return filesystem, root.rstrip("/")
