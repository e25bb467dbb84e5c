"""Quasi-complete separation: a direction of the coefficients that lowers some rows' loss and raises none.

Logistic, multinomial and Poisson loss then have no minimum (Albert and Anderson, 1984). The objective still
converges, and so does every coefficient that the direction leaves alone.
"""

import dataclasses
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import linalg, sparse

from rds_spark.core.arrays import Floats, Mask
from rds_spark.core.blocks import Block
from rds_spark.core.optim.constraints import Box
from rds_spark.core.optim.examples import Examples, margins_of
from rds_spark.core.optim.local_passes import LocalPasses
from rds_spark.core.optim.losses import probabilities
from rds_spark.core.optim.objective import to_workers
from rds_spark.core.optim.preprocessor import Preprocessor, class_indices
from rds_spark.core.optim.problem import OptimizationProblem
from rds_spark.core.optim.subsampled_hessian import HessianPlan, SubsampledHessian
from rds_spark.core.passes import Passes
from rds_spark.core.summary import Summaries, TransientState

_SATURATED = 1e-8, 1e-5, 1e-2  # probabilities of a wrong outcome, below which a row may be a separated one
_SHIFT = 1e-10  # of inverse iteration, relative to the diagonal
_ROUNDING = 1e-6  # of a margin


class SeparationCheck:
    """`Passes` that wrap `table`, and find each feature's range by class during the next pass.

    A term is a feature, or the sum of the indicators in one of `categories`, which stands for its baseline.
    Terms are numbered in that order. Those whose classes overlap in the sample need no look at the table.
    """

    def __init__(self, table: Passes, problem: OptimizationProblem, categories: Sequence[range] = ()) -> None:
        self._table, self._problem, self._categories = table, problem, categories
        self.width, self.share, self.report = table.width, table.share, table.report
        objective = problem.objective
        self._terms = np.arange(0)
        self._ranges: _ClassRanges | None = None
        has_tail = objective.loss.has_probabilities or objective.loss.traits.link == "log"
        is_unbounded = objective.constraint is None or isinstance(objective.constraint, Box)
        self._applies = has_tail and is_unbounded and not (objective.l1 or objective.l2)
        if not self._applies:
            return
        self._terms = np.flatnonzero(np.append(objective.used, np.ones(len(categories), bool)))
        if problem.sample is not None:
            ranges = _ClassRanges(self._members(), objective.preprocessor.classes)
            ranges.update(problem.sample)
            if ranges.rows.all():
                self._terms = self._terms[self._can_split(*ranges.limits())]

    @property
    def passes(self) -> int:
        return self._table.passes

    def fold(self, zero: Callable[[int], Any], *, size: int) -> Any:
        if self._ranges is not None or not len(self._terms):
            return self._table.fold(zero, size=size)
        members, classes = self._members(), self._problem.objective.preprocessor.classes
        size += 24 * len(self._terms) * len(classes or range(2))
        summary, self._ranges = self._table.fold(
            lambda at: Summaries([zero(at), _ClassRanges(members, classes)]), size=size
        )
        return summary

    def single_terms(self) -> list[int]:
        """Return the terms that separate on their own. This is exact."""
        if self._ranges is None or not self._ranges.rows.all():
            return []
        low, high = self._ranges.limits()
        return list(self._terms[self._can_split(low, high) & (low.min(axis=0) < high.max(axis=0))].tolist())

    def terms(self, point: Floats) -> list[int]:
        """Return those, and the features that separate only in combination, given a converged `point`."""
        terms, problem = self.single_terms(), self._problem
        if not self._applies or problem.sample is None or problem.is_wide:
            return terms
        known = np.zeros(self.width, bool)
        for term in terms:
            known[term if term < self.width else self._categories[term - self.width]] = True
        return sorted(terms + _combined(self._table, problem, point, known))

    def _members(self) -> Any:
        """Return the 0/1 matrix that takes the features to the terms."""
        width = self.width
        sums = [
            sparse.csc_matrix((np.ones(len(it)), np.array(it, int), [0, len(it)]), (width, 1))
            for it in self._categories
        ]
        return sparse.hstack([sparse.identity(width, format="csc"), *sums], "csc")[:, self._terms].tocsr()

    def _can_split(self, low: Floats, high: Floats) -> Mask:
        """Say for each term whether some threshold has every class on one side, ties allowed."""
        objective = self._problem.objective
        # Without an intercept the threshold is zero, unless a category's indicators add up to one.
        has_constant = objective.intercept or (bool(self._categories) and objective.constraint is None)
        may_rise = may_fall = np.ones(len(self._terms), bool)
        if isinstance(objective.constraint, Box):
            members = self._members()
            may_fall, may_rise = (
                np.isfinite(np.atleast_2d(limit)).any(axis=0) @ members == 0
                for limit in objective.constraint.limits(objective.model_shape)
            )

        def is_ordered(below: Floats, above: Floats) -> Any:
            return below <= above if has_constant else (below <= 0) & (above >= 0)

        if objective.outputs == 1:
            found = (is_ordered(high[0], low[1]) & may_rise) | (is_ordered(high[1], low[0]) & may_fall)
            if not objective.loss.classifies:  # The rows with a count must all lie on the threshold.
                found &= (low[1] == high[1]) & (has_constant | (low[1] == 0))
            return np.asarray(found)
        order = np.argsort(low + high, axis=0)
        below = np.maximum.accumulate(np.take_along_axis(high, order, 0))[:-1]
        above = np.minimum.accumulate(np.take_along_axis(low, order[::-1], 0))[-2::-1]
        return np.asarray(is_ordered(below, above).any(axis=0) & (may_rise | may_fall))


