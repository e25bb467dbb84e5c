"""The shifted positive PMI matrix, which word2vec factorizes implicitly (Levy and Goldberg, 2014)."""

import math

import numpy as np
from numpy import uint64 as u64

from rds_spark.core.arrays import Floats
from rds_spark.core.buffers import frozen, offsets_of
from rds_spark.core.graph.row_blocks import RowBlock
from rds_spark.core.hashing import hash_longs


def positive_pmi(block: RowBlock, contexts: Floats, negatives: float, width: int) -> RowBlock:
    """Return max(log(P(context | row) / P(context)) - log(negatives), 0) of a block of counts.

    If there are more contexts than `width`, they are hashed onto that many columns with random signs. That
    CountSketch keeps the inner products of the rows, and so their embedding.
    """
    rows, columns, weights = block.entries()
    ratios = weights / np.repeat(block.sums(), np.diff(block.offsets)) / contexts[columns]
    values = np.maximum(np.log(np.maximum(ratios, 1e-300)) - math.log(negatives), 0)
    offsets = offsets_of(np.bincount(rows[values > 0] - block.first, minlength=len(block.offsets) - 1))
    columns, values = columns[values > 0], values[values > 0]
    if len(contexts) > width:
        hashes = hash_longs(frozen(columns.astype(u64)))
        columns, values = (hashes % u64(width)).astype(np.int32), np.copysign(values, hashes.view(np.int64))
    return RowBlock(block.first, offsets, columns, values)
