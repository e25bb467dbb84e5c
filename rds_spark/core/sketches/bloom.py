"""The split-block Bloom filter: approximate set membership, with one cache line a key.

Blocked filters are due to Putze, Sanders and Singler (2007).
"""

import math
import struct
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from rds_spark.core.arrays import Bytes, Floats, Longs, Mask, Words
from rds_spark.core.buffers import Slices, validity, values
from rds_spark.core.envelope import Kind
from rds_spark.core.keys import Keys
from rds_spark.core.parameters import fraction, random_seed, whole_number
from rds_spark.core.sketches import bloom_kernels as kernels
from rds_spark.core.sketches.bloom_sizing import MAX_ROUNDS, WORDS_PER_BLOCK, geometry
from rds_spark.core.sketches.cell_table import CellLayout, CellSketch
from rds_spark.core.sketches.layout import MAX_BYTES, Additions, salt
from rds_spark.errors import LimitError, ParameterError

MIN_FPP = 1e-9
_SATURATED = 0.99
_BLOCK_BYTES = 8 * WORDS_PER_BLOCK


class OverfullError(LimitError):
    """A Bloom filter holds so many keys that its false-positive rate is over twice the one asked for."""


@dataclass(frozen=True)
class BloomLayout(CellLayout):
    KIND, NAME, FIELDS, IDEMPOTENT = Kind.BLOOM, "Bloom filter", struct.Struct("<IQdIB"), True

    seed: int
    capacity: int
    fpp: float
    blocks: int
    rounds: int

    @classmethod
    def sized(cls, capacity: int, fpp: float, seed: int) -> "BloomLayout":
        capacity, fpp = whole_number("capacity", capacity, high=2**63), fraction("fpp", fpp)
        if fpp < MIN_FPP:
            raise ParameterError(f"fpp must be at least {MIN_FPP}, not {fpp}.")
        return cls(random_seed(seed), capacity, fpp, *geometry(capacity, fpp))

    def __post_init__(self) -> None:
        fraction("fpp", self.fpp)
        whole_number("rounds", self.rounds, 1, MAX_ROUNDS)
        if whole_number("blocks", self.blocks) * _BLOCK_BYTES > MAX_BYTES:
            raise LimitError(
                f"A Bloom filter of {self.capacity:,} keys at fpp={self.fpp:g} takes "
                f"{self.blocks * _BLOCK_BYTES / 2**30:,.2f} GiB, and the limit is 1 GiB (2^33 bits). "
                "Raise fpp, or split the keys among several filters with rds.aggregate."
            )

    @property
    def cells(self) -> int:
        return WORDS_PER_BLOCK * self.blocks

    @property
    def cells_per_key(self) -> int:
        return WORDS_PER_BLOCK

    def insert(self, table: Words, hashes: Words, weights: Longs) -> None:
        kernels.insert_or_probe(table, hashes, salt(self.seed), self.rounds, np.empty(0, np.bool_))

    def cell_updates(self, additions: Additions) -> tuple[NDArray[np.uint32], Words]:
        return kernels.cell_updates(additions.hashes, salt(self.seed), self.blocks, self.rounds)

    def might_contain(self, payloads: Slices, hashes: pa.Array) -> Mask:
        """Say whether each row's filter might hold that row's key."""
        words, masks = self.cells_of(payloads, hashes)
        return (words & masks == masks).all(axis=1)

    def occupancy(self, payloads: Slices) -> tuple[Floats, Floats, Floats]:
        """Return each filter's false-positive rate, its share f of set bits, and its estimated keys.

        With q the chance that a key sets a given bit, the keys number log(1 - f) / log(1 - q).
        """
        rates, set_bits = kernels.occupancy(*payloads, self.blocks, self.rounds)
        bits = 64 * self.cells
        set_by_a_key = (1 - (63 / 64) ** self.rounds) / self.blocks
        keys = np.log(np.maximum(bits - set_bits, 1) / bits) / math.log1p(-set_by_a_key)
        return rates, set_bits / bits, np.abs(keys)

    def require_within_bounds(self, payloads: Slices, additions: Additions, *, final: bool = True) -> None:
        rates, fills, keys = self.occupancy(payloads)
        # A tiny filter can exceed the rate by chance while within its capacity.
        is_overfull = (rates > min(2 * self.fpp, (1 + self.fpp) / 2)) & (keys > self.capacity)
        # A partial filter underestimates the capacity to advise, so it fails only once saturated.
        overfull = np.flatnonzero(is_overfull & (final | (fills > _SATURATED)))
        if len(overfull):
            worst = overfull[np.lexsort((np.diff(additions.offsets)[overfull], keys[overfull]))[-1]]
            added = len(np.unique(additions.hashes[slice(*additions.offsets[worst : worst + 2])]))
            raise self.overfull(max(keys[worst], added), is_floor=fills[worst] > _SATURATED)

    def overfull(self, keys: float, *, is_floor: bool = False) -> OverfullError:
        step = 10 ** max(0, int(math.log10(keys)) - 1)
        return OverfullError(
            f"A Bloom filter for {self.capacity:,} keys was given {'at least' if is_floor else 'about'} "
            f"{keys:,.0f}, so it misses fpp={self.fpp:g}. Build it, and all that it merges with, with "
            f"capacity={math.ceil(1.05 * keys / step) * step} or more"
            + ("; rds.minhash counts the keys." if is_floor else ".")
        )


