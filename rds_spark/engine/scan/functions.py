"""The allowlist of Catalyst's expressions, each with the Arrow computation that gives Spark's values.

An operand is an array or a scalar, and at least one is an array. Overflow under ANSI is an `ArrowInvalid`.
"""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import types

from rds_spark.core.arrays import Longs
from rds_spark.engine.jvm import FunctionCall, Literal, Unavailable
from rds_spark.engine.scan import datetimes
from rds_spark.engine.scan.arrays import constants, is_bytes
from rds_spark.engine.scan.datetimes import DAY

_MICROS = 10**6
_INSTANT = pa.timestamp("us", "UTC")


class Function(NamedTuple):
    """`accepts` sees the call when it is planned. `compute` gets the call, then its operands."""

    accepts: Callable[[FunctionCall], bool]
    compute: Callable[..., Any]


def require_known(call: FunctionCall) -> None:
    if call.function not in FUNCTIONS or not FUNCTIONS[call.function].accepts(call):
        operands = ", ".join(str(it.type) for it in call.arguments)
        raise Unavailable(f"the plan computes {call.function.rpartition('.')[2]}({operands})")


# What a function accepts


def _on(*kinds: Callable[[pa.DataType], bool]) -> Callable[[FunctionCall], bool]:
    return lambda call: all(any(is_kind(it.type) for is_kind in kinds) for it in call.arguments)


def _has_unit(position: int, units: set[str]) -> Callable[[FunctionCall], bool]:
    return lambda call: isinstance(call.arguments[position], Literal) and _unit(call, position) in units


def _unit(call: FunctionCall, position: int) -> str:
    return str(call.arguments[position].value).lower()


def _is_literal_list(call: FunctionCall) -> bool:
    value, *listed = call.arguments
    is_exact = not types.is_floating(value.type) and not types.is_binary(value.type)
    return _ATOMS(call) and is_exact and all(isinstance(it, Literal) for it in listed)


_ANY = _on(lambda _: True)
_ATOMS = _on(lambda kind: not types.is_nested(kind))
_NUMBERS, _WIDE_INTEGERS = _on(types.is_integer, types.is_floating), _on(types.is_int32, types.is_int64)
_STRINGS, _INSTANTS = _on(types.is_string), _on(_INSTANT.equals)

# Comparisons. In Spark NaN equals itself, and is greater than every other number.


def _equal(a: Any, b: Any) -> Any:
    same = pc.equal(a, b)
    return pc.or_(same, pc.and_(pc.is_nan(a), pc.is_nan(b))) if types.is_floating(a.type) else same


def _less(a: Any, b: Any) -> Any:
    less = pc.less(a, b)
    return pc.or_(less, pc.and_not(pc.is_nan(b), pc.is_nan(a))) if types.is_floating(a.type) else less


def _is_in(value: Any, listed: list[Any]) -> Any:
    found = pc.is_in(value, constants([it for it in listed if it is not None], value.type))
    unknown = pa.scalar(None, pa.bool_())
    found = pc.or_kleene(found, unknown) if None in listed else found
    return pc.if_else(pc.is_valid(value), found, unknown) if value.null_count else found


def _case(call: FunctionCall, *operands: Any) -> Any:
    result = operands[-1] if len(operands) % 2 else pa.scalar(None, call.type)
    for condition, value in reversed(list(zip(operands[::2], operands[1::2], strict=False))):
        result = pc.if_else(pc.coalesce(condition, False), value, result)
    return result


# Arithmetic


def _checked(name: str) -> Callable[..., Any]:
    return lambda call, *operands: pc.call_function(name + "_checked" * call.options["ansi"], operands)


def _divisor(call: FunctionCall, divisor: Any) -> Any:
    """Outside ANSI mode, division by zero is null."""
    null = pa.scalar(None, divisor.type)
    return divisor if call.options["ansi"] else pc.if_else(pc.equal(divisor, 0), null, divisor)


