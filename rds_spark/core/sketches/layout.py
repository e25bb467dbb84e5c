"""A sketch's parameters, and the header that stores them (docs/formats.md)."""

import dataclasses
import inspect
import struct
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from rds_spark.core import envelope
from rds_spark.core.arrays import Bytes, Floats, Longs, Words
from rds_spark.core.buffers import Slices, frozen, offsets_of, one_run, rows_of, run_sums, validity, values
from rds_spark.core.envelope import Kind
from rds_spark.core.hashing import GOLDEN_GAMMA
from rds_spark.core.intervals import Bounded
from rds_spark.core.keys import TYPE_NAMES, Keys, KeyType, type_name, unify
from rds_spark.core.sketches import sketch_class
from rds_spark.errors import DataError, FormatError, IncompatibleError, LimitError, ParameterError

MAX_BYTES = 2**30
MAX_TOTAL = 9.2e18  # just below 2^63, with room for the rounding of a floating-point sum
NO_WEIGHTS: Longs = frozen(np.empty(0, np.int64))


class Additions(NamedTuple):
    """Keys to add, as `Layout.encode` gives them but without nulls, in a run for each group."""

    keys: pa.Array
    weights: Longs
    offsets: Longs

    @classmethod
    def of(cls, keys: pa.Array, weights: pa.Array | None = None, *, offsets: Any = None) -> "Additions":
        """Drop the rows that add nothing: those with a null key, or a null or zero weight."""
        offsets = one_run(len(keys)) if offsets is None else offsets
        keep, counts = validity(keys), NO_WEIGHTS
        if weights is not None:
            counts = _whole_weights(weights)
            keep = counts > 0 if keep is None else keep & (counts > 0)
        if keep is not None and not keep.all():
            keys, offsets = keys.filter(pa.array(keep)), offsets_of(run_sums(keep, offsets))
            counts = counts if weights is None else counts[keep]
        return cls(keys, frozen(counts), frozen(offsets))

    @classmethod
    def none(cls, groups: int) -> "Additions":
        return cls(pa.array([], pa.int64()), NO_WEIGHTS, frozen(np.zeros(groups + 1, np.int64)))

    @property
    def hashes(self) -> Words:
        return values(self.keys, np.uint64)

    def totals(self) -> Floats:
        """Return each group's total weight, in floating point."""
        if len(self.weights):
            return run_sums(self.weights, self.offsets, np.float64)
        return np.diff(self.offsets).astype(np.float64)

    def select(self, groups: NDArray[Any]) -> "Additions":
        if len(groups) == len(self.offsets) - 1:
            return self
        rows, offsets = rows_of(self.offsets, groups)
        weights = frozen(self.weights[rows]) if len(self.weights) else NO_WEIGHTS
        return Additions(self.keys.take(rows), weights, offsets)


class Payloads(NamedTuple):
    """The payloads of stored sketches to merge, in a run for each group."""

    slices: Slices
    offsets: Longs

    @classmethod
    def one_group(cls, *payloads: Bytes) -> "Payloads":
        joined = Slices.packed(np.concatenate(payloads), offsets_of(np.array([len(x) for x in payloads])))
        return cls(joined, one_run(len(payloads)))

    def sizes(self) -> Longs:
        return run_sums(self.slices.lengths, self.offsets)

    def select(self, groups: NDArray[Any]) -> "Payloads":
        rows, offsets = rows_of(self.offsets, groups)
        return Payloads(self.slices.take(rows), offsets)


@dataclass(frozen=True)
class Layout(ABC):
    """The parameters of one kind of sketch, and its mathematics on many payloads at once.

    An empty sketch has an empty payload. Subclasses check their fields in `__post_init__`, since these
    may come from stored bytes and kernels index by them.
    """

    KIND: ClassVar[Kind]
    NAME: ClassVar[str]
    FIELDS: ClassVar[struct.Struct]
    """How the header stores the dataclass's fields."""
    IDEMPOTENT: ClassVar[bool]
    """Whether a repeated key changes nothing: a sketch of a set, and not of counts."""
    sized: ClassVar[Callable[..., Any]]
    """A class method that checks the user's options, which are fields, and derives the other fields."""

    @property
    @abstractmethod
    def max_bytes(self) -> int:
        """About the most that a payload takes."""

    @property
    def typical_bytes(self) -> int:
        """About what the payload of many keys takes."""
        return self.max_bytes

    @property
    def options(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in inspect.signature(type(self).sized).parameters}

    @staticmethod
    @abstractmethod
    def encode(keys: Keys, /) -> pa.Array:
        """Return the sketch's input. Set it to `Keys.hashed`, and Spark computes that in the JVM."""

    @abstractmethod
    def is_valid(self, payloads: Slices) -> bool:
        """Say whether kernels can read all these payloads safely."""

    @abstractmethod
    def fold(self, additions: Additions, stored: Payloads) -> Slices:
        """Return, for each group, the payload of its keys merged with its stored payloads."""

    @abstractmethod
    def contains(self, whole: Bytes, part: Bytes) -> bool:
        """Return False if the payloads prove that the rows of `part` are not all among those of `whole`."""

    def pack(self) -> bytes:
        """Return the fields as the header stores them."""
        return self.FIELDS.pack(*dataclasses.astuple(self))

    @classmethod
    def unpack(cls, body: memoryview) -> tuple["Layout", int]:
        """Return the layout at the start of `body`, and the bytes that it takes."""
        return cls(*cls.FIELDS.unpack_from(body)), cls.FIELDS.size

    def new(self) -> Any:
        """Return an empty sketch."""
        return sketch_class(self.KIND)._empty(self)

    def require_within_bounds(self, payloads: Slices, additions: Additions, *, final: bool = True) -> None:
        """Raise if a sketch has outgrown its error bound, as only a Bloom filter can."""
        return

    def fitted(self, payloads: Slices) -> Slices:
        """Cut the payloads of a layout that merges to this one down to its size."""
        rows = len(payloads.starts)
        return self.fold(Additions.none(rows), Payloads(payloads, frozen(np.arange(rows + 1))))

    def require_kind(self, other: "Layout") -> None:
        if type(other) is not type(self):
            message = f"Cannot combine a {self.NAME} with a {other.NAME}."
            if isinstance(self, DistinctLayout) and isinstance(other, DistinctLayout):
                why = "They hash keys differently, so a key in both would count twice."
                message += f" {why} Build both as one kind."
            raise IncompatibleError(message)

    def merged(self, other: "Layout") -> "Layout":
        """Return the layout of a merge, or raise `IncompatibleError`. By default the two must be equal."""
        self.require_kind(other)
        for name, ours in vars(self).items():
            if ours != (theirs := getattr(other, name)):
                what = "seeds" if name == "seed" else f"values of {name}"
                raise IncompatibleError(
                    f"Cannot combine a {self.NAME} with another: they have different {what} "
                    f"({ours} and {theirs}). Build both with the same {name}."
                )
        return self


