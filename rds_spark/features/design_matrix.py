"""A DataFrame as a design matrix, with a label and weights: the Spark side of `Passes` in `core`."""

import contextlib
import dataclasses
from collections.abc import Callable, Iterator, Mapping
from typing import Any, TypeVar

import numpy as np
from pyspark.sql import DataFrame
from pyspark.sql import functions as F
from pyspark.sql.types import BooleanType, DataType, NumericType, StringType

from rds_spark import engine
from rds_spark.core.arrays import Floats
from rds_spark.core.blocks import Block
from rds_spark.core.features.block_reader import BlockFeeder, BlockReader
from rds_spark.core.features.encoding import UNMEASURED, Encoding, MissingCounts
from rds_spark.core.features.encoding_fitter import EncodingFitter
from rds_spark.core.features.moments import Moments, require_finite
from rds_spark.core.linalg.factoring import LazyWidthSummary, Problem, TooWide
from rds_spark.core.regression.shuffling import Parts, Scatter
from rds_spark.core.summary import Summary
from rds_spark.errors import DataError, ParameterError
from rds_spark.features import formula
from rds_spark.features.columns import Features, inputs_of, measured, outline, way_to_numbers
from rds_spark.features.options import Missing, Unseen, choice
from rds_spark.features.parts import SparkParts

S = TypeVar("S", bound=Summary[Block])

_LEVELS_BYTES = 1 << 20
_BATCH_BYTES = 1 << 20  # shuffled parts leave the JVM fastest in batches that fit the processor's cache
_UNCACHED_PASSES = 3  # an exact fit seldom takes more


