"""Dropping singletons: rows that are alone in a level, until none is (Correia, 2015).

Such a row is fitted exactly and bears on no coefficient, but it would count towards the errors.
"""

import numpy as np

from rds_spark.core.arrays import Floats, Longs, Mask
from rds_spark.core.passes import Passes
from rds_spark.core.regression.fixed_effects.row_block import EffectRows
from rds_spark.core.regression.shuffling import Parts
from rds_spark.core.summary import Additive


def dropped_levels(
    rows: Passes, blocks: Parts, levels: Longs, counts: Floats, max_passes: int
) -> tuple[Mask, bool]:
    """Return which levels lose all their rows, and whether that is final. Each round takes a pass.

    `counts` are the levels' observations without the groups' singletons, which each block finds by itself.
    """
    while (counts == 1).any() and rows.passes < max_passes:
        shared = rows.share((levels, counts <= 1))
        rows.report(f"{int((counts == 1).sum()):,} more singletons")
        counts = blocks.fold(lambda _, it=shared: _Counts(*it.get()), size=counts.nbytes).counts  # type: ignore[misc]
    return counts == 0, not (counts == 1).any()


class _Counts(Additive):
    def __init__(self, levels: Longs, is_dropped: Mask) -> None:
        self._levels, self._is_dropped, self.counts = levels, is_dropped, np.zeros(len(levels))

    def update(self, block: EffectRows) -> None:
        places = np.searchsorted(self._levels, block.levels)
        self.counts[places] += block.level_counts(block.kept(self._is_dropped[places]))
