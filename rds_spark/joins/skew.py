"""Key skew: the heavy hitters of a shuffle, and bounds on its largest partition."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from pyspark.sql import DataFrame
from pyspark.sql import functions as F
from pyspark.sql import types as T

from rds_spark import engine
from rds_spark.core.estimate import Estimate
from rds_spark.core.parameters import whole_number
from rds_spark.core.sketches.frequent_items import MIN_EPS
from rds_spark.engine import KeyColumns, listed, setting
from rds_spark.sketches.build import sketch
from rds_spark.sketches.specs import count, frequent_items

_PIECES_PER_PARTITION = 16  # a key is hot if it is larger than one such piece
_FAILURE = 0.01


@dataclass(frozen=True)
class SkewReport:
    """The load that hashing these keys puts on `partitions` partitions, in rows."""

    rows: int
    partitions: int
    hot_keys: list[tuple[Any, Estimate]]
    """Each key that fills over a sixteenth of an average partition, with its rows. The null key is None."""
    largest_partition: Estimate
    """The upper bound holds with probability 0.99."""

    @property
    def skew(self) -> float:
        """The largest partition over the average one."""
        return self.largest_partition.value * self.partitions / self.rows if self.rows else 1.0

    def pieces(self, rows: Estimate) -> int:
        """Return into how many pieces `balanced_join` cuts a key with this many rows."""
        return math.ceil(rows.value * self.partitions * _PIECES_PER_PARTITION / self.rows)

    def __repr__(self) -> str:
        lines = [
            f"{self.rows:,} rows in {self.partitions:,} partitions",
            f"largest partition: {self.largest_partition} rows, {self.skew:.1f} times the average",
            f"hot keys: {len(self.hot_keys):,}",
        ]
        return "\n".join(lines + [f"  {key!r:.60}: {rows}" for key, rows in self.hot_keys[:10]])


def skew_report(df: DataFrame, on: KeyColumns, *, partitions: int | None = None) -> SkewReport:
    """Find the hot keys, and predict the largest partition of a shuffle on them, in one pass with no shuffle.

    `partitions` defaults to `spark.sql.shuffle.partitions`.

    >>> clicks = spark.range(1000).selectExpr("if(id < 900, 'bot', string(id)) AS user")
    >>> rds.skew_report(clicks, "user", partitions=8).hot_keys
    [('bot', Estimate(value=900, lower=900, upper=900))]
    """
    columns = listed(on)
    engine.column_types(df, columns)
    if partitions is None:
        configured = setting(df.sparkSession, "spark.sql.shuffle.partitions", "200")
        partitions = int(configured) if configured.isdigit() else 200
    partitions = whole_number("partitions", partitions)
    pieces = _PIECES_PER_PARTITION * partitions
    frequent, rows = sketch(df, frequent_items(columns, max(1 / (8 * pieces), MIN_EPS)), count())
    heavy = frequent.top(2 * pieces)
    heaviest_of_rest = heavy[-1][1].upper if len(heavy) == 2 * pieces else frequent.error_bound
    if nulls := rows - frequent.total:
        heavy = sorted([*heavy, (None, Estimate(nulls, nulls, nulls))], key=lambda item: -item[1].value)
    keys = key_frame(df, columns, [(key, found.lower, found.upper) for key, found in heavy])
    placed = keys.select(F.pmod(F.hash(*keys.columns[: len(columns)]), F.lit(partitions)), "a", "b").collect()
    places, lows, highs = np.array(placed, np.int64).reshape(-1, 3).T
    least, most = (float(np.bincount(places, loads, partitions).max()) for loads in (lows, highs))
    # The other keys hash at random. By Bernstein's inequality and a union bound, no partition gets more of
    # their rows than the mean m plus sqrt(2 m b L) + 2 b L / 3, with b the heaviest and L the logarithm.
    share, logarithm = (rows - lows.sum()) / partitions, math.log(partitions / _FAILURE)
    excess = math.sqrt(2 * share * heaviest_of_rest * logarithm) + 2 / 3 * heaviest_of_rest * logarithm
    lower, upper = max(least, rows / partitions), min(most + share + excess, rows)
    expected = min(max(most + (rows - highs.sum()) / partitions, lower), upper)
    hot = [(key, found) for key, found in heavy if found.value * pieces > rows]
    return SkewReport(rows, partitions, hot, Estimate(float(expected), lower, float(upper)))


def key_frame(
    df: DataFrame, columns: Sequence[engine.ColumnLike], rows: Sequence[tuple[Any, float, float]]
) -> DataFrame:
    """Return (key, a, b) rows as a DataFrame: the key's parts, typed as in `df`, then a and b."""
    types = [*engine.column_types(df, columns), T.LongType(), T.LongType()]
    names = [*(f"key{at}" for at in range(len(columns))), "a", "b"]
    flat = [(*(key if len(columns) > 1 else [key]), a, b) for key, a, b in rows]
    return df.sparkSession.createDataFrame(flat, T.StructType(list(map(T.StructField, names, types))))
