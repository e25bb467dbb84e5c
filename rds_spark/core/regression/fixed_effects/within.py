"""The within estimator, with the degrees of freedom that fixest and pyfixest count."""

import dataclasses
import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from rds_spark.core.arrays import Floats, Longs
from rds_spark.core.blocks import EPSILON
from rds_spark.core.linalg.centre import Centre
from rds_spark.core.linalg.factor import Factor, from_gram
from rds_spark.core.linalg.gram import CrossProducts
from rds_spark.core.regression import direct, sandwich
from rds_spark.core.regression.fixed_effects import routing, schur, singletons
from rds_spark.core.regression.fixed_effects.census import LevelCensus
from rds_spark.core.regression.fixed_effects.demeaning import Demeaning, ProjectedGram
from rds_spark.core.regression.fixed_effects.levels import effect_of
from rds_spark.core.regression.fixed_effects.routing import Routing, RowRun
from rds_spark.core.regression.fixed_effects.row_block import EffectRows
from rds_spark.core.regression.keyed_sums import KeyedSums
from rds_spark.core.regression.sandwich import ErrorOptions
from rds_spark.core.regression.shuffling import MappedRows, Parts, ShuffledPasses
from rds_spark.core.regression.solution import Solution
from rds_spark.errors import DataError, LimitError

MAX_STORED_LEVELS = 10_000_000
_MAX_ENTRIES = 1 << 26  # levels of the smaller effects, times the columns
_ABSORBED = 1e-7  # a column with this share of its norm left is a combination of the effects
_ROUNDING = 1e-13  # of a column's spread, in taking the groups' means
_ROWS, _SCHUR_PART, _SUMS = range(3)


@dataclass(frozen=True)
class WithinFit:
    solution: Solution
    rows: int
    level_counts: list[int]
    r_squared: float
    """Of the features and the effects together. The solution's own is the within R squared."""
    effects: tuple[Longs, Floats] | None
    """The sorted ids of all levels, and the effect of each. None above `MAX_STORED_LEVELS`."""


def fit(rows: ShuffledPasses, effects: int, l2: float, options: ErrorOptions, max_passes: int) -> WithinFit:
    """Absorb the first `effects` of the rows' keys."""
    # 1. Shuffle the rows by the largest effect, which each block then eliminates exactly.
    plan = routing.plan(rows, effects)
    pieces = rows.regroup(plan.scatter, plan.routes)
    blocks, parts, sums = pieces.hold(lambda it: _build(it, plan), 3)
    system, counts, groups = _gather(sums, rows.width + 1)

    # 2. Solve for the other effects on every column, and find the singletons.
    solved = schur.solve(rows, parts, system, _ROUNDING * plan.spread, max_passes)
    is_dropped, is_final = singletons.dropped_levels(rows, blocks, system.levels, counts, max_passes)
    shared = rows.share(Demeaning(system.levels, solved.effects, is_dropped, list(options.cluster.values())))

    # 3. Regress the demeaned label on the demeaned features.
    gram = solved.gram
    if gram is None:
        gram = blocks.fold(lambda _: ProjectedGram(shared.get()), size=system.gram.nbytes).gram
    factor, centre = _factor(gram, system.gram, plan, l2)
    signed = np.append(-factor.minimum_norm().solution, 1.0)

    # 4. Count the rows and levels that are left, and find the groups' effects, for predictions.
    keeps = groups + len(system.levels) <= MAX_STORED_LEVELS
    size = 16 * groups * keeps + 17 * len(system.levels)
    census = blocks.fold(lambda _: LevelCensus(shared.get(), signed if keeps else None), size=size)
    if not census.observations:
        raise DataError(
            "Every row is a singleton: the absorbed columns fit it exactly, and leave nothing for the "
            "features. Absorb columns that have fewer levels."
        )
    level_counts = np.bincount(effect_of(system.levels[~is_dropped]), minlength=effects)
    level_counts[plan.largest] += census.groups
    others = system.levels, solved.effects @ signed
    shift, stored = _centred([*census.group_effects, others]) if keeps else (0.0, None)

    # 5. The errors. An effect that is nested in the clusters takes no degree of freedom from them.
    absorbed, nested = int(level_counts.sum()) - (effects - 1), level_counts[census.nested(effects)]
    centre = dataclasses.replace(centre, rows=census.observations)
    found = dataclasses.replace(
        direct.from_factor(factor, centre, l2 * plan.weight, absorbed),
        intercept=float(plan.mean @ signed) + shift,
        converged=solved.converged and is_final,
        absorbed=absorbed - int(sum(nested - 1)),
    )
    demeaned = MappedRows(rows, blocks, lambda block: shared.get().block(block))
    in_order = {name: at for at, name in enumerate(options.cluster)}
    found = sandwich.with_errors(found, demeaned, dataclasses.replace(options, cluster=in_order))
    total = float(census.label.squares[0])
    r_squared = 1 - found.squares / total if total else 1.0
    return WithinFit(found, census.label.rows, level_counts.tolist(), r_squared, stored)