class BloomFilter(CellSketch[BloomLayout]):
    """A set with no false negatives, and false positives with probability at most `fpp`.

    `capacity` is the number of distinct keys that it will hold, after all merges. An update or a merge that
    takes the false-positive rate past twice `fpp` raises a `LimitError`, which names the capacity to use.

    >>> seen = BloomFilter(1000, fpp=0.001)
    >>> seen.update(["ada", "bo"])
    >>> "ada" in seen, seen.contains(["bo", "cy", None]).tolist()
    (True, [True, False, False])
    """

    LAYOUT = BloomLayout

    def __init__(self, capacity: int, fpp: float = 0.01, *, seed: int = 0) -> None:
        self._reset(BloomLayout.sized(capacity, fpp, seed))

    def _reset(self, layout: BloomLayout) -> None:
        super()._reset(layout)
        self._room = layout.capacity  # keys that can be added before the rate is measured again

    @property
    def capacity(self) -> int:
        return self.layout.capacity

    @property
    def fpp(self) -> float:
        return self.layout.fpp

    @property
    def false_positive_rate(self) -> float:
        """The chance that a key which was never added is found, computed from the bits as they are now."""
        return float(self.layout.occupancy(Slices.single(self._table.dense))[0][0])

    def contains(self, keys: Any) -> Mask:
        """Say for each key whether it might have been added. False is certain. A null is absent."""
        return self._contains(self._probes(keys))

    def __contains__(self, key: object) -> bool:
        return bool(self.contains([key])[0])

    def _contains(self, hashes: pa.Array) -> Mask:
        found, valid, layout = np.empty(len(hashes), np.bool_), validity(hashes), self.layout
        kernels.insert_or_probe(
            self._table.cells, values(hashes, np.uint64), salt(layout.seed), layout.rounds, found
        )
        return found if valid is None else found & valid

    def _insert(self, additions: Additions) -> None:
        super()._insert(additions)
        self._room -= len(additions.keys)

    def _absorb(self, payload: Bytes) -> None:
        super()._absorb(payload)
        self._room = -1

    def _finish(self, added: Keys | None = None) -> None:
        if self._room < 0:
            payload = Slices.single(self._table.dense)
            rates, _, keys = self.layout.occupancy(payload)
            if rates[0] > self.fpp:
                additions = Additions.of(added.hashed()) if added else Additions.none(1)
                self.layout.require_within_bounds(payload, additions)
            self._room = int(max(self.capacity - keys[0], self.capacity / 1000))

    def _facts(self) -> dict[str, str]:
        (rate,), (fill,), (keys,) = self.layout.occupancy(Slices.single(self._table.dense))
        return {
            "fill": f"about {keys:,.0f} keys; {fill:.1%} of {64 * self.layout.cells:,} bits are set",
            "bound": f"no false negatives; false positives at a rate of {rate:.2g}",
        }
