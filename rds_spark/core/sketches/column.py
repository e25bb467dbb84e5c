"""A column of stored sketches: checked, merged by group and written, with no Python step per row."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rds_spark.core import envelope
from rds_spark.core.arrays import Bytes, Longs, Mask
from rds_spark.core.buffers import Slices, binary_array, frozen, offsets_of, run_sums, slices, validity
from rds_spark.core.hashing import hash_bytes
from rds_spark.core.intrinsics import copy_bytes, load64, store64
from rds_spark.core.jit import kernel
from rds_spark.core.sketches import FAMILIES, FAMILY_BYTE, is_interchange, sketch_class
from rds_spark.core.sketches.base import Sketch, restore
from rds_spark.core.sketches.interchange import InterchangeLayout
from rds_spark.core.sketches.layout import Additions, Header, Payloads, read_sketch
from rds_spark.errors import IncompatibleError, ParameterError

NULL = -1
NOTHING = bytes.fromhex("01030300ff1ecc93")
"""The union of no sketches: an empty theta sketch, marked so that it merges with every kind, as null does."""
_CHECKSUM = envelope.CHECKSUM_BYTES


@dataclass(frozen=True)
class SketchColumn:
    """Valid payloads, and for each the number of its header among `headers`, or NULL."""

    headers: list[Header]
    numbers: Longs
    payloads: Slices

    @classmethod
    def open(cls, array: pa.Array) -> "SketchColumn":
        """Check every sketch. The work in Python grows only with the number of different headers."""
        if pa.types.is_null(array.type):
            array = array.cast(pa.binary())
        if not (pa.types.is_binary(array.type) or pa.types.is_large_binary(array.type)):
            raise ParameterError(f"Expected a column of stored sketches, which is binary, not {array.type}.")
        stored, valid = Slices.packed(*slices(array)), validity(array)
        present = np.arange(len(array)) if valid is None else np.flatnonzero(valid)
        if (stored.lengths == len(NOTHING)).any():
            is_nothing = pc.equal(array, pa.scalar(NOTHING, array.type)).fill_null(False)
            present = present[~np.array(is_nothing)[present]]
        families, long_enough = np.zeros(len(array), np.uint8), present[stored.lengths[present] > FAMILY_BYTE]
        families[long_enough] = stored.data[stored.starts[long_enough] + FAMILY_BYTE]
        kinds = {kind: rows for it, kind in FAMILIES.items() if len(rows := np.flatnonzero(families == it))}
        if not kinds:
            return cls._enveloped(stored, present)
        column = cls._enveloped(stored, present[~np.isin(families[present], list(FAMILIES))])
        for kind, rows in kinds.items():
            column = column._with_cells(sketch_class(kind).LAYOUT, stored, rows)
        return column

    @classmethod
    def _enveloped(cls, stored: Slices, waiting: Longs) -> "SketchColumn":
        """Read some rows, and leave the others null."""
        numbers, starts = np.full(len(stored.starts), NULL, np.int64), stored.ends.copy()
        headers: list[Header] = []
        while len(waiting):  # a damaged row matches no header, so it is eventually the first, and raises
            first = stored.at(waiting[0]).data
            header, _ = Header.read(*envelope.unseal(first))
            opening = frozen(np.frombuffer(first, np.uint8, len(header.to_bytes())))
            matches = _are_intact(*stored.take(waiting), opening)
            rows, waiting = waiting[matches], waiting[~matches]
            numbers[rows], starts[rows] = len(headers), stored.starts[rows] + len(opening)
            headers.append(header)
        ends = np.where(numbers == NULL, starts, stored.ends - _CHECKSUM)
        column = cls(headers, numbers, Slices.of(stored.data, starts, ends))
        for number, header in enumerate(headers):
            header.require_valid(column.payloads.take(numbers == number))
        return column

    def _with_cells(self, layout: type[InterchangeLayout], stored: Slices, rows: Longs) -> "SketchColumn":
        """Also read the rows that are in one of DataSketches' formats."""
        codes, read = layout.read(stored.take(rows))
        distinct, places = np.unique(codes, return_inverse=True)
        if self.headers:
            shift, data = len(self.payloads.data), np.concatenate([self.payloads.data, read.data])
            starts, ends = self.payloads.starts.copy(), self.payloads.ends.copy()
        else:
            shift, data, (starts, ends) = 0, read.data, np.zeros((2, len(self.numbers)), np.int64)
        numbers = self.numbers.copy()
        numbers[rows], starts[rows], ends[rows] = (
            len(self.headers) + places,
            shift + read.starts,
            shift + read.ends,
        )
        headers = [Header(layout.of_code(code), ()) for code in distinct.tolist()]
        return SketchColumn(self.headers + headers, numbers, Slices.of(data, starts, ends))

    @classmethod
    def repeating(cls, sketch: Sketch[Any], rows: int) -> "SketchColumn":
        first = np.zeros(rows, np.int64)
        return cls([sketch._header], first, Slices.single(sketch._payload()).take(first))


