"""A block of rows that holds its groups whole. A group is a level of the largest effect.

D has an indicator for each level of the other effects, and M subtracts each group's weighted mean.
"""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from rds_spark.core.arrays import Floats, Ints, Longs, Mask
from rds_spark.core.blocks import Matrix
from rds_spark.core.codes import factorize
from rds_spark.core.regression.fixed_effects.levels import level_ids
from rds_spark.core.regression.fixed_effects.routing import Routing, RowRun
from rds_spark.core.regression.keyed_sums import summing


@dataclass(frozen=True)
class EffectRows:
    z: Floats
    weights: Floats | None
    frequencies: Floats | None
    groups: Longs
    """Their ids. A block of heavy rows has none, and counts the largest effect among the others."""
    group_codes: Ints | None
    levels: Longs
    """The sorted ids of the other effects' levels."""
    effects: list[int]
    codes: Ints
    """Each row's place in `levels`, with a column for each of `effects`."""
    other_keys: Longs
    """The clusterings that are not fixed effects."""

    @classmethod
    def of(cls, rows: RowRun, routing: Routing) -> "EffectRows":
        largest, is_light = routing.largest, rows.route < routing.light_routes
        groups, group_codes = np.empty(0, np.int64), None
        if is_light:
            groups, group_codes = factorize(level_ids(rows.keys[:, largest], largest))
        effects = [at for at in range(routing.effects) if at != largest or not is_light]
        levels, codes = factorize(level_ids(rows.keys[:, effects], np.array(effects, np.int64)).ravel())
        codes, other_keys = codes.reshape(len(rows.z), len(effects)), rows.keys[:, routing.effects :].copy()
        return cls(
            rows.z, rows.weights, rows.frequencies, groups, group_codes, levels, effects, codes, other_keys
        )

    def indicators(self) -> Matrix:
        """Return D."""
        rows, effects = self.codes.shape
        parts = np.ones(rows * effects), self.codes.ravel(), np.arange(rows + 1, dtype=np.int32) * effects
        return sparse.csr_matrix(parts, (rows, len(self.levels)))

    def weighted(self, columns: Floats) -> Floats:
        return columns if self.weights is None else columns * self.weights[:, None]

    def group_means(self, columns: Floats) -> Floats:
        if self.group_codes is None:
            return columns[:0]
        totals = np.bincount(self.group_codes, self.weights)
        return summing(self.group_codes, len(self.groups), self.weights) @ columns / totals[:, None]

    def demeaned(self, columns: Floats) -> Floats:
        """Return M @ columns."""
        if self.group_codes is None:
            return columns
        return columns - self.group_means(columns).take(self.group_codes, axis=0)

    def less_effects(self, columns: Floats, effects: Floats) -> Floats:
        """Return columns - D @ effects."""
        for codes in self.codes.T:
            columns = columns - effects.take(codes, axis=0)
        return columns

    def kept(self, is_dropped: Mask) -> Mask:
        """Mark the rows that are in none of the dropped `levels`, and then not alone in their group."""
        kept = np.ones(len(self.z), bool)
        for codes in self.codes.T if is_dropped.any() else ():
            kept &= ~is_dropped[codes]
        if self.group_codes is not None:
            kept &= (np.bincount(self.group_codes, self._counts(kept)) > 1)[self.group_codes]
        return kept

    def level_counts(self, kept: Mask) -> Floats:
        """Return how many of the kept observations each of `levels` has."""
        return self.indicators().T @ self._counts(kept)

    def key(self, column: int) -> Longs:
        """Return a column of the rows' keys, as ids if it is an effect."""
        effects = len(self.effects) + (self.group_codes is not None)
        if column >= effects:
            return self.other_keys[:, column - effects]
        if column in self.effects:
            return self.levels.take(self.codes[:, self.effects.index(column)])
        assert self.group_codes is not None
        return self.groups.take(self.group_codes)

    def _counts(self, kept: Mask) -> Floats:
        return kept.astype(np.float64) if self.frequencies is None else kept * self.frequencies
