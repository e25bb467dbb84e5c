"""The payloads of many regression summaries, as arrays (docs/regression-by-group.md has the bytes).

A summary holds the R factor of sqrt(weight) * [1, x - origin, y - origin]. Its columns x are first the
*plain* ones, which every summary of a model has, and then an indicator for each cell that its rows contain.
"""

import json
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rds_spark.core.arrays import Bytes, Floats, Longs
from rds_spark.core.buffers import Slices, binary_array, frozen, offsets_of, rows_of, slices
from rds_spark.core.regression.summary_kernels import gather

Key: TypeAlias = tuple[Any, ...]
"""Names a column: the number of its term, the level of each category, and the element of the vector."""

MAX_COLUMNS = 2048
_COUNTS = 24  # bytes: rows, dropped rows and indicators
_NOTHING, _NEWLINE = (pa.scalar(it, pa.large_binary()) for it in (b"", b"\n"))


@dataclass(frozen=True)
class Triangles:
    plain: int
    rows: Longs
    dropped: Longs
    keys: Sequence[Key]
    """Sorted."""
    indicators: Longs
    """Positions in `keys`: an ascending run for each summary."""
    runs: Longs
    numbers: Floats
    """For each summary that has rows, its origin and then its R, row by row from the diagonal."""

    @property
    def widths(self) -> Longs:
        """The columns of [x, y]. A summary without rows has none."""
        return (self.plain + np.diff(self.runs) + 1) * (self.rows > 0)

    @property
    def starts(self) -> Longs:
        return offsets_of(number_count(self.widths))

    @classmethod
    def read(cls, payloads: Slices, plain: int) -> "Triangles":
        """Raise `ValueError` unless all payloads are well formed."""
        data, starts, ends = payloads
        sizes = np.where(ends > starts, _COUNTS, 0)
        _require(sizes <= ends - starts)
        counts = np.zeros((len(starts), 3), np.int64)
        counts[sizes > 0] = _gathered(data, starts, sizes)[0].view(np.int64).reshape(-1, 3)
        rows, dropped, indicators = counts.T
        _require((counts >= 0).all(axis=1) & (indicators <= (MAX_COLUMNS - plain) * (rows > 0)))
        number_bytes = 8 * number_count((plain + indicators + 1) * (rows > 0))
        text_starts = starts + sizes + number_bytes
        _require(np.where(indicators > 0, text_starts < ends, text_starts == ends))
        numbers = frozen(_gathered(data, starts + sizes, number_bytes)[0].view(np.float64))
        keys, codes, runs = [], np.empty(0, np.int64), offsets_of(indicators)
        if runs[-1]:
            texts = binary_array(*_gathered(data, text_starts, ends - text_starts), indicators > 0)
            lines = pc.split_pattern(texts, b"\n")
            _require(lines.value_lengths().fill_null(0).to_numpy() == indicators)
            coded = lines.flatten().dictionary_encode()
            found = [tuple(json.loads(line)) for line in coded.dictionary.to_pylist()]
            keys = sorted(set(found))
            codes = positions(found, keys)[coded.indices.to_numpy()]
            _require(np.diff(np.repeat(np.arange(len(rows)), indicators) * len(keys) + codes) > 0)
        return cls(plain, rows, dropped, keys, codes, runs, numbers)

    def write(self) -> Slices:
        """Return the payloads. That of no rows, used or dropped, is empty."""
        is_filled = (self.rows > 0) | (self.dropped > 0)
        counts = np.column_stack([self.rows, self.dropped, np.diff(self.runs)])[is_filled]
        parts = [
            binary_array(counts.ravel().view(np.uint8), offsets_of(_COUNTS * is_filled)),
            binary_array(self.numbers.view(np.uint8), 8 * self.starts),
        ]
        if len(self.indicators):
            names = pa.array([json.dumps(key, separators=(",", ":")) for key in self.keys], pa.large_binary())
            lines = pa.LargeListArray.from_arrays(self.runs, names.take(self.indicators))
            parts.append(pc.binary_join(lines, _NEWLINE))
        return Slices.packed(*slices(pc.binary_join_element_wise(*parts, _NOTHING)))

    def unpacked(self, chosen: Longs) -> tuple[Floats, Floats, Longs]:
        """Return the origins, the R factors and the indicators of summaries that have one width."""
        width = int(self.widths[chosen[0]])
        numbers = self.numbers[self.starts[chosen, None] + np.arange(number_count(width))]
        upper = np.zeros((len(chosen), width + 1, width + 1))
        upper[(slice(None), *np.triu_indices(width + 1))] = numbers[:, width:]
        return (
            numbers[:, :width],
            upper,
            self.indicators[rows_of(self.runs, chosen)[0]].reshape(len(chosen), -1),
        )


def number_count(widths: Any) -> Any:
    return (widths + (widths + 1) * (widths + 2) // 2) * (widths > 0)


def positions(found: Iterable[Key], keys: Sequence[Key]) -> Longs:
    place = {key: at for at, key in enumerate(keys)}
    return np.array([place[key] for key in found], np.int64)


def _gathered(data: Bytes, starts: Longs, sizes: Longs) -> tuple[Bytes, Longs]:
    offsets = offsets_of(sizes)
    out = np.empty(offsets[-1], np.uint8)
    if len(out):
        gather(data, frozen(starts), offsets, out)
    return out, offsets


def _require(holds: Any) -> None:
    if not holds.all():
        raise ValueError
