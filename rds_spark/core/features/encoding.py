"""One-hot encoding, products and imputation: from a table's columns to a matrix's."""

import dataclasses
import functools
import itertools
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from rds_spark.core.arrays import Floats, Mask
from rds_spark.core.blocks import Matrix, dense, entry_rows, is_sparse, numbers, with_entries
from rds_spark.core.buffers import validity
from rds_spark.core.features.decoding import side_by_side, unpack
from rds_spark.core.features.terms import (
    Supports,
    Term,
    dense_matrix,
    level_name,
    omitted_supports,
    sparse_hstack,
    sparse_matrix,
)

UNMEASURED = -1
"""The length of arrays or vectors of which none has been read yet."""
UNSEEN = ("null", "zero")

_NEW_LEVEL = -1.0
_SPARSE_WIDTH, _SPARSE_RATIO = 64, 8  # CSR from this width, and this many times a row's entries
_ALWAYS_STORED = ("columns", "length", "element_names", "levels", "baselines", "fill")


@dataclass(frozen=True, eq=False)
class Encoding:
    """How the `columns` become a matrix. Models store these fields by name."""

    columns: list[str]
    """Numbers and categories, and after them any arrays or vectors."""
    length: int | None = None
    """Of the arrays or vectors, if their column is the only feature."""
    element_names: list[str] | None = None
    levels: dict[str, list[Any]] = dataclasses.field(default_factory=dict)
    """The sorted values of each category column. Each has an indicator, except a baseline."""
    baselines: list[str] = dataclasses.field(default_factory=list)
    """The category columns whose first level has no indicator."""
    fill: Floats | None = None
    """What replaces a missing value, by column or element: a mean, or the position of a level."""
    expressions: list[str] = dataclasses.field(default_factory=list)
    """The `columns` that are SQL expressions."""
    terms: list[list[str]] | None = None
    """The factors of each term. None if each column is one term, and no vector stands beside another."""
    lengths: dict[str, int] = dataclasses.field(default_factory=dict)
    """Of each array or vector column among `terms`."""
    elements: dict[str, list[str]] = dataclasses.field(default_factory=dict)
    """The names of their elements, where they have any."""
    omitted: list[Supports] | None = None
    """For each of `terms`, the cells that have no column."""
    scale: Floats | None = None
    """What each column of the matrix is divided by."""
    unseen: str = "null"
    """Whether a new level makes its row unusable, or with "zero" only has no indicator."""

    @property
    def vectors(self) -> dict[str, int]:
        """The length of each array or vector column."""
        return {self.columns[0]: self.length} if self.length else self.lengths

    @property
    def factors(self) -> list[list[str]]:
        """The columns that each term multiplies."""
        return self.terms or [[name] for name in self.columns]

    @functools.cached_property
    def layout(self) -> list[Term]:
        omitted = self.omitted or [[[]] * (it[0] in self.baselines) for it in self.factors]
        vectors, layout = self.vectors, []
        for factors, supports in zip(self.factors, omitted, strict=True):
            levels = {name: self.levels[name] for name in factors if name in self.levels}
            vector = next((name for name in factors if name in vectors), None)
            layout.append(Term(factors, levels, supports, vector, vectors[vector] if vector else 1))
        return layout

    @functools.cached_property
    def width(self) -> int:
        return sum(term.width for term in self.layout)

    @property
    def names(self) -> list[str]:
        """One name for each column of the matrix."""
        if self.length:
            return self.names_in(self.columns[0])
        return [name for term in self.layout for name in term.names(self.names_in(term.vector))]

    def names_in(self, column: str | None) -> list[str]:
        """Return the names of a vector's elements, or the one name of another column."""
        if column not in self.vectors:
            return [column or ""]
        named = self.element_names or self.elements.get(column)
        return named or [f"{column}[{at}]" for at in range(self.vectors[column])]

    @property
    def baseline_indicators(self) -> dict[str, range]:
        """By the name of each baseline level, the columns of the matrix that its category has."""
        ends = itertools.accumulate(term.width for term in self.layout)
        return {
            level_name(name, self.levels[name][0]): range(end - term.width, end)
            for term, end in zip(self.layout, ends, strict=True)
            if len(term.factors) == 1 and (name := term.factors[0]) in self.baselines
        }

    def with_levels(self, levels: dict[str, list[Any]], *, intercept: bool, baselines: bool) -> "Encoding":
        """Return the encoding of these sorted levels. With `baselines`, no indicator repeats the others."""
        if not baselines:
            return dataclasses.replace(self, levels=levels)
        omitted = omitted_supports(self.factors, levels, intercept=intercept)
        first = [it[0] for it, cells in zip(self.factors, omitted, strict=True) if len(it) == 1 and cells]
        return dataclasses.replace(
            self, levels=levels, baselines=first, omitted=omitted if self.terms else None
        )

    def with_lengths(self, lengths: dict[str, int]) -> "Encoding":
        if self.length:
            return dataclasses.replace(self, length=lengths[self.columns[0]])
        return dataclasses.replace(self, lengths=lengths)

    def unscaled(self) -> "Encoding":
        return dataclasses.replace(self, scale=None)

    def to_record(self) -> dict[str, Any]:
        """Return the fields to store. An optional one is left out while it has its default."""
        blank = vars(Encoding([]))
        fields = {field.name: getattr(self, field.name) for field in dataclasses.fields(self)}
        return {
            name: value
            for name, value in fields.items()
            if name in _ALWAYS_STORED or isinstance(value, np.ndarray) or value != blank[name]
        }

    def encode(
        self, arrays: Sequence[pa.Array], gaps: "MissingCounts | None" = None
    ) -> tuple[Matrix, Mask | None]:
        """Return the finite matrix of all rows, and which of them are usable, or None if all are."""
        x, usable = self.read_finite(arrays, MissingCounts() if gaps is None else gaps)
        if self.levels or self.terms:
            values = self.by_column(x)
            for name in self.levels if self.unseen == "null" else ():
                usable = both(usable, values[name] != _NEW_LEVEL)
            x = self._expand(values, x)
        if self.scale is not None:
            x = with_entries(x, x.data / self.scale[x.indices]) if is_sparse(x) else x / self.scale
        return x, usable

    def read(self, arrays: Sequence[pa.Array]) -> Matrix:
        """Return the values as they are: NaN for a null, and for a category the position of its level."""
        vectors, scalars, parts = self.vectors, [], []
        for name, array in zip(self.columns, arrays, strict=False):
            if name in vectors:
                parts.append(unpack(array, vectors[name], name))
            else:
                scalars.append(
                    _positions(array, self.levels[name]) if name in self.levels else numbers(array)
                )
        parts = [side_by_side(scalars), *parts] if scalars else parts
        if len(parts) == 1:
            return parts[0]
        return sparse_hstack(parts) if any(map(is_sparse, parts)) else np.hstack(parts)

    def read_finite(self, arrays: Sequence[pa.Array], gaps: "MissingCounts") -> tuple[Matrix, Mask | None]:
        """Return what `read` does with its gaps filled, and which rows are usable."""
        raw, usable = self.read(arrays), self.with_vectors(arrays)
        for name in self.vectors:
            gaps.add(name, arrays[self.columns.index(name)].null_count)
        if not all_finite(raw):
            raw, complete = self._impute(raw, arrays, gaps)
            usable = both(usable, complete)
        return raw, usable

    def with_vectors(self, arrays: Sequence[pa.Array]) -> Mask | None:
        """Return the rows in which no array or vector is null."""
        return functools.reduce(both, (validity(arrays[self.columns.index(it)]) for it in self.vectors), None)

    def by_column(self, raw: Matrix) -> dict[str, Matrix]:
        """Split what `read` returns."""
        start = len(self.columns) - len(self.vectors)
        values = dict(zip(self.columns, dense(raw[:, :start]).T, strict=False))
        for name, length in self.vectors.items():
            values[name], start = raw[:, start : start + length], start + length
        return values

    def __getstate__(self) -> dict[str, Any]:
        return {field.name: getattr(self, field.name) for field in dataclasses.fields(self)}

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
        counts = np.bincount(raw.indices[bad], minlength=raw.shape[1]) if is_sparse(raw) else bad.sum(axis=0)
        for (name, count), array in zip(self.by_column(counts[None]).items(), arrays, strict=False):
            if name in self.vectors:
                gaps.add(name, elements=int(count.sum()))
            else:
                gaps.add(name, array.null_count, int(count[0]) - array.null_count)
        return patched, complete

    def _expand(self, values: dict[str, Matrix], raw: Matrix) -> Matrix:
        entries = sum(term.length for term in self.layout)
        is_wide = self.width >= max(_SPARSE_WIDTH, _SPARSE_RATIO * entries)
        return (sparse_matrix if is_wide or is_sparse(raw) else dense_matrix)(
            self.layout, values, raw.shape[0]
        )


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


def _positions(array: pa.Array, levels: list[Any]) -> Floats:
    import pyarrow.compute as pc

    if array.null_count == len(array):  # In local data such a column may have any type.
        return np.full(len(array), np.nan)
    if pa.types.is_dictionary(array.type):
        array = array.dictionary_decode()
    positions = np.nan_to_num(numbers(pc.index_in(array, pa.array(levels, array.type))), nan=_NEW_LEVEL)
    valid = validity(array)
    return positions if valid is None else np.where(valid, positions, np.nan)
