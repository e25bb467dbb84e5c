"""Scalar subqueries as arguments of Python functions, which Spark confuses.

An executor sends Python equal arguments once (``EvalPythonEvaluatorFactory``). It compares subqueries by
their plans, whose tables were not serialized. So it takes two that differ only in their tables for one, and
it fails on a plan that holds a Python function, which cannot be copied without a session.
"""

import itertools
import re
import uuid
import weakref
from collections.abc import Callable
from typing import TypeVar

import pyarrow as pa
from pyspark.sql import Column
from pyspark.sql import functions as F

from rds_spark.errors import ParameterError

E = TypeVar("E")
_LENGTHS = itertools.count(2**30)
_SHOWS_SUBQUERY = r"(?i)\bselect\b|subquery|\(\["  # as SQL; `DataFrame.scalar` through Connect; and without
_live: "weakref.WeakSet[Guarded]" = weakref.WeakSet()


def kept_apart(column: Column, *, is_key: bool) -> Column:
    """Return the same values by an expression that equals no other.

    Any column may stand for a subquery, since the optimizer inlines aliases. Only one that shows a subquery
    is projected, since each use of a projected column is computed anew.
    """
    shows_subquery = bool(re.search(_SHOWS_SUBQUERY, str(column)))
    if is_key and not shows_subquery:  # for small values, cheaper than a slice: no odd number is even
        return F.when(F.xxhash64(column).bitwiseOR(1) != 2 * next(_LENGTHS), column)
    return sliced(column, F.call_function, F.lit, project=shows_subquery)


def sliced(argument: E, call: Callable[..., E], lit: Callable[[int], E], *, project: bool) -> E:
    """Pass a Column, or an expression of Catalyst's, through a slice of another length each time.

    To `project` is to compute it in the operator below, so that no plan is compared. From Spark 4 on,
    ``nullif`` does that, except in a filter or a branch of CASE.
    """
    alone = call("slice", call("array", argument), lit(1), lit(next(_LENGTHS)))
    return call("element_at", call("nullif", alone, call("array")) if project else alone, lit(1))


class Guarded:
    """A SQL function that refuses arguments which Spark may have confused, where none could be kept apart.

    Such an argument is constant, and shares its memory with another. Spark computes equal calls once, so two
    calls that share all their arguments were confused too, unless each `is_chained` into another function.
    """

    def __init__(self, name: str, function: Callable[..., pa.Array], *, is_chained: bool) -> None:
        self._name, self._function, self._is_chained = name, function, is_chained
        self._registration = uuid.uuid4()
        self._call: object = None
        self._held: list[pa.Array] = []  # keeps the addresses in `_call` from being reused

    def __call__(self, *arrays: pa.Array, **named: pa.Array) -> pa.Array:
        given = [*arrays, *named.values()]
        self._call, self._held = None, []
        constants = [array for array in given if _looks_constant(array)]
        sketches = [_address(array) for array in constants if _holds_sketches(array.type)]
        is_confused = len(set(sketches)) < len(sketches)
        if constants and not self._is_chained:
            call = self._registration, list(named), list(map(_address, given))
            is_confused |= any(other._call == call for other in _live)
            self._call, self._held = call, given
            _live.add(self)
        if is_confused:
            raise ParameterError(
                f"{self._name} got the same argument twice. Spark does that to scalar subqueries that differ "
                "only in their tables. Put them in FROM: SELECT rds_jaccard(a, b) FROM "
                "(SELECT collect_list(users) a FROM x), (SELECT collect_list(users) b FROM y). "
                "To pass one sketch twice, write rds_union(sketch) for one of the two."
            )
        return self._function(*arrays, **named)


def _looks_constant(array: pa.Array) -> bool:
    return len(array) > 0 and _address(array) is not None and array[0].equals(array[-1])


def _holds_sketches(kind: pa.DataType) -> bool:
    return kind in (pa.binary(), pa.large_binary()) or pa.types.is_list(kind) or pa.types.is_large_list(kind)


def _address(array: pa.Array) -> int | None:
    """Return where the values or their offsets lie. The first buffer marks the nulls."""
    return next((buffer.address for buffer in array.buffers()[1:] if buffer), None)
