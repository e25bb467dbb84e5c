"""Quantiles: the sketch of Karnin, Lang and Liberty (2016), in Apache DataSketches' format for doubles."""

import struct
from dataclasses import dataclass
from statistics import NormalDist
from typing import Any, Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rds_spark.core.arrays import Bytes, Floats, Longs
from rds_spark.core.buffers import Slices, frozen, run_sums, values
from rds_spark.core.envelope import Kind
from rds_spark.core.estimate import Estimate
from rds_spark.core.intervals import Bounded
from rds_spark.core.keys import Keys, KeyType, describe
from rds_spark.core.parameters import fraction, one_of, whole_number
from rds_spark.core.sketches import kll_kernels as kernels
from rds_spark.core.sketches.base import CONFIDENCE, restore
from rds_spark.core.sketches.interchange import InterchangeLayout, InterchangeSketch, preambles
from rds_spark.core.sketches.layout import Additions, Header, Layout, Payloads, require_countable
from rds_spark.errors import ParameterError

K, MIN_K, MAX_K = 200, 8, 65535
NEEDS_NUMBERS = "quantiles need numbers. Convert a time with unix_micros, and a date with unix_date"
_SHORT_RUN = 24  # sorted faster by insertion than by a call to NumPy
_OPENING = np.dtype([("n", "<i8"), ("least", "<f8"), ("greatest", "<f8"), ("levels", "<i8"), ("raw", "<i8")])
_ITEM_TYPES = {"float": kernels.FLOATS, "integer": kernels.INTEGERS}
_UNCLEAR = (
    "its items could be large integers or floats, and the format does not say which. Build it with "
    "S.quantiles_agg, or call rds.Quantiles.from_bytes(data, items='integer') or items='float', whose "
    "to_bytes() every function reads"
)


def encode_numbers(keys: Keys) -> pa.Array:
    """Return doubles, with null for NaN, which DataSketches skips."""
    if keys.type not in ((), ("long",), ("double",), ("decimal",)):
        raise ParameterError(f"These values are of type {describe(keys.type)}, but {NEEDS_NUMBERS}.")
    column = keys.columns[0]
    if pa.types.is_decimal(column.type):  # Arrow's own cast to double is not correctly rounded
        column = column.cast(pa.string())
    numbers = column.cast(pa.float64(), safe=False)
    has_nan = len(numbers) and np.isnan(values(numbers, np.float64).max())
    return pc.if_else(pc.is_nan(numbers), None, numbers) if has_nan else numbers


