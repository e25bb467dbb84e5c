"""What the column functions compute, on Arrow arrays. `functions` and `sql` both call these."""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rds_spark.core.arrays import Longs, Mask
from rds_spark.core.buffers import Slices, offsets_of, one_run, validity
from rds_spark.core.keys import Keys, KeyType, unify
from rds_spark.core.regression.many_fits import FITS, fit_all
from rds_spark.core.regression.summary import RegressionLayout
from rds_spark.core.sketches import frequent_items, minhash
from rds_spark.core.sketches.base import Sketch
from rds_spark.core.sketches.bloom import BloomLayout
from rds_spark.core.sketches.column import (
    NOTHING,
    NULL,
    SketchColumn,
    fold_column,
    merge_groups,
    row_wise,
    seal_column,
)
from rds_spark.core.sketches.count_min import CountMinLayout
from rds_spark.core.sketches.frequent_items import FrequentLayout
from rds_spark.core.sketches.kll import KllLayout, encode_numbers
from rds_spark.core.sketches.layout import Additions, DistinctLayout, Header, Layout, Payloads
from rds_spark.core.sketches.native_states import built_cells
from rds_spark.core.sketches.recognition import refuse_sketches
from rds_spark.errors import IncompatibleError

Operand: TypeAlias = pa.Array | Sketch[Any]
"""A column of stored sketches, or one sketch object for every row."""

BOUNDS = pa.struct([(name, pa.float64()) for name in ("value", "lower", "upper")])

LAYOUT_OF: dict[str, Any] = {
    "might_contain": BloomLayout,
    "frequency": CountMinLayout,
    "top_items": FrequentLayout,
    "quantile": KllLayout,
    "rank": KllLayout,
    "coefficients": RegressionLayout,
    "union": Layout,
    "distinct_count": DistinctLayout,
    **dict.fromkeys(["jaccard", "containment", "intersection", "difference"], minhash.BottomKLayout),
}
"""The kind of sketch that each function takes."""
_STAND_IN: dict[str, Callable[[], Layout]] = {
    "might_contain": lambda: BloomLayout.sized(1, 0.5, 0),
    "frequency": lambda: CountMinLayout.sized(0.5, 0.5, 0),
    "top_items": lambda: FrequentLayout.sized(0.5),
    **dict.fromkeys(["distinct_count", "jaccard", "containment"], lambda: minhash.MinHashLayout.sized(2, 0)),
}
"""The empty sketch that answers for the union of no sketches, whose kind is unknown."""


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
        """Return ``compute(header, rows, *payloads)``. An array of sketches stands for their union."""

        def checked(header: Header, *arguments: Any) -> pa.Array:
            self.check(header)
            return compute(header, *arguments)

        columns, is_nothing = zip(*(_open(operand, self.rows) for operand in self.operands), strict=True)
        is_union = self.function == "union"
        if not np.any(is_nothing):
            return row_wise(columns, checked, result, skip_nulls=is_union)
        if not is_union:
            columns = _as_empty(columns, is_nothing, _STAND_IN.get(self.function))
        answers = row_wise(columns, checked, result, skip_nulls=is_union)
        if result != pa.binary():
            return answers
        has_no_kind = (np.any if is_union else np.all)(is_nothing, axis=0) & np.array(answers.is_null())
        return pc.if_else(has_no_kind, NOTHING, answers)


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
        return _answers(getattr(header.layout, f"{call.function}s")(*payloads, confidence), confidence)

    return call.row_wise(each, estimate_type(confidence is not None))


def combine(call: Call) -> pa.Array:
    """Compute union, intersection or difference. A null operand gives null, except in a union."""

    def each(header: Header, _: Any, *payloads: Slices) -> pa.Array:
        return seal_column(header, functools.reduce(getattr(header.layout, f"{call.function}s"), payloads))

    return call.row_wise(_union if call.function == "union" else each, pa.binary())


def top_items(call: Call, *, n: int, item_type: pa.DataType) -> pa.Array:
    def each(header: Header, _: Any, payloads: Slices) -> pa.Array:
        return frequent_items.top_items(header, payloads, n, item_type)

    return call.row_wise(each, frequent_items.top_type(item_type))


