"""From specs and a DataFrame to the inputs of a pass and the aggregators that read them."""

import dataclasses
import re
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, ClassVar

import pyarrow as pa
import pyarrow.compute as pc
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F
from pyspark.sql import types as T

from rds_spark import engine
from rds_spark.core import envelope
from rds_spark.core.keys import Keys
from rds_spark.core.sketches import FAMILIES, FAMILY_BYTE, is_interchange
from rds_spark.core.sketches.column import NOTHING, read_cell
from rds_spark.core.sketches.layout import Header
from rds_spark.core.sketches.recognition import OPENING_BYTES, OPENINGS, SKETCH_OF_SKETCHES, refuse_sketches
from rds_spark.engine import ColumnLike, Key, select
from rds_spark.errors import FormatError, ParameterError
from rds_spark.sketches.aggregators import HEADER_KEY, MergeAggregator, SpecAggregator

_HEADER_BYTES = 1 << 20
_GENERATOR = re.compile(r"Column<'((pos)?explode|inline|stack)(_outer)?\(", re.IGNORECASE)


@dataclass(frozen=True, eq=False)
class Spec(ABC):
    """What to build, and from which columns."""

    NAME: ClassVar[str] = "sketch"

    columns: tuple[ColumnLike, ...]
    weight: ColumnLike | None = field(default=None, kw_only=True)

    @abstractmethod
    def bind(self, binding: "Binding") -> SpecAggregator:
        """Add the inputs to a pass, and return the aggregator that reads them."""

    def columns_in(self, df: DataFrame) -> tuple[ColumnLike, ...]:
        """Return the columns and expressions that it reads of this table."""
        return self.columns

    def described(self) -> dict[str, Any]:
        """Return the form that an incremental table stores."""
        weight = {} if self.weight is None else {"weight": self.weight}
        return {"kind": self.NAME, "column": list(self.columns), **weight}

    def merger(self, read: str, field: T.StructField) -> SpecAggregator:
        """Return the aggregator that rolls up a column of this spec's results."""
        return MergeAggregator([read], None, field.name)


class Binding:
    """Collects the inputs of one pass. Specs over the same key share one, which is hashed once."""

    def __init__(self, df: DataFrame, *, whole_table: bool) -> None:
        self.df, self._whole_table = df, whole_table
        self.inputs: dict[str, ColumnLike | engine.Input] = {}
        self._names: dict[tuple[Any, ...], str] = {}

    def bind(self, spec: Spec) -> SpecAggregator:
        if not isinstance(spec, Spec):
            raise ParameterError(f"Expected a spec such as rds.minhash('user'), not {spec!r}.")
        return spec.bind(self)

    def add(self, wanted: ColumnLike | engine.Input, form: object, *columns: ColumnLike) -> str:
        """Return the name of an input. Those of one `form` and the same `columns` are one."""
        if generators := [str(x) for x in columns if not isinstance(x, str) and _GENERATOR.match(str(x))]:
            raise ParameterError(
                f"{generators[0]} would repeat the rows of every spec. Do it in a select first."
            )
        identity = (form, *(column if isinstance(column, str) else id(column) for column in columns))
        name = self._names.setdefault(identity, f"input {len(self._names)}")
        self.inputs.setdefault(name, wanted)
        return name

    def type_of(self, column: ColumnLike, kind: Any, need: str) -> T.DataType:
        (data_type,) = engine.column_types(self.df, [column])
        if not isinstance(data_type, kind):
            raise ParameterError(f"Column {str(column)!r} is of type {data_type.simpleString()}, but {need}.")
        return data_type

    def raw(self, column: ColumnLike, kind: Any, need: str) -> tuple[str, T.DataType]:
        """Add a column as it is."""
        data_type = self.type_of(column, kind, need)
        return self.add(column, "raw", column), data_type

    def presence(self, column: ColumnLike) -> str:
        """Add true, or null where the column is: all that a count needs."""
        df = self.df
        wanted = engine.Input(
            (column,),
            lambda array: pc.if_else(array.is_valid(), True, None),
            lambda: F.when(engine.column(df, column).isNotNull(), True),
            dictionaries=True,
        )
        return self.add(wanted, "presence", column)

    def keys(self, key: Key, encode: Callable[[Keys], pa.Array]) -> str:
        """Add `encode` of the keys, which must not be stored sketches."""
        wanted = dataclasses.replace(key.encoded(encode), dictionaries=True)
        if key.type == ("binary",) and not key.struct:
            if HEADER_KEY in select(self.df, key.columns).schema[0].metadata:
                raise ParameterError(f"Column {str(key.columns[0])!r}: {SKETCH_OF_SKETCHES}")
            guarded = dataclasses.replace(
                key, columns=(refusing_sketches(engine.column(self.df, key.columns[0])),)
            )
            native = guarded.encoded(encode).native
            wanted = engine.Input(key.columns, lambda it: encode(refuse_sketches(Keys.of(it))), native, True)
        return self.add(wanted, encode, *key.columns)

    def expected(self, column: ColumnLike) -> Header | None:
        """Return a header of the column: its size shapes the merge tree, and its kind the empty union."""
        selected = select(self.df, [column])
        try:
            opening = bytes.fromhex(selected.schema[0].metadata[HEADER_KEY])
        except (KeyError, ValueError):
            if not self._whole_table or self.df.isStreaming:
                return None
            cell = F.col("cell")
            shown = F.when(_is_of(cell, *FAMILIES), cell).otherwise(F.substring(cell, 1, _HEADER_BYTES))
            first = selected.toDF("cell").where(cell != F.lit(bytearray(NOTHING))).select(shown).first()
            opening = bytes(first[0]) if first else b""
        try:
            if is_interchange(opening):
                return read_cell(memoryview(opening))[0]
            kind = envelope.kind_of(opening + bytes(envelope.CHECKSUM_BYTES))  # a header has no checksum
            return Header.read(kind, memoryview(opening)[envelope.OPENING.size :])[0]
        except FormatError:
            return None


def refusing_sketches(keys: Column) -> Column:
    """Return a binary column that fails in the JVM on a stored sketch."""
    might_be = _is_of(keys, envelope.MAGIC[FAMILY_BYTE], *FAMILIES)
    is_sketch = might_be & F.hex(F.substring(keys, 1, OPENING_BYTES)).rlike(OPENINGS)
    refusal = F.raise_error(engine.encode_error(ParameterError(SKETCH_OF_SKETCHES)))
    return F.when(is_sketch, refusal).otherwise(keys)


def _is_of(cells: Column, *families: int) -> Column:
    return F.substring(cells, FAMILY_BYTE + 1, 1).isin([F.lit(bytearray([it])) for it in families])