def seal_column(header: Header, payloads: Slices) -> pa.Array:
    """Return the stored form of each payload. An empty sketch has no key type."""
    if isinstance(header.layout, InterchangeLayout):
        cells = header.layout.write(payloads)
        return binary_array(cells.data, offsets_of(cells.lengths))
    typed, untyped = (
        frozen(np.frombuffer(h.to_bytes(), np.uint8)) for h in (header, Header(header.layout, ()))
    )
    lengths = payloads.lengths
    offsets = offsets_of(lengths + np.where(lengths > 0, len(typed), len(untyped)) + _CHECKSUM)
    out = np.empty(offsets[-1], np.uint8)
    _seal(*payloads, typed, untyped, out, offsets)
    return binary_array(out, offsets)


def adopt_cells(layout: InterchangeLayout, cells: pa.Array) -> pa.Array:
    """Return our stored form of what Spark's aggregate built with these parameters. Null becomes empty."""
    cells = cells.cast(pa.large_binary())
    if cells.null_count:
        cells = cells.fill_null(layout.new().to_bytes())
    return seal_column(Header(layout, ()), layout.adopt(Slices.packed(*slices(cells))))


def fold_column(header: Header, additions: Additions, stored: Payloads, *, final: bool = True) -> pa.Array:
    """Return the stored form of each group's sketch of its keys and its payloads."""
    payloads = header.layout.fold(additions, stored)
    header.layout.require_within_bounds(payloads, additions, final=final)
    return seal_column(header, payloads)


def build_groups(
    header: Header, additions: Additions, stored: pa.Array, offsets: Longs, *, final: bool
) -> pa.Array:
    """Return each group's sketch of its keys and of its stored sketches, which all have this layout."""
    return fold_column(header, additions, Payloads(SketchColumn.open(stored).payloads, offsets), final=final)


def merge_groups(stored: pa.Array, offsets: Longs, *, final: bool) -> pa.Array:
    """Return the union of each run of stored sketches: null for a run of nulls. Runs may differ in kind."""
    column, groups = SketchColumn.open(stored), len(offsets) - 1
    held = [run_sums(column.numbers == number, offsets) > 0 for number in range(len(column.headers))]

    def merge(rows: Longs, present: list[int]) -> pa.Array:
        headers = [header for header, is_held in zip(column.headers, present, strict=True) if is_held]
        if not headers:
            return pa.nulls(len(rows), pa.large_binary())
        payloads = Payloads(column.payloads, frozen(offsets)).select(rows)
        return fold_column(Header.merged(*headers), Additions.none(len(rows)), payloads, final=final)

    return _for_each_alike(np.array(held, np.int64).reshape(-1, groups), merge)


