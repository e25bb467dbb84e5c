"""The options that name groups of rows, `absorb` and `cluster`, and with them the kind of errors."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from rds_spark import engine
from rds_spark.core.regression.fixed_effects.levels import MAX_EFFECTS, level_hashes
from rds_spark.core.regression.sandwich import ClusterDf, Cov, ErrorOptions
from rds_spark.errors import ParameterError
from rds_spark.features.options import choice


@dataclass(frozen=True)
class Grouping:
    columns: dict[str, engine.ColumnLike]
    """By name: the `absorbed` columns, and then any other clusterings."""
    absorbed: list[str]
    errors: ErrorOptions
    asks_for_errors: bool

    @classmethod
    def of(cls, cov: str | None, cluster: Any, cluster_df: str, absorb: Any = None) -> "Grouping":
        """Check the options, without a look at the table."""
        effects, clusters = _named("absorb", absorb, MAX_EFFECTS), _named("cluster", cluster, 2)
        kind = "classical" if cov is None else choice("cov", cov, Cov)
        if not all(isinstance(column, str) for column in effects.values()):
            raise ParameterError("absorb takes names, which the model keeps. Name a Column with withColumn.")
        if clusters and cov not in (None, "hc1"):
            raise ParameterError(
                f"Clustered errors are their own kind, not {cov!r}. Leave out cov or cluster."
            )
        if effects and kind in ("hc2", "hc3"):
            raise ParameterError(
                f'cov={cov!r} needs leverages, which absorb does not give. Pass cov="hc1", or cluster=.'
            )
        columns = effects | clusters
        places = {name: list(columns).index(name) for name in clusters}
        errors = ErrorOptions(
            "cluster" if clusters else kind, places, choice("cluster_df", cluster_df, ClusterDf)
        )
        return cls(columns, list(effects), errors, cov is not None or bool(clusters))

    def inputs(self, df: DataFrame) -> dict[str, engine.Input]:
        return {name: hashes_of(engine.Key.of(df, (column,))) for name, column in self.columns.items()}

    @property
    def fields(self) -> dict[str, Any]:
        """What a fit records of its errors."""
        return {"cov": self.errors.cov, "cluster": list(self.errors.cluster)}


def hashes_of(key: engine.Key) -> engine.Input:
    """Return the input of a column's hashes, which are null for a null or NaN."""
    if key.parts != ("double",) or key.struct:
        return key.hashes()
    is_number = ~F.isnan(engine.column(key.df, key.columns[0]))
    return engine.Input(key.columns, level_hashes, lambda: F.when(is_number, key.native_hash()))


def _named(option: str, given: Any, most: int) -> dict[str, engine.ColumnLike]:
    columns: Sequence[Any] = [] if given is None else given if isinstance(given, list | tuple) else [given]
    named = {str(column): column for column in columns}
    if len(columns) > most or len(named) < len(columns) or not all(map(engine.is_column, columns)):
        raise ParameterError(
            f"{option} must be a column, or a list of up to {most} different ones, not {given!r}."
        )
    return named
