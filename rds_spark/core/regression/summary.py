"""A regression as a mergeable summary: the R factor of each group's rows, with the levels that they have."""

import dataclasses
import functools
import json
import struct
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from rds_spark.core.arrays import Bytes, Floats, Longs
from rds_spark.core.blocks import dense, numbers
from rds_spark.core.buffers import Slices, frozen, offsets_of, run_sums
from rds_spark.core.envelope import Kind
from rds_spark.core.features.block_reader import BlockReader
from rds_spark.core.features.decoding import python_values
from rds_spark.core.features.encoding import UNMEASURED, Encoding, MissingCounts, both
from rds_spark.core.keys import Keys
from rds_spark.core.regression.summary_kernels import fold_groups, new_tile
from rds_spark.core.regression.triangles import MAX_COLUMNS, Key, Triangles, number_count, positions
from rds_spark.core.sketches.layout import Additions, Layout, Payloads
from rds_spark.errors import DataError, FormatError, IncompatibleError, LimitError, ParameterError

KEY_TYPE = ("double",)

_LENGTH = struct.Struct("<I")
_STEP_ENTRIES = 1 << 22  # of rows made dense at once
_USUAL_LEVELS = 8
_ROUNDING = 1e-9


class _Rows(NamedTuple):
    """The usable rows, column by column, in a run for each group."""

    plain: Floats
    """The plain columns, and last the label."""
    entries: Floats
    indicators: Longs
    """For each of `entries`, its position in `keys`."""
    keys: list[Key]
    weights: Floats
    runs: Longs
    dropped: Longs


