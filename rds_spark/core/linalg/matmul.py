"""A'B, exactly or by the norm sampling of Drineas, Kannan and Mahoney (2006)."""

import math

import numpy as np

from rds_spark.core.arrays import Floats
from rds_spark.core.blocks import Block, is_sparse, scale_rows, squared_row_norms
from rds_spark.core.linalg.importance_sampling import probabilities, sampling_rate
from rds_spark.core.passes import Passes
from rds_spark.core.randomness import BernoulliSampler
from rds_spark.core.summary import TransientState
from rds_spark.errors import DataError, LimitError

MAX_ENTRIES = 1 << 26


class SampledProduct(TransientState):
    """A sum of outer products, each kept with probability p = min(1, rate * its norm) and divided by p."""

    def __init__(self, shape: tuple[int, int], rate: float, sampler: BernoulliSampler) -> None:
        self.value, self.rate, self.rows = np.zeros(shape), rate, 0
        self.variance = 0.0  # the expected squared Frobenius error
        self._sampler = sampler

    def update(self, block: Block) -> None:
        left, right = block.x, block.partner
        if math.isfinite(self.rate):
            norms = _outer_norms(block)
            p = probabilities(norms, self.rate)
            self.variance += float(norms @ (1 - p)) / self.rate
            kept = self._sampler.keep(p)
            left, right = scale_rows(left[kept], 1 / p[kept]), right[kept]
        self.rows += left.shape[0]
        product = left.T @ right
        if is_sparse(product):
            entries = product.tocoo()
            self.value[entries.row, entries.col] += entries.data
        else:
            self.value += product

    def merge(self, other: "SampledProduct") -> "SampledProduct":
        self.value += other.value
        self.rows += other.rows
        self.variance += other.variance
        return self

    def error_bound(self, delta: float) -> float:
        """Return Bernstein's bound in Hilbert space (Pinelis). A term with p < 1 has norm 1 / rate."""
        log = math.log(2 / delta)
        linear = log / (3 * self.rate) if self.variance else 0.0
        return linear + math.sqrt(linear**2 + 2 * self.variance * log)


def multiply(rows: Passes, shape: tuple[int, int], samples: int | None, seed: int) -> SampledProduct:
    """Return the product from about `samples` rows in two passes, or from all rows in one."""
    if math.prod(shape) > MAX_ENTRIES:
        raise LimitError(
            f"A product of {shape[0]:,} x {shape[1]:,} is over the limit of {MAX_ENTRIES:,} entries. "
            "Reduce a side first, with project or pca."
        )
    rate = math.inf if samples is None else sampling_rate(rows, _outer_norms, samples)
    size = 8 * math.prod(shape)
    product = rows.fold(lambda part: SampledProduct(shape, rate, BernoulliSampler(seed, part)), size=size)
    if not np.isfinite(product.value).all():
        raise DataError("The product lies outside the range of a double. Rescale the columns.")
    return product


def _outer_norms(block: Block) -> Floats:
    return np.sqrt(squared_row_norms(block.x)) * np.sqrt(squared_row_norms(block.partner))
