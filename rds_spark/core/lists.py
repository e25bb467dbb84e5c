"""Python lists of ints or of strings as Arrow arrays, several times faster than with type inference.

The kernels hold the GIL and call only functions of Python's stable ABI.
"""

import sys
from typing import Any

import numpy as np
import pyarrow as pa
from numba import types

from rds_spark.core.arrays import Bytes, Longs
from rds_spark.core.buffers import long_array
from rds_spark.core.intrinsics import copy_bytes, copy_from_address
from rds_spark.core.jit import kernel

_WORTH_A_KERNEL = 10_000
_address: Any = types.intp
_external: Any = types.ExternalFunction
_item = _external("PyList_GetItem", _address(_address, _address))
_as_long = _external("PyLong_AsLongLongAndOverflow", types.int64(_address, _address))
_as_utf8 = _external("PyUnicode_AsUTF8AndSize", _address(_address, _address))
_error = _external("PyErr_Occurred", _address())
_clear_error = _external("PyErr_Clear", types.void())


def from_list(items: Any) -> pa.Array | pa.ChunkedArray:
    """Return what ``pa.array(items)`` would."""
    if type(items) is list and len(items) >= _WORTH_A_KERNEL and sys.implementation.name == "cpython":
        if type(items[0]) is int:
            longs = np.empty(len(items), np.int64)
            if _read_longs(id(items), longs):
                return long_array(longs)
        elif type(items[0]) is str:
            offsets = np.zeros(len(items) + 1, np.int64)
            data = _read_strings(id(items), offsets)
            if offsets[-1]:
                buffers = [None, pa.py_buffer(offsets), pa.py_buffer(data)]
                return pa.Array.from_buffers(pa.large_string(), len(items), buffers)
    return pa.array(items)


@kernel(nogil=False)
def _read_longs(items: int, longs: Longs) -> bool:
    overflow = np.zeros(1, np.int32)
    for row in range(len(longs)):
        longs[row] = _as_long(_item(items, row), overflow.ctypes.data)
        if longs[row] == -1 and (overflow[0] or _error()):
            _clear_error()
            return False
    return True


@kernel(nogil=False)
def _read_strings(items: int, offsets: Longs) -> Bytes:
    """Return the UTF-8 bytes. At the first item that is no string, stop, and leave the last offset zero."""
    size, data = np.zeros(1, np.intp), np.empty(32 * len(offsets), np.uint8)
    for row in range(len(offsets) - 1):
        text = _as_utf8(_item(items, row), size.ctypes.data)
        if not text:
            _clear_error()
            break
        offsets[row + 1] = offsets[row] + size[0]
        if offsets[row + 1] > len(data):
            larger = np.empty(2 * offsets[row + 1], np.uint8)
            copy_bytes(larger, 0, data, 0, offsets[row])
            data = larger
        copy_from_address(data, offsets[row], text, size[0])
    return data
