"""Arrays and DataFrames as sequences of rows, for online learning. Only a DataFrame loads Spark."""

import contextlib
import copy
from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, TypeAlias

from rds_spark.core.blocks import Block
from rds_spark.core.features.encoding import Encoding
from rds_spark.core.optim.exactly_once import BatchUpdate
from rds_spark.core.optim.local_passes import LocalPasses
from rds_spark.core.optim.online import OnlineGradientDescent
from rds_spark.core.optim.regret import Regret, regret_of
from rds_spark.core.optim.validation import as_block
from rds_spark.core.parameters import one_of
from rds_spark.errors import IncompatibleError, ParameterError

if TYPE_CHECKING:
    from pyspark.sql import DataFrame

    from rds_spark.features.design_matrix import DesignMatrix


@dataclass(frozen=True)
class ArraySource:
    block: Block

    def feed(self, update: BatchUpdate, known: Encoding | None) -> tuple[BatchUpdate, Encoding | None]:
        if len(self.block):
            update.update(self.block)
        return update, known

    def regret(self, learner: OnlineGradientDescent, known: Encoding | None) -> Regret:
        return regret_of(learner, LocalPasses(self.block))


@dataclass(frozen=True)
class DataFrameSource:
    df: "DataFrame"
    features: Any
    label: Any
    weight: Any
    missing: str
    order_by: Any

    def feed(self, update: BatchUpdate, known: Encoding | None) -> tuple[BatchUpdate, Encoding | None]:
        """Feed the rows in order, in one task, since each step depends on the one before."""
        ordered = self._in_order()
        if self.df.isEmpty():
            return update, known
        with self._table(ordered, update.learner, known, repeat=False) as table:
            size = 24 * (table.width + 1) * len(update.learner.classes or [1])
            return table.fold(lambda _: copy.deepcopy(update), size=size, allow_empty=True), table.encoding

    def regret(self, learner: OnlineGradientDescent, known: Encoding | None) -> Regret:
        with self._table(self.df, learner, known, repeat=True) as table:
            return regret_of(learner, table)

    @contextlib.contextmanager
    def _table(
        self, df: "DataFrame", learner: OnlineGradientDescent, known: Encoding | None, *, repeat: bool
    ) -> Iterator["DesignMatrix"]:
        from rds_spark.features.design_matrix import DesignMatrix

        with DesignMatrix(
            df,
            self.features,
            self.label,
            weight=self.weight,
            missing=self.missing,
            categories=False,
            text_label=learner.loss.classifies,
            repeat=repeat,
            title="online",
        ) as table:
            if known is not None and known.factors != table.encoding.factors:
                old, new = ([":".join(term) for term in it.factors[:8]] for it in (known, table.encoding))
                raise IncompatibleError(
                    f"The learner has the features {old}, not {new}. Name the same columns in the same order."
                )
            yield table

    def _in_order(self) -> "DataFrame":
        """Return the rows in one sorted partition. Rows that tie are ordered by a hash of their values."""
        from pyspark.sql import functions as F

        from rds_spark import engine
        from rds_spark.features.columns import outline, sources
        from rds_spark.features.formula import resolved

        if not (keys := _listed(self.order_by)):
            raise ParameterError("The rows of a DataFrame have no order of their own. Pass order_by=.")
        used = [
            *sources(outline(self.df, self.features, categories=False)),
            *(resolved(self.df, it) for it in (self.label, *_listed(self.weight))),
        ]
        tie_break = F.xxhash64(*(engine.column(self.df, it) for it in used))
        ordering = [engine.column(self.df, key) for key in keys]
        return self.df.repartition(1).sortWithinPartitions(*ordering, tie_break)


Source: TypeAlias = ArraySource | DataFrameSource


def source_of(
    data: Any, y: Any, features: Any, label: Any, weight: Any, missing: str, order_by: Any = None
) -> Source:
    """Return the rows that the caller means. No argument is ignored."""
    one_of("missing", missing, ("error", "drop"))
    if not hasattr(data, "mapInArrow"):
        if y is None or missing != "error" or any(it is not None for it in (features, label, order_by)):
            raise ParameterError(
                "For local data, pass a matrix of the features in the order of its rows, and their labels. "
                "features=, label=, order_by= and missing= are for a Spark DataFrame."
            )
        return ArraySource(as_block(data, y, weight))
    if features is None or label is None or y is not None:
        raise ParameterError("For a DataFrame, name its columns with features= and label=, and leave y out.")
    if data.isStreaming:
        raise ParameterError("This DataFrame is a stream. Pass learner.foreach_batch(...) to foreachBatch.")
    return DataFrameSource(data, features, label, weight, missing, order_by)


def _listed(columns: Any) -> list[Any]:
    return list(columns) if isinstance(columns, list | tuple) else [] if columns is None else [columns]
