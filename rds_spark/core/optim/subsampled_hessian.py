"""The Hessian X' diag(h) X, estimated from rows drawn with probability in proportion to h_i |x_i|^2."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rds_spark.core.arrays import Floats
from rds_spark.core.blocks import Matrix, is_sparse, scale_rows, squared_row_norms, with_entries
from rds_spark.core.buffers import frozen
from rds_spark.core.jit import kernel
from rds_spark.core.optim.basis import ResidualBasis
from rds_spark.core.optim.examples import Examples, add_gradients, stack
from rds_spark.core.optim.losses import probabilities
from rds_spark.core.optim.objective import Objective

_DRAWS_PER_PARAMETER = 30  # a round divides the gap by about this much, at the least
_FREE_PRODUCTS = 3e7  # multiplications that hardly slow a pass, beside one for each entry that it reads
_BLAS_SPEEDUP = 10
_PENDING_ENTRIES = 1 << 21  # drawn rows are buffered, since each product writes the whole matrix
_LEAST_DRAWS = 8  # from each block, so that a row that alone has some feature is never missed


@dataclass(frozen=True, eq=False)
class HessianPlan:
    """With no `head`, one matrix over all parameters. Otherwise each output has a matrix over the features
    in `head` and the intercept, and a diagonal over the rest."""

    features: int
    outputs: int
    head: NDArray[np.intp] | None
    fraction: float  # of the rows to draw
    offset: Floats  # the mean, and the inverse variance, of the features that the matrices cover
    precision: Floats
    basis: ResidualBasis | None  # in which the matrices are summed

    @classmethod
    def of(
        cls,
        objective: Objective,
        head: NDArray[np.intp] | None,
        basis: ResidualBasis | None,
        oversampling: float,
    ) -> "HessianPlan":
        """Draw enough rows for a good step, and more while that adds little to the cost of the pass."""
        covered: Any = slice(None) if head is None else head
        variance, per_row = objective.variance[covered], objective.entries / objective.rows + 1
        side = objective.size if head is None else len(head) + 1
        grams = objective.outputs * (1 if head is not None else (objective.outputs + 1) / 2)
        products = grams * min(per_row**2, (len(variance) + 1) ** 2 / _BLAS_SPEEDUP) / 2
        affordable = (_FREE_PRODUCTS + per_row * objective.rows) / products
        fraction = oversampling * max(affordable, _DRAWS_PER_PARAMETER * side) / objective.rows
        fraction = 1.0 if fraction > 0.6 else fraction
        precision = np.divide(1.0, variance, np.zeros(len(variance)), where=variance > 0)
        return cls(
            objective.features, objective.outputs, head, fraction, objective.offset[covered], precision, basis
        )

    def centred(self, matrix: Floats) -> Floats:
        """Return one of the matrices as it would be for centred features."""
        offset = self.offset.copy()
        if self.basis is not None:
            offset[self.basis.weak] = 0.0
        hessian = matrix.reshape((len(offset) + 1, len(matrix) // (len(offset) + 1)) * 2).copy()
        hessian[:-1] -= offset[:, None, None, None] * hessian[-1]
        hessian[:, :, :-1] -= offset[:, None] * hessian[:, :, -1:]
        return hessian.reshape(matrix.shape)

    @property
    def shape(self) -> tuple[int, int, int]:
        if self.head is None:
            return 1, (self.features + 1) * self.outputs, (self.features + 1) * self.outputs
        return self.outputs, len(self.head) + 1, len(self.head) + 1

    @property
    def size(self) -> int:
        return 8 * (int(np.prod(self.shape)) + (self.features + 1) * self.outputs)


class SubsampledHessian:
    def __init__(self, plan: HessianPlan, seed: tuple[int, ...]) -> None:
        self._plan, self._random = plan, np.random.default_rng(seed)
        self._matrices = np.zeros(plan.shape)
        self._pending: list[tuple[Matrix, Floats, Floats, Floats]] = []
        self._waiting = 0
        self.diagonal = np.zeros((0 if plan.head is None else plan.features + 1, plan.outputs))

    @property
    def matrices(self) -> Floats:
        self._flush()
        return self._matrices

    def add(self, rows: Examples, margins: Floats, curvatures: Floats) -> None:
        plan, x = self._plan, rows.x
        if plan.head is not None:
            add_gradients(self.diagonal, with_entries(x, x.data**2) if is_sparse(x) else x * x, curvatures)
        inclusion: Any = 1.0
        drawn: Any = slice(None)
        if plan.fraction < 1:
            scores = curvatures.sum(axis=1)
            draws = max(plan.fraction * len(scores), _LEAST_DRAWS)
            inclusion = scores * (draws / (scores.sum() or 1.0))
            if plan.head is None:  # The features of a head are frequent, and none can be missed.
                norms = standardized_norms(x, plan.offset, plan.precision)
                scores *= norms if plan.basis is None else norms + squared_row_norms(plan.basis.residuals(x))
                # Defensive sampling: one very long row must not get all of the probability.
                inclusion = np.maximum(scores * (draws / (scores.sum() or 1.0)), inclusion / 2)
            inclusion = np.minimum(inclusion, 1.0)
            drawn = np.flatnonzero(~(self._random.random(len(scores)) >= inclusion))
            x, inclusion = x[drawn], inclusion[drawn]
        reweighted = (curvatures[drawn].T / inclusion).T
        self._pending.append((x, reweighted, margins[drawn], rows.weights[drawn] / inclusion))
        self._waiting += (x.nnz if is_sparse(x) else x.size) + x.shape[0]
        if self._waiting > min(_PENDING_ENTRIES, 4 * (self._matrices.size + self.diagonal.size)):
            self._flush()

    def merge(self, other: "SubsampledHessian") -> "SubsampledHessian":
        self._matrices = self.matrices + other.matrices
        self.diagonal = self.diagonal + other.diagonal
        return self

    def __getstate__(self) -> dict[str, Any]:
        """Send half of each matrix, and the diagonal in single precision where that can hold it."""
        matrices, diagonal = self.matrices, self.diagonal
        fits = diagonal.max(initial=0) < 1e30 and diagonal.min(initial=1, where=diagonal > 0) > 1e-30
        halves = [matrix[np.tri(len(matrix), dtype=bool)] for matrix in matrices]
        return {
            "shape": matrices.shape,
            "halves": halves,
            "diagonal": diagonal.astype(np.float32) if fits else diagonal,
        }

    def __setstate__(self, state: dict[str, Any]) -> None:
        self._matrices, self._pending = np.empty(state["shape"]), []
        self.diagonal, lower = state["diagonal"].astype(np.float64), np.tri(state["shape"][1], dtype=bool)
        for matrix, half in zip(self._matrices, state["halves"], strict=True):
            matrix[lower] = matrix.T[lower] = half

    def _flush(self) -> None:
        if not self._pending:
            return
        matrices, *columns = zip(*self._pending, strict=True)
        x, (curvatures, margins, weights) = stack(matrices), map(np.concatenate, columns)
        self._pending, self._waiting = [], 0
        outputs, x = self._plan.outputs, x if self._plan.head is None else x[:, self._plan.head]
        x = x if self._plan.basis is None else self._plan.basis.apply(x)
        if self._plan.head is not None or outputs == 1:
            for output in range(outputs):
                _add_gram(self._matrices[output], x, curvatures[:, output])
            return
        # The Hessian of one row is (diag(p) - p p') kron (x x'), and the curvatures are its diagonal.
        joint, p = self._matrices[0], probabilities(margins)
        for output in range(outputs):
            _add_gram(joint[output::outputs, output::outputs], x, curvatures[:, output])
            for other in range(output):
                coupling = np.zeros((x.shape[1] + 1,) * 2)
                _add_gram(coupling, x, weights * p[:, output] * p[:, other])
                joint[output::outputs, other::outputs] -= coupling
                joint[other::outputs, output::outputs] -= coupling


def _add_gram(total: Floats, x: Matrix, weights: Floats) -> None:
    """Add the weighted Gram matrix of `x` beside a column of ones."""
    if is_sparse(x):
        half = np.zeros(total.shape)
        _add_sparse_gram(frozen(x.indptr), frozen(x.indices), frozen(x.data), frozen(weights), half)
        total += half + half.T
    else:
        scaled = scale_rows(x, np.sqrt(weights))
        total[:-1, :-1] += scaled.T @ scaled
    border = weights @ x
    total[-1, :-1] += border
    total[:-1, -1] += border
    total[-1, -1] += weights.sum()


def standardized_norms(x: Matrix, offset: Floats, precision: Floats) -> Floats:
    """Return one plus the squared length of each row, in standard deviations."""
    if is_sparse(x):
        return 1.0 + with_entries(x, x.data**2) @ (precision / (1.0 + precision * offset**2))
    norms = np.ones(len(x))
    by_column = x.strides[0] < x.strides[1]
    _add_norms(frozen(x.T if by_column else x), by_column, frozen(offset), frozen(precision), norms)
    return norms


@kernel(fastmath={"reassoc", "contract"})
def _add_norms(x: Floats, by_column: bool, offset: Floats, precision: Floats, norms: Floats) -> None:
    for outer in range(x.shape[0]):
        if by_column:
            for row in range(x.shape[1]):
                norms[row] += (x[outer, row] - offset[outer]) ** 2 * precision[outer]
        else:
            total = 0.0
            for column in range(x.shape[1]):
                total += (x[outer, column] - offset[column]) ** 2 * precision[column]
            norms[outer] += total


@kernel
def _add_sparse_gram(offsets: Any, indices: Any, entries: Floats, weights: Floats, half: Floats) -> None:
    """Add a matrix that, with its transpose, makes the Gram matrix."""
    for row in range(len(offsets) - 1):
        start = np.uint64(offsets[row])
        for at in range(start, np.uint64(offsets[row + 1])):
            line, factor = half[np.uint64(indices[at])], weights[row] * entries[at]
            line[np.uint64(indices[at])] += 0.5 * factor * entries[at]
            for other in range(start, at):
                line[np.uint64(indices[other])] += factor * entries[other]
