"""From specs and a DataFrame to the inputs of a pass and the aggregators that read them."""

import re
from typing import Any

import pyarrow.compute as pc
from pyspark.sql import DataFrame
from pyspark.sql import functions as F
from pyspark.sql import types as T

from rds_spark import engine
from rds_spark.core import envelope
from rds_spark.core.sketches.layout import Header
from rds_spark.engine import Key, select
from rds_spark.errors import FormatError, ParameterError
from rds_spark.sketches import aggregators, specs

_HEADER_BYTES = 512
_GENERATOR = re.compile(r"Column<'((pos)?explode|inline|stack)(_outer)?\(", re.IGNORECASE)


class Binding:
    """Collects the inputs of one pass. Specs over the same key share one, which is hashed once."""

    def __init__(self, df: DataFrame, *, whole_table: bool) -> None:
        self._df, self._whole_table = df, whole_table
        self.inputs: dict[str, engine.ColumnLike | engine.Input] = {}
        self._names: dict[tuple[Any, ...], str] = {}

    def bind(self, spec: specs.Spec) -> aggregators.SpecAggregator:
        if isinstance(spec, specs.KeySpec | specs.UnsizedBloomSpec):
            layout, key = specs.sized_layout(spec), Key.of(self._df, spec.columns)
            reads = [self._add(key.encoded(layout.encode), layout.encode, *spec.columns)]
            if spec.weight is not None:
                reads.append(self._raw(spec.weight, T.NumericType, "weights must be whole numbers")[0])
            return aggregators.KeyAggregator(reads, Header(layout, key.type))
        if isinstance(spec, specs.CountSpec):
            (counted,) = spec.columns or (F.lit(True),)
            return aggregators.CountAggregator([self._add(self._presence(counted), "presence", counted)])
        if isinstance(spec, specs.SumSpec):
            name, data_type = self._raw(spec.columns[0], T.NumericType, "rds.sum needs numbers")
            return aggregators.SumAggregator([name], str(spec.columns[0]), _sum_type(data_type))
        if isinstance(spec, specs.MergedSpec):
            (column,) = spec.columns
            name, _ = self._raw(column, T.BinaryType, "rds.merged needs stored sketches, which are binary")
            return aggregators.MergeAggregator([name], self._expected(column), str(column))
        raise ParameterError(f"Expected a spec such as rds.minhash('user'), not {spec!r}.")

    def _presence(self, column: engine.ColumnLike) -> engine.Input:
        """True, or null where the column is: all that a count needs."""
        return engine.Input(
            (column,),
            lambda array: pc.if_else(array.is_valid(), True, None),
            lambda: F.when(engine.column(self._df, column).isNotNull(), True),
            dictionaries=True,
        )

    def _raw(self, column: engine.ColumnLike, kind: type, need: str) -> tuple[str, T.DataType]:
        (data_type,) = engine.column_types(self._df, [column])
        if not isinstance(data_type, kind):
            raise ParameterError(f"Column {str(column)!r} is of type {data_type.simpleString()}, but {need}.")
        return self._add(column, "raw", column), data_type

    def _add(
        self, wanted: engine.ColumnLike | engine.Input, form: object, *columns: engine.ColumnLike
    ) -> str:
        if generators := [str(x) for x in columns if not isinstance(x, str) and _GENERATOR.match(str(x))]:
            raise ParameterError(
                f"{generators[0]} would repeat the rows of every spec. Do it in a select first."
            )
        identity = (form, *(column if isinstance(column, str) else id(column) for column in columns))
        name = self._names.setdefault(identity, f"input {len(self._names)}")
        self.inputs.setdefault(name, wanted)
        return name

    def _expected(self, column: engine.ColumnLike) -> Header | None:
        """Return a header of the column: its size shapes the merge tree, and its kind the empty union."""
        selected = select(self._df, [column])
        try:
            opening = bytes.fromhex(selected.schema[0].metadata[aggregators.HEADER_KEY])
        except (KeyError, ValueError):
            if not self._whole_table or self._df.isStreaming:
                return None
            sketches = selected.toDF("sketch").dropna()
            first = sketches.selectExpr(f"substring(sketch, 1, {_HEADER_BYTES})").first()
            opening = bytes(first[0]) if first else b""
        try:
            return Header.read(envelope.kind_of(opening), memoryview(opening)[envelope.OPENING.size :])[0]
        except FormatError:
            return None


def _sum_type(data_type: T.DataType) -> T.DataType:
    if isinstance(data_type, T.DecimalType):
        return T.DecimalType(min(data_type.precision + 10, 38), data_type.scale)
    return T.LongType() if isinstance(data_type, T.IntegralType) else T.DoubleType()
