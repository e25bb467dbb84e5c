"""The absorbed effects of a fit, as a lookup from a row's levels to their sum."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa

from rds_spark.core.arrays import Floats, Longs
from rds_spark.core.buffers import validity, values
from rds_spark.core.features.decoding import to_arrow
from rds_spark.core.keys import KeyType, as_keys, describe
from rds_spark.core.regression.fixed_effects.levels import level_hashes, level_ids
from rds_spark.errors import ParameterError

if TYPE_CHECKING:
    from pyspark.sql import DataFrame


@dataclass(frozen=True)
class Effects:
    columns: list[str]
    types: list[list[str]]
    ids: Longs
    """Sorted."""
    effects: Floats
    unseen: float
    """The effect of a new level."""

    def predict(self, data: Any) -> Floats:
        """Return the effects of local rows, with a column for each of `columns`."""
        hashes = []
        for at, name in enumerate(self.columns):
            try:
                keys = as_keys(data[name])
            except (KeyError, IndexError):
                raise ParameterError(f"Expected local data with the absorbed column {name!r}.") from None
            self._require_type(at, keys.type)
            hashes.append(level_hashes(keys.columns[0]) if len(keys.columns) == 1 else keys.hashed())
        return self._looked_up(hashes)

    def transform(self, df: "DataFrame", output: str) -> "DataFrame":
        """Return `df` with the sum of its effects."""
        from rds_spark import engine
        from rds_spark.features.columns import DOUBLE
        from rds_spark.features.groups import hashes_of

        keys, shared = (
            [engine.Key.of(df, (name,)) for name in self.columns],
            engine.share(df.sparkSession, self),
        )
        for at, key in enumerate(keys):
            self._require_type(at, key.type)

        def total(batch: pa.RecordBatch) -> pa.Array:
            sums = shared.get()._looked_up(batch.columns).sum(axis=1)
            return to_arrow(sums, ~np.isnan(sums))

        inputs = {f"key{at}": hashes_of(key) for at, key in enumerate(keys)}
        return engine.with_column(df, inputs, lambda _: total, output, DOUBLE)

    def _looked_up(self, hashes: Sequence[pa.Array]) -> Floats:
        columns = []
        for at, column in enumerate(hashes):
            ids = level_ids(values(column, np.int64), at)
            places = np.minimum(np.searchsorted(self.ids, ids), len(self.ids) - 1)
            found, valid = (
                np.where(self.ids[places] == ids, self.effects[places], self.unseen),
                validity(column),
            )
            columns.append(found if valid is None else np.where(valid, found, np.nan))
        return np.column_stack(columns)

    def _require_type(self, at: int, found: KeyType) -> None:
        if found and list(found) != self.types[at]:
            raise ParameterError(
                f"The absorbed column {self.columns[at]!r} has type {describe(found)}, but the model was "
                f"fitted on a {describe(tuple(self.types[at]))}. Cast it."
            )
