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
from rds_spark.core.linalg.factor import from_gram
from rds_spark.core.linalg.gram import CrossProducts
from rds_spark.core.regression import direct, sandwich
from rds_spark.core.regression.fixed_effects import routing, schur, singletons
from rds_spark.core.regression.fixed_effects.levels import effect_of
from rds_spark.core.regression.fixed_effects.projection import Projection, WithinSums
from rds_spark.core.regression.fixed_effects.routing import Piece, Routing
from rds_spark.core.regression.fixed_effects.row_block import EffectRows
from rds_spark.core.regression.keyed_sums import KeyedSums
from rds_spark.core.regression.sandwich import ErrorOptions
from rds_spark.core.regression.shuffling import MappedRows, Parts, ShuffledPasses
from rds_spark.core.regression.solution import Solution
from rds_spark.errors import DataError, LimitError

MAX_STORED_LEVELS = 10_000_000
_MAX_ENTRIES = 1 << 26  # levels of the smaller effects, times the columns
_ABSORBED = 1e-7  # a column with this share of its norm left is a combination of the effects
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
    system, counts = _gather(sums, rows.width + 1)

    # 2. Solve for the other effects on every column, and find the singletons.
    noise = 1e-13 * plan.spread + 4 * EPSILON * math.sqrt(plan.weight) * np.abs(plan.mean)
    on_columns, converged = schur.solve(rows, parts, system, 1e-13 * plan.spread, max_passes)
    is_dropped, is_final = singletons.dropped_levels(rows, blocks, system.levels, counts, max_passes)
    projection = Projection(system.levels, on_columns, is_dropped, list(options.cluster.values()))

    # 3. Regress the demeaned label on the demeaned features.
    shared = rows.share(projection)
    size = 8 * (rows.width + 1) ** 2 + 18 * len(system.levels)
    within = blocks.fold(lambda _: WithinSums(shared.get()), size=size)
    level_counts = np.bincount(effect_of(system.levels[~is_dropped]), minlength=effects)
    level_counts[plan.largest] += within.groups
    absorbed = int(level_counts.sum()) - (effects - 1)
    found = _regress(within, _ABSORBED * np.sqrt(system.squares) + noise, l2, absorbed)

    # 4. The errors. An effect that is nested in the clusters takes no degree of freedom from them.
    nested = _nested(within, system.levels, plan)
    found = dataclasses.replace(found, absorbed=absorbed - int(sum(level_counts[nested] - 1)))
    demeaned = MappedRows(rows, blocks, lambda block: shared.get().block(block))
    in_order = {name: at for at, name in enumerate(options.cluster)}
    found = sandwich.with_errors(found, demeaned, dataclasses.replace(options, cluster=in_order))

    # 5. The effects themselves, for predictions.
    signed = np.append(-found.coefficients, 1.0)
    constant, stored = float(plan.mean @ signed), None
    if within.all_groups + len(system.levels) <= MAX_STORED_LEVELS:
        groups = blocks.collect(
            lambda it: shared.get().group_effects(it, signed), size=16 * within.all_groups
        )
        shift, stored = _centred([*groups, (system.levels, on_columns @ signed)])
        constant += shift
    total = float(within.label.squares[0])
    found = dataclasses.replace(found, intercept=constant, converged=converged and is_final)
    r_squared = 1 - found.squares / total if total else 1.0
    return WithinFit(found, within.label.rows, level_counts.tolist(), r_squared, stored)


class _SystemSums:
    """By level: the two diagonals, the observations and D'WMz. And z'WMz, and the parts' bytes."""

    def __init__(self, width: int) -> None:
        self.by_level, self.squares, self.bytes = KeyedSums(), np.zeros(width), 0

    def add(self, block: EffectRows, part: schur.SchurPart, diagonals: Floats) -> None:
        z = block.demeaned(block.z)
        weighted, counts = block.weighted(z), block.level_counts(block.kept(np.zeros(0, bool)))
        self.by_level.update(
            (block.levels, np.column_stack([diagonals, counts, block.indicators().T @ weighted]))
        )
        self.squares += np.einsum("ij,ij->j", z, weighted)
        self.bytes += part.bytes
        self.require_size()

    def merge(self, other: "_SystemSums") -> "_SystemSums":
        self.by_level = self.by_level.merge(other.by_level)
        self.squares, self.bytes = self.squares + other.squares, self.bytes + other.bytes
        self.require_size()
        return self

    update = merge

    def require_size(self) -> None:
        if self.by_level.summed_bytes > 8 * _MAX_ENTRIES:
            most = _MAX_ENTRIES // (len(self.squares) + 4)
            raise LimitError(
                f"Beside the largest, the absorbed columns may have {most:,} levels at this many features, "
                "and they have more. Fit fewer features, or absorb fewer columns."
            )


def _build(pieces: Iterator[Piece], plan: Routing) -> Iterator[tuple[int, Any]]:
    sums = _SystemSums(len(plan.mean))
    for _, of_route in itertools.groupby(pieces, lambda piece: piece.route):
        block = EffectRows.of(routing.joined(list(of_route)), plan)
        part, diagonals = schur.eliminate(block)
        sums.add(block, part, diagonals)
        yield from ((_ROWS, block), (_SCHUR_PART, part))
    if sums.by_level.bytes:
        sums.by_level.totals()
    yield _SUMS, sums


def _gather(parts: Parts, width: int) -> tuple[schur.SchurSystem, Floats]:
    """Return the system, and each level's observations."""
    sums = parts.fold(lambda _: _SystemSums(width), size=routing.BLOCK_BYTES)
    levels, table = sums.by_level.totals()
    sums.require_size()
    own, diagonal, counts = table[:, :3].T.copy()
    return schur.SchurSystem(levels, own, diagonal, table[:, 3:].copy(), sums.squares, sums.bytes), counts


def _regress(within: WithinSums, floors: Floats, l2: float, absorbed: int) -> Solution:
    """Solve by pivoted Cholesky, whose rank tolerance lies above the error of the demeaning."""
    if not within.observations:
        raise DataError(
            "Every row is a singleton: the absorbed columns fit it exactly, and leave nothing for the "
            "features. Absorb columns that have fewer levels."
        )
    varies = np.sqrt(within.gram.diagonal()) > floors
    gram, zeros = within.gram * np.outer(varies, varies), np.zeros(len(floors))
    centre = Centre(False, within.observations, within.label.weight, zeros, zeros, float(gram[-1, -1]))
    factor = from_gram(CrossProducts(gram, gram.diagonal()), centre, l2 * centre.weight)
    assert factor is not None
    return direct.from_factor(factor, centre, l2 * centre.weight, absorbed)


def _nested(within: WithinSums, levels: Longs, plan: Routing) -> list[int]:
    """Return the effects of which, in some clustering, every level lies in one cluster."""
    nested: set[int] = set()
    for crosses, groups_cross in zip(within.crosses, within.groups_cross, strict=True):
        crossing = {*effect_of(levels[crosses]).tolist(), *[plan.largest] * bool(groups_cross)}
        nested |= set(range(plan.effects)) - crossing
    return sorted(nested)


def _centred(parts: list[tuple[Longs, Floats]]) -> tuple[float, tuple[Longs, Floats]]:
    """Return the sum of the effects' means over their levels, and the sorted levels less those means."""
    ids, values = (np.concatenate(it) for it in zip(*parts, strict=True))
    order, effects = np.argsort(ids), effect_of(ids)
    means = np.bincount(effects, values) / np.bincount(effects)
    return float(means.sum()), (ids[order], (values - means[effects])[order])
