"""The base classes of fitted models, which load and score local data without Spark."""

import contextlib
import dataclasses
import functools
from abc import abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
import pyarrow as pa

from rds_spark.core import records
from rds_spark.core.arrays import Floats, Mask
from rds_spark.core.blocks import Matrix, affine
from rds_spark.core.buffers import contiguous
from rds_spark.core.envelope import Kind, seal
from rds_spark.core.features.encoding import Encoding
from rds_spark.core.storage import Stored
from rds_spark.errors import FormatError, ParameterError

if TYPE_CHECKING:
    from pyspark.sql import DataFrame

    from rds_spark.features.columns import RowFunction

_VECTOR_PARTS = {
    "type": pa.int8(),
    "size": pa.int32(),
    "indices": pa.list_(pa.int32()),
    "values": pa.list_(pa.float64()),
}
_VECTOR = pa.struct(_VECTOR_PARTS)


@dataclass(frozen=True, eq=False, kw_only=True, repr=False)
class Model(Stored):
    """Fields are stored by name, as JSON values or arrays. Rename none, and give a new one a default."""

    kind: ClassVar[Kind]

    encoding: Encoding
    rows: int
    """How many rows were fitted."""
    dropped: int
    """How many rows were left out for a missing value."""
    passes: int

    @property
    def feature_names(self) -> list[str]:
        return self.encoding.names

    def predict(self, data: Any) -> Floats:
        """Score a pandas DataFrame, an Arrow table or a dict of columns. NaN stands for null."""
        x, usable = self._encode(data)
        predictions = self._function()(x)
        if usable is not None:
            predictions[~usable] = np.nan
        return predictions

    def to_bytes(self) -> bytes:
        return seal(self.kind, records.pack({**_fields(self), "encoding": self.encoding.to_record()}))

    @classmethod
    def _from_body(cls, body: memoryview) -> Any:
        record = records.unpack(body)
        try:
            return cls(**{**record, "encoding": Encoding(**record["encoding"])})
        except (KeyError, TypeError) as error:
            raise FormatError(f"The stored model has other fields than this release's: {error}.") from None

    @abstractmethod
    def _function(self) -> "RowFunction":
        """Return the function that scores encoded rows. It is pickled for the workers, so keep it small."""

    def _encode(self, data: Any) -> tuple[Matrix, Mask | None]:
        """Encode a pandas DataFrame, an Arrow table or a dict of columns."""
        with reading_local(data, self.encoding.columns, bool(self.encoding.expressions)) as arrays:
            return self.encoding.encode(arrays)


@dataclass(frozen=True, eq=False, kw_only=True, repr=False)
class LinearModel(Model):
    coefficients: Floats
    """One for each of `feature_names`; with several outputs, one row of them for each."""
    intercept: Any
    """A float; with several outputs, an array."""

    def transform(self, df: "DataFrame", *, output: str = "prediction") -> "DataFrame":
        """Return `df` with the prediction, which is null for a missing feature or by `unseen`."""
        from rds_spark.features.affine import with_affine

        return with_affine(df, self.encoding, self.coefficients, self.intercept, output)

    def _function(self) -> "RowFunction":
        return functools.partial(affine, self.coefficients, self.intercept)


@contextlib.contextmanager
def reading_local(data: Any, names: list[str], has_expressions: bool) -> Iterator[list[pa.Array]]:
    """Give these columns of local data to a block, in which a wrong type becomes a `ParameterError`."""
    try:
        columns = [data[name] for name in names]
    except (KeyError, IndexError, TypeError, ValueError):
        columns = []
    if not columns or hasattr(data, "mapInArrow"):
        raise ParameterError(
            f"Expected local data with the columns {names[:8]}, by name. "
            + "Name a SQL expression's values by its text. " * has_expressions
            + "For a Spark DataFrame, call a model's transform, or rds.sketch."
        )
    try:
        arrays = [contiguous(_to_arrow(column)) for column in columns]
        if len(lengths := sorted({len(array) for array in arrays})) > 1:
            raise ParameterError(f"The columns have different numbers of rows: {lengths}.")
        yield arrays
    except (pa.ArrowException, AttributeError, TypeError) as error:
        raise ParameterError(f"The columns are not like those that were fitted: {error}.") from None


def _fields(value: Any) -> dict[str, Any]:
    return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}


def _to_arrow(column: Any) -> pa.Array | pa.ChunkedArray:
    if isinstance(column, pa.Array | pa.ChunkedArray):
        return column
    if hasattr(column, "tocsr"):
        rows = column.tocsr()
        lists = (pa.ListArray.from_arrays(rows.indptr, it) for it in (rows.indices, rows.data))
        constants = (pa.repeat(it, rows.shape[0]) for it in (0, rows.shape[1]))
        return pa.StructArray.from_arrays([*constants, *lists], list(_VECTOR_PARTS)).cast(_VECTOR)
    if hasattr(next((it for it in column if it is not None), None), "__UDT__"):  # Spark's own Vectors
        return pa.array([None if it is None else it.__UDT__.serialize(it) for it in column], _VECTOR)
    return pa.array(list(column) if getattr(column, "ndim", 1) == 2 else column, from_pandas=True)
