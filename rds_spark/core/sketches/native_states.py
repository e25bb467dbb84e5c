"""The states of Spark's own aggregates, turned into our stored sketches."""

import struct
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from rds_spark.core.arrays import Longs
from rds_spark.core.buffers import Slices, frozen, offsets_of, run_sums, slices
from rds_spark.core.keys import Keys, KeyType
from rds_spark.core.sketches.bloom import BloomLayout
from rds_spark.core.sketches.cell_table import CellTable
from rds_spark.core.sketches.column import build_groups, fold_column, seal_column
from rds_spark.core.sketches.count_min import CountMinLayout
from rds_spark.core.sketches.count_min_kernels import multipliers
from rds_spark.core.sketches.frequent_items import FrequentLayout
from rds_spark.core.sketches.items import encode_items
from rds_spark.core.sketches.layout import Additions, Header, Layout, Payloads
from rds_spark.errors import FormatError, IncompatibleError, ParameterError

MAX_TRACKED = 1_000_000  # Spark's limit on the items of approx_top_k_accumulate

_COUNT_MIN = struct.Struct(">iqii")  # version, total, depth, width
_TOP_K = struct.Struct("<8xI4xqq")  # items, total, slack
_TOP_K_FAMILY = b"\x01\x0a"  # serial version 1 of DataSketches' frequent items


def count_min_arguments(layout: CountMinLayout) -> tuple[float, float, int]:
    """Return the eps, confidence and seed with which ``count_min_sketch`` builds this layout's table.

    Spark rounds 2 / eps up to the width, and -log2(1 - confidence) up to the depth.
    """
    return (
        2 / (layout.width - 0.5),
        1 - 2 ** (0.5 - layout.depth),
        layout.seed - 2**32 * (layout.seed >= 2**31),
    )


def count_min_cells(layout: CountMinLayout, states: pa.Array, key_type: KeyType) -> pa.Array:
    """Convert the results of ``count_min_sketch`` over the keys' hashes."""
    table, factors, payloads = CellTable(layout.cells), multipliers(layout.seed, layout.depth), []
    for state in _each(states):
        if len(state) < _COUNT_MIN.size or len(state) != _spark_size(*_COUNT_MIN.unpack_from(state)):
            raise FormatError(f"These {len(state):,} bytes are no result of Spark's count_min_sketch.")
        _, total, depth, width = _COUNT_MIN.unpack_from(state)
        words = np.frombuffer(state, ">u8", offset=_COUNT_MIN.size)
        if (depth, width) != (layout.depth, layout.width) or (words[:depth] != factors).any():
            eps, confidence, seed = count_min_arguments(layout)
            raise IncompatibleError(
                f"A Count-Min sketch with eps={layout.eps:g}, delta={layout.delta:g} and seed={layout.seed} "
                f"has another size or seed than this table of {depth} x {width:,}. "
                f"Build it with count_min_sketch(rds_hash(key), {eps!r}D, {confidence!r}D, {seed})."
            )
        if total and not key_type:
            raise ParameterError("The key's type is unknown. Pass a key that is not null: first(key, true).")
        table.cells[:] = words[depth:]
        payloads.append(table.smallest_payload().copy() if total else table.dense[:0])
    return seal_column(Header(layout, key_type), Payloads.one_group(*payloads).slices)


def items_to_track(layout: FrequentLayout) -> int:
    """Return the size at which ``approx_top_k_accumulate`` keeps this layout's bound.

    When its map is full, DataSketches subtracts a sampled median from every count. So about half of the items
    lose that much, and the Misra-Gries bound needs k + 1 to. A third is safe but for a chance of 1e-25.
    """
    return 3 * layout.k


