"""What the driver hands to the tasks of a direct scan."""

from dataclasses import dataclass, field
from typing import NamedTuple

from rds_spark.engine.jvm import FileScan


class S3Access(NamedTuple):
    """How Spark reaches a bucket. `identity` is the instance role, or a digest of keys."""

    identity: str
    endpoint: str | None
    region: str | None


@dataclass(frozen=True)
class Request:
    scan: FileScan
    may_spill: bool = True  # False where Spark encrypts what it writes to local disk
    buckets: dict[str, S3Access] = field(default_factory=dict)
