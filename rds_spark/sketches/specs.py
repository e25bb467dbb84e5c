"""What to build, and from which columns: the arguments of `rds.sketch` and `rds.aggregate`."""

from dataclasses import dataclass, field

from rds_spark.core.sketches.bloom import BloomLayout
from rds_spark.core.sketches.count_min import CountMinLayout
from rds_spark.core.sketches.frequent_items import FrequentLayout
from rds_spark.core.sketches.layout import Layout
from rds_spark.core.sketches.minhash import MinHashLayout
from rds_spark.engine import ColumnLike, KeyColumns, listed
from rds_spark.errors import ParameterError


@dataclass(frozen=True, eq=False)
class Spec:
    columns: tuple[ColumnLike, ...]
    weight: ColumnLike | None = field(default=None, kw_only=True)


@dataclass(frozen=True, eq=False)
class KeySpec(Spec):
    layout: Layout


@dataclass(frozen=True, eq=False)
class UnsizedBloomSpec(Spec):
    fpp: float
    seed: int


class MergedSpec(Spec):
    pass


class CountSpec(Spec):
    pass


class SumSpec(Spec):
    pass


def sized_layout(spec: Spec) -> Layout:
    """Return the layout of a sketch that is built in one pass, and so cannot be sized from the data."""
    if not isinstance(spec, KeySpec):
        raise ParameterError(
            "A Bloom filter for each group needs a capacity, since only equal filters merge. "
            "Give the number of distinct keys in the largest roll-up."
        )
    return spec.layout


def bloom(col: KeyColumns, capacity: int | None = None, fpp: float = 0.01, *, seed: int = 0) -> Spec:
    """A `BloomFilter` of a column, or of a list of columns.

    Args:
        capacity: The distinct keys of the largest filter that this one will be merged into. Without it,
            `rds.sketch` counts them in one more pass; filters by group need it.
        fpp: The rate of false positives at that capacity.
        seed: Only sketches with the same seed merge.
    """
    layout = BloomLayout.sized(1 if capacity is None else capacity, fpp, seed)
    return UnsizedBloomSpec(listed(col), fpp, seed) if capacity is None else KeySpec(listed(col), layout)


def count_min(
    col: KeyColumns,
    eps: float = 1e-4,
    delta: float = 0.01,
    *,
    weight: ColumnLike | None = None,
    seed: int = 0,
) -> Spec:
    """A `CountMinSketch` of a column, or of a list of columns.

    Args:
        eps: The error allowed, as a share of the total weight.
        delta: The chance that a count errs by more.
        weight: A column of whole numbers. Without it, each row counts once.
        seed: Only sketches with the same seed merge.
    """
    return KeySpec(listed(col), CountMinLayout.sized(eps, delta, seed), weight=weight)


def minhash(col: KeyColumns, k: int = 4096, *, seed: int = 0) -> Spec:
    """A `MinHash` of a column, or of a list of columns.

    Args:
        k: How many hashes to keep. Exact up to k distinct keys, and then off by about 1 / sqrt(k).
        seed: Only sketches with the same seed merge.
    """
    return KeySpec(listed(col), MinHashLayout.sized(k, seed))


def frequent_items(col: KeyColumns, eps: float = 1e-4, *, weight: ColumnLike | None = None) -> Spec:
    """The `FrequentItems` of a column, or of a list of columns.

    Args:
        eps: The error allowed, as a share of the total weight.
        weight: A column of whole numbers. Without it, each row counts once.
    """
    return KeySpec(listed(col), FrequentLayout.sized(eps), weight=weight)


def merged(col: ColumnLike) -> Spec:
    """The union of a column of stored sketches. Nulls are skipped."""
    return MergedSpec(listed([col]))


def count(col: ColumnLike | None = None) -> Spec:
    """The exact number of rows, or of those in which `col` is not null."""
    return CountSpec(() if col is None else listed([col]))


def sum(col: ColumnLike) -> Spec:
    """The sum of a numeric column, of the type that Spark gives it. Overflow is an error."""
    return SumSpec(listed([col]))