class _ClassRanges(TransientState):
    """The least and greatest value of each term in each class. Counts have two classes: zero, and more."""

    def __init__(self, members: Any, classes: list[Any] | None) -> None:
        self._members, self._classes = members, classes
        self.rows = np.zeros(len(classes or range(2)))
        shape = len(self.rows), members.shape[1]
        self.low, self.high, self.stored = np.full(shape, np.inf), np.full(shape, -np.inf), np.zeros(shape)

    def update(self, block: Block) -> None:
        y = (block.y > 0 if self._classes is None else class_indices(block.label, self._classes)).astype(int)
        values = sparse.coo_matrix(block.x @ self._members)
        places = y[values.row] * values.shape[1] + values.col
        np.minimum.at(self.low.reshape(-1), places, values.data)
        np.maximum.at(self.high.reshape(-1), places, values.data)
        np.add.at(self.stored.reshape(-1), places, 1.0)
        self.rows += np.bincount(y, minlength=len(self.rows))

    def merge(self, other: "_ClassRanges") -> "_ClassRanges":
        self.low, self.high = np.minimum(self.low, other.low), np.maximum(self.high, other.high)
        self.rows, self.stored = self.rows + other.rows, self.stored + other.stored
        return self

    def limits(self) -> tuple[Floats, Floats]:
        has_zero = self.stored < self.rows[:, None]
        return (
            np.where(has_zero, np.minimum(self.low, 0.0), self.low),
            np.where(has_zero, np.maximum(self.high, 0.0), self.high),
        )


def _combined(table: Passes, problem: OptimizationProblem, point: Floats, known: Mask) -> list[int]:
    """Return the features beyond `known` of a direction that separates, if the sample shows one.

    The fit has gone far along such a direction. So it is the part of `point` that moves only saturated rows,
    and one pass confirms it.
    """
    objective, sample = problem.objective, problem.sample
    assert sample is not None
    preprocessor, model = objective.preprocessor, to_workers(point, objective.offset)
    rows, tried = preprocessor.examples(sample), 0
    margins = margins_of(rows.x, model)
    with np.errstate(over="ignore"):
        chances = probabilities(margins) if preprocessor.classes else np.exp(margins) + (rows.y > 0)[:, None]
    if preprocessor.classes:
        chances[np.arange(len(chances)), rows.y.astype(int)] = 1.0
    for least in _SATURATED:
        if tried == (tried := int((chances < least).sum())):
            continue
        direction = _null_part(problem, rows, chances >= least, model)
        moves = np.abs(direction[:-1] - (objective.outputs > 1) * direction[:-1, :1]).max(axis=1)
        moved = np.flatnonzero(objective.used)[moves * np.sqrt(objective.variance) > 1e-4]
        far = objective.pack(1e9 * direction[:-1].T.reshape(objective.shape).round(6), 0.0)
        if known[moved].all() or not np.allclose(objective.project(far), far, atol=1e3):
            continue
        if all(
            it.fold(lambda _, along=direction: _MarginChanges(preprocessor, along), size=16).separates  # type: ignore[misc]
            for it in (LocalPasses(sample), table)
        ):
            return list(moved[~known[moved]].tolist())
    return []


def _null_part(problem: OptimizationProblem, rows: Examples, is_possible: Mask, model: Floats) -> Floats:
    """Project `model`, by inverse iteration, on the null space of the Hessian over the possible outcomes."""
    objective = problem.objective
    plan = dataclasses.replace(HessianPlan.of(objective, None, None, 1.0), fraction=1.0)
    margins, curvature = np.where(is_possible, 0.0, -np.inf), SubsampledHessian(plan, (0,))
    if objective.outputs > 1:
        shares = probabilities(margins)
        curvatures = shares * (1 - shares)
    else:
        curvatures = is_possible.all(axis=1, keepdims=True).astype(float)
    curvature.add(rows._replace(weights=np.ones(len(margins))), margins, curvatures)
    is_seen: NDArray[Any] = np.append(np.asarray(abs(rows.x).sum(axis=0)) > 0, objective.intercept)
    free = np.repeat(is_seen, objective.outputs)
    hessian = curvature.matrices[0][np.ix_(free, free)]
    shift = _SHIFT * np.where(np.diag(hessian) > 0, np.diag(hessian), 1.0)
    factor, direction = linalg.cho_factor(hessian + np.diag(shift)), model.ravel() * free
    for _ in range(3):
        direction[free] = linalg.cho_solve(factor, shift * direction[free])
    return direction.reshape(model.shape)


class _MarginChanges(TransientState):
    """The least and the most that a move along `direction` adds to a row's margin over a wrong outcome."""

    def __init__(self, preprocessor: Preprocessor, direction: Floats) -> None:
        self._preprocessor, self._direction, self.least, self.most = (
            preprocessor,
            direction,
            math.inf,
            -math.inf,
        )

    @property
    def separates(self) -> bool:
        return self.least >= -_ROUNDING and self.most >= 1

    def update(self, block: Block) -> None:
        x, y, _ = self._preprocessor.examples(block)
        moves = margins_of(x, self._direction)
        if self._preprocessor.classes is None:
            gains = np.where(y > 0, -np.abs(moves[:, 0]), -moves[:, 0])
        elif moves.shape[1] == 1:
            gains = (2 * y - 1) * moves[:, 0]
        else:
            gains = np.take_along_axis(moves, y.astype(int)[:, None], 1) - moves
        self.least, self.most = min(self.least, gains.min()), max(self.most, gains.max())

    def merge(self, other: "_MarginChanges") -> "_MarginChanges":
        self.least, self.most = min(self.least, other.least), max(self.most, other.most)
        return self
