"""The largest eigenpairs of a symmetric operator: block Lanczos, with thick restarts."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from rds_spark.core.arrays import Floats
from rds_spark.core.blocks import squared_row_norms
from rds_spark.errors import LimitError

Judge: TypeAlias = Callable[[Floats, Floats], float]

MAX_BYTES = 4 << 30
_MOST_BLOCKS, _LEAST_BLOCKS = 12, 3
_TARGET_BYTES = 1 << 30
_NEGLIGIBLE = 1e-13  # of the largest eigenvalue


@dataclass(frozen=True)
class Eigenpairs:
    values: Floats
    """In descending order."""
    vectors: Floats
    """Orthonormal columns."""
    residual: float
    """The largest |Av - value * v| / value. Some eigenvalue is within that fraction of each value."""


def require_room(length: int, block: int) -> None:
    if _LEAST_BLOCKS * 16 * length * block > MAX_BYTES:
        raise LimitError(
            f"Iterating on {block:,} vectors of length {length:,} needs over {MAX_BYTES >> 30} GiB "
            "on the driver. Lower k."
        )


def largest_eigenpairs(
    apply: Callable[[Floats], Floats],
    start: Floats,
    count: int,
    *,
    tolerance: float,
    max_steps: int,
    report: Callable[[str], None] = lambda state: None,
    judge: Judge | None = None,
) -> Eigenpairs:
    """Return `count` eigenpairs of the operator `apply`, from a block of at least as many `start` columns.

    Each step applies it to one block, and extends the basis V by the reorthogonalized Ritz residuals. AV is
    stored too, so the final residual is exact and takes no further step. A full basis restarts from its
    leading Ritz vectors. `judge` maps Ritz values and residual norms to the stopping criterion, which by
    default is the largest relative residual.
    """
    length, block = start.shape
    blocks = int(np.clip(_TARGET_BYTES // (16 * length * block), _LEAST_BLOCKS, _MOST_BLOCKS))
    basis, image = (np.empty((min(blocks * block, length), length)) for _ in range(2))  # a vector a row
    newest, used, projected = np.linalg.qr(start)[0].T, 0, np.empty((0, 0))
    steps, is_full_rank = 0, True  # until deflation drops a vector from a block
    while True:
        new = slice(used, used + len(newest))
        basis[new], image[new] = newest, apply(np.ascontiguousarray(newest.T)).T
        used, steps = new.stop, steps + 1
        projected = np.pad(projected, (0, len(newest)))
        projected[new] = image[new] @ basis[:used].T
        values, rotation = np.linalg.eigh(projected)  # which reads the lower triangle
        values, rotation = values[::-1], rotation[:, ::-1].T.copy()  # BLAS takes no negative strides

        is_last = steps >= max_steps or used == length
        if is_full_rank:  # Lanczos relation: only the newest block's image lies outside span(V).
            projection = projected[new] @ basis[:used]
            residuals = rotation[:block, new] @ np.subtract(image[new], projection, out=projection)
            norms, is_active, residual = _measure(values, residuals, count, judge)
        if not is_full_rank or is_last or residual <= tolerance or not is_active.all():
            residuals = rotation[:block] @ image[:used]
            residuals -= (values[:block, None] * rotation[:block]) @ basis[:used]
            norms, is_active, residual = _measure(values, residuals, count, judge)
        report(f"residual {residual:.0e}")
        if residual <= tolerance or is_last:
            break
        residuals = residuals if is_active.all() else residuals[is_active]
        residuals /= norms[is_active, None]
        newest = _orthogonalize(basis[:used], residuals)[: length - used]
        if not len(newest):
            break
        is_full_rank &= len(newest) == block
        if used + block > len(basis) < length:
            kept = (blocks // 2 + 1) * block
            basis[:kept], image[:kept] = rotation[:kept] @ basis[:used], rotation[:kept] @ image[:used]
            used, projected = kept, np.diag(values[:kept])
    return Eigenpairs(values[:count], (rotation[:count] @ basis[:used]).T, residual)


def _measure(values: Floats, residuals: Floats, count: int, judge: Judge | None) -> tuple[Floats, Any, float]:
    """Return the norms of the residuals, which of them exceed rounding, and the stopping criterion."""
    norms, floor = np.sqrt(squared_row_norms(residuals)), _NEGLIGIBLE * np.abs(values).max()
    is_active, values = norms > floor, values[: len(residuals)]
    relative = norms / np.maximum(np.abs(values), floor or 1.0) * is_active
    return norms, is_active, judge(values, norms) if judge else float(relative[:count].max())


def _orthogonalize(basis: Floats, rows: Floats) -> Floats:
    """Return orthonormal rows that span what the unit `rows` add to `basis`, and overwrite them."""
    for _ in range(2):  # Classical Gram-Schmidt, with one reorthogonalization.
        rows -= (rows @ basis.T) @ basis
        squares, rotation = np.linalg.eigh(rows @ rows.T)
        is_new = squares > 1e-12
        rows = (rotation[:, is_new] / np.sqrt(squares[is_new])).T[::-1].copy() @ rows
        if squares.min(initial=1) > 1e-3:  # Without cancellation, once is enough.
            break
    return rows
