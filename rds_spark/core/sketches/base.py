"""The base of the sketch objects: update, merge, serialization and display."""

import html
from abc import abstractmethod
from typing import Any, ClassVar, Generic, TypeVar

import numpy as np
import pyarrow as pa

from rds_spark.core import envelope
from rds_spark.core.arrays import Bytes
from rds_spark.core.buffers import Slices, contiguous
from rds_spark.core.estimate import Estimate
from rds_spark.core.intervals import Bounded
from rds_spark.core.keys import Keys, KeyType, as_keys, describe, unify
from rds_spark.core.parameters import fraction
from rds_spark.core.sketches.layout import Additions, DistinctLayout, Header, Layout, Payloads, read_sketch
from rds_spark.core.sketches.recognition import refuse_sketches
from rds_spark.core.storage import Stored
from rds_spark.errors import DataError, IncompatibleError

L = TypeVar("L", bound=Layout)
D = TypeVar("D", bound=DistinctLayout)
S = TypeVar("S", bound="Sketch[Any]")

CONFIDENCE = 0.99
_STEP = 1 << 16
_ALWAYS_HASHABLE = (pa.int32(), pa.int64(), pa.float64(), pa.string(), pa.large_string(), pa.binary())


class Sketch(Stored, Generic[L]):
    """A mergeable summary of keys. Methods with one underscore serve the Spark side of this package."""

    LAYOUT: ClassVar[type[Layout]]
    layout: L
    key_type: KeyType

    @classmethod
    def _empty(cls: type[S], layout: Layout) -> S:
        sketch = cls.__new__(cls)
        sketch._reset(layout)
        return sketch

    def _reset(self, layout: L) -> None:
        self.layout, self.key_type = layout, ()

    @abstractmethod
    def _insert(self, additions: Additions) -> None:
        """Add at least one key."""

    @abstractmethod
    def _absorb(self, payload: Bytes) -> None:
        """Merge a valid payload, which is not empty, into this sketch."""

    @abstractmethod
    def _payload(self) -> Bytes:
        """Return the canonical payload: equal contents give equal bytes."""

    @abstractmethod
    def _facts(self) -> dict[str, str]:
        """Return the fill and the bound, for `repr`."""

    def _quick_payload(self) -> Bytes:
        """Return a payload that need not be canonical, and that the next change may overwrite."""
        return self._payload()

    def _finish(self, added: Keys | None = None) -> None:
        """End a public update or merge. Raise if the sketch has outgrown its error bound."""

    def update(self, keys: Any) -> None:
        """Add a list, an array or a Series of keys; tuples for several columns. Nulls are skipped."""
        self._update(keys, None)

    def merge(self: S, other: S) -> S:
        """Return a new sketch of the keys of both, which must be alike. Of two k, it has the smaller."""
        merged = self._empty(self.layout)
        merged._merge_in(self)
        merged._merge_in(other)
        merged._finish()
        return merged

    def to_bytes(self) -> bytes:
        """Return the stored form. Equal contents give equal bytes."""
        header = self._header.to_bytes()[envelope.OPENING.size :]
        return envelope.seal(self.layout.KIND, header, self._payload().data)

    @property
    def _header(self) -> Header:
        return Header(self.layout, self.key_type)

    @property
    def _is_empty(self) -> bool:
        return not self.key_type

    @property
    def _stored_size(self) -> int:
        return len(self._header.to_bytes()) + len(self._payload()) + envelope.CHECKSUM_BYTES

    @property
    def _compared(self) -> Any:
        return self._header, self._payload().data

    @classmethod
    def _from_body(cls: type[S], body: memoryview) -> S:
        return restore(*read_sketch(cls.LAYOUT.KIND, body))

    def _update(self, keys: Any, weights: Any) -> None:
        found = refuse_sketches(as_keys(keys))
        if weights is not None:
            weights = _weights_for(weights, len(found.columns[0]))
        for step in _steps(found) if weights is None else [found]:
            self._add(Additions.of(self.layout.encode(step), weights), found.type)
        self._finish(found)

    def _add(self, additions: Additions, key_type: KeyType) -> None:
        if len(additions.keys):
            unified = unify(self.key_type, key_type)
            self._insert(additions)
            self.key_type = unified

    def _merge_in(self, other: "Sketch[Any]") -> None:
        layout, unified = self._merged_header(other)
        if layout != self.layout:
            vars(self).update(vars(restore(Header(layout, self.key_type), self._payload())))
        if not other._is_empty:
            self._absorb(other._quick_payload())
            self.key_type = unified

    def _merged_header(self, other: object) -> Header:
        if not isinstance(other, Sketch):
            raise IncompatibleError(
                f"Cannot combine a {self.layout.NAME} with {type(other).__name__}. "
                "Stored bytes need rds.from_bytes."
            )
        return self._header.merged(other._header)

    def _probes(self, keys: Any) -> pa.Array:
        """Encode keys for a lookup, refusing those of another type."""
        found = as_keys(keys)
        unify(self.key_type, found.type)
        return self.layout.encode(found)

    def __reduce__(self) -> tuple[Any, ...]:
        return restore, (self._header, self._payload())

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Sketch):
            return NotImplemented
        return bool(self._compared == other._compared)

    __hash__ = None  # type: ignore[assignment]

    def _shown(self) -> dict[str, str]:
        size = self._stored_size
        unit = next(unit for unit in ((10**6, "MB"), (10**3, "kB"), (1, "bytes")) if size >= unit[0])
        keys = describe(self.key_type) if self.key_type else "none yet" if self._is_empty else "of any type"
        options = ", ".join(
            f"{name}={value:{'g' if isinstance(value, float) else 'd'}}"
            for name, value in self.layout.options.items()
        )
        return {
            "keys": keys,
            "parameters": options,
            **self._facts(),
            "size": f"{size / unit[0]:.4g} {unit[1]}",
        }

    def __repr__(self) -> str:
        lines = [f"  {name:<11}{text}" for name, text in self._shown().items()]
        return "\n".join([type(self).__name__, *lines])

    def _repr_html_(self) -> str:
        cell = '<{0} style="text-align: left">{1}</{0}>'.format
        rows = "".join(
            f"<tr>{cell('th', name)}{cell('td', html.escape(text))}</tr>"
            for name, text in self._shown().items()
        )
        return f"<table><caption>{type(self).__name__}</caption>{rows}</table>"


