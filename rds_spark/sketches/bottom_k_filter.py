"""A filter in Spark's generated code that drops the keys which cannot be in a MinHash sketch.

A sketch depends only on the k + 1 smallest ranks (mixed hashes) of its keys. So if k + 1 distinct keys rank
below a threshold, they give the bytes that all keys give. Thresholds are shares of the range of ranks.
"""

from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from rds_spark.core.hashing import MIX_MULTIPLIERS
from rds_spark.core.sketches.layout import salt
from rds_spark.core.sketches.minhash import MinHashLayout
from rds_spark.core.sketches.minhash_kernels import MINHASH_TOP
from rds_spark.sketches.pilot import Sample, joint_hash

# The root of a Poisson count has standard deviation 1/2. At 7 of them a bound fails once in 1e12 times.
_MARGIN = 3.5
_BUCKETS = 1 << 16  # of groups, which bounds the broadcast
_MOST_KNOWN = 64  # groups, which each row is compared with
_LOW = 2**32 - 1


def lowest(keys: DataFrame, layout: MinHashLayout, threshold: float) -> list[int]:
    """Return the k + 1 hashes of lowest rank in the column `hash`. `threshold` is a guess of their bound."""
    ranked = _ranked(keys, layout).where("hash IS NOT NULL")
    for share in (threshold, 1):
        below = ranked.where(f"rank < {_rank_at(share)}").distinct()
        found = below.orderBy("rank").limit(layout.k + 1).select("hash").collect()
        if len(found) > layout.k or share == 1:
            break
    return [row[0] for row in found]


def sufficient(
    keys: DataFrame, layout: MinHashLayout, threshold: float, groups: Sample, repeats: bool
) -> DataFrame:
    """Return rows of `keys` (the groups, then `hash`) from which each group gets the same sketch as from all.

    The first scan keeps the distinct keys below `threshold`. A group with only m <= k of them has at least
    (sqrt(m) - margin)^2 / threshold keys, which bounds the ranks that a second scan must add. If there is no
    such group, adaptive execution drops that scan. So that no group goes unnoticed, the first scan also keeps
    a null for each, but for a few that the pilot has seen among `groups`.
    """
    names, first = keys.columns[:-1], _rank_at(threshold)
    group = joint_hash(names)
    known = sorted(set(groups.hashes)) if groups.distinct <= _MOST_KNOWN else []
    listed = f"cast(array({', '.join(f'{it}L' for it in known)}) AS array<long>)"
    sample = (
        _ranked(keys, layout)
        .where(f"rank < {first} OR NOT array_contains({listed}, {group})")
        .selectExpr(*names, f"if(rank < {first}, hash, NULL) AS hash")
        .distinct()
    )
    ratio = f"(sqrt({layout.k + 1}) + {_MARGIN}D) / greatest(sqrt(m) - {_MARGIN}D, 1e-9D)"
    bounds = (
        sample.selectExpr(f"{group} AS id", "hash")
        .union(keys.sparkSession.range(0, 1, 1, 1).selectExpr(f"explode({listed})", "NULL"))
        .groupBy("id")
        .agg(F.count("hash").alias("m"))
        .where(f"m <= {layout.k}")
        .groupBy(F.expr(f"id & {_BUCKETS - 1} AS bucket"))
        .agg(F.expr(f"max(bigint(least({first} * pow({ratio}, 2), {MINHASH_TOP}D))) AS bound"))
    )
    short = keys.selectExpr("*", f"{group} & {_BUCKETS - 1} AS bucket").join(
        F.broadcast(bounds), "bucket", "inner"
    )
    rest = (
        _ranked(short, layout)
        .where(f"hash IS NULL OR rank >= {first} AND rank < bound")
        .select(*keys.columns)
    )
    return sample.union(rest.distinct() if repeats else rest)


def _rank_at(share: float) -> str:
    return f"{int(share * MINHASH_TOP)}L"


def _ranked(keys: DataFrame, layout: MinHashLayout) -> DataFrame:
    """Add `rank`, as the kernels compute it from `hash`. A projection computes each step once."""
    kept = keys.columns
    first, second = map(int, MIX_MULTIPLIERS)
    steps = [
        _xorshift(f"(hash ^ {_signed(int(salt(layout.seed)), 64)}L)", 30),
        _times("rank", first),
        _xorshift("rank", 27),
        _times("rank", second),
        # The last term is 0. It is not deterministic, so no filter is pushed below it and inlines every step.
        f"shiftrightunsigned({_xorshift('rank', 31)}, 2) ^ shiftright(spark_partition_id(), 31)",
    ]
    for step in steps:
        keys = keys.selectExpr(*kept, f"{step} AS rank")
    return keys


def _xorshift(word: str, bits: int) -> str:
    return f"{word} ^ shiftrightunsigned({word}, {bits})"


def _times(word: str, factor: int) -> str:
    """Multiply modulo 2^64 in 32-bit halves, none of whose products overflows, as ANSI mode requires."""
    low = _signed(factor, 32)
    high = _signed((factor - low) >> 32, 32)
    lows = f"(({word} & {_LOW}) * {low}L)"
    crossed = (
        f"((shiftrightunsigned({word}, 32) * {low}L) & {_LOW}) + ((({word} & {_LOW}) * {high}L) & {_LOW})"
    )
    return f"shiftleft(shiftright({lows}, 32) + {crossed}, 32) | ({lows} & {_LOW})"


def _signed(word: int, bits: int) -> int:
    return (word + 2 ** (bits - 1)) % 2**bits - 2 ** (bits - 1)
