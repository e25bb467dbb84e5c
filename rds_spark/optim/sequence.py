"""A DataFrame's rows as a sequence, for online learning."""

import copy
from dataclasses import dataclass
from typing import Any

from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from rds_spark import engine
from rds_spark.core.matrix.encoding import Encoding
from rds_spark.core.optim.batches import Lesson
from rds_spark.core.optim.learner import Learner
from rds_spark.core.parameters import one_of
from rds_spark.errors import IncompatibleError, ParameterError
from rds_spark.linalg.features import Features
from rds_spark.linalg.table import Table


@dataclass(frozen=True)
class Columns:
    """Which columns hold the rows to learn."""

    features: Features | None
    label: engine.ColumnLike | None
    weight: engine.ColumnLike | None
    missing: str

    def __post_init__(self) -> None:
        one_of("missing", self.missing, ("error", "drop"))
        if self.features is None or self.label is None:
            raise ParameterError("For a DataFrame, name its columns with features= and label=.")

    def table(self, df: DataFrame, learner: Learner, *, repeat: bool) -> Table:
        assert self.features is not None
        return Table(
            df,
            self.features,
            self.label,
            weight=self.weight,
            missing=self.missing,
            categories=False,
            text_label=learner.loss.classifies,
            repeat=repeat,
            title="online",
        )

    def teach(
        self, lesson: Lesson, df: DataFrame, order_by: Any, learner: Learner, known: Encoding | None
    ) -> tuple[Lesson, Encoding | None]:
        """Give the lesson the rows in order, in one task, since each step waits for the one before."""
        if df.isStreaming:
            raise ParameterError(
                "This DataFrame is a stream. Pass learner.foreach_batch(...) to foreachBatch."
            )
        ordered = self._in_order(df, order_by)
        if df.isEmpty():
            return lesson, known
        with self.table(ordered, learner, repeat=False) as table:
            if known is not None and known.columns != table.encoding.columns:
                raise IncompatibleError(
                    f"The learner has the features {known.columns[:8]}, not {table.encoding.columns[:8]}. "
                    "Name the same columns in the same order."
                )
            size = 24 * (table.width + 1) * len(learner.classes or [1])
            return table.fold(lambda _: copy.deepcopy(lesson), size=size, allow_empty=True), table.encoding

    def _in_order(self, df: DataFrame, order_by: Any) -> DataFrame:
        """Return the rows in one sorted partition. Rows that tie are ordered by a hash of their values."""
        keys = (
            list(order_by) if isinstance(order_by, list | tuple) else [] if order_by is None else [order_by]
        )
        if not keys:
            raise ParameterError("The rows of a DataFrame have no order of their own. Pass order_by=.")
        features = [self.features] if isinstance(self.features, str) else list(self.features or ())
        used = [engine.column(df, it) for it in (*features, self.label, self.weight) if it is not None]
        ordering = [engine.column(df, key) for key in keys]
        return df.repartition(1).sortWithinPartitions(*ordering, F.xxhash64(*used))
