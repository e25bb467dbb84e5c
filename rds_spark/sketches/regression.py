"""`rds.regression`: the spec and its aggregator."""

from dataclasses import dataclass
from typing import Any

import pyarrow as pa
from pyspark.sql import DataFrame
from pyspark.sql import types as T

from rds_spark import engine
from rds_spark.core.features.encoding import UNMEASURED
from rds_spark.core.regression.summary import KEY_TYPE, RegressionLayout
from rds_spark.core.sketches.layout import Header
from rds_spark.errors import ParameterError
from rds_spark.features import formula
from rds_spark.features.columns import Features, first_length, inputs_of, outline, sources
from rds_spark.sketches.aggregators import Columns, KeyAggregator, Offsets, SpecAggregator
from rds_spark.sketches.binding import Binding, Spec


def regression(features: Features, label: engine.ColumnLike, weight: engine.ColumnLike | None = None) -> Spec:
    """A `RegressionSummary`, whose `fit` gives what `lstsq` would. Summaries with different levels merge.

    A row with a null, NaN or infinity is left out, and counted in `dropped`.

    >>> from rds_spark import functions as S
    >>> sales = spark.range(8).selectExpr("id % 2 AS store", "id AS price", "9 - id * (id % 2 + 1) AS sold")
    >>> cells = rds.aggregate(sales, by="store", r=rds.regression(["price"], "sold"))
    >>> fits = cells.sort("store").select(S.coefficients("r").alias("fit"))
    >>> [round(row.fit.coefficients[0], 9) for row in fits.collect()]
    [-1.0, -2.0]

    Args:
        features: As in `lstsq`, with at most 2,048 columns and levels in one summary.
        label: The numeric column to predict.
        weight: A column of row weights, zero or more.
    """
    texts = tuple(formula.listed_features(features))
    for role, column in (("label", label), ("weight", "" if weight is None else weight)):
        if not engine.is_column(column):
            raise ParameterError(f"{role} must be a column or its name, not {column!r}.")
    targets = (label,) if weight is None else (label, weight)
    return RegressionSpec((*texts, label), texts, targets, weight=weight)


@dataclass(frozen=True, eq=False)
class RegressionSpec(Spec):
    """An incremental table rewrites a spec's `columns`, so the model is kept apart."""

    NAME = "regression"

    features: tuple[str, ...]
    targets: tuple[engine.ColumnLike, ...]
    """The label, and any weight."""

    def bind(self, binding: Binding) -> SpecAggregator:
        df = binding.df
        encoding = outline(df, self.features, categories=True)
        lengths = {
            name: (first_length(df, encoding, name, True) or length) if length == UNMEASURED else length
            for name, length in encoding.vectors.items()
        }
        encoding, columns = encoding.with_lengths(lengths), sources(encoding)
        inputs = zip(inputs_of(encoding, df).values(), columns, strict=True)
        reads = [binding.add(wanted, "feature", column) for wanted, column in inputs]
        for role, column in zip(("label", "weight"), self.targets, strict=False):
            numbers = T.NumericType | T.BooleanType
            reads.append(binding.raw(formula.resolved(df, column), numbers, f"a {role} is a number")[0])
        types = dict(zip(encoding.columns, engine.column_types(df, columns), strict=True))
        booleans = [name for name in encoding.levels if isinstance(types[name], T.BooleanType)]
        layout = RegressionLayout.of(encoding, booleans, *map(str, self.targets))
        aggregator = _Aggregator(reads, Header(layout, KEY_TYPE))
        aggregator.least_bytes = layout.least_bytes
        return aggregator

    def columns_in(self, df: DataFrame) -> tuple[engine.ColumnLike, ...]:
        factors = dict.fromkeys(name for term in formula.factors_of(df, self.features) for name in term)
        return (*factors, self.targets[0])

    def described(self) -> dict[str, Any]:
        return {**super().described(), "column": list(self.features), "label": self.targets[0]}


@dataclass
class _Aggregator(KeyAggregator):
    """Reads the features, the label and any weight, which the layout takes as one struct."""

    def fold(
        self, columns: Columns, rows: Offsets, partials: pa.Array, offsets: Offsets, *, final: bool
    ) -> pa.Array:
        return super().fold(self._packed(columns), rows, partials, offsets, final=final)

    def _update(self, columns: Columns) -> None:
        super()._update(self._packed(columns))

    def _packed(self, columns: Columns) -> Columns:
        return [RegressionLayout.structs(columns)] if columns else []
