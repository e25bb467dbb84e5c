"""INT96 timestamps, decoded from their bytes as Spark decodes them.

A value is a Julian day and the nanoseconds into it. Spark takes both as signed. PyArrow takes them as
unsigned, and day 0 for the epoch, so it misreads moments before 4712 BC and after AD 287,000.
"""

import re
import struct

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from rds_spark.core.buffers import values
from rds_spark.engine.source import ScanFallback

_VALUE = np.dtype([("nanos", "<i8"), ("day", "<i4")])
_JULIAN_EPOCH, _MICROS_PER_DAY = 2_440_588, 86_400 * 10**6
# A SchemaElement in Thrift's compact protocol: type INT96, then its repetition, then the tag of its name.
_ELEMENT = re.compile(rb"\x15\x06\x25([\x00\x02\x04]\x18)")
_AS_12_BYTES = b"\x15\x0e\x15\x18\x15\\1"  # type FIXED_LEN_BYTE_ARRAY, type_length 12


def as_bytes(metadata: pq.FileMetaData) -> pq.FileMetaData:
    """Return a footer that declares each INT96 column as 12 plain bytes, which are encoded alike."""
    before, sink = _leaves(metadata), pa.BufferOutputStream()
    metadata.write_metadata_file(sink)
    count = sum(kind == "INT96" for _, kind in before)
    footer = _ELEMENT.sub(_AS_12_BYTES, sink.getvalue().to_pybytes()[4:-8], count=count)
    changed = pq.read_metadata(pa.BufferReader(b"PAR1" + footer + struct.pack("<I", len(footer)) + b"PAR1"))
    if _leaves(changed) != [(path, kind.replace("INT96", "FIXED_LEN_BYTE_ARRAY")) for path, kind in before]:
        raise ScanFallback("an INT96 column is declared in an unusual way")
    return changed


def decode(raw: pa.Array, data_type: pa.DataType) -> pa.Array:
    parts = values(raw, _VALUE)
    nanos = np.ascontiguousarray(parts["nanos"])
    micros = (nanos + (nanos >> 63 & 999)) // 1000  # rounded towards zero, as in Java
    micros += (parts["day"] - np.int32(_JULIAN_EPOCH)).astype(np.int64) * _MICROS_PER_DAY
    return pa.array(micros, data_type, mask=raw.is_null().to_numpy(False) if raw.null_count else None)


def _leaves(metadata: pq.FileMetaData) -> list[tuple[str, str]]:
    return [
        (leaf.path, leaf.physical_type) for leaf in map(metadata.schema.column, range(metadata.num_columns))
    ]