class SparkTopK(NamedTuple):
    """The entries of DataSketches' frequent-items sketches, a run for each, with its total and slack."""

    items: pa.Array
    counts: Longs
    offsets: Longs
    totals: Longs
    slacks: Longs

    @classmethod
    def read(
        cls, states: pa.Array, key_type: KeyType, unescape: Callable[[bytes], bytes] = bytes
    ) -> "SparkTopK":
        """Parse sketches of longs, for a key of that type, or else of strings."""
        of_longs = key_type == ("long",)
        openings, counts, items = [], [], []
        for state in _each(states):
            try:
                if bytes(state[1:3]) != _TOP_K_FAMILY:
                    raise ValueError("another format")
                openings.append(opening := _TOP_K.unpack_from(state) if state[0] > 1 else (0, 0, 0))
                entries = state[_TOP_K.size :]
                counts.append(np.frombuffer(entries, "<i8", held := opening[0]))
                rest = entries[8 * held :]
                items.append(np.frombuffer(rest, "<i8", held) if of_longs else _strings(bytes(rest), held))
            except (ValueError, struct.error):
                raise FormatError(
                    f"These {len(state):,} bytes are no result of Spark's approx_top_k_accumulate."
                ) from None
        joined = (
            pa.array(np.concatenate(items))
            if of_longs
            else pa.array([unescape(item) for run in items for item in run], pa.large_binary())
        )
        sizes, totals, slacks = np.array(openings, np.int64).T
        return cls(joined, np.concatenate(counts), offsets_of(sizes), totals, slacks)


def frequent_cells(layout: FrequentLayout, top: SparkTopK, rows: Longs, key_type: KeyType) -> pa.Array:
    """Prune each sketch to a Misra-Gries summary. `rows` is the number of keys that each was given.

    A purge that leaves no item makes Java's sketch pass for empty, and Spark then drops its total and slack.
    That slack is at most the lost total / (k + 1).
    """
    slacks = top.slacks + (rows - top.totals) // (layout.k + 1)
    purged = np.column_stack([rows - run_sums(top.counts, top.offsets), slacks])
    starts = 16 * np.arange(len(rows))  # a payload of a total and a slack alone stands for the purged weight
    openings = Slices.of(purged.ravel().view(np.uint8), starts, starts + 16 * (purged[:, 0] > 0))
    header = Header(layout, key_type)
    if (rows < top.totals).any() or not layout.is_valid(openings):
        raise IncompatibleError(
            f"The result of approx_top_k_accumulate does not fit its count of keys at eps={layout.eps:g}. "
            f"Count the same column, and track at least {items_to_track(layout)} items."
        )
    additions = Additions(encode_items(Keys.of(top.items)), frozen(top.counts), top.offsets)
    return fold_column(header, additions, Payloads(openings, frozen(np.arange(len(rows) + 1))))


def bloom_cells(layout: BloomLayout, top: SparkTopK, rows: Longs, key_type: KeyType) -> pa.Array:
    """Fill each filter from a sketch that counted its keys' hashes, and so holds all unless it was purged."""
    if (run_sums(top.counts, top.offsets) < rows).any():
        raise layout.overfull(1.5 * MAX_TRACKED, is_floor=True)
    return built_cells(layout, top.items, None, top.offsets, key_type)


def built_cells(
    layout: Layout, keys: pa.Array, weights: pa.Array | None, offsets: Longs, key_type: KeyType
) -> pa.Array:
    """Return the sketch of each run of encoded keys."""
    additions, nothing = Additions.of(keys, weights, offsets=offsets), pa.array([], pa.binary())
    return build_groups(Header(layout, key_type), additions, nothing, np.zeros_like(offsets), final=True)


def _spark_size(version: int, total: int, depth: int, width: int) -> int:
    return _COUNT_MIN.size + 8 * depth * (width + 1) if version == 1 else -1


def _each(states: pa.Array) -> Sequence[Any]:
    packed = Slices.packed(*slices(states))
    return [packed.at(row).data for row in range(len(states))]


def _strings(data: bytes, count: int) -> list[bytes]:
    """Read strings that each follow their length."""
    found, end = [], 0
    for _ in range(count):
        start = end + 4
        end = start + struct.unpack_from("<I", data, end)[0]
        found.append(data[start:end])
    if end > len(data):
        raise ValueError("truncated")
    return found