def row_wise(
    columns: Sequence[SketchColumn],
    compute: Callable[..., pa.Array],
    result_type: pa.DataType,
    *,
    skip_nulls: bool = False,
) -> pa.Array:
    """Return ``compute(header, rows, *payloads)`` over the rows' sketches.

    A null sketch gives null. With `skip_nulls` it counts as empty, unless all in the row are null.
    """

    def compute_alike(rows: Longs, numbers: list[int]) -> pa.Array:
        headers = [column.headers[n] for column, n in zip(columns, numbers, strict=True) if n != NULL]
        if len(headers) < (1 if skip_nulls else len(columns)):
            return pa.nulls(len(rows), result_type)
        header, payloads = Header.merged(*headers), [column.payloads.take(rows) for column in columns]
        if any(it.layout != header.layout for it in headers):
            payloads = list(map(header.layout.fitted, payloads))
        return compute(header, rows, *payloads).cast(result_type)

    traits = np.stack([column.numbers for column in columns])
    return _for_each_alike(traits, compute_alike) if traits.size else pa.array([], result_type)


def read_cell(data: memoryview) -> tuple[Header, Bytes]:
    """Check one stored sketch, and refuse a model."""
    if not is_interchange(data):
        return read_sketch(*envelope.unseal(data))
    layout = sketch_class(FAMILIES[data[FAMILY_BYTE]]).LAYOUT
    codes, payloads = layout.read(Slices.single(data))
    return Header(layout.of_code(int(codes[0])), ()), payloads.at(0)


def sketch_from_bytes(data: memoryview) -> Sketch[Any]:
    return restore(*read_cell(data.cast("B")))


def contains(whole: bytes | None, part: bytes | None) -> bool:
    """`Layout.contains` for stored sketches. None is a sketch of no rows."""
    if part is None or whole is None or whole == part:
        return part is None or whole is not None
    (header, larger), (other, smaller) = (read_cell(memoryview(it)) for it in (whole, part))
    try:
        layout = header.merged(other).layout
    except IncompatibleError:
        return False
    if layout != header.layout:
        larger = layout.fitted(Slices.single(larger)).at(0)
    return layout.contains(larger, smaller)


def _for_each_alike(traits: Longs, compute: Callable[[Longs, list[int]], pa.Array]) -> pa.Array:
    """Group the rows by their column of `traits`, call `compute` once a group, and restore the row order."""
    waiting, chosen, results = np.arange(traits.shape[1]), [], []
    while len(waiting):
        wanted = traits[:, waiting[0]]
        alike = (traits[:, waiting] == wanted[:, None]).all(axis=0)
        chosen.append(waiting[alike])
        results.append(compute(chosen[-1], wanted.tolist()))
        waiting = waiting[~alike]
    if len(results) == 1:
        return results[0]
    return pa.concat_arrays(results).take(np.argsort(np.concatenate(chosen), kind="stable"))


@kernel
def _are_intact(data: Bytes, starts: Longs, ends: Longs, opening: Bytes) -> Mask:
    """Say which rows start with `opening` and end with the right checksum."""
    intact = np.zeros(len(starts), np.bool_)
    for row in range(len(starts)):
        start, end, same = starts[row], ends[row] - _CHECKSUM, 0
        while same < min(len(opening), end - start) and data[start + same] == opening[same]:
            same += 1
        intact[row] = same == len(opening) and hash_bytes(data, start, end) == load64(data, end)
    return intact


@kernel
def _seal(
    data: Bytes, starts: Longs, ends: Longs, typed: Bytes, untyped: Bytes, out: Bytes, offsets: Longs
) -> None:
    for row in range(len(starts)):
        at, size = offsets[row], ends[row] - starts[row]
        opening = typed if size else untyped
        copy_bytes(out, at, opening, 0, len(opening))
        copy_bytes(out, at + len(opening), data, starts[row], size)
        end = at + len(opening) + size
        store64(out, end, hash_bytes(out, at, end))