@dataclass(frozen=True)
class RegressionLayout(Layout):
    """JSON of an `encoding` without levels, which categories are `booleans`, the `label` and the `weight`."""

    KIND = Kind.REGRESSION
    NAME = "regression summary"
    IDEMPOTENT = False

    model: str

    def __post_init__(self) -> None:
        if (width := sum(term.length for term in self.encoding.layout)) > MAX_COLUMNS:
            raise _too_wide(width)

    @classmethod
    def of(
        cls, encoding: Encoding, booleans: Sequence[str], label: str, weight: str | None = None
    ) -> "RegressionLayout":
        model = {"encoding": encoding.to_record(), "booleans": booleans, "label": label, "weight": weight}
        return cls(json.dumps(model, sort_keys=True, separators=(",", ":")))

    @functools.cached_property
    def stated(self) -> dict[str, Any]:
        return json.loads(self.model)

    @functools.cached_property
    def encoding(self) -> Encoding:
        return Encoding(**self.stated["encoding"])

    @functools.cached_property
    def plain_keys(self) -> list[Key]:
        terms = enumerate(self.encoding.layout)
        return [(at, element) for at, term in terms if not term.levels for element in range(term.length)]

    @property
    def options(self) -> dict[str, Any]:
        features = [":".join(term) for term in self.encoding.factors]
        return {"features": features, "label": self.stated["label"], "weight": self.stated["weight"]}

    @property
    def max_bytes(self) -> int:
        return _payload_bytes(MAX_COLUMNS if self.encoding.levels else len(self.plain_keys))

    @property
    def typical_bytes(self) -> int:
        usual = sum(_USUAL_LEVELS ** len(term.levels) * term.length for term in self.encoding.layout)
        return _payload_bytes(min(max(usual, 1), MAX_COLUMNS))

    @property
    def least_bytes(self) -> int:
        """Of the summary of one row."""
        return _payload_bytes(max(sum(term.length for term in self.encoding.layout), 1))

    def pack(self) -> bytes:
        return _LENGTH.pack(len(self.model)) + self.model.encode()

    @classmethod
    def unpack(cls, body: memoryview) -> tuple["RegressionLayout", int]:
        try:
            end = _LENGTH.size + _LENGTH.unpack_from(body)[0]
            layout = cls(bytes(body[_LENGTH.size : end]).decode("ascii"))
            _ = layout.options, layout.stated["booleans"]
        except (struct.error, ValueError, TypeError, KeyError, IndexError, AttributeError) as error:
            raise FormatError(
                f"The header of the stored {cls.NAME} is truncated or malformed: {error}"
            ) from None
        return layout, end

    def merged(self, other: Layout) -> Layout:
        """A summary that has seen no vector takes their length and names from the other."""
        if self == other:
            return self
        self.require_kind(other)
        assert isinstance(other, RegressionLayout)
        ours, theirs = self._traits(), other._traits()
        is_unmeasured = [UNMEASURED in it.encoding.vectors.values() for it in (self, other)]
        for name in list(ours)[: -2 if any(is_unmeasured) else None]:
            if ours[name] != theirs[name]:
                raise IncompatibleError(
                    f"Cannot combine regression summaries that differ in their {name} "
                    f"({ours[name]!r:.200} and {theirs[name]!r:.200}). Build both with the same."
                )
        return other if is_unmeasured[0] else self

    @staticmethod
    def encode(keys: Keys, /) -> pa.Array:
        raise ParameterError("A regression summary reads features and a label, not keys. Use rds.regression.")

    @staticmethod
    def structs(columns: Sequence[pa.Array]) -> pa.Array:
        """Return the additions for the encoding's columns, the label, and any weight."""
        return pa.StructArray.from_arrays(list(columns), [str(at) for at in range(len(columns))])

    def is_valid(self, payloads: Slices) -> bool:
        try:
            return all(map(self._is_key, self.read(payloads).keys))
        except (ValueError, TypeError):
            return False

    def read(self, payloads: Slices) -> Triangles:
        return Triangles.read(payloads, len(self.plain_keys))

    def fold(self, additions: Additions, stored: Payloads) -> Slices:
        step = _STEP_ENTRIES // (len(self.encoding.columns) + sum(map(abs, self.encoding.vectors.values())))
        for start in range(0, max(len(additions.keys), 1), step):
            rows = self._rows(additions.keys[start : start + step], (additions.offsets - start).clip(0, step))
            folded = _fold(rows, self.read(stored.slices), stored.offsets).write()
            stored = Payloads(folded, np.arange(len(folded.starts) + 1))
        return folded

    def contains(self, whole: Bytes, part: Bytes) -> bool:
        """More rows add a positive semidefinite matrix to Z'Z, and the same rows add nothing."""
        found = self.read(Payloads.one_group(whole, part).slices)
        (rows, fewer), (dropped, less) = found.rows, found.dropped
        if fewer > rows or less > dropped or not fewer:
            return bool(fewer <= rows and less <= dropped)
        (origin, upper, ours), (other, smaller, theirs) = (
            [it[0] for it in found.unpacked(np.array([at]))] for at in (0, 1)
        )
        if len(ours) < len(found.keys):
            return False
        places = np.concatenate([np.arange(found.plain), found.plain + theirs, [len(origin) - 1]])
        moved, shift = np.zeros((len(smaller), len(upper))), -origin
        moved[:, np.append(0, places + 1)] = smaller
        shift[places] += other
        moved[0, 1:] += shift * smaller[0, 0]
        scale = np.maximum(np.linalg.norm(upper, axis=0), np.linalg.norm(moved, axis=0)).clip(1e-150)
        gained = (upper / scale).T @ (upper / scale) - (moved / scale).T @ (moved / scale)
        if not np.isfinite(gained).all():
            return True
        spectrum = np.linalg.eigvalsh(gained)
        return bool(spectrum[0] > -_ROUNDING and (rows > fewer or spectrum[-1] < _ROUNDING))

    def name(self, key: Key) -> str:
        term = self.encoding.layout[key[0]]
        return term.name(key[1:-1], self._element_names[key[0]][key[-1]])

    def levels(self, keys: Sequence[Key]) -> dict[str, list[Any]]:
        """Return the sorted levels of each category among these columns."""
        found: dict[str, set[Any]] = {name: set() for name in self.encoding.levels}
        for key in keys:
            for name, level in zip(self.encoding.layout[key[0]].levels, key[1:-1], strict=True):
                found[name].add(level)
        return {name: sorted(levels) for name, levels in found.items()}

    @functools.cached_property
    def _element_names(self) -> list[list[str]]:
        return [self.encoding.names_in(term.vector) for term in self.encoding.layout]

    def _traits(self) -> dict[str, Any]:
        encoding = self.encoding
        kinds = {name: "boolean" if name in self.stated["booleans"] else "string" for name in encoding.levels}
        return {
            **self.options,
            "categories": kinds,
            "SQL expressions": encoding.expressions,
            "vectors": list(encoding.vectors),
            "lengths": encoding.vectors,
            "names of elements": encoding.element_names or encoding.elements,
        }

    def _is_key(self, key: Key) -> bool:
        at, *cell, element = key
        if type(at) is not int or type(element) is not int or not 0 <= at < len(self.encoding.layout):
            return False
        term = self.encoding.layout[at]
        kinds = [bool if name in self.stated["booleans"] else str for name in term.levels]
        return bool(cell) and list(map(type, cell)) == kinds and 0 <= element < term.length

    def _rows(self, structs: pa.Array, runs: Longs) -> _Rows:
        """Leave out the rows of weight zero, and drop and count those that lack a value."""
        count, blank = len(structs), self.encoding
        arrays = structs.flatten() if count else []
        unmeasured = [at for at, name in enumerate(blank.columns) if blank.vectors.get(name) == UNMEASURED]
        if count and any(arrays[at].null_count < count for at in unmeasured):
            raise DataError(
                f"Column {blank.columns[unmeasured[0]]!r} had no vector when this summary was begun, so its "
                "length is unknown. Build it again from rows that have one."
            )
        if not count or unmeasured:
            none, no_runs = np.empty((0, 0)), np.zeros_like(runs)
            plain = np.empty((len(self.plain_keys) + 1, 0))
            return _Rows(plain, none, none.astype(np.int64), [], none.ravel(), no_runs, np.diff(runs))
        targets = arrays[len(blank.columns) :]
        batch = pa.RecordBatch.from_arrays(targets, ["label", "weight"][: len(targets)])
        levels = {
            name: python_values(array.unique().drop_null(), f"Column {name!r}")
            for name, array in zip(blank.columns, arrays, strict=False)
            if name in blank.levels
        }
        for name, own in levels.items():
            if own and not isinstance(own[0], kind := bool if name in self.stated["booleans"] else str):
                raise DataError(
                    f"Column {name!r} holds {own[0]!r}, but its levels are of type {kind.__name__}."
                )
        encoding, gaps = dataclasses.replace(blank, levels=levels), MissingCounts()
        raw, usable = encoding.read_finite(arrays, gaps)
        complete, weights = BlockReader(encoding, "label", self.stated["weight"]).targets(batch, gaps)
        weights, label = np.ones(count) if weights is None else weights, numbers(batch.column("label"))
        used, dropped = both(both(usable, complete), weights != 0), np.zeros(len(runs) - 1, np.int64)
        if used is not None:
            dropped, runs = run_sums(~used & (weights != 0), runs), offsets_of(run_sums(used, runs))
            raw, label, weights = raw[used], label[used], weights[used]

        keys: list[Key] = []
        columns: list[Floats] = []
        values = encoding.by_column(raw)
        entries, indicators = [np.empty((0, len(label)))], [np.empty((0, len(label)), np.int64)]
        for at, term in enumerate(encoding.layout):
            cells, found = term.entries(values)
            (columns if cells is None else entries).append(dense(found).T)
            if cells is not None and len(cells):
                distinct, codes = _ranked(cells)
                indicators.append(len(keys) + codes * term.length + np.arange(term.length)[:, None])
                for cell in zip(*np.unravel_index(distinct, term.shape), strict=True):
                    named = [own[place] for own, place in zip(term.levels.values(), cell, strict=True)]
                    keys += [(at, *named, element) for element in range(term.length)]
        plain = np.vstack([*columns, label])
        return _Rows(plain, np.vstack(entries), np.vstack(indicators), keys, weights, runs, dropped)


