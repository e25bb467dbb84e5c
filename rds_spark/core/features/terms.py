"""The terms of a model: a column, or a product of columns, and the columns of the matrix that each gives.

A term has a cell for each combination of its categories' levels. A cell's *support* is the set of categories
that are not at their first level. To avoid dependent columns, a term omits the cells whose support an
earlier term with the same numeric columns spans. This is R's treatment coding wherever that has full rank.
"""

import functools
import itertools
import math
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from rds_spark.core.arrays import Floats, Longs
from rds_spark.core.blocks import Matrix, csr, scale_rows
from rds_spark.core.buffers import offsets_of

Supports: TypeAlias = list[list[str]]

_QUOTED_OR_MARK = re.compile(r"""'(?:\\.|[^'\\])*'|"(?:\\.|[^"\\])*"|`[^`]*`|::|[()\[\]:]""")


@dataclass(frozen=True, eq=False)
class Term:
    """Its columns go cell by cell, the last category fastest, and within a cell by element of the vector."""

    factors: Sequence[str]
    levels: Mapping[str, Sequence[Any]]
    """Of those factors that are categories, in their order."""
    omitted: Sequence[Sequence[str]] = ()
    """The supports of the cells that have no column."""
    vector: str | None = None
    length: int = 1

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(map(len, self.levels.values()))

    @property
    def width(self) -> int:
        return self.length * (int((self.places >= 0).sum()) if self.omitted else math.prod(self.shape))

    @functools.cached_property
    def places(self) -> Longs:
        """For each cell, its position among those that have columns, or -1."""
        kept = np.ones(self.shape, bool)
        for support in self.omitted:
            kept[tuple(slice(1, None) if name in support else slice(1) for name in self.levels)] = False
        return np.where(kept.ravel(), np.cumsum(kept) - 1, -1)

    def cells(self) -> Iterator[tuple[Any, ...]]:
        """Yield the levels of each cell that has columns."""
        return itertools.compress(itertools.product(*self.levels.values()), self.places >= 0)

    def names(self, elements: Sequence[str]) -> list[str]:
        """Name each column, given the names of the vector's elements."""
        return [self.name(cell, element) for cell in self.cells() for element in elements]

    def name(self, cell: Sequence[Any], element: str) -> str:
        parts = {name: level_name(name, level) for name, level in zip(self.levels, cell, strict=True)}
        return ":".join(element if name == self.vector else parts.get(name, name) for name in self.factors)

    def entries(self, values: Mapping[str, Matrix]) -> tuple[Longs | None, Matrix]:
        """Return each row's cell, -1 for an unseen level, and its `length` entries in that cell."""
        rows = values[self.factors[0]].shape[0]
        cells = None
        for name, levels in self.levels.items():
            at = values[name].astype(np.int64) if levels else np.full(rows, -1)
            cells = at if cells is None else np.where((cells < 0) | (at < 0), -1, cells * len(levels) + at)
        numbers = [values[name] for name in self.factors if name not in self.levels and name != self.vector]
        with np.errstate(over="ignore"):  # Reported with the squares that overflow.
            product = functools.reduce(np.multiply, numbers) if numbers else np.ones(rows)
        if self.vector is None:
            return cells, product[:, None]
        return cells, scale_rows(values[self.vector], product) if numbers else values[self.vector]

    def placed(self, values: Mapping[str, Matrix]) -> tuple[Longs | None, Matrix]:
        """Return the column at which each row's entries start, negative if it has none, and those entries."""
        cells, entries = self.entries(values)
        if cells is not None and self.omitted:
            cells = np.append(self.places, -1)[cells]
        return cells if cells is None or self.length == 1 else cells * self.length, entries


def dense_matrix(terms: Sequence[Term], values: Mapping[str, Matrix], rows: int) -> Floats:
    """Return the terms' columns, from dense values."""
    matrix, start = np.zeros((rows, sum(term.width for term in terms)), order="F"), 0
    for term in terms:
        places, entries = term.placed(values)
        if places is None:
            matrix[:, start : start + term.length] = entries
        else:
            stored = np.flatnonzero(places >= 0)
            matrix[stored[:, None], places[stored, None] + (start + np.arange(term.length))] = entries[stored]
        start += term.width
    return matrix


def sparse_matrix(terms: Sequence[Term], values: Mapping[str, Matrix], rows: int) -> Matrix:
    """Return the terms' columns as CSR."""
    parts = []
    for is_vector, run in itertools.groupby(terms, lambda term: term.vector is not None):
        if is_vector:
            parts += [_sparse_vector(*term.placed(values), term.width) for term in run]
            continue
        scalars, start = list(run), 0  # Each has at most one entry in a row.
        indices, entries = np.empty((len(scalars), rows), np.int32), np.empty((len(scalars), rows))
        for at, term in enumerate(scalars):
            places, entries[at, :, None] = term.placed(values)
            indices[at] = start if places is None else np.where(places < 0, -1, places + start)
            start += term.width
        stored = (indices >= 0).T
        parts.append(csr(entries.T[stored], indices.T[stored], offsets_of(stored.sum(axis=1)), start))
    return sparse_hstack(parts)


def sparse_hstack(parts: Sequence[Matrix]) -> Matrix:
    from scipy.sparse import csr_matrix, hstack

    return parts[0] if len(parts) == 1 else hstack([csr_matrix(part) for part in parts], format="csr")


def _sparse_vector(places: Longs | None, entries: Matrix, width: int) -> Matrix:
    from scipy.sparse import csr_matrix

    x = csr_matrix(entries)
    if places is None:
        return x
    counts = np.diff(x.indptr)
    shifts = np.repeat(places, counts)
    return csr(
        x.data[shifts >= 0], (x.indices + shifts)[shifts >= 0], offsets_of(counts * (places >= 0)), width
    )


def omitted_supports(
    terms: Sequence[Sequence[str]], categories: Collection[str], *, intercept: bool
) -> list[Supports]:
    """Return for each term the supports that the intercept, or a term of no higher degree before it, spans.

    >>> omitted_supports([["g"], ["g", "h"], ["x", "g"]], "gh", intercept=True)
    [[[]], [[], ['g']], []]
    """
    spanned: set[frozenset[str]] = {frozenset()} if intercept else set()
    omitted: list[Supports] = [[] for _ in terms]
    for at in sorted(range(len(terms)), key=lambda at: len(terms[at])):
        own = [name for name in terms[at] if name in categories]
        for size in range(len(own) + 1):
            for support in itertools.combinations(own, size):
                if (effect := frozenset(terms[at]).difference(own).union(support)) in spanned:
                    omitted[at].append(list(support))
                spanned.add(effect)
    return omitted


def split_product(text: str) -> Iterator[str]:
    """Split at the colons outside quotes and brackets. SQL's `::` is none.

    >>> list(split_product("city : if(t > '9:00', 1, 0):n::double"))
    ['city', "if(t > '9:00', 1, 0)", 'n::double']
    """
    depth = start = 0
    for mark in _QUOTED_OR_MARK.finditer(text):
        depth += (mark[0] in ("(", "[")) - (mark[0] in (")", "]"))
        if mark[0] == ":" and depth <= 0:
            yield text[start : mark.start()].strip()
            start = mark.end()
    yield text[start:].strip() if start else text


def level_name(column: str, level: Any) -> str:
    return f"{column}={str(level).lower() if isinstance(level, bool) else level}"
