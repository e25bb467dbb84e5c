"""Delta's deletion vectors: for a data file, the Roaring bitmap of the rows that are deleted.

The layout is that of "Deletion Vector Format" in Delta's PROTOCOL.md.
"""

import base64
import struct
import uuid
import zlib
from collections.abc import Mapping
from typing import NamedTuple
from urllib.parse import quote

import numpy as np
import pyarrow as pa

from rds_spark.core.arrays import Longs
from rds_spark.engine.jvm import File
from rds_spark.engine.scan.request import S3Access
from rds_spark.engine.scan.storage import open_file
from rds_spark.engine.source import ScanFallback

_PORTABLE_MAGIC = struct.pack("<i", 1681511377)
_LETTERS = "0123456789abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ"
_Z85_TO_B85 = str.maketrans(
    _LETTERS + ".-:+=^!/*?&<>()[]{}@%$#", _LETTERS.swapcase() + "!#$%&()*+-;<=>?@^_`{|}~"
)
_UUID_CHARACTERS = 20


class Descriptor(NamedTuple):
    """The bitmap takes `size` bytes: `inline`, or at `offset` in the file `uri`."""

    rows: int
    size: int
    inline: bytes = b""
    uri: str | None = None
    offset: int = 0

    @classmethod
    def of(cls, table: str, encoded: str) -> "Descriptor":
        raw = base64.b64decode(encoded)
        rows, size, storage = struct.unpack_from(">qic", raw)
        if storage == b"i":
            return cls(rows, size, _z85(raw[15:].decode())[:size])
        (offset,), place = struct.unpack_from(">i", raw, 13), raw[19:].decode()
        if storage == b"u":  # a folder, if any, and a UUID
            folder, name = place[:-_UUID_CHARACTERS], uuid.UUID(bytes=_z85(place[-_UUID_CHARACTERS:]))
            place = "/".join(filter(None, [table.rstrip("/"), quote(folder), f"deletion_vector_{name}.bin"]))
        return cls(rows, size, uri=place, offset=offset)


def deleted_rows(file: File, buckets: Mapping[str, S3Access]) -> Longs:
    """Return the ascending positions of the file's deleted rows."""
    if file.deletion_vector is None:
        return np.empty(0, np.int64)
    from pyroaring import BitMap64

    found = Descriptor.of(*file.deletion_vector)
    data = found.inline
    if found.uri:
        with open_file(found.uri, buckets) as source:
            stored = source.read_at(found.size + 8, found.offset)
        data = stored[4:-4]
        if stored[:4] + stored[-4:] != struct.pack(">II", found.size, zlib.crc32(data)):
            raise ScanFallback("a deletion vector fails its checksum")
    if not data.startswith(_PORTABLE_MAGIC) or len(bitmap := BitMap64.deserialize(data[4:])) != found.rows:
        raise ScanFallback("a deletion vector has an unknown layout")
    return np.frombuffer(bitmap.to_array(), np.int64)


def live_mask(deleted: Longs, first: int, rows: int) -> pa.Array | pa.Scalar:
    """Return which of `rows` rows from the position `first` are not deleted."""
    start, stop = np.searchsorted(deleted, [first, first + rows])
    if start == stop:
        return pa.scalar(True)
    is_live = np.ones(rows, np.bool_)
    is_live[deleted[start:stop] - first] = False
    bits = pa.py_buffer(np.packbits(is_live, bitorder="little"))
    return pa.Array.from_buffers(pa.bool_(), rows, [None, bits])


def _z85(text: str) -> bytes:
    return base64.b85decode(text.translate(_Z85_TO_B85))