def _fold(rows: _Rows, stored: Triangles, runs: Longs) -> Triangles:
    """Give each group the union of its indicators, and factor."""
    groups, plain = np.arange(len(runs) - 1), stored.plain
    keys = sorted({*rows.keys, *stored.keys})
    of_rows, of_stored = np.repeat(groups, np.diff(rows.runs)), np.repeat(groups, np.diff(stored.runs[runs]))
    new = positions(rows.keys, keys)[rows.indicators] + of_rows * len(keys)
    old = positions(stored.keys, keys)[stored.indicators] + of_stored * len(keys)
    pairs, ranks = _ranked(np.append(new, old))
    union = np.searchsorted(pairs, np.arange(len(runs)) * len(keys))
    if (most := plain + int(np.diff(union).max(initial=0))) > MAX_COLUMNS:
        raise _too_wide(most)
    folded = Triangles(
        plain,
        np.diff(rows.runs) + run_sums(stored.rows, runs),
        rows.dropped + run_sums(stored.dropped, runs),
        keys,
        pairs % max(len(keys), 1),
        union,
        np.empty(0),
    )

    # A stored summary's plain columns stay where they are, its indicators spread, and its label comes last.
    widths, sizes, starts = folded.widths, stored.widths, folded.starts
    place_starts = offsets_of(sizes)
    stored_places = np.arange(place_starts[-1]) - np.repeat(place_starts[:-1], sizes)
    labels = place_starts[1:][sizes > 0] - 1
    is_indicator = stored_places >= plain
    is_indicator[labels] = False
    stored_places[is_indicator] = plain + ranks[new.size :] - union[of_stored]
    stored_places[labels] = np.repeat(widths, np.diff(runs))[sizes > 0] - 1
    places = plain + ranks[: new.size].reshape(new.shape) - union[of_rows]

    out = np.zeros(starts[-1])
    of_new = rows.plain, rows.entries, places, rows.weights, rows.runs
    of_old = stored.numbers, stored.starts, stored_places, place_starts, runs
    arguments: list[Any] = [*map(frozen, (*of_new, *of_old, widths)), out, starts, new_tile(most + 1)]
    fold_groups(*arguments)
    return dataclasses.replace(folded, numbers=out)


def _ranked(values: Longs) -> tuple[Longs, Longs]:
    """Return what ``np.unique(values, return_inverse=True)`` does, by hashing."""
    coded = pa.array(values).dictionary_encode()
    distinct, ranks = np.unique(coded.dictionary.to_numpy(), return_inverse=True)
    return distinct, ranks[coded.indices.to_numpy()]


def _payload_bytes(columns: int) -> int:
    return 24 + 8 * number_count(columns + 1)


def _too_wide(columns: int) -> LimitError:
    return LimitError(
        f"A regression summary holds at most {MAX_COLUMNS:,} columns, counting each level, and one needs "
        f"{columns:,}. Leave out or coarsen a feature, or call rds.lstsq."
    )