def _remainder(call: FunctionCall, a: Any, b: Any) -> Any:
    b = _divisor(call, pc.if_else(pc.equal(b, -1), pa.scalar(1, b.type), b))  # min / -1 would overflow
    return pc.subtract(a, pc.multiply(pc.divide_checked(a, b), b))


def _pmod(call: FunctionCall, a: Any, b: Any) -> Any:
    rest = _remainder(call, a, b)
    return pc.if_else(pc.less(rest, 0), _remainder(call, pc.add(rest, b), b), rest)


# Dates and casts


def _by_numpy(compute: Callable[[FunctionCall, Longs], Longs], position: int = 0) -> Callable[..., Any]:
    """Apply `compute` to the days of dates, or to the whole seconds of timestamps. Results are alike."""

    def apply(call: FunctionCall, *operands: Any) -> Any:
        array = operands[position]
        is_date = types.is_date(array.type)
        ticks = array.view(pa.int32() if is_date else pa.int64())
        numbers = (ticks.fill_null(0) if array.null_count else ticks).to_numpy()
        result = compute(call, numbers.astype(np.int64) if is_date else numbers // _MICROS)
        nulls = array.is_null().to_numpy(False) if array.null_count else None
        if types.is_timestamp(call.type):
            return pc.multiply_checked(pa.array(result, mask=nulls), _MICROS).view(call.type)
        return pa.array(result.astype(f"i{call.type.bit_width // 8}"), mask=nulls).view(call.type)

    return apply


def _clock(call: FunctionCall, seconds: Longs) -> Longs:
    return datetimes.local(seconds, call.options["zone"]) if call.arguments[0].type.tz else seconds


def _days(operand: Any) -> Any:
    return operand.cast(pa.int32())


def _cast(call: FunctionCall) -> Callable[..., Any] | None:
    """Return the computation of a cast that both libraries define alike."""
    source, target = call.arguments[0].type, call.type
    if types.is_timestamp(source) and types.is_date(target):
        return _by_numpy(lambda call, seconds: _clock(call, seconds) // DAY)
    if types.is_date(source) and target == _INSTANT:
        return _by_numpy(lambda call, days: datetimes.start_of_day(days, call.options["zone"]))
    if source == _INSTANT and types.is_int64(target):
        return _by_numpy(lambda _, seconds: seconds)
    if types.is_integer(source) and types.is_integer(target):
        return lambda call, value: value.cast(target, safe=call.options["ansi"])
    is_rounded = types.is_floating(target) and (types.is_integer(source) or types.is_floating(source))
    is_counted = types.is_boolean(source) and (types.is_integer(target) or types.is_floating(target))
    if is_rounded or is_counted or (types.is_integer(source) and types.is_string(target)):
        return lambda _, value: value.cast(target, safe=False)
    if types.is_decimal(target) and (types.is_integer(source) or types.is_decimal(source)):
        digits = (
            source.precision - source.scale
            if types.is_decimal(source)
            else len(str(2**source.bit_width // 2))
        )
        if target.precision - target.scale >= digits and target.scale >= getattr(source, "scale", 0):
            return lambda _, value: value.cast(target)
    return None


def _plain(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda _, *operands: function(*operands)


def _match(function: Callable[..., Any]) -> Function:
    def accepts(call: FunctionCall) -> bool:
        pattern = call.arguments[1]
        return _STRINGS(call) and isinstance(pattern, Literal) and pattern.value is not None

    return Function(accepts, lambda call, text, _: function(text, call.arguments[1].value))


_of_days = functools.partial(Function, _on(types.is_date))

FUNCTIONS = {
    "EqualTo": Function(_ATOMS, _plain(_equal)),
    "EqualNullSafe": Function(
        _ATOMS, lambda _, a, b: pc.coalesce(_equal(a, b), pc.and_(pc.is_null(a), pc.is_null(b)))
    ),
    "LessThan": Function(_ATOMS, _plain(_less)),
    "GreaterThan": Function(_ATOMS, lambda _, a, b: _less(b, a)),
    "LessThanOrEqual": Function(_ATOMS, lambda _, a, b: pc.invert(_less(b, a))),
    "GreaterThanOrEqual": Function(_ATOMS, lambda _, a, b: pc.invert(_less(a, b))),
    "In": Function(_is_literal_list, lambda call, a, *_: _is_in(a, [it.value for it in call.arguments[1:]])),
    "InSet": Function(_is_literal_list, lambda call, a: _is_in(a, call.options["values"])),
    "IsNull": Function(_ANY, _plain(pc.is_null)),
    "IsNotNull": Function(_ANY, _plain(pc.is_valid)),
    "IsNaN": Function(_NUMBERS, lambda _, a: pc.coalesce(pc.is_nan(a), False)),
    "Not": Function(_ATOMS, _plain(pc.invert)),
    "And": Function(_ATOMS, _plain(pc.and_kleene)),
    "Or": Function(_ATOMS, _plain(pc.or_kleene)),
    "If": Function(_ATOMS, _case),
    "CaseWhen": Function(_ATOMS, _case),
    "Coalesce": Function(_ATOMS, _plain(pc.coalesce)),
    "Add": Function(_NUMBERS, _checked("add")),
    "Subtract": Function(_NUMBERS, _checked("subtract")),
    "Multiply": Function(_NUMBERS, _checked("multiply")),
    "UnaryMinus": Function(_NUMBERS, _checked("negate")),
    "Abs": Function(_NUMBERS, _checked("abs")),
    "Divide": Function(_on(types.is_float64), lambda call, a, b: pc.divide_checked(a, _divisor(call, b))),
    "Remainder": Function(_on(types.is_integer), _remainder),
    "Pmod": Function(_WIDE_INTEGERS, _pmod),
    "Cast": Function(lambda call: _cast(call) is not None, lambda call, a: _cast(call)(call, a)),  # type: ignore[misc]
    "StartsWith": _match(pc.starts_with),
    "EndsWith": _match(pc.ends_with),
    "Contains": _match(pc.match_substring),
    "Concat": Function(
        lambda call: _STRINGS(call) and is_bytes(call.type),
        lambda _, *parts: pc.binary_join_element_wise(*parts, ""),
    ),
    "GetStructField": Function(_ANY, lambda call, a: pc.struct_field(a, [call.options["ordinal"]])),
    "Year": _of_days(_by_numpy(lambda _, days: 1970 + datetimes.months(days) // 12)),
    "Quarter": _of_days(_by_numpy(lambda _, days: 1 + datetimes.months(days) % 12 // 3)),
    "Month": _of_days(_by_numpy(lambda _, days: 1 + datetimes.months(days) % 12)),
    "DayOfMonth": _of_days(_by_numpy(lambda _, days: 1 + days - datetimes.truncated_days(days, "month"))),
    "DayOfWeek": _of_days(_by_numpy(lambda _, days: 1 + (days + 4) % 7)),
    "Hour": Function(_on(types.is_timestamp), _by_numpy(lambda call, it: _clock(call, it) % DAY // 3600)),
    "Minute": Function(_on(types.is_timestamp), _by_numpy(lambda call, it: _clock(call, it) % 3600 // 60)),
    "DateAdd": Function(_ATOMS, lambda call, day, days: pc.add(_days(day), _days(days)).cast(call.type)),
    "DateSub": Function(_ATOMS, lambda call, day, days: pc.subtract(_days(day), _days(days)).cast(call.type)),
    "DateDiff": Function(_on(types.is_date), lambda _, a, b: pc.subtract(_days(a), _days(b))),
    "TruncDate": Function(
        _has_unit(1, datetimes.DATE_UNITS),
        _by_numpy(lambda call, days: datetimes.truncated_days(days, _unit(call, 1))),
    ),
    "TruncTimestamp": Function(
        _has_unit(0, datetimes.TIMESTAMP_UNITS),
        _by_numpy(lambda call, it: datetimes.truncated_instants(it, _unit(call, 0), call.options["zone"]), 1),
    ),
}
