"""The rows with all effects projected out."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from rds_spark.core.arrays import Floats, Longs, Mask
from rds_spark.core.blocks import Block
from rds_spark.core.regression.fixed_effects.row_block import EffectRows
from rds_spark.core.summary import Additive


@dataclass(frozen=True)
class Demeaning:
    levels: Longs
    effects: Floats
    """Of each level, on each feature and on the label."""
    is_dropped: Mask
    clusters: list[int]
    """The columns of the keys that are clusterings."""

    def places(self, block: EffectRows) -> Longs:
        return np.searchsorted(self.levels, block.levels)

    def kept(self, block: EffectRows, places: Longs) -> Mask | slice:
        kept = block.kept(self.is_dropped[places])
        return slice(None) if kept.all() else kept

    def residuals(self, block: EffectRows, places: Longs) -> Floats:
        return block.demeaned(block.less_effects(block.z, self.effects.take(places, axis=0)))

    def block(self, block: EffectRows) -> Block:
        """Return the demeaned rows that are not singletons. Their keys are the clusterings, in order."""
        places = self.places(block)
        kept = self.kept(block, places)
        z = self.residuals(block, places)[kept]
        weights, frequencies = (None if it is None else it[kept] for it in (block.weights, block.frequencies))
        keys = np.stack([block.key(at)[kept] for at in self.clusters]).T if self.clusters else None
        return Block(z[:, :-1], pa.array(z[:, -1]), weights, None, frequencies, keys)


class ProjectedGram(Additive):
    def __init__(self, demeaning: Demeaning) -> None:
        self._demeaning, self.gram = demeaning, np.zeros((demeaning.effects.shape[1],) * 2)

    def update(self, block: EffectRows) -> None:
        z = self._demeaning.residuals(block, self._demeaning.places(block))
        self.gram += z.T @ block.weighted(z)
