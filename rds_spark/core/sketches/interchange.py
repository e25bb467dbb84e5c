"""The base of the sketches that are stored in Apache DataSketches' formats, with no envelope.

Such a cell has no key type and no checksum. Reading checks all that its structure allows, and turns each of
its forms into the one payload that the kernels know.
"""

from abc import abstractmethod
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from rds_spark.core.arrays import Bytes, Longs, Mask
from rds_spark.core.buffers import Slices, frozen, offsets_of
from rds_spark.core.intrinsics import copy_bytes
from rds_spark.core.jit import kernel
from rds_spark.core.sketches.base import PayloadSketch
from rds_spark.core.sketches.layout import Layout
from rds_spark.errors import FormatError

EMPTY, COMPACT = 4, 8  # flags of theta and HLL


class InterchangeLayout(Layout):
    @classmethod
    @abstractmethod
    def read(cls, cells: Slices) -> tuple[Longs, Slices]:
        """Return each cell's code for `of_code` and its valid payload, or raise `FormatError`."""

    @classmethod
    def of_code(cls, code: int) -> "InterchangeLayout":
        return cls.sized(code)

    @abstractmethod
    def write(self, payloads: Slices) -> Slices:
        """Return the cells, packed."""

    def adopt(self, cells: Slices) -> Slices:
        """Return the payloads of cells that Spark's aggregate built with these parameters."""
        return self.fitted(self.read(cells)[1])

    @classmethod
    def require_sound(cls, cells: Slices, is_sound: Mask, cause: str = "are damaged or truncated") -> None:
        if not is_sound.all():
            cell = cells.at(int(np.argmin(is_sound)))
            raise FormatError(
                f"These {len(cell):,} bytes start as a DataSketches {cls.NAME} ({cell[:8].tobytes().hex()}), "
                f"but {cause}."
            )


L = TypeVar("L", bound=InterchangeLayout)


class InterchangeSketch(PayloadSketch[L]):
    def to_bytes(self) -> bytes:
        """Return the stored form, which Apache DataSketches and Spark's own functions read."""
        return self.layout.write(self._slices).at(0).tobytes()

    @property
    def _is_empty(self) -> bool:
        return not len(self._payload())

    @property
    def _stored_size(self) -> int:
        return len(self.to_bytes())

    @property
    def _compared(self) -> Any:
        return self.to_bytes()


def preambles(cells: Slices, fields: np.dtype[Any]) -> NDArray[Any]:
    """Return the first bytes of each cell as a record, padded with zeros."""
    records = np.zeros(len(cells.starts), fields)
    ends = np.minimum(cells.ends, cells.starts + fields.itemsize)
    places = np.arange(len(records)) * fields.itemsize
    scatter(records.view(np.uint8), places, Slices.of(cells.data, cells.starts, ends))
    return records


def joined(records: NDArray[Any], sizes: Any, bodies: Slices) -> Slices:
    """Return, packed, the first `sizes` bytes of each record followed by its body."""
    starts = np.arange(len(records)) * records.dtype.itemsize
    offsets = offsets_of(sizes + bodies.lengths)
    out = np.empty(offsets[-1], np.uint8)
    scatter(out, offsets[:-1], Slices.of(records.view(np.uint8), starts, starts + sizes))
    scatter(out, offsets[:-1] + sizes, bodies)
    return Slices.packed(out, offsets)


def tails(payloads: Slices, skipped: Any) -> Slices:
    return Slices.of(payloads.data, np.minimum(payloads.starts + skipped, payloads.ends), payloads.ends)


def scatter(out: Bytes, places: Longs, parts: Slices) -> None:
    _scatter(out, frozen(places), *parts)


@kernel
def _scatter(out: Bytes, places: Longs, data: Bytes, starts: Longs, ends: Longs) -> None:
    for row in range(len(places)):
        copy_bytes(out, places[row], data, starts[row], ends[row] - starts[row])
