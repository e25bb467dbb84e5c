"""Decimals without their declared precision and scale, so that 1.5 and 1.50 are one key."""

from decimal import Decimal

import numpy as np
import pyarrow as pa
from numpy import uint64 as u64

from rds_spark.core.arrays import Words
from rds_spark.core.buffers import values
from rds_spark.core.jit import kernel

_HALF = u64(32)
_LOW_HALF = u64(0xFFFFFFFF)
_TEN = u64(10)


def canonical_decimals(array: pa.Array) -> Words:
    """Return three words a row: the digits without trailing zeros (low, high), and 2 * exponent + sign."""
    if not pa.types.is_decimal128(array.type):
        array = array.cast(pa.decimal128(38, array.type.scale))
    return _strip_zeros(values(array, u64), -array.type.scale)


def decimal_of(words: bytes) -> Decimal:
    """Return the number that one canonical row stands for."""
    exponent, is_negative = divmod(int.from_bytes(words[16:], "little", signed=True), 2)
    digits = int.from_bytes(words[:16], "little") * (-1 if is_negative else 1)
    return Decimal(digits * 10**exponent) if 0 <= exponent <= 76 else Decimal(f"{digits}E{exponent}")


@kernel
def _strip_zeros(words: Words, declared_exponent: int) -> Words:
    result = np.zeros((len(words) // 2, 3), u64)
    for row in range(len(result)):
        low, high = words[2 * row], words[2 * row + 1]
        if low == 0 and high == 0:
            continue
        sign = np.int64(high >> u64(63))
        if sign:
            low = ~low + u64(1)
            high = ~high + u64(low == 0)
        exponent = declared_exponent
        while True:  # long division by ten, in halves of a word
            middle = ((high % _TEN) << _HALF) | (low >> _HALF)
            last = ((middle % _TEN) << _HALF) | (low & _LOW_HALF)
            if last % _TEN:
                break
            low, high = ((middle // _TEN) << _HALF) | (last // _TEN), high // _TEN
            exponent += 1
        result[row, 0], result[row, 1], result[row, 2] = low, high, u64(2 * exponent + sign)
    return result
