"""The rows with all effects projected out, and the sums over them that the fit needs."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from rds_spark.core.arrays import Floats, Ints, Longs, Mask
from rds_spark.core.blocks import Block
from rds_spark.core.features.moments import Moments
from rds_spark.core.regression.fixed_effects.row_block import EffectRows
from rds_spark.core.summary import TransientState


@dataclass(frozen=True)
class Projection:
    levels: Longs
    effects: Floats
    """Of each level, on each feature and on the label."""
    is_dropped: Mask
    clusters: list[int]
    """The columns of the keys that are clusterings."""

    def places(self, block: EffectRows) -> Longs:
        return np.searchsorted(self.levels, block.levels)

    def residuals(self, block: EffectRows, places: Longs) -> Floats:
        return block.demeaned(block.less_effects(block.z, self.effects.take(places, axis=0)))

    def block(self, block: EffectRows) -> Block:
        """Return the demeaned rows that are not singletons. Their keys are the clusterings, in order."""
        places = self.places(block)
        kept = _as_index(block.kept(self.is_dropped[places]))
        z = self.residuals(block, places)[kept]
        weights, frequencies = (None if it is None else it[kept] for it in (block.weights, block.frequencies))
        keys = np.stack([block.key(at)[kept] for at in self.clusters]).T if self.clusters else None
        return Block(z[:, :-1], pa.array(z[:, -1]), weights, None, frequencies, keys)

    def group_effects(self, block: EffectRows, signed: Floats) -> tuple[Longs, Floats]:
        """Return the groups, and the effect of each on ``z @ signed``."""
        effects = self.effects.take(self.places(block), axis=0) @ signed
        return block.groups, block.group_means(block.less_effects(block.z @ signed, effects)[:, None])[:, 0]


class WithinSums(TransientState):
    """Over the rows that are not singletons: the Gram matrix, the counts, and which effects are nested."""

    def __init__(self, projection: Projection) -> None:
        self._projection, (levels, width) = projection, projection.effects.shape
        self.gram, self.label = np.zeros((width, width)), Moments(1)
        self.observations = self.groups = self.all_groups = 0
        clusterings = len(projection.clusters)
        self.groups_cross = np.zeros(clusterings, bool)
        """For each clustering, whether a group has rows in two clusters."""
        self.crosses = np.zeros((clusterings, levels), bool)
        self.cluster_of = np.zeros((clusterings, levels), np.int64)  # 0 until the level has a row

    def update(self, block: EffectRows) -> None:
        projection = self._projection
        places = projection.places(block)
        kept = _as_index(block.kept(projection.is_dropped[places]))
        z = projection.residuals(block, places)
        self.gram += z[kept].T @ block.weighted(z)[kept]
        self.all_groups += len(block.groups)
        if not len(label := block.z[kept, -1:]):
            return
        self.label.add(label, None if block.weights is None else block.weights[kept])
        self.observations += len(label) if block.frequencies is None else int(block.frequencies[kept].sum())
        if block.group_codes is not None:
            self.groups += int(np.count_nonzero(np.bincount(block.group_codes[kept])))
        for at, column in enumerate(projection.clusters):
            clusters = block.key(column)[kept] | 1
            if block.group_codes is not None and not self.groups_cross[at]:
                self.groups_cross[at] = _clusters_of(block.group_codes[kept], len(block.groups), clusters)[
                    1
                ].any()
            for codes in block.codes[kept].T:
                self._add_clusters(at, places, *_clusters_of(codes, len(places), clusters))

    def merge(self, other: "WithinSums") -> "WithinSums":
        self.gram, self.label = self.gram + other.gram, self.label.merge(other.label)
        self.observations += other.observations
        self.groups += other.groups
        self.all_groups += other.all_groups
        self.groups_cross = self.groups_cross | other.groups_cross
        for at in range(len(self.crosses)):
            self._add_clusters(at, slice(None), other.cluster_of[at], other.crosses[at])
        return self

    def _add_clusters(self, at: int, places: Longs | slice, clusters: Longs, crosses: Mask) -> None:
        known = self.cluster_of[at, places]
        self.crosses[at, places] |= crosses | ((known != clusters) & (known != 0) & (clusters != 0))
        self.cluster_of[at, places] = np.where(known != 0, known, clusters)


def _clusters_of(codes: Ints, count: int, clusters: Longs) -> tuple[Longs, Mask]:
    """Return one cluster of each code, and whether it has others."""
    one, crosses = np.zeros(count, np.int64), np.zeros(count, bool)
    one[codes] = clusters
    crosses[codes[one.take(codes) != clusters]] = True
    return one, crosses


def _as_index(kept: Mask) -> Mask | slice:
    return slice(None) if kept.all() else kept
