"""The score of each row, weight * residual * [x, 1], in coordinates that keep sums of squares accurate."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import scipy

from rds_spark.core.arrays import Floats
from rds_spark.core.blocks import Block, Matrix, is_sparse, scale_rows, squared_row_norms
from rds_spark.core.linalg.centre import Centre, centred_product
from rds_spark.core.linalg.factor import Factor

_RAW_CONDITION = 1e3  # sums of squares lose its square; above it the rows are whitened, and become dense
_TILE_ENTRIES = 1 << 20
_UNIT_LEVERAGE = 1 - 1e-10


@dataclass(frozen=True)
class Scores:
    """The coordinates are z = [x - shift, 1], or if `whitened` [(x - mean) B, 1] with B'HB = I."""

    centre: Centre
    coefficients: Floats
    shift: Floats
    """The means that exceed their column's spread. Such a column has few zeros, so sparse rows stay so."""
    basis: Floats | None
    whitened: bool
    leverage_power: float
    """Each residual is divided by this power of 1 - leverage: 1/2 for HC2, and 1 for HC3."""

    @classmethod
    def of(cls, factor: Factor, centre: Centre, coefficients: Floats, leverage_power: float) -> "Scores":
        shift = np.where(2 * centre.mean**2 * centre.weight > factor.scale**2, centre.mean, 0.0)
        whitened = factor.condition > _RAW_CONDITION
        basis = np.ascontiguousarray(factor.basis) if whitened or leverage_power else None
        return cls(centre, coefficients, shift, basis, whitened, leverage_power)

    @property
    def width(self) -> int:
        return 1 + (self.basis.shape[1] if self.basis is not None and self.whitened else len(self.shift))

    def __call__(self, block: Block) -> Iterator[tuple[Block, Matrix]]:
        """Yield each piece of a block with its scores."""
        for piece in [block] if self.basis is None else block.pieces(_TILE_ENTRIES // (len(self.shift) + 1)):
            yield piece, self._scores(piece)

    def bread(self, factor: Factor) -> Floats:
        """Return the map from a sum of scores to the change of the coefficients and of the mean margin."""
        bread = np.zeros((len(self.shift) + 1, self.width))
        bread[:-1, :-1] = factor.basis if self.whitened else factor.basis @ factor.basis.T
        bread[:-1, -1] = 0.0 if self.whitened else bread[:-1, :-1] @ (self.shift - self.centre.mean)
        bread[-1, -1] = self.centre.centred / self.centre.weight
        return bread

    def _scores(self, block: Block) -> Matrix:
        centre, x = self.centre, _shifted(block.x, self.shift)
        rest = centre.origin[:-1] - self.shift + centre.offset[:-1]
        label = block.y - centre.origin[-1] - centre.offset[-1]
        factors = label - (x @ self.coefficients - rest @ self.coefficients)
        weights = 1.0 if block.weights is None else block.weights
        if self.basis is not None:
            images = centred_product(rest, self.basis, x)
            x = images if self.whitened else x
            if self.leverage_power:
                leverage = (squared_row_norms(images) + centre.centred / centre.weight) * weights
                leverage /= 1.0 if block.frequencies is None else block.frequencies
                # A row of leverage 1 has no residual, and says nothing of the noise.
                factors /= np.where(leverage < _UNIT_LEVERAGE, 1 - leverage, np.inf) ** self.leverage_power
        factors *= weights
        if is_sparse(x):
            return scipy.sparse.hstack(
                [scale_rows(x, factors), scipy.sparse.csr_matrix(factors[:, None])], format="csr"
            )
        scores = np.empty((len(factors), self.width))
        np.multiply(x, factors[:, None], out=scores[:, :-1])
        scores[:, -1] = factors
        return scores


def _shifted(x: Matrix, shift: Floats) -> Matrix:
    if not shift.any():
        return x
    if is_sparse(x):
        return x - scipy.sparse.csr_matrix(np.ones((x.shape[0], 1))) @ scipy.sparse.csr_matrix(shift)
    return x - shift