class DesignMatrix:
    """Use it in a `with` block. Categories and `missing="impute"` cost one pass, on entry, and so does
    `standardize`.

    After a fold, `rows` is the number of rows that it took in, and `dropped` the number that lacked a value.
    Rows of zero weight are in neither.

    Args:
        baselines: Whether each category's first level has no indicator. Under a penalty it needs one.
        standardize: Divide each column by its standard deviation, which becomes `encoding.scale`.
        unseen: How the fitted model will score a new level.
        partner: The features of a second matrix, for a product.
        keys: By name, the hashes for `Block.keys`. A null is a missing value in the first `absorbed` of
            them, and an error in the others.
        repeat: As in `engine.Rows`. False suits one fold, or rows that are already stable.
        uncached_width: A matrix up to this wide is cached only after a few passes. Use `restartable`.
        exact: Leave the length of arrays for `problem` to find, in an exact method's first pass.
    """

    def __init__(
        self,
        df: DataFrame,
        features: Features,
        label: engine.ColumnLike | None = None,
        *,
        weight: engine.ColumnLike | None = None,
        frequency: engine.ColumnLike | None = None,
        keys: Mapping[str, engine.Input] | None = None,
        absorbed: int = 0,
        missing: str = "error",
        intercept: bool = True,
        categories: bool = True,
        baselines: bool = True,
        standardize: bool = False,
        unseen: str = "null",
        partner: Features | None = None,
        text_label: bool = False,
        repeat: bool = True,
        uncached_width: float = 0,
        exact: bool = False,
        title: str = "fit",
        progress: bool | None = None,
    ) -> None:
        self._missing = choice("missing", missing, Missing)
        self._intercept, self._baselines, self._uncached_width = intercept, baselines, uncached_width
        self._may_impute = categories  # Every caller offers both or neither.
        roles, keys = {"label": label, "weight": weight, "frequency": frequency}, keys or {}
        given = {role: it for role, it in roles.items() if it is not None}
        targets = {role: _target(df, role, it, text_label and role == "label") for role, it in given.items()}
        self.label_type = targets["label"][1] if "label" in targets else None
        encoding = outline(df, features, categories=categories)
        encoding = dataclasses.replace(encoding, unseen=choice("unseen", unseen, Unseen))
        self._fits_encoding = bool(encoding.levels) or missing == "impute"
        self._standardize, prepares = standardize, self._fits_encoding or standardize
        encoding = encoding if exact and encoding.length and not prepares else measured(df, encoding)
        inputs = inputs_of(encoding, df)
        second = None if partner is None else outline(df, partner, categories=False)
        if second and second.factors == encoding.factors:
            second = encoding
        elif second:
            second = measured(df, second)
            inputs |= inputs_of(second, df, "partner")
        names = {role: str(it) for role, it in given.items()}
        self.reader = BlockReader(encoding, partner=second, keys=tuple(keys), absorbed=absorbed, **names)
        inputs |= {role: column for role, (column, _) in targets.items()}
        inputs |= {f"key{at}": it for at, it in enumerate(keys.values())}
        uncached = _UNCACHED_PASSES if uncached_width and not prepares else 0
        self._rows = engine.Rows(df, inputs, repeat=repeat or prepares, uncached_passes=uncached)
        self._df, self._inputs = df, inputs
        self.restartable = self._rows.restartable
        self.progress = engine.Progress(title, progress)
        self.rows = self.dropped = self._held_passes = 0
        self._cleanup = contextlib.ExitStack()

    def __enter__(self) -> "DesignMatrix":
        try:
            if self._fits_encoding:
                self._fit_encoding()
            if self._standardize:
                width = self.width
                self.scale_by(self.fold(lambda _: Moments(width), size=16 * width).variance)
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *exception: object) -> None:
        self.progress.close()
        self._cleanup.close()
        self._rows.__exit__()

    @property
    def encoding(self) -> Encoding:
        return self.reader.encoding

    @property
    def width(self) -> int:
        return self.encoding.width

    @property
    def passes(self) -> int:
        return self._rows.passes + self._held_passes

    def fold(self, zero: Callable[[int], S], *, size: int, allow_empty: bool = False) -> S:
        """Return the merged summaries of all partitions' blocks, as `engine.Rows.fold` does for batches."""
        reader, strict = self.reader, self._missing == "error"
        if self.width > self._uncached_width:
            self._rows.uncached_passes = 0
        fed = self._rows.fold(lambda partition: BlockFeeder(reader, zero(partition), strict), size=size)
        if strict and fed.dropped:
            impute = ' or missing="impute"' if self._may_impute else ""
            raise DataError(f'{fed.gaps}. Fill them, or pass missing="drop"{impute}.')
        if not fed.rows and not allow_empty:
            why = f"{fed.gaps}" if fed.dropped else "The table is empty, or every weight is zero"
            raise DataError(f"There are no rows to use. {why}.")
        self.reader = reader.with_length(fed.length) if fed.length else reader
        self.rows, self.dropped = fed.rows, fed.dropped
        self.progress.update(self.passes)
        return fed.summary

    def regroup(self, scatter: Scatter, routes: int) -> Parts:
        """Return the lazy shuffle of what `scatter` makes of each partition's blocks. Fold once first."""
        reader = self.reader

        def blocks(batches: engine.Batches) -> Iterator[Block]:
            counted = filter(len, map(reader.without_zero_weights, batches))
            return filter(len, (reader.read(batch, MissingCounts())[0] for batch in counted))

        self._cleanup.enter_context(engine.batches_of_at_most(self._rows.spark, _BATCH_BYTES))
        sent = engine.shuffle_rows(self._rows, lambda batches: scatter(blocks(batches)), routes)
        return SparkParts(sent, self._cleanup, self._count_held_pass)

    def problem(self, intercept: bool, l2: float = 0.0) -> Problem:
        """Return the problem on these rows. An unknown width is found by an exact method's first pass."""
        first = None
        if self.width == UNMEASURED:
            try:
                first = self.fold(lambda _: LazyWidthSummary(intercept), size=LazyWidthSummary.size).summary
            except TooWide as found:
                self.reader = self.reader.with_length(found.args[0])
        return Problem(self, intercept, l2, first)

    def scale_by(self, variances: Floats) -> Floats:
        """Standardize the blocks of later passes, given their present variances, and return the divisors."""
        require_finite(variances)
        scale = np.sqrt(np.where(variances > 0, variances, 1.0))
        earlier = 1.0 if self.encoding.scale is None else self.encoding.scale  # from before a restart
        self._encode_as(dataclasses.replace(self.encoding, scale=scale * earlier))
        return scale

    def add_baselines(self) -> None:
        """Encode the categories of later passes as a fit without a penalty does."""
        levels = self.encoding.levels
        self._encode_as(self.encoding.with_levels(levels, intercept=self._intercept, baselines=True))

    def fold_distinct(self, zero: Callable[[int], S], *, size: int) -> S:
        """Fold each distinct row once, with the number of its copies as its frequency. Fold once first."""
        columns: dict[str, Any] = {
            name: it.native() if isinstance(it, engine.Input) and callable(it.native) else it
            for name, it in self._inputs.items()
        }
        rows = engine.select(self._df, list(columns.values())).toDF(*columns)
        copies = F.col("frequency").cast("double") if self.reader.frequency else F.lit(1)
        distinct = rows.groupBy(*(it for it in columns if it != "frequency")).agg(
            F.sum(copies).alias("frequency")
        )
        reader = dataclasses.replace(self.reader, frequency="frequency")
        counted = engine.Rows(distinct, {name: name for name in distinct.columns})
        self._rows.passes += 1
        return counted.fold(lambda partition: BlockFeeder(reader, zero(partition), False), size=size).summary

    def share(self, value: Any) -> engine.Shared[Any]:
        return engine.share(self._rows.spark, value)

    def report(self, state: str) -> None:
        self.progress.note = state

    def _encode_as(self, encoding: Encoding) -> None:
        self.reader = dataclasses.replace(self.reader, encoding=encoding)

    def _count_held_pass(self) -> None:
        self._held_passes += 1
        self.progress.update(self.passes)

    def _fit_encoding(self) -> None:
        reader, impute = self.reader, self._missing == "impute"
        size = 16 * self.width + _LEVELS_BYTES * len(reader.encoding.levels)
        fitter = self._rows.fold(lambda _: EncodingFitter(reader, impute), size=size)
        self._encode_as(fitter.encoding(intercept=self._intercept, baselines=self._baselines))
        self.progress.update(self.passes)


def _target(
    df: DataFrame, role: str, column: engine.ColumnLike, text: bool
) -> tuple[engine.ColumnLike, DataType]:
    """Return a label or a weight, which may be SQL text, and its type."""
    if not engine.is_column(column):
        raise ParameterError(f"{role} must be a column or its name, not {column!r}.")
    resolved = formula.resolved(df, column)
    (data_type,) = engine.column_types(df, [resolved])
    is_class = text and isinstance(data_type, StringType)
    if not is_class and not isinstance(data_type, NumericType | BooleanType):
        raise ParameterError(
            f"The {role} {column!r} has type {data_type.simpleString()}. {way_to_numbers(data_type)}."
        )
    return resolved, data_type
