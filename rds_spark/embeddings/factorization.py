"""The truncated SVD of sparse rows that tasks build as CSR blocks."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa
from pyspark.ml.linalg import VectorUDT
from pyspark.sql import DataFrame
from pyspark.sql.types import StructType

from rds_spark.core.graph.row_blocks import RowBlock
from rds_spark.core.parameters import fraction, random_seed, whole_number
from rds_spark.engine import arrow_type
from rds_spark.errors import DataError
from rds_spark.linalg.svd import svd
from rds_spark.models.decomposition import Decomposition

# With Arrow's `validateSchema` on, a task can return a Vector's struct, but not the user-defined type.
ROWS = StructType().add("row", VectorUDT.sqlType())
_MAX_K, _MAX_PASSES = 1000, 300


def sparse_vectors(block: RowBlock, width: int) -> pa.Array:
    """Return the rows as the structs of sparse Vectors. `svd` takes their indices in any order."""
    offsets, count = pa.array(block.offsets, pa.int32()), len(block.offsets) - 1
    parts = [
        pa.array(np.zeros(count, np.int8)),
        pa.array(np.full(count, width, np.int32)),
        pa.ListArray.from_arrays(offsets, block.columns),
        pa.ListArray.from_arrays(offsets, block.weights.astype(np.float64, copy=False)),
    ]
    fields = list(arrow_type(VectorUDT.sqlType()))
    typed = [part.cast(field.type) for part, field in zip(parts, fields, strict=True)]
    return pa.StructArray.from_arrays(typed, fields=fields)


@dataclass
class Factorizer:
    """The checked options of an embedding's SVD."""

    k: int
    tolerance: float
    max_passes: int | None
    seed: int

    def __post_init__(self) -> None:
        self.k, self.seed = whole_number("k", self.k, 1, _MAX_K), random_seed(self.seed)
        self.tolerance = fraction("tolerance", self.tolerance)
        passes = _MAX_PASSES if self.max_passes is None else self.max_passes
        self.max_passes = whole_number("max_passes", passes, 3)

    def factorize(self, rows: DataFrame, width: int) -> Decomposition:
        """Return the SVD of `ROWS`, which warns if it does not converge. The metadata saves it a job."""
        found = svd(rows.withMetadata("row", {"ml_attr": {"num_attrs": width}}), "row", **vars(self))
        if not found.total_squares:
            raise DataError("No two occur together more often than by chance, so there is nothing to embed.")
        return found