class PayloadSketch(Sketch[L]):
    """A sketch held as its payload. Updates are buffered, since each fold rewrites the whole payload."""

    _BUFFER_BYTES: ClassVar[int]

    def _reset(self, layout: L) -> None:
        super()._reset(layout)
        self._folded: Bytes = np.empty(0, np.uint8)
        self._buffer: list[Additions] = []
        self._buffered_bytes = 0

    def _insert(self, additions: Additions) -> None:
        self._buffer.append(additions)
        self._buffered_bytes += additions.keys.nbytes
        if self._buffered_bytes > max(self._BUFFER_BYTES, 4 * len(self._folded)):
            self._payload()

    def _absorb(self, payload: Bytes) -> None:
        self._fold(Additions.none(1), self._payload(), payload)

    def _payload(self) -> Bytes:
        if self._buffer:
            parts, self._buffer, self._buffered_bytes = self._buffer, [], 0
            keys = pa.concat_arrays([part.keys for part in parts]) if len(parts) > 1 else parts[0].keys
            weights = np.concatenate([part.weights for part in parts])
            self._fold(Additions.of(keys, pa.array(weights) if len(weights) else None), self._folded)
        return self._folded

    @property
    def _slices(self) -> Slices:
        return Slices.single(self._payload())

    def _fold(self, additions: Additions, *payloads: Bytes) -> None:
        self._folded = self.layout.fold(additions, Payloads.one_group(*payloads)).at(0).copy()


class DistinctSketch(PayloadSketch[D]):
    """A sketch of a set."""

    def distinct_count(self, *, confidence: float = CONFIDENCE) -> Estimate:
        """Estimate the number of distinct keys."""
        return only(self.layout.distinct_counts(self._slices, fraction("confidence", confidence)))

    @property
    @abstractmethod
    def _fill(self) -> str: ...

    def _facts(self) -> dict[str, str]:
        count = self.distinct_count()
        sure = "" if count.lower == count.upper else f", {CONFIDENCE:.0%} sure"
        return {"fill": self._fill, "bound": f"distinct keys: {count}{sure}"}


def only(bounded: Bounded) -> Estimate:
    return Estimate(*(float(numbers[0]) for numbers in bounded))


def restore(header: Header, payload: Bytes) -> Any:
    sketch = header.layout.new()
    if len(payload):
        sketch._absorb(payload)
        sketch.key_type = header.key_type
    return sketch


def _steps(keys: Keys) -> list[Keys]:
    """Cut keys into runs whose hashes fit the CPU cache, unless hashing could fail halfway through."""
    (first, *others) = keys.columns
    if others or first.type not in _ALWAYS_HASHABLE or len(first) <= _STEP:
        return [keys]
    return [Keys.of(first.slice(start, _STEP)) for start in range(0, len(first), _STEP)]


def _weights_for(weights: Any, keys: int) -> pa.Array:
    try:
        if np.isscalar(weights):
            weights = np.full(keys, weights)
        column = contiguous(weights if isinstance(weights, pa.Array | pa.ChunkedArray) else pa.array(weights))
    except (pa.ArrowException, OverflowError) as error:
        raise DataError(f"Weights must be whole numbers that fit in a long: {error}") from None
    if len(column) != keys:
        raise DataError(f"There are {keys:,} keys but {len(column):,} weights.")
    return column