class DistinctLayout(Layout):
    """A sketch of a set that estimates its size."""

    NAME = "MinHash, theta or HLL sketch"
    IDEMPOTENT = True

    @abstractmethod
    def distinct_counts(self, payloads: Slices, confidence: float | None) -> Bounded:
        """Estimate the number of distinct keys. Without `confidence`, skip the bounds."""

    def contains(self, whole: Bytes, part: Bytes) -> bool:
        return np.array_equal(self.fold(Additions.none(1), Payloads.one_group(whole, part)).at(0), whole)


class Header(NamedTuple):
    layout: Layout
    key_type: KeyType

    def to_bytes(self) -> bytes:
        """Return all that precedes the payload, the envelope's opening included."""
        codes = bytes([len(self.key_type), *map(TYPE_NAMES.index, self.key_type)])
        return envelope.opening(self.layout.KIND) + self.layout.pack() + codes

    @classmethod
    def read(cls, kind: Kind, body: memoryview) -> tuple["Header", memoryview]:
        """Split an envelope's body into the header and the payload."""
        layout = sketch_class(kind).LAYOUT
        truncated = FormatError(f"The header of the stored {layout.NAME} is truncated.")
        try:
            parameters, size = layout.unpack(body)
        except struct.error:
            raise truncated from None
        except (ParameterError, LimitError) as error:
            raise FormatError(f"The stored {layout.NAME} has an impossible parameter: {error}") from None
        if len(body) <= size or len(body) <= size + body[size]:
            raise truncated
        end = size + 1 + body[size]
        codes = list(body[size + 1 : end])
        if any(code >= len(TYPE_NAMES) for code in codes):
            raise FormatError(f"The stored {layout.NAME} has an unknown key type ({max(codes)}).")
        return cls(parameters, tuple(TYPE_NAMES[code] for code in codes)), body[end:]

    def merged(self, *others: "Header") -> "Header":
        """Return the header of the merged sketches, or raise `IncompatibleError`."""
        layout, key_type = self
        for other in others:
            layout, key_type = layout.merged(other.layout), unify(key_type, other.key_type)
        return Header(layout, key_type)

    def require_valid(self, payloads: Slices) -> None:
        has_keys = payloads.lengths > 0
        if (has_keys != bool(self.key_type)).any() or not self.layout.is_valid(payloads):
            raise FormatError(f"The payload of a stored {self.layout.NAME} does not fit its header.")


def read_sketch(kind: Kind, body: memoryview) -> tuple[Header, Bytes]:
    """Split an envelope's body into the header and the payload, and check both."""
    header, payload = Header.read(kind, body)
    header.require_valid(Slices.single(payload))
    return header, np.frombuffer(payload, np.uint8)


def salt(seed: int) -> np.uint64:
    """Return the word that a sketch with this seed mixes into every hash."""
    return np.uint64((seed + 1) * int(GOLDEN_GAMMA) % 2**64)


def require_countable(totals: Floats | float) -> None:
    if np.any(totals > MAX_TOTAL):
        raise LimitError(
            f"The weights add up to {np.max(totals):.4g}, past the limit of {MAX_TOTAL}. Scale them down."
        )


def _whole_weights(weights: pa.Array) -> Longs:
    if type_name(weights.type) not in ("long", "double", "decimal", "boolean", "null"):
        raise ParameterError(f"Weights must be whole numbers, not of type {weights.type}.")
    try:
        counts = values(weights.cast(pa.int64()).fill_null(0), np.int64)
    except pa.ArrowInvalid as error:
        raise DataError(
            f"Weights must be whole numbers that fit in a long; scale and round them: {error}"
        ) from None
    if len(counts) and counts.min() < 0:
        raise DataError(f"A weight is negative ({counts.min()}). Filter such rows out, or sketch them apart.")
    return counts
