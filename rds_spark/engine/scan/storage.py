"""Opening a listed file in a task, under the identity that the driver has checked."""

import functools
import hashlib
import os
from collections.abc import Mapping
from urllib.parse import unquote

import pyarrow as pa
from pyarrow import fs

from rds_spark.engine.jvm import File
from rds_spark.engine.scan.request import S3Access
from rds_spark.engine.source import ScanFallback

_KEYS = ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN")
# With any other variable, PyArrow and Hadoop may choose different credentials.
_NEUTRAL_VARIABLES = {"AWS_REGION", "AWS_DEFAULT_REGION", "AWS_EXECUTION_ENV", "AWS_EC2_METADATA_DISABLED"}


def split_uri(uri: str) -> tuple[str, str, str]:
    """Return the scheme, the authority and the decoded path."""
    scheme, _, rest = uri.partition(":")
    if not rest.startswith("//"):
        return scheme, "", unquote(rest)
    authority, slash, path = rest[2:].partition("/")
    return scheme, authority, unquote(slash + path)


def own_identity(environment: Mapping[str, str]) -> str | None:
    """Name the AWS identity that both Hadoop's default providers and PyArrow find here, if they agree."""
    if environment.get(_KEYS[0]) and environment.get(_KEYS[1]):
        return key_digest(*map(environment.get, _KEYS))
    has_profile = os.path.exists(os.path.expanduser("~/.aws"))  # which PyArrow alone reads
    has_others = any(name.startswith("AWS_") for name in environment.keys() - _NEUTRAL_VARIABLES)
    return None if has_profile or has_others else "instance role"


def key_digest(*keys: str | None) -> str:
    """Tasks compare keys by this, so that none travels."""
    return hashlib.sha256(repr([key or "" for key in keys]).encode()).hexdigest()


def open_file(uri: str, buckets: Mapping[str, S3Access], listed: File | None = None) -> pa.NativeFile:
    """Open a file. One that Spark `listed` must still be the same."""
    scheme, bucket, path = split_uri(uri)
    filesystem, root = (
        (fs.LocalFileSystem(), "") if scheme == "file" else (_s3(bucket, buckets[bucket]), bucket)
    )
    if listed is not None:
        found = filesystem.get_file_info(root + path)
        if found.size != listed.size or not _same_time(listed.modified_ms, found.mtime_ns):
            raise ScanFallback("the size or the time is not what Spark listed")
    return filesystem.open_input_file(root + path)


def _same_time(listed_ms: int | None, found_ns: int | None) -> bool:
    if listed_ms is None or found_ns is None:
        return True
    found_ms = found_ns // 10**6
    # Some Java versions and some stores tell whole seconds only.
    return listed_ms in (found_ms, found_ms // 1000 * 1000) or found_ms == listed_ms // 1000 * 1000


@functools.cache
def _s3(bucket: str, access: S3Access) -> fs.FileSystem:
    if own_identity(os.environ) != access.identity:
        raise ScanFallback("this worker has other AWS credentials than Spark")
    region = access.region or ("us-east-1" if access.endpoint else fs.resolve_s3_region(bucket))
    return fs.S3FileSystem(region=region, endpoint_override=access.endpoint)