class _SystemSums:
    """By level: the two diagonals, the observations and D'WMz. And z'WMz, the groups and the bytes."""

    def __init__(self, width: int) -> None:
        self.by_level, self.gram, self.groups, self.bytes = KeyedSums(), np.zeros((width, width)), 0, 0

    def add(self, block: EffectRows, part: schur.SchurPart, diagonals: Floats) -> None:
        z = block.demeaned(block.z)
        weighted, counts = block.weighted(z), block.level_counts(block.kept(np.zeros(0, bool)))
        self.by_level.update(
            (block.levels, np.column_stack([diagonals, counts, block.indicators().T @ weighted]))
        )
        self.gram += z.T @ weighted
        self.groups += len(block.groups)
        self.bytes += part.bytes
        self.require_size()

    def merge(self, other: "_SystemSums") -> "_SystemSums":
        self.by_level = self.by_level.merge(other.by_level)
        self.gram = self.gram + other.gram
        self.groups += other.groups
        self.bytes += other.bytes
        self.require_size()
        return self

    update = merge

    def require_size(self) -> None:
        if self.by_level.summed_bytes > 8 * _MAX_ENTRIES:
            most = _MAX_ENTRIES // (len(self.gram) + 4)
            raise LimitError(
                f"Beside the largest, the absorbed columns may have {most:,} levels at this many features, "
                "and they have more. Fit fewer features, or absorb fewer columns."
            )


def _build(pieces: Iterator[RowRun], plan: Routing) -> Iterator[tuple[int, Any]]:
    sums = _SystemSums(len(plan.mean))
    for _, of_route in itertools.groupby(pieces, lambda piece: piece.route):
        block = EffectRows.of(routing.joined(list(of_route)), plan)
        part, diagonals = schur.eliminate(block)
        sums.add(block, part, diagonals)
        yield from ((_ROWS, block), (_SCHUR_PART, part))
    if sums.by_level.bytes:
        sums.by_level.totals()
    yield _SUMS, sums


def _gather(parts: Parts, width: int) -> tuple[schur.SchurSystem, Floats, int]:
    """Return the system, each level's observations, and the count of groups."""
    sums = parts.fold(lambda _: _SystemSums(width), size=routing.BLOCK_BYTES)
    levels, table = sums.by_level.totals()
    sums.require_size()
    own, diagonal, counts = table[:, :3].T.copy()
    system = schur.SchurSystem(levels, own, diagonal, table[:, 3:].copy(), sums.gram, sums.bytes)
    return system, counts, sums.groups


def _factor(gram: Floats, in_groups: Floats, plan: Routing, l2: float) -> tuple[Factor, Centre]:
    """Factor by pivoted Cholesky, whose rank tolerance lies above the error of the demeaning."""
    rounding = _ROUNDING * plan.spread + 4 * EPSILON * math.sqrt(plan.weight) * np.abs(plan.mean)
    varies = np.sqrt(gram.diagonal()) > _ABSORBED * np.sqrt(in_groups.diagonal()) + rounding
    gram, zeros = gram * np.outer(varies, varies), np.zeros(len(gram))
    centre = Centre(False, 0, plan.weight, zeros, zeros, float(gram[-1, -1]))
    factor = from_gram(CrossProducts(gram, gram.diagonal()), centre, l2 * plan.weight)
    assert factor is not None
    return factor, centre


def _centred(parts: list[tuple[Longs, Floats]]) -> tuple[float, tuple[Longs, Floats]]:
    """Return the sum of the effects' means over their levels, and the sorted levels less those means."""
    ids, values = (np.concatenate(it) for it in zip(*parts, strict=True))
    order, effects = np.argsort(ids), effect_of(ids)
    means = np.bincount(effects, values) / np.bincount(effects)
    return float(means.sum()), (ids[order], (values - means[effects])[order])
