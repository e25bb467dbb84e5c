"""Householder QR of many small matrices: each group's rows and stored R factors become one R factor."""

import math

import numpy as np

from rds_spark.core.arrays import Bytes, Floats, Longs
from rds_spark.core.intrinsics import copy_bytes
from rds_spark.core.jit import kernel

_TILE = 128
_NEGLIGIBLE = 1e-290  # a sum of squares below this would overflow the reflection's factor
_LONG_RUN = 1024


@kernel
def gather(data: Bytes, starts: Longs, offsets: Longs, out: Bytes) -> None:
    """Copy the bytes at ``starts[i]`` to ``out[offsets[i]:offsets[i + 1]]``."""
    for row in range(len(starts)):
        copy_bytes(out, offsets[row], data, starts[row], offsets[row + 1] - offsets[row])


@kernel
def fold_groups(
    plain: Floats,
    entries: Floats,
    places: Longs,
    weights: Floats,
    row_runs: Longs,
    stored: Floats,
    starts: Longs,
    stored_places: Longs,
    place_starts: Longs,
    stored_runs: Longs,
    widths: Longs,
    out: Floats,
    out_starts: Longs,
    tile: Floats,
) -> None:
    """Write each group's origin, and the packed R of Z = sqrt(weight) * [1, columns - origin], to zeros.

    A group has `widths` columns. Each row of `plain` is one of the first columns, except the last, which is
    the label. Between them lie the indicators: `entries[:, i]` go to the columns `places[:, i]`. The columns
    of a stored summary go to its `stored_places`, which ascend, so its R stays triangular.
    """
    fixed = len(plain) - 1
    for group in range(len(widths)):
        width, first, last = widths[group], row_runs[group], row_runs[group + 1]
        if out_starts[group] == out_starts[group + 1]:
            continue
        origin = out[out_starts[group] : out_starts[group] + width]
        upper = out[out_starts[group] + width : out_starts[group + 1]]

        # The origin is the heaviest row or summary, which lies within sqrt(rows) deviations of the mean.
        most, best = 0.0, -1
        for row in range(first, last):
            if weights[row] > most:
                most, best = weights[row], row
        if best >= 0:
            for at in range(len(plain)):
                origin[at if at < fixed else width - 1] = plain[at, best]
            for at in range(len(entries)):
                origin[places[at, best]] = entries[at, best]
        for part in range(stored_runs[group], stored_runs[group + 1]):
            size = place_starts[part + 1] - place_starts[part]
            if size and stored[starts[part] + size] ** 2 >= most:
                most = stored[starts[part] + size] ** 2
                for at in range(width):
                    origin[at] = 0.0
                for at in range(size):
                    origin[stored_places[place_starts[part] + at]] = stored[starts[part] + at]

        # Rounding grows with the updates of one R, so a long run of rows is factored on its own first.
        rows_first = last - first > _LONG_RUN
        for turn in range(2):
            if (turn == 0) == rows_first:
                for start in range(first, last, _TILE):
                    count = min(_TILE, last - start)
                    roots = tile[0]
                    for row in range(count):
                        roots[row] = math.sqrt(weights[start + row])
                    for at in range(width):
                        into, shift = tile[at + 1], origin[at]
                        if at < fixed or at == width - 1:
                            values = plain[min(at, fixed)][start:]
                            for row in range(count):
                                into[row] = (values[row] - shift) * roots[row]
                        else:
                            for row in range(count):
                                into[row] = -shift * roots[row]
                    for at in range(len(entries)):
                        for row in range(count):
                            place = places[at, start + row]
                            tile[place + 1, row] = (entries[at, start + row] - origin[place]) * roots[row]
                    _reflect(upper, tile, width + 1, count)
            else:
                for part in range(stored_runs[group], stored_runs[group + 1]):
                    own = stored_places[place_starts[part] : place_starts[part + 1]]
                    if len(own):
                        _add_stored(upper, origin, stored[starts[part] : starts[part + 1]], own, tile)

        for at in range(width):  # Move the origin to the mean, as far as a double holds it.
            mean = origin[at] + upper[at + 1] / upper[0]
            upper[at + 1] -= (mean - origin[at]) * upper[0]
            origin[at] = mean


@kernel
def _add_stored(upper: Floats, origin: Floats, stored: Floats, places: Longs, tile: Floats) -> None:
    """Stack a stored R below `upper`. Another origin changes only its first row."""
    size, order, is_first = len(places), len(origin) + 1, upper[0] == 0
    read, count = size, 0
    for row in range(size + 1):
        for at in range(order):
            tile[at, count] = 0.0
        if row == 0:
            for at in range(size):
                tile[places[at] + 1, 0] = stored[at]
            for at in range(1, order):
                tile[at, 0] = (tile[at, 0] - origin[at - 1]) * stored[size]
        for at in range(row, size + 1):
            tile[places[at - 1] + 1 if at else 0, count] += stored[read]
            read += 1
        if is_first:
            diagonal = places[row - 1] + 1 if row else 0
            for at in range(diagonal, order):
                upper[diagonal * (2 * order - diagonal - 1) // 2 + at] = tile[at, 0]
        else:
            count += 1
            if count == _TILE or row == size:
                _reflect(upper, tile, order, count)
                count = 0


@kernel(fastmath={"reassoc", "contract"})
def _reflect(upper: Floats, tile: Floats, order: int, count: int) -> None:
    """Make `upper` the R of itself above the rows ``tile[:order, :count].T``. Its diagonal stays >= 0."""
    for column in range(order):
        pivot, base, squares = tile[column], column * (2 * order - column - 1) // 2, 0.0
        for row in range(count):
            squares += pivot[row] * pivot[row]
        if squares < _NEGLIGIBLE:
            continue
        norm = math.sqrt(upper[base + column] ** 2 + squares)
        head = upper[base + column] + norm
        upper[base + column], factor = norm, 1 / (norm * head)
        for later in range(column + 1, order):
            other, product = tile[later], 0.0
            for row in range(count):
                product += pivot[row] * other[row]
            step = (head * upper[base + later] + product) * factor
            upper[base + later] = step * head - upper[base + later]
            for row in range(count):
                other[row] -= step * pivot[row]


def new_tile(width: int) -> Floats:
    return np.empty((width + 1, _TILE))
