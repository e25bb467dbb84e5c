"""The largest eigenpairs of a symmetric operator that is costly to apply, by block Krylov iteration."""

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
_ROOMY_BYTES = 1 << 30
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

    Each step applies it to one block. The basis is kept together with its image, so the last residual
    is exact and costs no step. A full basis restarts from its best vectors. `judge` replaces the residual
    with its own measure of a block's values and their distances |Av - value * v|.
    """
    length, block = start.shape
    blocks = int(np.clip(_ROOMY_BYTES // (16 * length * block), _LEAST_BLOCKS, _MOST_BLOCKS))
    basis, image = (np.empty((min(blocks * block, length), length)) for _ in range(2))  # a vector a row
    fresh, used, projected = np.linalg.qr(start)[0].T, 0, np.empty((0, 0))
    steps, is_whole = 0, True  # whole: no block has lost a vector
    while True:
        new = slice(used, used + len(fresh))
        basis[new], image[new] = fresh, apply(np.ascontiguousarray(fresh.T)).T
        used, steps = new.stop, steps + 1
        projected = np.pad(projected, (0, len(fresh)))
        projected[new] = image[new] @ basis[:used].T
        values, rotation = np.linalg.eigh(projected)  # which reads the lower triangle
        values, rotation = values[::-1], rotation[:, ::-1].T.copy()  # BLAS takes no negative strides

        is_last = steps >= max_steps or used == length
        if is_whole:  # Only the newest block's image leaves the basis, so one sweep gives the residuals.
            beyond = projected[new] @ basis[:used]
            misses = rotation[:block, new] @ np.subtract(image[new], beyond, out=beyond)
            distances, is_open, residual = _measure(values, misses, count, judge)
        if not is_whole or is_last or residual <= tolerance or not is_open.all():
            misses = rotation[:block] @ image[:used]
            misses -= (values[:block, None] * rotation[:block]) @ basis[:used]
            distances, is_open, residual = _measure(values, misses, count, judge)
        report(f"residual {residual:.0e}")
        if residual <= tolerance or is_last:
            break
        misses = misses if is_open.all() else misses[is_open]
        misses /= distances[is_open, None]
        fresh = _orthonormal_beyond(basis[:used], misses)[: length - used]
        if not len(fresh):
            break
        is_whole &= len(fresh) == block
        if used + block > len(basis) < length:
            kept = (blocks // 2 + 1) * block
            basis[:kept], image[:kept] = rotation[:kept] @ basis[:used], rotation[:kept] @ image[:used]
            used, projected = kept, np.diag(values[:kept])
    return Eigenpairs(values[:count], (rotation[:count] @ basis[:used]).T, residual)


def _measure(values: Floats, misses: Floats, count: int, judge: Judge | None) -> tuple[Floats, Any, float]:
    """Return the lengths of the `misses`, which of them exceed rounding, and the residual."""
    distances, floor = np.sqrt(squared_row_norms(misses)), _NEGLIGIBLE * np.abs(values).max()
    is_open, values = distances > floor, values[: len(misses)]
    relative = distances / np.maximum(np.abs(values), floor or 1.0) * is_open
    return distances, is_open, judge(values, distances) if judge else float(relative[:count].max())


def _orthonormal_beyond(basis: Floats, rows: Floats) -> Floats:
    """Return orthonormal rows that span what the unit `rows` add to `basis`, and overwrite them."""
    for _ in range(2):  # Twice is enough.
        rows -= (rows @ basis.T) @ basis
        squares, rotation = np.linalg.eigh(rows @ rows.T)
        is_new = squares > 1e-12
        rows = (rotation[:, is_new] / np.sqrt(squares[is_new])).T[::-1].copy() @ rows
        if squares.min(initial=1) > 1e-3:  # Nothing cancelled, so once is.
            break
    return rows
