"""Machine operations that Numba does not expose. None of them checks bounds."""

from typing import Any

import numpy as np
from llvmlite import ir

from rds_spark.core.jit import intrinsic

_INT32, _POINTER = ir.IntType(32), ir.IntType(8).as_pointer()


def _types() -> Any:
    from numba import types

    return types


def _element(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    array = context.make_array(signature.args[0])(context, builder, arguments[0])
    return builder.gep(array.data, [arguments[1]])


def _unaligned_load(bits: int) -> Any:
    def load(typing_context: Any, data: Any, position: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            pointer = _element(context, builder, signature, arguments)
            value = builder.load(builder.bitcast(pointer, ir.IntType(bits).as_pointer()), align=1)
            return builder.zext(value, ir.IntType(64))

        return _types().uint64(data, _types().int64), generate

    return intrinsic(load)


def _unaligned_store(bits: int) -> Any:
    def store(typing_context: Any, data: Any, position: Any, value: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
            pointer = _element(context, builder, signature, arguments)
            narrow = builder.trunc(arguments[2], ir.IntType(bits))
            builder.store(narrow, builder.bitcast(pointer, ir.IntType(bits).as_pointer()), align=1)

        return _types().void(data, _types().int64, _types().uint64), generate

    return intrinsic(store)


signed: Any = np.int64  # a cast inside kernels; Any, so that mypy takes its result for an int

# Little-endian integers at any position of a byte array, as uint64.
load8, load16, load32, load64 = map(_unaligned_load, (8, 16, 32, 64))
store8, store16, store32, store64 = map(_unaligned_store, (8, 16, 32, 64))


def _popcount(typing_context: Any, word: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.ctpop(arguments[0])

    return _types().int64(_types().uint64), generate


def _rotate_left(typing_context: Any, word: Any, bits: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        word, bits = arguments
        return builder.or_(builder.shl(word, bits), builder.lshr(word, builder.sub(bits.type(64), bits)))

    return _types().uint64(_types().uint64, _types().int64), generate


def _prefetch(typing_context: Any, array: Any, index: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        from numba.core import cgutils

        pointer = builder.bitcast(_element(context, builder, signature, arguments), _POINTER)
        shape = ir.FunctionType(ir.VoidType(), [_POINTER] + [_INT32] * 3)
        function = cgutils.get_or_insert_function(builder.module, shape, "llvm.prefetch.p0i8")
        for_reading, high_locality, is_data = map(_INT32, (0, 3, 1))
        builder.call(function, [pointer, for_reading, high_locality, is_data])

    return _types().void(array, _types().int64), generate


def _copy_bytes(typing_context: Any, target: Any, at: Any, source: Any, start: Any, size: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        from numba.core import cgutils

        origin = context.make_array(signature.args[2])(context, builder, arguments[2])
        into = _element(context, builder, signature, arguments)
        cgutils.raw_memcpy(builder, into, builder.gep(origin.data, [arguments[3]]), arguments[4], 1)

    return _types().void(target, _types().int64, source, _types().int64, _types().int64), generate


def _or_bit_in_8_words(typing_context: Any, words: Any, first: Any, fields: Any) -> Any:
    """In each of eight words, set the bit that the next six bits of `fields` name: one vector operation."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        lanes = ir.VectorType(ir.IntType(64), 8)
        pointer = builder.bitcast(_element(context, builder, signature, arguments), lanes.as_pointer())
        spread = lanes([0] * 8)
        for lane in range(8):
            spread = builder.insert_element(spread, arguments[2], _INT32(lane))
        places = builder.and_(builder.lshr(spread, lanes(list(range(0, 48, 6)))), lanes([63] * 8))
        bits = builder.shl(lanes([1] * 8), places)
        builder.store(builder.or_(builder.load(pointer, align=8), bits), pointer, align=8)

    return _types().void(words, _types().int64, _types().uint64), generate


or_bit_in_8_words: Any = intrinsic(_or_bit_in_8_words)
rotate_left: Any = intrinsic(_rotate_left)  # by 1 to 63 bits
popcount: Any = intrinsic(_popcount)
prefetch: Any = intrinsic(_prefetch)
copy_bytes: Any = intrinsic(_copy_bytes)
