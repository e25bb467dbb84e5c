"""What to build, and from which columns: the arguments of `rds.sketch` and `rds.aggregate`."""

import builtins
from dataclasses import dataclass
from typing import Any

from pyspark.sql import functions as F
from pyspark.sql import types as T

from rds_spark.core.sketches.bloom import BloomLayout
from rds_spark.core.sketches.count_min import CountMinLayout
from rds_spark.core.sketches.frequent_items import FrequentLayout
from rds_spark.core.sketches.hll import HllLayout
from rds_spark.core.sketches.kll import NEEDS_NUMBERS, KllLayout
from rds_spark.core.sketches.layout import Header, Layout
from rds_spark.core.sketches.minhash import MinHashLayout
from rds_spark.core.sketches.theta import ThetaLayout
from rds_spark.engine import ColumnLike, Key, KeyColumns, listed
from rds_spark.errors import ParameterError
from rds_spark.sketches import aggregators
from rds_spark.sketches.aggregators import SpecAggregator
from rds_spark.sketches.binding import Binding
from rds_spark.sketches.binding import Spec as Spec

_ORDERED = (
    T.NumericType,
    T.StringType,
    T.BinaryType,
    T.BooleanType,
    T.DateType,
    T.TimestampType,
    T.TimestampNTZType,
)


@dataclass(frozen=True, eq=False)
class KeySpec(Spec):
    layout: Layout

    def bind(self, binding: Binding) -> SpecAggregator:
        key = Key.of(binding.df, self.columns)
        reads = [binding.keys(key, self.layout.encode)]
        if self.weight is not None:
            reads.append(binding.raw(self.weight, T.NumericType, "weights must be whole numbers")[0])
        return aggregators.KeyAggregator(reads, Header(self.layout, key.type))

    def described(self) -> dict[str, Any]:
        parameters = {name: value for name, value in vars(self.layout).items() if name in self.layout.options}
        weight = {} if self.weight is None else {"weight": self.weight}
        return {"kind": self.layout.KIND.name.lower(), "column": list(self.columns), **parameters, **weight}


class QuantilesSpec(KeySpec):
    def bind(self, binding: Binding) -> SpecAggregator:
        binding.type_of(self.columns[0], (T.NumericType, T.NullType), NEEDS_NUMBERS)
        read = binding.keys(Key.of(binding.df, self.columns), self.layout.encode)
        return aggregators.KeyAggregator([read], Header(self.layout, ("double",)))


@dataclass(frozen=True, eq=False)
class UnsizedBloomSpec(Spec):
    fpp: float
    seed: int

    def bind(self, binding: Binding) -> SpecAggregator:
        return KeySpec(self.columns, sized_layout(self)).bind(binding)


class MergedSpec(Spec):
    NAME = "merged"

    def bind(self, binding: Binding) -> SpecAggregator:
        (column,) = self.columns
        read, _ = binding.raw(column, T.BinaryType, "rds.merged needs stored sketches, which are binary")
        return aggregators.MergeAggregator([read], binding.expected(column), str(column))


class TotalSpec(Spec):
    """An exact number that rolls up by addition."""

    def merger(self, read: str, field: T.StructField) -> SpecAggregator:
        return aggregators.SumAggregator([read], field.name, field.dataType)


class CountSpec(TotalSpec):
    NAME = "count"

    def bind(self, binding: Binding) -> SpecAggregator:
        return aggregators.CountAggregator([binding.presence(*self.columns or [F.lit(True)])])


class SumSpec(TotalSpec):
    NAME = "sum"

    def bind(self, binding: Binding) -> SpecAggregator:
        read, kind = binding.raw(self.columns[0], T.NumericType, "rds.sum needs numbers")
        if isinstance(kind, T.DecimalType):
            kind = T.DecimalType(builtins.min(kind.precision + 10, 38), kind.scale)
        else:
            kind = T.LongType() if isinstance(kind, T.IntegralType) else T.DoubleType()
        return aggregators.SumAggregator([read], str(self.columns[0]), kind)


class ExtremeSpec(Spec):
    def bind(self, binding: Binding) -> SpecAggregator:
        need = f"rds.{self.NAME} needs numbers, strings, bytes, booleans, dates or timestamps"
        read, kind = binding.raw(self.columns[0], _ORDERED, need)
        if getattr(kind, "collation", "UTF8_BINARY") != "UTF8_BINARY":
            raise ParameterError(
                f"Column {str(self.columns[0])!r} is a {kind.simpleString()}, but rds.{self.NAME} orders "
                "strings by their bytes. Collate it as UTF8_BINARY."
            )
        return self.merger(read, T.StructField(self.NAME, kind))

    def merger(self, read: str, field: T.StructField) -> SpecAggregator:
        return aggregators.ExtremeAggregator([read], field.dataType, greatest=isinstance(self, MaxSpec))


class MinSpec(ExtremeSpec):
    NAME = "min"


class MaxSpec(ExtremeSpec):
    NAME = "max"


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


def theta(col: KeyColumns, lg_k: int = 12) -> Spec:
    """A `Theta` of a column, or of a list of columns: a MinHash in Apache DataSketches' format.

    Args:
        lg_k: It keeps k = 2^lg_k hashes. Exact up to k distinct keys, and then off by about 1 / sqrt(k).
    """
    return KeySpec(listed(col), ThetaLayout.sized(lg_k))


def hll(col: KeyColumns, lg_k: int = 12) -> Spec:
    """A `HyperLogLog` of a column, or of a list of columns, in Apache DataSketches' format.

    Args:
        lg_k: It takes k = 2^lg_k bytes, and is off by about 1.04 / sqrt(k).
    """
    return KeySpec(listed(col), HllLayout.sized(lg_k))


def quantiles(col: ColumnLike, k: int = 200) -> Spec:
    """The `Quantiles` of a numeric column: a KLL sketch in Apache DataSketches' format.

    Args:
        k: It keeps up to about 3 k values. At 200 a rank is within 1.33%, with probability 99%.
    """
    return QuantilesSpec(listed([col]), KllLayout.sized(k))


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


def min(col: ColumnLike) -> Spec:
    """The least value of a column, in its own type. Nulls are skipped."""
    return MinSpec(listed([col]))


def max(col: ColumnLike) -> Spec:
    """The greatest value of a column. As in Spark, NaN is greater than every number."""
    return MaxSpec(listed([col]))
