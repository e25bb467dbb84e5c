"""Evaluating expressions on a batch, whole columns at a time."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rds_spark.engine.jvm import Expression, FunctionCall
from rds_spark.engine.scan.arrays import conform
from rds_spark.engine.scan.functions import FUNCTIONS

Value: TypeAlias = pa.Array | pa.Scalar
"""A scalar stands for all rows. Strings may be dictionary-encoded."""


class Evaluator:
    """`leaf` gives the value of a column or a literal on `rows` rows. Each subexpression is computed once."""

    def __init__(self, rows: int, leaf: Callable[[Any], Value]) -> None:
        self.rows, self._leaf = rows, leaf
        self._known: dict[int, Value] = {}

    def __call__(self, expression: Expression) -> Value:
        if id(expression) not in self._known:
            is_call = isinstance(expression, FunctionCall)
            value = _apply(expression, self._operands(expression)) if is_call else self._leaf(expression)  # type: ignore[arg-type]
            is_ready = isinstance(value, pa.Scalar) or pa.types.is_nested(expression.type)
            self._known[id(expression)] = value if is_ready else conform(value, expression.type, encoded=True)
        return self._known[id(expression)]

    def where(self, mask: Value) -> "Evaluator":
        """Return the evaluator of the rows where `mask` is true."""
        # In PyArrow 14, `true_count` crashes on an array whose nulls are not yet counted.
        rows = pc.sum(mask, min_count=0).as_py() * (self.rows if isinstance(mask, pa.Scalar) else 1)
        if rows == self.rows:
            return self

        def leaf(expression: Expression) -> Value:
            value = self(expression)
            return value if isinstance(value, pa.Scalar) else value.filter(mask)

        return Evaluator(rows, leaf)

    def passing(self, conditions: Sequence[Expression]) -> "Evaluator":
        """Keep the rows that meet all conditions. One may fail only in rows that meet the others."""
        if not conditions or not self.rows:
            return self
        results = [self._attempt(it) for it in conditions]
        masks = [it for it in results if it is not None] or [self(conditions[0])]
        failed = [it for it, result in zip(conditions, results, strict=True) if result is None]
        return self.where(functools.reduce(pc.and_, masks)).passing(failed)

    def _attempt(self, expression: Expression) -> Value | None:
        try:
            return self(expression)
        except pa.ArrowInvalid:
            return None

    def _operands(self, call: FunctionCall) -> list[Value]:
        """Spark evaluates an operand only for the rows that need it, so only those may fail."""
        operands = [self._attempt(argument) for argument in call.arguments]
        for at, argument in enumerate(call.arguments):
            if operands[at] is None:
                operands[at] = self._only_where(argument, _is_needed(call.function, operands, at))
        return operands

    def _only_where(self, expression: Expression, mask: Value) -> Value:
        some = self.where(mask)
        if not some.rows:
            return pa.scalar(None, expression.type)
        value = some(expression)
        if some is self or isinstance(value, pa.Scalar):
            return value
        chosen = mask.to_numpy(False)
        return value.take(pa.array(np.cumsum(chosen) - 1, mask=~chosen))


def _apply(call: FunctionCall, operands: Sequence[Value]) -> Value:
    compute = FUNCTIONS[call.function].compute
    arrays = [it for it in operands if isinstance(it, pa.Array)]
    if not arrays:
        return compute(call, *(pa.repeat(it, 1) for it in operands))[0]
    if call.function == "IsNotNull" and not arrays[0].null_count:  # Spark adds one for each compared column.
        return pa.scalar(True)
    if (
        len(arrays) == 1
        and isinstance(coded := arrays[0], pa.DictionaryArray)
        and len(coded.dictionary) < len(coded)
    ):
        entries = pa.concat_arrays([coded.dictionary, pa.nulls(1, coded.dictionary.type)])
        results = compute(call, *(entries if it is coded else it for it in operands))
        return results.take(coded.indices.fill_null(len(entries) - 1) if coded.null_count else coded.indices)
    return compute(
        call, *(it.dictionary_decode() if isinstance(it, pa.DictionaryArray) else it for it in operands)
    )


def _is_needed(function: str, operands: Sequence[Value | None], at: int) -> Value:
    """Return the rows whose result depends on an operand, given the others that are known."""
    known = [it for it in operands if it is not None]
    if function in ("And", "Or"):
        masks = [pc.coalesce(pc.equal(it, function == "And"), True) for it in known]
    elif function in ("If", "CaseWhen"):  # conditions and values alternate
        masks = [pc.coalesce(pc.invert(it), True) for it in operands[: at - at % 2 : 2]]
        masks += [pc.coalesce(operands[at - 1], False)] if at % 2 else []
    elif function == "Coalesce":
        masks = [pc.is_null(it) for it in operands[:at]]
    else:
        masks = [] if function in ("EqualNullSafe", "In") else [pc.is_valid(it) for it in known]
    return functools.reduce(pc.and_, masks, pa.scalar(True))
