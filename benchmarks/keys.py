"""Generated tables of keys, and the exact answers about them."""

import functools
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from numpy.typing import NDArray
from pyspark.sql import DataFrame, SparkSession

from benchmarks.harness import Bench

_ROWS_PER_FILE = 5_000_000
_ZIPF_EXPONENT = 1.2


def short(count: int) -> str:
    return f"{count / 1e6:g}M" if count >= 10**6 else f"{count:,}"


def keys_of(ranks: NDArray[np.int64], kind: str) -> pa.Array:
    """Map ranks one to one onto longs all over their range, or onto strings of about 17 bytes."""
    scattered = ranks.astype(np.uint64) * np.uint64(0xD1342543DE82EF95)
    if kind == "long":
        return pa.array(scattered.view(np.int64))
    return pc.binary_join_element_wise("user-", pa.array(scattered % np.uint64(2**40)).cast(pa.string()), "")


@dataclass(frozen=True)
class KeyTable:
    """Columns `long` and `string` of the same keys, and random groups in `g1k` and `g1m`."""

    bench: Bench
    rows: int
    shape: str  # "uniform" or "Zipf", over as many ranks as there are rows

    @property
    def path(self) -> str:
        return self.bench.dataset(f"keys-{self.shape}-{self.rows}", self._write)

    def read(self, source: str, spark: SparkSession | None = None) -> DataFrame:
        """Return the table from "Delta", or else from Parquet files."""
        spark = spark or self.bench.spark
        parquet = spark.read.parquet(self.path)
        if source != "Delta":
            return parquet
        write = parquet.select("long", "string").write.format("delta").save
        return spark.read.format("delta").load(
            self.bench.dataset(f"keys-{self.shape}-{self.rows}-delta", write)
        )

    @functools.cached_property
    def counts(self) -> NDArray[np.int32]:
        """How often each rank occurs."""

        def count(path: str) -> None:
            counts = np.zeros(self.rows, np.int32)
            for part in range(self._parts):
                np.add.at(counts, self._ranks(part), np.int32(1))
            with open(path, "wb") as file:
                np.save(file, counts)

        return np.load(self.bench.dataset(f"counts-{self.shape}-{self.rows}", count), mmap_mode="r")

    @functools.cached_property
    def distinct(self) -> int:
        return int(np.count_nonzero(self.counts))

    @property
    def _parts(self) -> int:
        return max(4, self.rows // _ROWS_PER_FILE)

    def _ranks(self, part: int) -> NDArray[np.int64]:
        draws = np.random.default_rng([self.bench.seed, part]).random(self.rows // self._parts)
        if self.shape == "uniform":
            return (draws * self.rows).astype(np.int64)
        power = 1 - _ZIPF_EXPONENT  # the inverse of a power law's distribution function
        return ((1 + draws * (self.rows**power - 1)) ** (1 / power)).astype(np.int64) - 1

    def _write(self, path: str) -> None:
        Path(path).mkdir()
        for part in range(self._parts):
            ranks, rng = self._ranks(part), np.random.default_rng([self.bench.seed, part, 1])
            columns = {kind: keys_of(ranks, kind) for kind in ("long", "string")}
            columns |= {
                "g1k": rng.integers(0, 10**3, len(ranks), np.int32),
                "g1m": rng.integers(0, 10**6, len(ranks), np.int32),
            }
            pq.write_table(pa.table(columns), f"{path}/{part}.parquet", write_page_checksum=True)
