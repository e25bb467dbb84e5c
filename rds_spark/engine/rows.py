"""Fold: the rows of a DataFrame, read through the best source, into a mergeable summary."""

import contextlib
import contextvars
import functools
import logging
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import pyarrow as pa
from pyspark.sql import DataFrame
from pyspark.sql.types import StructType

from rds_spark.core.summary import Summary
from rds_spark.engine.bridge import Bridge
from rds_spark.engine.caching import CachedBatches, fingerprint_of
from rds_spark.engine.columns import ColumnLike, Inputs, require_batch, require_table
from rds_spark.engine.jvm import Unavailable
from rds_spark.engine.scan import direct_scan
from rds_spark.engine.source import Explanation, ScanFallback, Source, Task
from rds_spark.engine.tree import fold_tree, task_limit
from rds_spark.errors import DataError

S = TypeVar("S", bound=Summary[pa.RecordBatch])
T = TypeVar("T")

_recorders: contextvars.ContextVar[tuple[list[Explanation], ...]] = contextvars.ContextVar("rds", default=())


class _UncachedRowsChanged(DataError):
    pass


@dataclass
class Tally:
    """A count and an order-free fingerprint of rows."""

    hashed: bool = True
    rows: int = 0
    fingerprint: int = 0

    def update(self, batch: pa.RecordBatch) -> None:
        self.merge(Tally(self.hashed, batch.num_rows, fingerprint_of(batch) if self.hashed else 0))

    def merge(self, other: "Tally") -> "Tally":
        self.rows += other.rows
        self.fingerprint = (self.fingerprint + other.fingerprint) % 2**64
        return self

    def require_same(self, later: "Tally", error: type[DataError] = DataError) -> None:
        if self != later:
            raise error(
                f"The rows changed between two passes ({self.rows:,} rows, then {later.rows:,}). "
                "Pass scratch= or call inside `with rds.scratch(...)`, which holds them in files."
            )