@dataclass(frozen=True)
class KllLayout(InterchangeLayout):
    KIND, NAME, FIELDS = Kind.KLL, "KLL quantiles sketch", struct.Struct("<H")
    IDEMPOTENT = False
    encode = staticmethod(encode_numbers)

    k: int

    @classmethod
    def sized(cls, k: int) -> "KllLayout":
        return cls(whole_number("k", k, MIN_K, MAX_K))

    def __post_init__(self) -> None:
        whole_number("k", self.k, MIN_K, MAX_K)

    @property
    def max_bytes(self) -> int:
        return 8 * (3 * self.k + (kernels.MIN_WIDTH + 2) * kernels.MAX_LEVELS)

    @property
    def typical_bytes(self) -> int:
        return 24 * self.k

    def rank_error(self, confidence: float) -> float:
        """DataSketches' measured bound for one rank at 99%, scaled as a normal error is."""
        deviations = NormalDist().inv_cdf
        return 2.296 / self.k**0.9723 * deviations((1 - confidence) / 2) / deviations(0.005)

    def merged(self, other: Layout) -> "KllLayout":
        self.require_kind(other)
        assert isinstance(other, KllLayout)
        return self if self.k <= other.k else other

    def is_valid(self, payloads: Slices) -> bool:
        return bool(kernels.are_valid(*payloads).all())

    def fold(self, additions: Additions, stored: Payloads) -> Slices:
        """Sort each group's values at once. Halving a sorted run errs less than many small compactions."""
        rows, offsets = np.diff(additions.offsets), additions.offsets
        require_countable(rows + run_sums(self.totals(stored.slices), stored.offsets, np.float64))
        numbers = values(additions.keys, np.float64).copy()
        _sort_runs(numbers, offsets[:-1], offsets[1:])
        most, words = self.max_bytes // 8, rows + stored.sizes() // 8
        room = np.empty((5, most + max(rows.max(initial=0), stored.slices.lengths.max(initial=0) // 8)))
        out = np.empty(np.minimum(words + 5 + kernels.MAX_LEVELS * (words > self.k), most).sum())
        held: Any = *stored.slices, stored.offsets, room, out
        return Slices.packed(out.view(np.uint8), kernels.fold_groups(self.k, numbers, offsets, *held))

    def contains(self, whole: Bytes, part: Bytes) -> bool:
        """On either side of each value of `part`, `whole` has at least as many."""
        if not len(part) or not len(whole):
            return not len(part)
        larger, smaller = Slices.single(whole), Slices.single(part)
        marks = self.quantiles(smaller, np.linspace(0, 1, 2 * self.k + 1)[None], None)[0]
        marks = np.hstack([marks, np.nextafter(marks, -np.inf)])
        (_, low, high), (_, least, most) = (self.ranks(it, marks, 1 - 1e-12) for it in (larger, smaller))
        n, m = self.totals(larger)[0], self.totals(smaller)[0]
        fits = (high * n + 0.5 > least * m) & ((1 - low) * n + 0.5 > (1 - most) * m)
        return bool(n >= m and fits.all())

    def totals(self, payloads: Slices) -> Longs:
        return preambles(payloads, _OPENING)["n"]

    def quantiles(self, payloads: Slices, q: Floats, confidence: float | None) -> Bounded:
        """Return the least value with a share q at or below it. `q` has a row, or an item, a payload."""
        if (outside := q[(q < 0) | (q > 1)]).size:
            raise ParameterError(f"A quantile must be between 0 and 1, not {outside[0]}. The median is 0.5.")
        n, error = self._sizes_and_errors(payloads, q, confidence)
        error = error * ((q > 0) & (q < 1))  # the extremes are exact
        shares = np.stack([q] if confidence is None else [q, q - error, q + error], axis=-1)
        ranks = np.ceil(np.round(shares * n[..., None], 7))  # 0.07 * 100 is above 7
        found = np.moveaxis(_look_up(payloads, ranks, by_rank=True), -1, 0)
        return (found[0], found[0], found[0]) if confidence is None else (found[0], found[1], found[2])

    def ranks(self, payloads: Slices, x: Floats, confidence: float | None) -> Bounded:
        """Return the share of the values that are at most x, which is shaped as `q` of `quantiles`."""
        n, error = self._sizes_and_errors(payloads, x, confidence)
        value = _look_up(payloads, x, by_rank=False) / np.maximum(n, 1)
        error = error * ((value > 0) & (value < 1))  # the extremes are exact
        return value, np.maximum(value - error, 0), np.minimum(value + error, 1)

    def _sizes_and_errors(self, payloads: Slices, asked: Floats, confidence: float | None) -> tuple[Any, Any]:
        head = preambles(payloads, _OPENING).reshape(-1, *[1] * (asked.ndim - 1))
        is_inexact = (head["levels"] > 1) & (confidence is not None)
        return head["n"], self.rank_error(confidence or CONFIDENCE) * is_inexact

    @classmethod
    def read(cls, cells: Slices, item_type: int = kernels.GUESS) -> tuple[Longs, Slices]:
        """Read compact sketches of doubles, floats, longs or ints, all as doubles."""
        out = np.empty(cells.lengths.sum() // 4 + 5 * len(cells.starts))
        ks, types, offsets = kernels.read_cells(*cells, item_type, out)
        cls.require_sound(cells, (types != kernels.DAMAGED) & (ks >= MIN_K))
        payloads = Slices.packed(out.view(np.uint8), offsets)
        head = preambles(payloads, _OPENING)
        firsts = (payloads.starts + kernels.SIZES) // 8 + head["levels"]
        _sort_runs(out, firsts, firsts + head["raw"])
        cls.require_sound(cells, kernels.are_valid(*payloads))
        cls.require_sound(cells, types != kernels.UNCLEAR, _UNCLEAR)
        return ks, payloads

    def write(self, payloads: Slices) -> Slices:
        out = np.empty((payloads.lengths + 8).sum(), np.uint8)
        return Slices.packed(out, kernels.write_cells(self.k, *payloads, out))

    def adopt(self, cells: Slices) -> Slices:
        return self.fitted(self.read(cells, kernels.FLOATS)[1])


class Quantiles(InterchangeSketch[KllLayout]):
    """The distribution of numbers: exact up to k of them, and then with ranks off by about 2.7 / k at most.

    Its bytes are those of Apache DataSketches' KLL sketch of doubles, which Spark's KLL functions read.

    >>> delays = Quantiles()
    >>> delays.update(range(1, 101))
    >>> print(delays.quantile(0.5), delays.rank(90), sep="; ")
    50 (exact); 0.9 (exact)
    """

    LAYOUT = KllLayout
    _BUFFER_BYTES = 256 << 10

    def __init__(self, k: int = K) -> None:
        self._reset(KllLayout.sized(k))

    @classmethod
    def from_bytes(cls, data: bytes, *, items: Literal["float", "integer"]) -> "Quantiles":
        """Read a KLL sketch whose type of items `rds.from_bytes` cannot tell: the format does not say."""
        ks, payloads = KllLayout.read(Slices.single(data), _ITEM_TYPES[one_of("items", items, _ITEM_TYPES)])
        return restore(Header(KllLayout(int(ks[0])), ()), payloads.at(0))

    @property
    def k(self) -> int:
        return self.layout.k

    @property
    def total(self) -> int:
        """The number of values, exactly."""
        return int(self.layout.totals(self._slices)[0])

    def update(self, values: Any) -> None:
        """Add a list, an array or a Series of numbers, as doubles. Nulls and NaN are skipped."""
        self._update(values, None)

    def quantile(self, q: Any, *, confidence: float = CONFIDENCE) -> Any:
        """Estimate the least value with a share `q` of all at or below it. Several shares give a list.

        The quantiles 0 and 1 are the exact extremes. An empty sketch gives NaN.
        """
        return self._answers(self.layout.quantiles, "q", q, confidence)

    def rank(self, x: Any, *, confidence: float = CONFIDENCE) -> Any:
        """Estimate the share of the values that are at most `x`. Several values give a list."""
        return self._answers(self.layout.ranks, "x", x, confidence)

    def _answers(self, ask: Any, name: str, asked: Any, confidence: float) -> Any:
        try:
            numbers = np.asarray(asked, np.float64)
        except (TypeError, ValueError, OverflowError):
            numbers = np.array(np.nan)
        if np.isnan(numbers).any() or numbers.ndim > 1:
            raise ParameterError(f"{name} must be a number or a list of numbers, not {asked!r:.60}.")
        bounded = ask(self._slices, numbers.reshape(1, -1), fraction("confidence", confidence))
        answers = [Estimate(*answer) for answer in np.vstack(bounded).T.tolist()]
        return answers if numbers.ndim else answers[0]

    def _add(self, additions: Additions, key_type: KeyType) -> None:
        super()._add(additions, ("double",))

    def _finish(self, added: Keys | None = None) -> None:
        self._payload()  # buffered values may be a view of the caller's array

    def _facts(self) -> dict[str, str]:
        is_exact = preambles(self._slices, _OPENING)["levels"][0] <= 1
        off = f"ranks within {self.layout.rank_error(CONFIDENCE):.2%}, {CONFIDENCE:.0%} sure"
        return {
            "fill": f"{self.total:,} values",
            "bound": "exact" if is_exact else off,
            "quartiles": ", ".join(f"{it.value:.6g}" for it in self.quantile([0, 0.25, 0.5, 0.75, 1])),
        }


def _sort_runs(numbers: Floats, starts: Longs, ends: Longs) -> None:
    is_long = ends - starts > _SHORT_RUN
    for start, end in zip(starts[is_long].tolist(), ends[is_long].tolist(), strict=True):
        numbers[start:end].sort()
    kernels.sort_short_runs(numbers, starts[~is_long], ends[~is_long])


def _look_up(payloads: Slices, asked: Floats, *, by_rank: bool) -> Floats:
    table = frozen(asked.reshape(len(asked), asked.size // max(len(asked), 1)).astype(np.float64))
    return kernels.look_up(*payloads, table, by_rank).reshape(asked.shape)
