"""The envelope of everything stored: magic, format version, kind, body, checksum (docs/formats.md)."""

import enum
import struct

from rds_spark.core.buffers import Slices
from rds_spark.core.hashing import hash_slices
from rds_spark.errors import FormatError

MAGIC = b"RDS\x89"
FORMAT_VERSION = 1
OPENING = struct.Struct("<4sBB")
CHECKSUM_BYTES = 8


class Kind(enum.IntEnum):
    BLOOM = 1
    COUNT_MIN = 2
    MINHASH = 3
    FREQUENT_ITEMS = 4
    THETA = 5
    HLL = 6
    KLL = 7
    REGRESSION = 8
    LEAST_SQUARES = 16
    SGD = 17
    DECOMPOSITION = 18
    ONLINE_LEARNER = 19
    LSA = 20


def opening(kind: Kind) -> bytes:
    return OPENING.pack(MAGIC, FORMAT_VERSION, kind)


def seal(kind: Kind, *body: bytes | memoryview) -> bytes:
    """Wrap a body, given whole or in parts, in the envelope."""
    content = b"".join([opening(kind), *body])
    return content + _checksum(memoryview(content))


def kind_of(data: bytes | memoryview) -> Kind:
    """Return the kind in the opening, without verifying the checksum."""
    if bytes(data[: len(MAGIC)]) != MAGIC[: len(data)]:
        raise FormatError(
            f"These bytes are not an rds_spark sketch or model: they start {bytes(data[:8])!r}."
        )
    if len(data) < OPENING.size + CHECKSUM_BYTES:
        raise FormatError(f"The stored bytes are truncated: there are only {len(data)}.")
    _, version, kind = OPENING.unpack_from(data)
    if version != FORMAT_VERSION:
        raise FormatError(
            f"The bytes have format version {version} and this release reads version {FORMAT_VERSION}. "
            "Upgrade rds_spark, unless they are damaged."
        )
    if kind not in list(Kind):
        raise FormatError(
            f"The bytes hold an unknown kind ({kind}). Upgrade rds_spark, unless they are damaged."
        )
    return Kind(kind)


def unseal(data: bytes | memoryview) -> tuple[Kind, memoryview]:
    """Check the envelope, and return the kind and the body."""
    kind, view = kind_of(data), memoryview(data).cast("B")
    if _checksum(view[:-CHECKSUM_BYTES]) != view[-CHECKSUM_BYTES:]:
        raise FormatError(
            f"The {len(view):,} stored bytes are damaged or truncated: their checksum is wrong."
        )
    return kind, view[OPENING.size : -CHECKSUM_BYTES]


def _checksum(content: memoryview) -> bytes:
    return hash_slices(*Slices.single(content)).tobytes()
