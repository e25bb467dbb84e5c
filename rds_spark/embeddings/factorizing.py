"""Handing sparse rows to `svd`."""

from typing import Any

import numpy as np
import pyarrow as pa
from pyspark.ml.linalg import VectorUDT
from pyspark.sql import DataFrame
from pyspark.sql.types import StructType

from rds_spark.core.graph.bands import Band
from rds_spark.engine import arrow_type
from rds_spark.errors import DataError, LimitError
from rds_spark.linalg.svd import svd
from rds_spark.models.decomposition import Decomposition

MAX_K = 1000
ROWS = StructType().add("row", VectorUDT())


def sparse_vectors(band: Band, width: int) -> pa.Array:
    """Return the rows as ML Vectors. `svd` takes their indices in any order."""
    offsets, count = pa.array(band.offsets, pa.int32()), len(band.offsets) - 1
    parts = [
        pa.array(np.zeros(count, np.int8)),
        pa.array(np.full(count, width, np.int32)),
        pa.ListArray.from_arrays(offsets, band.columns),
        pa.ListArray.from_arrays(offsets, band.weights.astype(np.float64, copy=False)),
    ]
    fields = list(arrow_type(VectorUDT()))
    typed = [part.cast(field.type) for part, field in zip(parts, fields, strict=True)]
    return pa.StructArray.from_arrays(typed, fields=fields)


def factorize(rows: DataFrame, width: int, k: int, tolerance: float, seed: int) -> Decomposition:
    """Return the converged truncated SVD of `ROWS`."""
    known: dict[str, Any] = {"ml_attr": {"num_attrs": width}}  # which spares `svd` a job
    found = svd(rows.withMetadata("row", known), "row", k, tolerance=tolerance, max_passes=300, seed=seed)
    if not found.converged:
        raise LimitError(
            f"The SVD is at a residual of {found.residual:.1e} after {found.passes} passes. Raise tolerance."
        )
    if not found.total_squares:
        raise DataError("No two occur together more often than by chance, so there is nothing to embed.")
    return found