def distribution(call: Call, *, confidence: float | None, several: Sequence[float] | None = None) -> pa.Array:
    """Compute quantile or rank at each row's number, the call's key; or an array of them, at `several`."""
    if several is None:
        asked = encode_numbers(Keys.of(*call.key)).to_numpy(zero_copy_only=False)[:, None]
    else:
        asked = np.tile(np.array(several, np.float64), (call.rows, 1))

    def each(header: Header, rows: Any, payloads: Slices) -> pa.Array:
        bounded = getattr(header.layout, f"{call.function}s")(payloads, asked[rows], confidence)
        answers = _answers([part.ravel() for part in bounded], confidence)
        if several is None:
            return answers
        return pa.ListArray.from_arrays(np.arange(len(rows) + 1, dtype=np.int32) * len(several), answers)

    result = estimate_type(confidence is not None, several is not None)
    return dataclasses.replace(call, key=()).row_wise(each, result)


def coefficients(call: Call, *, l2: float, intercept: bool, standardize: bool) -> pa.Array:
    def each(header: Any, _: Any, payloads: Slices) -> pa.Array:
        return fit_all(header.layout, payloads, l2, intercept, standardize)

    return call.row_wise(each, FITS)


def estimate_type(bounds: bool, is_array: bool = False) -> pa.DataType:
    one = BOUNDS if bounds else pa.float64()
    return pa.list_(one) if is_array else one


def key_type_of(keys: Keys) -> KeyType:
    """Return the type of keys that are about to be sketched, unless they are sketches themselves."""
    return refuse_sketches(keys).type


def build_one(layout: Layout, keys: Keys, weights: pa.Array | None = None) -> bytes:
    """Return the stored sketch of one group."""
    key_type, encoded = key_type_of(keys), layout.encode(keys)
    return built_cells(layout, encoded, weights, one_run(len(encoded)), key_type)[0].as_py()


def merge_one(stored: pa.Array) -> bytes | None:
    """Return the union of one group's stored sketches."""
    return merge_groups(stored, one_run(len(stored)), final=True)[0].as_py() if len(stored) else NOTHING


def united(arrays: pa.Array) -> pa.Array:
    """Return the union of each array of sketches: `NOTHING` if it holds none, and null for a null array."""
    cells, offsets = runs_of(arrays)
    unions = merge_groups(cells, offsets, final=True).cast(pa.binary())
    return pc.if_else(arrays.is_valid(), unions.fill_null(NOTHING), None)


def runs_of(arrays: pa.Array) -> tuple[pa.Array, Longs]:
    """Return the elements of all arrays, and the offsets of each array's among them."""
    if pa.types.is_null(arrays.type):
        arrays = arrays.cast(pa.list_(pa.null()))
    return arrays.flatten(), offsets_of(arrays.value_lengths().fill_null(0).to_numpy())


def _open(operand: Operand, rows: int) -> tuple[SketchColumn, Mask]:
    """Return the operand's sketches, and which of its nulls stand for the union of no sketches."""
    if isinstance(operand, Sketch):
        return SketchColumn.repeating(operand, rows), np.zeros(rows, bool)
    is_array = pa.types.is_list(operand.type) or pa.types.is_large_list(operand.type)
    cells = united(operand) if is_array else operand
    column = SketchColumn.open(cells)
    return column, (column.numbers == NULL) & np.array(cells.is_valid())


def _as_empty(
    columns: Sequence[SketchColumn], is_nothing: Sequence[Mask], stand_in: Callable[[], Layout] | None
) -> tuple[SketchColumn, ...]:
    """Make each union of no sketches an empty sketch like another in its row, or else like `stand_in`."""
    headers = [Header(stand_in(), ())] if stand_in else []
    numbers = []
    for column in columns:
        numbers.append(np.where(column.numbers == NULL, NULL, column.numbers + len(headers)))
        headers += column.headers
    alike = np.maximum(np.max(numbers, axis=0), 0 if stand_in else NULL)
    return tuple(
        SketchColumn(headers, np.where(empty, alike, own), column.payloads)
        for column, own, empty in zip(columns, numbers, is_nothing, strict=True)
    )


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


def _answers(bounded: Sequence[Any], confidence: float | None) -> pa.Array:
    return pa.array(bounded[0], from_pandas=True) if confidence is None else _bounded(bounded)


def _bounded(bounded: Sequence[Any]) -> pa.Array:
    """NaN becomes null, since Spark orders NaN above any threshold."""
    parts = [pa.array(np.asarray(part, np.float64), from_pandas=True) for part in bounded]
    return pa.StructArray.from_arrays(parts, fields=list(BOUNDS))
