"""Whether a Bloom filter or salting would beat the plain join.

The evidence comes in order of its cost: the plans, a Bernoulli sample of one table's keys, and a count of
their partners in the other. Each step is taken only where the last showed the join to cost far more.

Times are in rows: the time that a core takes to shuffle, sort and merge one. The constants are measured on
narrow rows and one machine, where a shuffle is at its cheapest, so they err towards the plain join.
"""

import functools
import math
import operator
from collections import Counter
from dataclasses import dataclass

from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from rds_spark import engine
from rds_spark.core.keys import KeyType
from rds_spark.joins.keys import join_hash, shared_key_type

_LEAST_BYTES = 256 << 20  # Below this, a sample takes over a tenth of the plain join's time.
_SAMPLED_BYTES, _SAMPLED_KEYS = 128_000, 500
_STARTING = 1_500_000  # the jobs that build a filter or find the hot keys
_PROBING = {"inner": 0.25, "semi": 0.25, "anti": 0.4}
_SALTED, _OUTPUT, _SALTED_OUTPUT = 1.8, 1 / 32, 1 / 24
_ADAPTIVE = "spark.sql.adaptive."


@dataclass(frozen=True)
class KeySample:
    """About `rows` rows, and how often each hash of a key occurs in a uniform sample of them."""

    rows: float
    hashes: Counter[int]

    @classmethod
    def of(cls, df: DataFrame, size: float, names: list[str], key_type: KeyType) -> "KeySample":
        fraction = min(_SAMPLED_BYTES / max(size, 1), 1.0)
        drawn = _hashes(df.sample(fraction=fraction, seed=0), names, key_type)
        thinned = f"filter(drawn, (it, i) -> i % (size(drawn) div {_SAMPLED_KEYS} + 1) = 0)"
        listed = drawn.agg(F.collect_list("hash").alias("drawn"))
        ((count, hashes),) = listed.selectExpr("size(drawn)", thinned).collect()
        return cls(count / fraction, Counter(hashes))

    def rows_of(self, key_hash: int) -> float:
        return self.rows * self.hashes[key_hash] / self.hashes.total()

    def least_rows_of(self, key_hash: int) -> float:
        """Two deviations less: among many keys, some are drawn twice by chance."""
        return self.rows_of(key_hash) * max(1 - 2 / math.sqrt(self.hashes[key_hash]), 0)

    def partners(self, other: DataFrame, names: list[str], key_type: KeyType) -> tuple[int, dict[int, int]]:
        """Return the rows of `other` that have a key, and how many have each sampled one."""
        sampled = F.expr(f"CASE WHEN hash IN ({', '.join(f'{it}L' for it in self.hashes)}) THEN hash END")
        counted = _hashes(_keyed(other, names), names, key_type).groupBy(sampled).count()
        counts = {row[0]: row[1] for row in counted.collect()}
        return sum(counts.values()), {key: count for key, count in counts.items() if key is not None}


def rows_worth_filtering(left: DataFrame, right: DataFrame, names: list[str], how: str) -> int | None:
    """Return the rows of `right` if a Bloom filter of its keys would pay, and otherwise None."""
    spark = left.sparkSession
    if not (size := _large_scan(left)) or size < _LEAST_BYTES / 2 * (slots := engine.parallelism(spark)):
        return None
    if right.isStreaming or (how == "anti" and not engine.can_pin(left)):  # An anti join reads it twice.
        return None
    plan = engine.physical_plan(left.join(right, names, how))
    if not _shuffles_both(plan) or "might_contain(" in plan:  # That is Spark's own runtime filter.
        return None
    if not _is_smaller(right, size) or not (key_type := shared_key_type(left, right, names)):
        return None
    sample = KeySample.of(_keyed(left, names) if how != "anti" else left, size, names, key_type)
    spent = _PROBING[how] * sample.rows + _STARTING * slots
    if sample.rows <= spent:
        return None
    rows, partners = sample.partners(right, names, key_type)
    saved = sample.rows - sum(map(sample.rows_of, partners))
    return rows if saved > spent + rows else None


def is_worth_salting(left: DataFrame, right: DataFrame, names: list[str], how: str) -> bool:
    """Say whether the hottest key's task would outlast a salted join, and Spark would not split it."""
    orders = {"inner": [(left, right), (right, left)], "right": [(right, left)]}.get(how, [(left, right)])
    size, large, other = max(((_large_scan(it[0]), *it) for it in orders), key=operator.itemgetter(0))
    if (
        not size
        or other.isStreaming
        or not _shuffles_both(engine.physical_plan(left.join(right, names, how)))
    ):
        return False
    if not _is_smaller(other, size) or not (key_type := shared_key_type(left, right, names)):
        return False
    spark = left.sparkSession
    slots = engine.parallelism(spark)
    sample = KeySample.of(_keyed(large, names) if how in ("inner", "semi") else large, size, names, key_type)
    share = max(map(sample.least_rows_of, sample.hashes), default=0) / max(sample.rows, 1)
    is_adaptive = all(
        engine.setting(spark, f"{_ADAPTIVE}{it}", "true").lower() == "true"
        for it in ("enabled", "skewJoin.enabled")
    )
    split_from = engine.byte_setting(spark, f"{_ADAPTIVE}skewJoin.skewedPartitionThresholdInBytes", "256m")
    if share * slots < 0.5 or (is_adaptive and share * size > split_from):
        return False
    rows, partners = sample.partners(other, names, key_type)
    partners = {} if how in ("semi", "anti") else partners
    outputs = sum(sample.rows_of(key) * count for key, count in partners.items())
    # Half of a row's time is spent before the shuffle, where no key is hot.
    hottest = max(
        sample.least_rows_of(key) * (1 / 2 + _OUTPUT * partners.get(key, 0)) for key in sample.hashes
    )
    rows += round(sample.rows)
    salted = (_SALTED * rows + _SALTED_OUTPUT * outputs) / slots + _STARTING
    return salted < rows / 2 / slots + hottest


def _large_scan(df: DataFrame) -> float:
    """Return the bytes of a scan that is worth a sample, and otherwise 0."""
    if engine.reads_less_than(df, _LEAST_BYTES) or df.isStreaming:
        return 0
    size = engine.size_of(df)
    return size.bytes if size.is_scan and size.bytes >= _LEAST_BYTES else 0


def _is_smaller(df: DataFrame, than: float) -> bool:
    """Say whether reading its keys again costs little beside the join. A plan may have to run whole."""
    size = engine.size_of(df)
    return size.bytes <= than / (1 if size.is_scan else 50)


def _shuffles_both(plan: str) -> bool:
    """Neither table is broadcast, nor bucketed by the key."""
    top = next((line for line in plan.splitlines() if "Join" in line), "")
    return "Broadcast" not in top and plan.count("Exchange hashpartitioning") >= 2


def _keyed(df: DataFrame, names: list[str]) -> DataFrame:
    return df.where(functools.reduce(operator.and_, (engine.column(df, it).isNotNull() for it in names)))


def _hashes(df: DataFrame, names: list[str], key_type: KeyType) -> DataFrame:
    return df.select(join_hash([engine.column(df, name) for name in names], key_type).alias("hash"))
