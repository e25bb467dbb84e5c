"""One pass for the fitted rows' counts, the effects that are nested in clusters, and the groups' effects."""

import numpy as np

from rds_spark.core.arrays import Floats, Ints, Longs, Mask
from rds_spark.core.features.moments import Moments
from rds_spark.core.regression.fixed_effects.demeaning import Demeaning
from rds_spark.core.regression.fixed_effects.levels import effect_of
from rds_spark.core.regression.fixed_effects.row_block import EffectRows
from rds_spark.core.summary import TransientState


class LevelCensus(TransientState):
    """Singletons count for nothing but their groups' effects, which are those on ``z @ signed``, if given."""

    def __init__(self, demeaning: Demeaning, signed: Floats | None) -> None:
        self._demeaning, self._signed = demeaning, signed
        self.label, self.observations, self.groups = Moments(1), 0, 0
        self.group_effects: list[tuple[Longs, Floats]] = []
        shape = len(demeaning.clusters), len(demeaning.levels)
        self.cluster_of = np.zeros(shape, np.int64)  # one for each level, or 0 until it has a row
        self.crossing: list[set[int]] = [set() for _ in demeaning.clusters]
        """For each clustering, the effects that have a level in two clusters."""
        self.effect_of = effect_of(demeaning.levels).astype(np.int8)

    def update(self, block: EffectRows) -> None:
        demeaning = self._demeaning
        places = demeaning.places(block)
        if self._signed is not None:
            others = demeaning.effects.take(places, axis=0) @ self._signed
            residuals = block.less_effects(block.z @ self._signed, others)
            self.group_effects.append((block.groups, block.group_means(residuals[:, None])[:, 0]))
        kept = demeaning.kept(block, places)
        if not len(label := block.z[kept, -1:]):
            return
        self.label.add(label, None if block.weights is None else block.weights[kept])
        self.observations += len(label) if block.frequencies is None else int(block.frequencies[kept].sum())
        if block.group_codes is not None:
            self.groups += int(np.count_nonzero(np.bincount(block.group_codes[kept])))
        for at, column in enumerate(demeaning.clusters):
            self._add_clustering(at, column, block, places, kept)

    def merge(self, other: "LevelCensus") -> "LevelCensus":
        self.label = self.label.merge(other.label)
        self.observations += other.observations
        self.groups += other.groups
        self.group_effects += other.group_effects
        for at, crossing in enumerate(self.crossing):
            crossing |= other.crossing[at]
            self._add_clusters(at, slice(None), other.cluster_of[at])
        return self

    def nested(self, effects: int) -> list[int]:
        """Return the effects of which, in some clustering, every level lies in one cluster."""
        return [at for at in range(effects) if any(at not in crossing for crossing in self.crossing)]

    def _add_clustering(
        self, at: int, column: int, block: EffectRows, places: Longs, kept: Mask | slice
    ) -> None:
        settled = self.crossing[at] | {column}
        largest = [] if block.group_codes is None else [(int(effect_of(block.groups)[0]), block.group_codes)]
        for effect, codes in [*largest, *zip(block.effects, block.codes.T, strict=True)]:
            if effect not in settled:
                is_other = effect in block.effects
                count = len(places if is_other else block.groups)
                one, crosses = _clusters_of(codes[kept], count, block.key(column)[kept] | 1)
                self.crossing[at] |= {effect} if crosses else set()
                if is_other:
                    self._add_clusters(at, places, one)

    def _add_clusters(self, at: int, places: Longs | slice, clusters: Longs) -> None:
        known = self.cluster_of[at, places]
        differs = (known != clusters) & (known != 0) & (clusters != 0)
        self.crossing[at] |= set(np.unique(self.effect_of[places][differs]).tolist())
        self.cluster_of[at, places] = np.where(known != 0, known, clusters)


def _clusters_of(codes: Ints, count: int, clusters: Longs) -> tuple[Longs, bool]:
    """Return one cluster of each code, and whether any has others."""
    one = np.zeros(count, np.int64)
    one[codes] = clusters
    return one, bool((one.take(codes) != clusters).any())
