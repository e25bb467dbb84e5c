"""A DataFrame seen as a matrix, with a label and weights, that can be folded many times."""

import contextlib
import dataclasses
import math
from collections.abc import Callable
from typing import Any, TypeVar

from pyspark.sql import DataFrame
from pyspark.sql.types import BooleanType, DataType, NumericType, StringType

from rds_spark import engine
from rds_spark.core.blocks import Block
from rds_spark.core.features.block_reader import BlockFeeder, BlockReader
from rds_spark.core.features.encoding import UNMEASURED, Encoding
from rds_spark.core.features.encoding_fitter import EncodingFitter
from rds_spark.core.linalg.factoring import LazyWidthSummary, Problem, TooWide
from rds_spark.core.summary import Summary
from rds_spark.errors import DataError, ParameterError
from rds_spark.features.columns import Features, inputs_of, measured, outline, way_to_numbers
from rds_spark.features.options import Missing, choice

S = TypeVar("S", bound=Summary[Block])
T = TypeVar("T")

_LEVELS_BYTES = 1 << 20
_BRIEF_PASSES = 3


class _RowsChanged(Exception):
    pass


class DesignMatrix:
    """Use it in a `with` block. Categories and `missing="impute"` cost one pass, on entry.

    After a fold, `rows` is the number of rows that it took in, and `dropped` the number that lacked a value.
    Rows of zero weight are in neither. `repeat=False` spares the cache: for one fold, or a snapshot.
    `exact=True` spares the job that finds the length of arrays: `problem` then finds it.
    """

    def __init__(
        self,
        df: DataFrame,
        features: Features,
        label: engine.ColumnLike | None = None,
        *,
        weight: engine.ColumnLike | None = None,
        missing: str = "error",
        intercept: bool = True,
        categories: bool = True,
        baselines: bool = True,
        partner: Features | None = None,
        text_label: bool = False,
        repeat: bool = True,
        exact: bool = False,
        title: str = "fit",
        progress: bool | None = None,
    ) -> None:
        self._missing = choice("missing", missing, Missing)
        self._intercept, self._baselines = intercept, baselines
        self._may_impute = categories  # Both take the same pass, and a caller offers both or neither.
        self.label_type = _target_type(df, "label", label, text_label)
        _target_type(df, "weight", weight, False)
        encoding = outline(df, features, categories=categories)
        self._needs_survey = bool(encoding.levels) or missing == "impute"
        encoding = encoding if exact and not self._needs_survey else measured(df, encoding)
        inputs = inputs_of(encoding, df)
        second = None if partner is None else outline(df, partner, categories=False)
        if second and second.columns == encoding.columns:
            second = encoding
        elif second:
            second = measured(df, second)
            inputs |= inputs_of(second, df, "partner")
        self.reader = BlockReader(encoding, _name(label), _name(weight), second)
        inputs |= {key: it for key, it in (("label", label), ("weight", weight)) if it is not None}
        self._rows = engine.Rows(df, inputs, repeat=repeat or self._needs_survey)
        self._df, self._inputs = df, inputs
        self._uncached: engine.Rows | None = None
        self._brief_width: float | None = None
        self._fingerprint: int | None = None
        self.spark = df.sparkSession
        self.progress = engine.Progress(title, progress)
        self.rows = self.dropped = 0

    def __enter__(self) -> "DesignMatrix":
        try:
            if self._needs_survey:
                self._survey()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *exception: object) -> None:
        self.progress.close()
        self._rows.__exit__()

    @property
    def encoding(self) -> Encoding:
        return self.reader.encoding

    @property
    def width(self) -> int:
        return self.encoding.width

    @property
    def passes(self) -> int:
        return self._rows.passes + (self._uncached.passes if self._uncached else 0)

    def fold(self, zero: Callable[[int], S], *, size: int, allow_empty: bool = False) -> S:
        """Return the merged summaries of all partitions' blocks, as `engine.Rows.fold` does for batches."""
        reader, strict = self.reader, self._missing == "error"
        is_brief = self._brief_width is not None and self.width <= self._brief_width
        rows = self._uncached if is_brief and self._uncached and self.passes < _BRIEF_PASSES else self._rows
        reading = rows.fold(
            lambda partition: BlockFeeder(reader, zero(partition), strict, is_brief), size=size
        )
        if strict and reading.dropped:
            impute = ' or missing="impute"' if self._may_impute else ""
            raise DataError(f'{reading.gaps}. Fill them, or pass missing="drop"{impute}.')
        if not reading.rows and not allow_empty:
            why = f"{reading.gaps}" if reading.dropped else "The table is empty, or every weight is zero"
            raise DataError(f"There are no rows to use. {why}.")
        if is_brief and self._fingerprint not in (None, reading.fingerprint):
            raise _RowsChanged
        self._fingerprint = reading.fingerprint
        self.reader = reader.with_length(reading.length) if reading.length else reader
        self.rows, self.dropped = reading.rows, reading.dropped
        self.progress.update(self.passes)
        return reading.summary

    def problem(self, intercept: bool, l2: float = 0.0) -> Problem:
        """Return the problem on these rows. An unknown width is found by an exact method's first pass."""
        opening = None
        if self.width == UNMEASURED:
            try:
                opening = self.fold(lambda _: LazyWidthSummary(intercept), size=LazyWidthSummary.size).summary
            except TooWide as found:
                self.reader = self.reader.with_length(found.args[0])
        return Problem(self, intercept, l2, opening)

    def briefly(self, algorithm: Callable[[], T], widest: float = math.inf) -> T:
        """Run an algorithm that, up to a width, seldom needs over a few passes, so caching would not pay.

        Its first passes read the rows anew. If those turn out to differ, it starts over on the cache.
        """
        if self.passes or self._rows.explanation.source == "direct":
            return algorithm()
        self._uncached, self._brief_width = engine.Rows(self._df, self._inputs), widest
        try:
            with contextlib.suppress(_RowsChanged):
                return algorithm()
        finally:
            self._brief_width = None
        return algorithm()

    def share(self, value: Any) -> engine.Shared[Any]:
        return engine.share(self.spark, value)

    def report(self, state: str) -> None:
        self.progress.note = state

    def _survey(self) -> None:
        reader, impute = self.reader, self._missing == "impute"
        size = 16 * self.width + _LEVELS_BYTES * len(reader.encoding.levels)
        survey = self._rows.fold(lambda _: EncodingFitter(reader, impute), size=size)
        encoding = survey.encoding(intercept=self._intercept, baselines=self._baselines)
        self.reader = dataclasses.replace(reader, encoding=encoding)
        self.progress.update(self.passes)


def _name(column: engine.ColumnLike | None) -> str | None:
    return None if column is None else str(column)


def _target_type(df: DataFrame, role: str, column: engine.ColumnLike | None, text: bool) -> DataType | None:
    if column is None:
        return None
    if not engine.is_column(column):
        raise ParameterError(f"{role} must be a column or its name, not {column!r}.")
    (data_type,) = engine.column_types(df, [column])
    if not isinstance(data_type, NumericType | BooleanType) and not (
        text and isinstance(data_type, StringType)
    ):
        raise ParameterError(
            f"The {role} {column!r} has type {data_type.simpleString()}. {way_to_numbers(data_type)}."
        )
    return data_type
