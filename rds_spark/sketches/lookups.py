"""What the column functions compute, on Arrow arrays. `functions` and `sql` both call these."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
import pyarrow as pa

from rds_spark.core.buffers import Slices, offsets_of, one_run, validity
from rds_spark.core.keys import Keys, unify
from rds_spark.core.sketches import minhash
from rds_spark.core.sketches.base import Sketch, restore
from rds_spark.core.sketches.bloom import BloomLayout
from rds_spark.core.sketches.column import (
    SketchColumn,
    build_groups,
    fold_column,
    merge_groups,
    row_wise,
    seal_column,
)
from rds_spark.core.sketches.count_min import CountMinLayout
from rds_spark.core.sketches.frequent_items import FrequentLayout
from rds_spark.core.sketches.layout import Additions, Header, Layout, Payloads
from rds_spark.errors import IncompatibleError

Operand: TypeAlias = pa.Array | Sketch[Any]
"""A column of stored sketches, or one sketch object for every row."""

BOUNDS = pa.struct([(name, pa.float64()) for name in ("value", "lower", "upper")])
TOP_ITEMS = pa.list_(pa.struct([("item", pa.string()), *((field.name, pa.int64()) for field in BOUNDS)]))

_MINHASH: dict[str, Callable[..., Any]] = {
    "distinct_count": minhash.distinct_counts,
    "jaccard": minhash.jaccards,
    "containment": minhash.containments,
    "intersection": minhash.intersections,
    "difference": minhash.differences,
}
LAYOUT_OF: dict[str, Any] = {
    "might_contain": BloomLayout,
    "frequency": CountMinLayout,
    "top_items": FrequentLayout,
    "union": Layout,
    **dict.fromkeys(_MINHASH, minhash.MinHashLayout),
}
"""The kind of sketch that each function takes."""


@dataclass(frozen=True)
class Call:
    """A function's arguments for one batch of rows."""

    function: str
    operands: Sequence[Operand]
    rows: int
    key: Sequence[pa.Array] = ()

    def check(self, header: Header) -> None:
        """Refuse a sketch of another kind, or of another key type."""
        if not isinstance(header.layout, wanted := LAYOUT_OF[self.function]):
            raise IncompatibleError(f"{self.function} needs a {wanted.NAME}, not a {header.layout.NAME}.")
        if self.key:
            unify(header.key_type, Keys.of(*self.key).type)

    def row_wise(self, compute: Callable[..., pa.Array], result: pa.DataType) -> pa.Array:
        def checked(header: Header, *arguments: Any) -> pa.Array:
            self.check(header)
            return compute(header, *arguments)

        columns = [
            SketchColumn.repeating(it, self.rows) if isinstance(it, Sketch) else SketchColumn.open(it)
            for it in self.operands
        ]
        return row_wise(columns, checked, result, skip_nulls=self.function == "union")


def might_contain(call: Call) -> pa.Array:
    hashes, bloom = Keys.of(*call.key).hashed(), call.operands[0]
    if isinstance(bloom, Sketch):
        call.check(bloom._header)
        return pa.array(bloom._contains(hashes))  # type: ignore[attr-defined]

    def probe(header: Any, rows: Any, payloads: Slices) -> pa.Array:
        chosen = hashes.take(rows)
        return pa.array(header.layout.might_contain(payloads, chosen) & _is_key(chosen))

    return call.row_wise(probe, pa.bool_())


def frequency(call: Call, *, bounds: bool) -> pa.Array:
    hashes, count_min = Keys.of(*call.key).hashed(), call.operands[0]

    def answer(counts: Any, errors: Any) -> pa.Array:
        if not bounds:
            return pa.array(counts)
        return _bounded((counts, np.maximum(np.ceil(counts - errors), 0), counts))

    if isinstance(count_min, Sketch):
        call.check(count_min._header)
        return answer(count_min._estimate(hashes), count_min.error_bound)  # type: ignore[attr-defined]

    def probe(header: Any, rows: Any, payloads: Slices) -> pa.Array:
        layout, chosen = header.layout, hashes.take(rows)
        errors = layout.eps * layout.totals(payloads) if bounds else None
        return answer(layout.estimates(payloads, chosen) * _is_key(chosen), errors)

    return call.row_wise(probe, BOUNDS if bounds else pa.int64())


def estimate(call: Call, *, confidence: float | None) -> pa.Array:
    """Compute distinct_count, jaccard or containment; with a `confidence`, as a struct with its bounds."""

    def each(header: Header, _: Any, *payloads: Slices) -> pa.Array:
        bounded = _MINHASH[call.function](*payloads, confidence)
        return pa.array(bounded[0], from_pandas=True) if confidence is None else _bounded(bounded)

    return call.row_wise(each, pa.float64() if confidence is None else BOUNDS)


def combine(call: Call) -> pa.Array:
    """Compute union, intersection or difference. A null operand gives null, except in a union."""

    def each(header: Header, _: Any, *payloads: Slices) -> pa.Array:
        return seal_column(header, functools.reduce(_MINHASH[call.function], payloads))

    return call.row_wise(_union if call.function == "union" else each, pa.binary())


def top_items(call: Call, *, n: int) -> pa.Array:
    def each(header: Header, rows: Any, payloads: Slices) -> pa.Array:
        tops = (restore(header, payloads.at(row)).top(n) for row in range(len(rows)))
        return pa.array([[(str(item), *count) for item, count in top] for top in tops], TOP_ITEMS)

    return call.row_wise(each, TOP_ITEMS)


def build_one(layout: Layout, keys: Keys, weights: pa.Array | None = None) -> pa.Array:
    """Return the stored sketch of one group."""
    header, additions = Header(layout, keys.type), Additions.of(layout.encode(keys), weights)
    return build_groups(header, additions, pa.array([], pa.binary()), one_run(0), final=True)


def merge_one(stored: pa.Array) -> pa.Array:
    """Return the union of one group's stored sketches."""
    return merge_groups(stored, one_run(len(stored)), final=True)


def _union(header: Header, rows: Any, *operands: Slices) -> pa.Array:
    """Treat each row's operands as a group to merge."""
    shifts = offsets_of(np.array([len(operand.data) for operand in operands]))[:-1]
    starts = (np.column_stack([operand.starts for operand in operands]) + shifts).ravel()
    ends = (np.column_stack([operand.ends for operand in operands]) + shifts).ravel()
    together = Slices.of(np.concatenate([operand.data for operand in operands]), starts, ends)
    groups = Payloads(together, offsets_of(np.full(len(rows), len(operands))))
    return fold_column(header, Additions.none(len(rows)), groups)


def _is_key(hashes: pa.Array) -> Any:
    return True if (valid := validity(hashes)) is None else valid


def _bounded(bounded: Sequence[Any]) -> pa.Array:
    """NaN becomes null, since Spark orders NaN above any threshold."""
    parts = [pa.array(np.asarray(part, np.float64), from_pandas=True) for part in bounded]
    return pa.StructArray.from_arrays(parts, fields=list(BOUNDS))
