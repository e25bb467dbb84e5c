"""The truncated SVD of sparse rows that tasks build as CSR blocks."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
from pyspark.ml.linalg import VectorUDT
from pyspark.sql.types import StructType

from rds_spark import engine
from rds_spark.core.blocks import Block, csr
from rds_spark.core.buffers import offsets_of
from rds_spark.core.features.encoding import Encoding
from rds_spark.core.graph.row_blocks import RowBlock
from rds_spark.core.linalg.factoring import Problem
from rds_spark.core.linalg.svd import EXACT_WIDTH, OVERSAMPLING, exact_svd, krylov_svd
from rds_spark.core.optim.local_passes import LocalPasses
from rds_spark.core.parameters import fraction, random_seed, whole_number
from rds_spark.errors import DataError
from rds_spark.linalg.svd import as_model, svd
from rds_spark.models.decomposition import Decomposition

# With Arrow's `validateSchema` on, a task can return a Vector's struct, but not the user-defined type.
_ROWS = StructType().add("row", VectorUDT.sqlType())
_MAX_K, _MAX_PASSES = 1000, 300
# One task holds 200 MB of entries and 400 MB of Krylov vectors. A product then takes less than a Spark job.
_LOCAL_ENTRIES, _LOCAL_BLOCK_NUMBERS = 1 << 24, 1 << 21


@dataclass
class Factorizer:
    """The checked options of an embedding's SVD."""

    k: int
    tolerance: float
    max_passes: Any
    """None stands for the default."""
    seed: int

    def __post_init__(self) -> None:
        self.k, self.seed = whole_number("k", self.k, 1, _MAX_K), random_seed(self.seed)
        self.tolerance = fraction("tolerance", self.tolerance)
        passes = _MAX_PASSES if self.max_passes is None else self.max_passes
        self.max_passes = whole_number("max_passes", passes, 3)

    def factorize(
        self,
        counts: engine.Messages,
        weigh: Callable[[RowBlock, Any], RowBlock],
        state: Any,
        width: int,
        entries: int,
    ) -> Decomposition:
        """Return the SVD of the rows `weigh(block, state)`, with a warning if it does not converge.

        `counts` sends its blocks to route 0. If their `entries` are few, one task makes all the passes.
        """
        shared = engine.share(counts.df.sparkSession, state)

        def weighted(inboxes: engine.Inboxes) -> Iterator[RowBlock]:
            return (weigh(block, shared.get()) for _, inbox in inboxes for block in inbox)

        numbers = width * (self.k + OVERSAMPLING)
        if entries <= _LOCAL_ENTRIES and numbers <= _LOCAL_BLOCK_NUMBERS:
            solved = engine.shuffle(counts, 1).map(lambda it: [(0, self._solve(weighted(it), width))])
            ((_, facts),) = solved.collect(size=8 * numbers)
            found = as_model(
                **facts, encoding=Encoding(["row"], width), tolerance=self.tolerance, title="svd"
            )
        else:
            rows = counts.table(lambda it: ([_vectors(block, width)] for block in weighted(it)), _ROWS)
            # The metadata saves a job.
            found = svd(rows.withMetadata("row", {"ml_attr": {"num_attrs": width}}), "row", **vars(self))
        if not found.total_squares:
            raise DataError("No two occur together more often than by chance, so there is nothing to embed.")
        return found

    def _solve(self, blocks: Iterable[RowBlock], width: int) -> dict[str, Any]:
        rows = _stacked(blocks, width)
        problem, k = Problem(LocalPasses(rows), intercept=False), whole_number("k", self.k, 1, width)
        if width <= EXACT_WIDTH:
            found = exact_svd(problem, k)
        else:
            found = krylov_svd(problem, k, "gaussian", self.seed, self.tolerance, self.max_passes)
        return {"found": found, "rows": len(rows), "dropped": 0, "passes": problem.rows.passes}


def _stacked(blocks: Iterable[RowBlock], width: int) -> Block:
    parts = ((it.weights, it.columns, np.diff(it.offsets)) for it in blocks)
    weights, columns, lengths = map(np.concatenate, zip(*parts, strict=True))
    return Block(csr(weights, columns, offsets_of(lengths), width))


def _vectors(block: RowBlock, width: int) -> pa.Array:
    """Return the rows as the structs of sparse Vectors. `svd` takes their indices in any order."""
    offsets, count = pa.array(block.offsets, pa.int32()), len(block.offsets) - 1
    parts = [
        pa.array(np.zeros(count, np.int8)),
        pa.array(np.full(count, width, np.int32)),
        pa.ListArray.from_arrays(offsets, block.columns),
        pa.ListArray.from_arrays(offsets, block.weights.astype(np.float64, copy=False)),
    ]
    fields = list(engine.arrow_type(VectorUDT.sqlType()))
    typed = [part.cast(field.type) for part, field in zip(parts, fields, strict=True)]
    return pa.StructArray.from_arrays(typed, fields=fields)
