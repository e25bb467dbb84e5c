"""Parquet files of ML Vectors: writing them as Spark would, only sooner, and the cost of reading them."""

import json
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from pyspark.ml.linalg import VectorUDT
from pyspark.sql.types import DoubleType, StructType

_INDICES, _ENTRIES = (pa.list_(pa.field("element", it, nullable=False)) for it in (pa.int32(), pa.float64()))


def write_vectors(path: str, x: Any, y: np.ndarray) -> None:
    """Write the columns "features" and "label". An array gives dense Vectors, and CSR sparse ones."""
    (count, width), is_dense = x.shape, isinstance(x, np.ndarray)
    offsets, entries = (np.arange(count + 1) * width, x.ravel()) if is_dense else (x.indptr, x.data)
    indices = (
        pa.nulls(count, _INDICES) if is_dense else pa.ListArray.from_arrays(offsets, x.indices, _INDICES)
    )
    parts = {
        pa.field("type", pa.int8(), nullable=False): pa.array(np.full(count, is_dense, np.int8)),
        pa.field("size", pa.int32()): pa.array(
            np.full(count, width, np.int32), mask=np.full(count, is_dense)
        ),
        pa.field("indices", _INDICES): indices,
        pa.field("values", _ENTRIES): pa.ListArray.from_arrays(offsets, entries, _ENTRIES),
    }
    schema = StructType().add("features", VectorUDT()).add("label", DoubleType())
    table = pa.table(
        {"features": pa.StructArray.from_arrays(list(parts.values()), fields=list(parts)), "label": y},
        metadata={"org.apache.spark.sql.parquet.row.metadata": json.dumps(schema.jsonValue())},
    )
    pq.write_table(table, path, use_dictionary=not is_dense, write_page_checksum=True)
