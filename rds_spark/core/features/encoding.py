"""One-hot encoding and imputation: from a table's columns to a matrix's. Models store its fields."""

import dataclasses
import itertools
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from rds_spark.core.arrays import Floats, Mask
from rds_spark.core.blocks import Matrix, csr, entry_rows, is_sparse, numbers, with_entries
from rds_spark.core.buffers import validity
from rds_spark.core.features.decoding import side_by_side, unpack

UNMEASURED = -1
"""The length of arrays or vectors of which none has been read yet."""

_UNSEEN = -1.0
_SPARSE_WIDTH, _SPARSE_RATIO = 64, 8  # CSR from this width, and this many times the table's


@dataclass(frozen=True, eq=False)
class Encoding:
    """Either numeric and category columns, or one column of arrays or vectors that are `length` long."""

    columns: list[str]
    length: int | None = None
    element_names: list[str] | None = None
    levels: dict[str, list[Any]] = dataclasses.field(default_factory=dict)
    """The sorted values of each category column. Each has an indicator, except a baseline."""
    baselines: list[str] = dataclasses.field(default_factory=list)
    """The category columns whose first level has no indicator."""
    fill: Floats | None = None
    """What replaces a missing value, by column or element: a mean, or the position of a level."""

    @property
    def width(self) -> int:
        return self.length or sum(self._spans())

    @property
    def names(self) -> list[str]:
        """One name for each column of the matrix."""
        if self.length:
            return self.element_names or [f"{self.columns[0]}[{at}]" for at in range(self.length)]
        names = []
        for name in self.columns:
            if name in self.levels:
                names += [_level_name(name, it) for it in self.levels[name][name in self.baselines :]]
            else:
                names.append(name)
        return names

    @property
    def baseline_indicators(self) -> dict[str, range]:
        """By the name of each baseline level, the columns of the matrix that its category has."""
        spans = self._spans()
        return {
            _level_name(name, self.levels[name][0]): range(end - span, end)
            for name, span, end in zip(self.columns, spans, itertools.accumulate(spans), strict=True)
            if name in self.baselines
        }

    def encode(
        self, arrays: Sequence[pa.Array], gaps: "MissingCounts | None" = None
    ) -> tuple[Matrix, Mask | None]:
        """Return the finite matrix of all rows, and which of them are usable, or None if all are."""
        raw, usable = self.read(arrays), validity(arrays[0]) if self.length else None
        gaps = MissingCounts() if gaps is None else gaps
        if usable is not None:
            gaps.add(self.columns[0], arrays[0].null_count)
        if not all_finite(raw):
            raw, complete = self._impute(raw, arrays, gaps)
            usable = both(usable, complete)
        if not self.levels:
            return raw, usable
        categories = [at for at, name in enumerate(self.columns) if name in self.levels]
        return self._one_hot(raw), both(usable, (raw[:, categories] != _UNSEEN).all(axis=1))

    def read(self, arrays: Sequence[pa.Array]) -> Matrix:
        """Return the values as they are: NaN for a null, and for a category the position of its level."""
        if self.length:
            return unpack(arrays[0], self.length, self.columns[0])
        return side_by_side(
            [
                _positions(array, self.levels[name]) if name in self.levels else numbers(array)
                for name, array in zip(self.columns, arrays, strict=False)
            ]
        )

    def _impute(
        self, raw: Matrix, arrays: Sequence[pa.Array], gaps: "MissingCounts"
    ) -> tuple[Matrix, Mask | None]:
        """Fill what is not finite. Without `fill`, zero it, count it and mark its row unusable."""
        bad = ~np.isfinite(raw.data if is_sparse(raw) else raw)
        fill = np.zeros(raw.shape[1]) if self.fill is None else self.fill
        if is_sparse(raw):
            complete = np.bincount(entry_rows(raw)[bad], minlength=raw.shape[0]) == 0
            patched = with_entries(raw, np.where(bad, fill[raw.indices], raw.data))
        else:
            complete, patched = ~bad.any(axis=1), np.where(bad, fill, raw)
        if self.fill is not None:
            return patched, None
        if self.length:
            gaps.add(self.columns[0], elements=int(bad.sum()))
        else:
            for name, array, count in zip(self.columns, arrays, bad.sum(axis=0), strict=False):
                gaps.add(name, array.null_count, int(count) - array.null_count)
        return patched, complete

    def _spans(self) -> list[int]:
        return [
            len(self.levels[name]) - (name in self.baselines) if name in self.levels else 1
            for name in self.columns
        ]

    def _one_hot(self, raw: Floats) -> Matrix:
        spans = np.array(self._spans())
        is_category = np.array([name in self.levels for name in self.columns])
        skipped = np.array([name in self.baselines for name in self.columns])
        within = np.where(is_category, raw, 0).astype(np.int64) - skipped
        stored = (within >= 0) & (within < spans)
        indices, entries = (
            (within + np.cumsum(spans) - spans)[stored],
            np.where(is_category, 1.0, raw)[stored],
        )
        counts, width = stored.sum(axis=1), int(spans.sum())
        if width >= max(_SPARSE_WIDTH, _SPARSE_RATIO * len(spans)):
            return csr(entries, indices, np.append(0, np.cumsum(counts)), width)
        matrix = np.zeros((len(raw), width))
        matrix[np.repeat(np.arange(len(raw)), counts), indices] = entries
        return matrix


class MissingCounts:
    """How many values each column lacks, by kind."""

    _NOUNS = ("null", "NaN or infinite value", "null, NaN or infinite element")

    def __init__(self, ignored: Sequence[str] = ()) -> None:
        self._ignored = ignored
        self._counts: Counter[tuple[int, str]] = Counter()

    def __bool__(self) -> bool:
        return bool(self._counts)

    def add(self, name: str, nulls: int = 0, non_finite: int = 0, elements: int = 0) -> None:
        for kind, count in enumerate((nulls, non_finite, elements)):
            if count and name not in self._ignored:
                self._counts[kind, name] += count

    def merge(self, other: "MissingCounts") -> None:
        self._counts += other._counts

    def __str__(self) -> str:
        found = [
            f"{name!r} has {count:,} {self._NOUNS[kind]}{'s' * (count > 1)}"
            for (kind, name), count in sorted(self._counts.most_common(), key=lambda it: it[0][0])
        ]
        more = f", and {len(found) - 5:,} more" if len(found) > 5 else ""
        return f"Column {', '.join(found[:5])}{more}"


def all_finite(x: Matrix) -> bool:
    entries = x.data if is_sparse(x) else x.ravel(order="K")
    with np.errstate(all="ignore"):  # The dot product is the quick test, and may overflow.
        return bool(np.isfinite(entries @ entries) or np.isfinite(entries).all())


def both(left: Mask | None, right: Mask | None) -> Mask | None:
    """Intersect two masks, where None stands for all rows."""
    mask = right if left is None else left if right is None else left & right
    return None if mask is None or mask.all() else mask


def _level_name(column: str, level: Any) -> str:
    return f"{column}={str(level).lower() if isinstance(level, bool) else level}"


def _positions(array: pa.Array, levels: list[Any]) -> Floats:
    import pyarrow.compute as pc

    if array.null_count == len(array):  # In local data such a column may have any type.
        return np.full(len(array), np.nan)
    if pa.types.is_dictionary(array.type):
        array = array.dictionary_decode()
    positions = np.nan_to_num(numbers(pc.index_in(array, pa.array(levels, array.type))), nan=_UNSEEN)
    valid = validity(array)
    return positions if valid is None else np.where(valid, positions, np.nan)
