"""Residuals and their products with the columns, summed in twice the working precision.

Near the optimum X'r is the difference of much larger terms. Compensated dot products (Dot2 of Ogita, Rump
and Oishi, 2005) keep it accurate, so iterative refinement converges to the solution of the data as stored.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from rds_spark.core.arrays import Floats, Ints, Longs
from rds_spark.core.blocks import Block, csr_parts, is_sparse
from rds_spark.core.buffers import frozen
from rds_spark.core.jit import intrinsic, kernel
from rds_spark.core.linalg.centre import Centre
from rds_spark.core.passes import Passes
from rds_spark.core.summary import TransientState

_TILE_ENTRIES = 1 << 15


@dataclass(frozen=True)
class Evaluation:
    """Sums over the centred residuals r. `shift` is their mean, which belongs in the intercept."""

    products: Floats
    """X'Wr."""
    squares: float
    shift: float


def evaluate(
    rows: Passes, centre: Centre, coefficients: Floats, intercept: float, *, labelled: bool = True
) -> Evaluation:
    """Make one pass for r = y - intercept - X @ coefficients. Unless `labelled`, y is zero."""
    shared = rows.share(coefficients)
    sums = rows.fold(lambda _: _Sums(shared.get(), intercept, labelled), size=16 * rows.width + 16)
    total = float(sums.high[-1] + sums.low[-1]) * centre.centred
    high, low = sums.high[:-1].copy(), sums.low[:-1].copy()
    means = np.array([centre.origin[:-1], centre.origin[:-1], centre.offset[:-1], centre.offset[:-1]])
    _add_rows(high, low, frozen(means), frozen(-np.array([sums.high[-1], sums.low[-1]] * 2)))
    return Evaluation(high + low, max(sums.squares - total**2 / centre.weight, 0.0), total / centre.weight)


class _Sums(TransientState):
    """[X, 1]'Wr as the unevaluated sum `high` + `low`, and r'Wr."""

    def __init__(self, coefficients: Floats, intercept: float, labelled: bool) -> None:
        self._negated, self._intercept, self._labelled = frozen(-coefficients), intercept, labelled
        self.high, self.low = np.zeros(len(coefficients) + 1), np.zeros(len(coefficients) + 1)
        self.squares = 0.0

    def update(self, block: Block) -> None:
        x, count = block.x, len(block)
        y = frozen(block.y if self._labelled else np.zeros(count))
        weights = frozen(np.ones(count) if block.weights is None else block.weights)
        model = (y, weights, self._negated, self._intercept)
        if is_sparse(x):
            offsets, columns, entries = csr_parts(x)
            self.squares += _add_sparse(self.high, self.low, offsets, columns, entries, *model)
        else:
            by_column = not x.flags.c_contiguous
            stored = frozen(x.T if by_column else x)
            self.squares += _add_dense(self.high, self.low, stored, by_column, *model)

    def merge(self, other: "_Sums") -> "_Sums":
        self.high, self.low = self.high.copy(), self.low + other.low
        _add_rows(self.high, self.low, frozen(other.high[None]), frozen(np.ones(1)))
        self.squares += other.squares
        return self


def _fused_multiply_add(typing_context: Any, left: Any, right: Any, term: Any) -> Any:
    from numba import types

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.fma(*arguments)

    return types.float64(types.float64, types.float64, types.float64), generate


_fma: Any = intrinsic(_fused_multiply_add)


@kernel(inline="always")
def _add_product(high: float, low: float, left: float, right: float) -> tuple[float, float]:
    """Add left * right to high + low. TwoProduct and TwoSum give both rounding errors, for `low`."""
    product = left * right
    total = high + product
    taken = total - high
    return total, low + (((high - (total - taken)) + (product - taken)) + _fma(left, right, -product))


@kernel
def _add_rows(high: Floats, low: Floats, rows: Floats, factors: Floats) -> None:
    for row in range(len(factors)):
        entries, factor = rows[row], factors[row]
        for at in range(len(entries)):
            high[at], low[at] = _add_product(high[at], low[at], entries[at], factor)


@kernel
def _add_dense(
    high: Floats,
    low: Floats,
    stored: Floats,
    by_column: bool,
    y: Floats,
    weights: Floats,
    negated: Floats,
    intercept: float,
) -> float:
    """Copy each tile in both memory orders, so that Xw and X'r are both vectorized row updates."""
    x, width = stored.T if by_column else stored, len(negated)
    height, squares = max(_TILE_ENTRIES // (width + 1), 32), 0.0
    row_store, column_store = np.empty(height * (width + 1)), np.empty(height * width)
    for start in range(0, len(y), height):
        count = min(height, len(y) - start)
        rows = row_store[: count * (width + 1)].reshape(count, width + 1)
        columns = column_store[: count * width].reshape(width, count)
        for first in range(0, count, 8):
            for at in range(width):
                for row in range(first, min(first + 8, count)):
                    rows[row, at] = columns[at, row] = x[start + row, at]
        residuals, errors = np.empty(count), np.empty(count)
        for row in range(count):
            rows[row, width] = 1.0
            residuals[row], errors[row] = _add_product(y[start + row], 0.0, intercept, -1.0)
        _add_rows(residuals, errors, columns, negated)
        part = 0.0
        for row in range(count):
            residual = residuals[row] + errors[row]
            residuals[row] = residual * weights[start + row]
            part += residual * residuals[row]
        _add_rows(high, low, rows, residuals)
        squares += part
    return squares


@kernel
def _add_sparse(
    high: Floats,
    low: Floats,
    offsets: Longs,
    columns: Ints,
    entries: Floats,
    y: Floats,
    weights: Floats,
    negated: Floats,
    intercept: float,
) -> float:
    squares = 0.0
    for row in range(len(y)):
        residual, error = _add_product(y[row], 0.0, intercept, -1.0)
        for at in range(offsets[row], offsets[row + 1]):
            residual, error = _add_product(residual, error, entries[at], negated[columns[at]])
        weighted = (residual + error) * weights[row]
        squares += (residual + error) * weighted
        high[-1], low[-1] = _add_product(high[-1], low[-1], 1.0, weighted)
        for at in range(offsets[row], offsets[row + 1]):
            column = columns[at]
            high[column], low[column] = _add_product(high[column], low[column], entries[at], weighted)
    return squares
