"""What the column functions compute, on Arrow arrays. An operand is a sketch or a column of them."""

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np
import pyarrow as pa

from rds_spark.core.buffers import Slices, offsets_of, validity
from rds_spark.core.keys import Keys, unify
from rds_spark.core.sketches import minhash
from rds_spark.core.sketches.base import Sketch, restore
from rds_spark.core.sketches.bloom import BloomLayout
from rds_spark.core.sketches.column import SketchColumn, build_groups, merge_groups, row_wise, seal_column
from rds_spark.core.sketches.count_min import CountMinLayout
from rds_spark.core.sketches.frequent_items import FrequentLayout
from rds_spark.core.sketches.layout import Additions, Header, Layout, Payloads
from rds_spark.errors import IncompatibleError

Operand: TypeAlias = pa.Array | Sketch[Any]

BOUNDS = pa.struct([(name, pa.float64()) for name in ("value", "lower", "upper")])
TOP_ITEMS = pa.list_(pa.struct([("item", pa.string()), *((field.name, pa.int64()) for field in BOUNDS)]))


def require_kind(layout: Layout, wanted: type[Layout], function: str) -> None:
    if not isinstance(layout, wanted):
        raise IncompatibleError(f"{function} needs a {wanted.NAME}, not a {layout.NAME}.")


def might_contain(bloom: Operand, keys: Keys) -> pa.Array:
    hashes = keys.hashed()
    if isinstance(bloom, Sketch):
        _require_keys(bloom._header, BloomLayout, "might_contain", keys)
        return pa.array(bloom._contains(hashes))  # type: ignore[attr-defined]

    def probe(header: Header, rows: Any, payloads: Slices) -> pa.Array:
        layout, chosen = _require_keys(header, BloomLayout, "might_contain", keys), hashes.take(rows)
        return pa.array(layout.contains(payloads, chosen) & _is_key(chosen))

    return row_wise([SketchColumn.open(bloom)], probe, pa.bool_())


def frequency(count_min: Operand, keys: Keys, *, bounds: bool) -> pa.Array:
    hashes = keys.hashed()

    def answer(counts: Any, errors: Any) -> pa.Array:
        return (
            _bounded((counts, np.maximum(np.ceil(counts - errors), 0), counts))
            if bounds
            else pa.array(counts)
        )

    if isinstance(count_min, Sketch):
        _require_keys(count_min._header, CountMinLayout, "frequency", keys)
        return answer(count_min._estimate(hashes), count_min.error_bound)  # type: ignore[attr-defined]

    def probe(header: Header, rows: Any, payloads: Slices) -> pa.Array:
        layout, chosen = _require_keys(header, CountMinLayout, "frequency", keys), hashes.take(rows)
        errors = layout.eps * layout.totals(payloads) if bounds else None
        return answer(layout.estimates(payloads, chosen) * _is_key(chosen), errors)

    return row_wise([SketchColumn.open(count_min)], probe, BOUNDS if bounds else pa.int64())


def estimate(function: str, operands: Sequence[Operand], rows: int, confidence: float | None) -> pa.Array:
    """Compute distinct_count, jaccard or containment; with a `confidence`, as a struct with its bounds."""
    compute: Callable[..., Any] = getattr(minhash, f"{function}s")

    def each(header: Header, _: Any, *payloads: Slices) -> pa.Array:
        require_kind(header.layout, minhash.MinHashLayout, function)
        bounded = compute(*payloads, confidence)
        return pa.array(bounded[0], from_pandas=True) if confidence is None else _bounded(bounded)

    return row_wise(_columns(operands, rows), each, pa.float64() if confidence is None else BOUNDS)


def combine(function: str, operands: Sequence[Operand], rows: int) -> pa.Array:
    """Compute union, intersection or difference. A null operand gives null, except in a union."""
    columns = _columns(operands, rows)
    if function == "union":
        return row_wise(columns, _union, pa.binary(), skip_nulls=True)

    def each(header: Header, _: Any, result: Slices, *others: Slices) -> pa.Array:
        require_kind(header.layout, minhash.MinHashLayout, function)
        for other in others:
            result = getattr(minhash, f"{function}s")(result, other)
        return seal_column(header, result)

    return row_wise(columns, each, pa.binary())


def top_items(frequent: Operand, rows: int, n: int) -> pa.Array:
    def each(header: Header, chosen: Any, payloads: Slices) -> pa.Array:
        require_kind(header.layout, FrequentLayout, "top_items")
        tops = (restore(header, payloads.at(row)).top(n) for row in range(len(chosen)))
        return pa.array([[(str(item), *count) for item, count in top] for top in tops], TOP_ITEMS)

    return row_wise(_columns([frequent], rows), each, TOP_ITEMS)


def _union(header: Header, rows: Any, *operands: Slices) -> pa.Array:
    shifts = offsets_of(np.array([len(operand.data) for operand in operands]))[:-1]
    starts = (np.column_stack([operand.starts for operand in operands]) + shifts).ravel()
    ends = (np.column_stack([operand.ends for operand in operands]) + shifts).ravel()
    together = Slices.of(np.concatenate([operand.data for operand in operands]), starts, ends)
    nothing = Additions.none(len(rows))
    merged = header.layout.fold(nothing, Payloads(together, offsets_of(np.full(len(rows), len(operands)))))
    header.layout.require_within_bounds(merged, nothing)
    return seal_column(header, merged)


def _columns(operands: Sequence[Operand], rows: int) -> list[SketchColumn]:
    return [
        SketchColumn.repeating(x, rows) if isinstance(x, Sketch) else SketchColumn.open(x) for x in operands
    ]


def _require_keys(header: Header, kind: type[Layout], function: str, keys: Keys) -> Any:
    require_kind(header.layout, kind, function)
    unify(header.key_type, keys.type)
    return header.layout


def _is_key(hashes: pa.Array) -> Any:
    return True if (valid := validity(hashes)) is None else valid


def _bounded(bounded: Sequence[Any]) -> pa.Array:
    """NaN becomes null, since to Spark NaN is greater than any threshold."""
    parts = [pa.array(np.asarray(part, np.float64), from_pandas=True) for part in bounded]
    return pa.StructArray.from_arrays(parts, fields=list(BOUNDS))


def build_one(layout: Layout, keys: Keys, weights: pa.Array | None = None) -> pa.Array:
    """Return the stored sketch of one group."""
    additions, none = Additions.of(layout.encode(keys), weights), offsets_of(np.zeros(1, np.int64))
    return build_groups(Header(layout, keys.type), additions, pa.array([], pa.binary()), none, final=True)


def merge_one(stored: pa.Array) -> pa.Array:
    """Return the union of one group's stored sketches."""
    return merge_groups(stored, offsets_of(np.array([len(stored)])), final=True)