class Rows:
    """The `inputs` of a DataFrame, ready to be folded.

    An algorithm of several passes says `repeat=True` and uses a `with` block. Each pass then sees the same
    rows or raises: the direct scan pins its files, and the bridge caches its batches until the block ends.

    Filling the cache costs more than it saves in a few passes, so the first `uncached_passes` compute the
    plan anew. An algorithm that sets them runs through `restartable`.

    A summary that draws no random numbers says `numbered=False`, and may then get 0 for every partition. On
    the bridge the number is one more column, which makes a pass over narrow rows half as long again.
    """

    def __init__(
        self,
        df: DataFrame,
        inputs: Inputs,
        *,
        repeat: bool = False,
        uncached_passes: int = 0,
        numbered: bool = True,
    ) -> None:
        require_batch(df)
        self.spark = df.sparkSession
        self.passes, self.uncached_passes = 0, uncached_passes
        self._df, self._inputs, self._repeat, self._numbered = df, inputs, repeat, numbered
        self._first_pass: Tally | None = None
        self._cleanup = contextlib.ExitStack()
        self._direct: Source | None = None
        try:
            self._direct = direct_scan(df, inputs)
            self.explanation = self._direct.explanation
        except Unavailable as reason:
            self.explanation = Explanation("bridge", str(reason))

    def __enter__(self) -> "Rows":
        return self

    def __exit__(self, *exception: object) -> None:
        self._cleanup.close()

    def fold(self, zero: Callable[[int], S], *, size: int) -> S:
        """Return the merged summaries of all partitions: one pass.

        `zero` makes the empty summary for a partition's number. `size` is about the most bytes that one
        summary takes, and shapes the merge tree. An `RdsError` on a worker is raised here as it is.
        """
        hashed = self._repeat and self._direct is None  # Pinned files need only a count.
        try:
            checked = self._fold(lambda number: _Checked(zero(number), hashed), size)
        except ScanFallback as fallback:
            self._fall_back(fallback)
            return self.fold(zero, size=size)
        self.count_pass()
        if self._repeat:
            self._first_pass = self._first_pass or checked.tally
            self._first_pass.require_same(
                checked.tally, _UncachedRowsChanged if self.uncached_passes else DataError
            )
        return checked.summary

    def unheld_tally(self) -> Tally | None:
        """Return the first fold's tally, if the next pass computes the rows anew."""
        is_held = self._direct is not None or (
            isinstance(self._source, CachedBatches) and self._source.is_held
        )
        return None if is_held else self._first_pass

    def restartable(self, algorithm: Callable[[], T]) -> T:
        """Run an algorithm that folds these rows. If uncached passes differ, run it again on the cache."""
        with contextlib.suppress(_UncachedRowsChanged):
            return algorithm()
        self.uncached_passes, self._first_pass = 0, None
        return algorithm()

    def run(self, task: Task, schema: StructType) -> DataFrame:
        """Return the lazy output of `task` on every partition's batches."""
        try:
            self._source.verify()
        except ScanFallback as fallback:
            self._fall_back(fallback)
        self.count_pass()
        return self._source.run(task, schema, task_limit(self.spark))[0]

    def read_instead(self, df: DataFrame, inputs: Inputs) -> None:
        """Before the first pass on the bridge, put a reduction of the rows in their place."""
        self._df, self._inputs = df, inputs

    def count_pass(self) -> None:
        """Note one more pass over the rows."""
        self.passes += 1
        logging.getLogger("rds_spark").debug("Pass %d reads by %s", self.passes, self.explanation)
        for recorder in _recorders.get():
            recorder.append(self.explanation)

    def _fold(self, zero: Callable[[int], "_Checked"], size: int) -> "_Checked":
        """Files that an earlier pass has read get a second try: a store may fail for a moment."""
        with self._source.settings():
            if self._first_pass is not None:
                with contextlib.suppress(ScanFallback):
                    return fold_tree(self.spark, self._source.run, zero, size)
            return fold_tree(self.spark, self._source.run, zero, size)

    @property
    def _source(self) -> Source:
        if self._direct is not None:
            return self._direct
        return self._cache if self._repeat and self.passes >= self.uncached_passes else self._bridge

    @functools.cached_property
    def _bridge(self) -> Bridge:
        return Bridge(self._df, self._inputs, self.explanation.reason, self._numbered)

    @functools.cached_property
    def _cache(self) -> CachedBatches:
        cache = CachedBatches(self._bridge, task_limit(self.spark))
        self._cleanup.callback(cache.release)
        return cache

    def _fall_back(self, fallback: ScanFallback) -> None:
        if self._first_pass is not None:
            raise DataError(f"The input's files changed between two passes: {fallback}")
        self._direct, self.explanation = None, Explanation("bridge", str(fallback))


class _Checked:
    """A summary, with the tally of the rows that went into it."""

    def __init__(self, summary: Any, hashed: bool) -> None:
        self.summary, self.tally = summary, Tally(hashed)

    def update(self, batch: pa.RecordBatch) -> None:
        self.tally.update(batch)
        self.summary.update(batch)

    def merge(self, other: "_Checked") -> "_Checked":
        self.summary = self.summary.merge(other.summary)
        self.tally.merge(other.tally)
        return self


def explain(df: DataFrame, columns: ColumnLike | Sequence[ColumnLike] | None = None) -> Explanation:
    """Say which source would read these columns (all, by default), and why. It reads only file footers."""
    require_table(df)
    wanted: Any = (
        df.columns if columns is None else columns if isinstance(columns, list | tuple) else [columns]
    )
    try:
        found = direct_scan(df, {str(position): name for position, name in enumerate(wanted)})
        found.verify()
    except (Unavailable, ScanFallback) as reason:
        return Explanation("bridge", str(reason))
    return found.explanation


@contextlib.contextmanager
def recording() -> Iterator[list[Explanation]]:
    """Collect the source of each pass that starts inside the block."""
    passes: list[Explanation] = []
    token = _recorders.set((*_recorders.get(), passes))
    try:
        yield passes
    finally:
        _recorders.reset(token)
