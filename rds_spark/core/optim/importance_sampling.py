"""Importance sampling for classical SGD: i.i.d. rows of the whole table, with replacement, in one pass."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from rds_spark.core.arrays import Floats
from rds_spark.core.blocks import Matrix, squared_row_norms
from rds_spark.core.optim.examples import Examples, margins_of, stack
from rds_spark.core.optim.losses import Loss
from rds_spark.core.optim.preprocessor import Preprocessor


@dataclass(frozen=True, eq=False)
class ImportanceScores:
    """Half of the draws are in proportion to a row's score, and half are uniform."""

    sampling: str
    loss: Loss
    preprocessor: Preprocessor
    intercept: bool
    mean_weight: float
    start: Floats  # as a matrix for unshifted rows
    leverage: Callable[[Matrix], Floats] | None

    def restored(self, rows: Examples) -> Examples:
        """Return the rows in the user's units, with weights whose mean is one."""
        return Examples(self.preprocessor.shifted(rows.x, 1.0), rows.y, rows.weights / self.mean_weight)

    def constants(self, rows: Examples) -> tuple[Floats, Floats, Floats]:
        """Return each row's score, the Lipschitz constant of its gradient, and a bound on its gradient.

        Where the loss has no such bound, the value at the start is used.
        """
        loss, norms = self.loss, squared_row_norms(rows.x) + self.intercept
        slopes, curvatures = rows.weights * loss.traits.max_slope, rows.weights * loss.traits.max_curvature
        if math.isinf(loss.traits.max_slope):
            _, slopes, curvatures = loss.score(margins_of(rows.x, self.start)[:, None], rows.y, rows.weights)
            slopes = np.abs(slopes.ravel())
            curvatures = curvatures.ravel() + rows.weights * rows.y * (loss.traits.link == "log")
        smoothness, lipschitz = curvatures * norms, slopes * np.sqrt(norms)
        if self.leverage is not None:
            return rows.weights * self.leverage(rows.x), smoothness, lipschitz
        if self.sampling == "lipschitz":
            return lipschitz if loss.has_kink else smoothness, smoothness, lipschitz
        return np.ones(len(norms)), smoothness, lipschitz


class LipschitzConstants:
    """The smoothness L and the gradient bound G of the reweighted rows, from which the step sizes step."""

    def __init__(self, importance: ImportanceScores) -> None:
        self._importance = importance
        self._rows, self._sums, self._peaks = 0, np.zeros(4), np.zeros(2)

    def update(self, rows: Examples) -> None:
        scores, smoothness, lipschitz = self._importance.constants(self._importance.restored(rows))
        per_score = np.divide(1.0, scores, np.zeros(len(scores)), where=scores > 0)
        self._rows += len(scores)
        self._sums += scores.sum(), smoothness.sum(), lipschitz @ lipschitz, lipschitz**2 @ per_score
        self._peaks = np.maximum(self._peaks, [smoothness.max(), (smoothness * per_score).max()])

    def merge(self, other: "LipschitzConstants") -> "LipschitzConstants":
        self._rows += other._rows
        self._sums, self._peaks = self._sums + other._sums, np.maximum(self._peaks, other._peaks)
        return self

    def result(self) -> dict[str, float]:
        """A row's importance weight is at most 2, and at most twice the mean score over its own."""
        score, smoothness, squares, squares_per_score = (self._sums / self._rows).tolist()
        doubled = 1 if self._importance.sampling == "uniform" else 2
        return {
            "mean_score": score,
            "mean_smoothness": smoothness,
            "smoothness": doubled * float(min(self._peaks[0], score * self._peaks[1])),
            "lipschitz": math.sqrt(doubled * min(squares, score * squares_per_score)),
        }


class PoissonDraws:
    """Each row is taken a Poisson number of times. Shuffled, these are independent draws with replacement."""

    def __init__(
        self, importance: ImportanceScores, mean_score: float, rate: float, seed: tuple[int, ...]
    ) -> None:
        self._importance, self._mean_score, self._rate = importance, mean_score, rate
        self._random = np.random.default_rng(seed)
        self._parts: list[tuple[Any, ...]] = []

    def update(self, rows: Examples) -> None:
        rows, odds = self._importance.restored(rows), np.ones(len(rows.y))
        if self._importance.sampling != "uniform" and self._mean_score > 0:
            odds = 0.5 + 0.5 * self._importance.constants(rows)[0] / self._mean_score
        counts = self._random.poisson(self._rate * odds)
        drawn = np.flatnonzero(counts)
        self._parts.append((rows.x[drawn], rows.y[drawn], (rows.weights / odds)[drawn], counts[drawn]))

    def merge(self, other: "PoissonDraws") -> "PoissonDraws":
        self._parts += other._parts
        return self

    def __getstate__(self) -> dict[str, Any]:
        return {"_parts": self._parts}

    def shuffled(self, seed: tuple[int, ...]) -> Examples:
        """Return the draws in random order, weighted so that each one's gradient is unbiased."""
        matrices, *columns = zip(*self._parts, strict=True)
        y, weights, counts = map(np.concatenate, columns)
        order = np.random.default_rng(seed).permutation(np.repeat(np.arange(len(y)), counts))
        return Examples(stack(matrices), y, weights).take(order)
