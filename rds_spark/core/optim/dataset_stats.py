"""The first pass: moments, the classes, and a uniform sample of the rows."""

from typing import Any

import numpy as np
import pyarrow as pa

from rds_spark.core.arrays import Floats
from rds_spark.core.blocks import Block, Matrix, is_sparse
from rds_spark.core.features.decoding import python_values
from rds_spark.core.features.moments import Moments
from rds_spark.core.optim.examples import plain_labels, stack
from rds_spark.core.optim.losses import MULTINOMIAL, POISSON, Loss
from rds_spark.errors import DataError, LimitError

SAMPLE_ENTRIES = 1 << 19
MAX_CLASSES = 1000
_ROW_OVERHEAD = 16  # what a row costs beside its entries


class DatasetStats:
    def __init__(self, width: int, loss: Loss, seed: tuple[int, ...], budget: int) -> None:
        self.moments, self.label_moments = Moments(width), Moments(1)
        self.class_weights: dict[Any, float] = {}
        self.sample = Sample(seed, budget)
        self._loss = loss

    @property
    def signature(self) -> list[float]:
        """The count of rows, their weight, and a digest each of the features and of the labels."""
        features, labels = (
            float(np.log1p(np.sqrt(it.variance + it.mean**2)).sum())
            for it in (self.moments, self.label_moments)
        )
        classes = sum(at * self.class_weights[label] for at, label in enumerate(sorted(self.class_weights)))
        return [self.moments.rows, self.moments.weight, features, labels + classes]

    def update(self, block: Block) -> None:
        self.moments.update(block)
        if self._loss.classifies:
            labels = plain_labels(block.label)
            coded = labels.dictionary_encode()
            totals = np.bincount(coded.indices.to_numpy(), block.weights)
            self._count(dict(zip(python_values(coded.dictionary, "The label"), totals.tolist(), strict=True)))
        else:
            y = block.y
            require_counts(self._loss, y)
            self.label_moments.add(y[:, None], block.weights)
            labels = pa.array(y)
        self.sample.add(block.x, labels, block.weights)

    def merge(self, other: "DatasetStats") -> "DatasetStats":
        self.moments.merge(other.moments)
        self.label_moments.merge(other.label_moments)
        self._count(other.class_weights)
        self.sample.merge(other.sample)
        return self

    def _count(self, weights: dict[Any, float]) -> None:
        for label, weight in weights.items():
            self.class_weights[label] = self.class_weights.get(label, 0.0) + weight
        if len(self.class_weights) > 2 and self._loss.code != MULTINOMIAL:
            shown = ", ".join(map(repr, sorted(self.class_weights)[:3]))
            raise DataError(
                f"The {self._loss.name} loss needs two classes, but the label has more: {shown}. "
                'Pass loss="multinomial", or a loss for numbers such as "squared".'
            )
        if len(self.class_weights) > MAX_CLASSES:
            raise LimitError(
                f"The label has more than {MAX_CLASSES:,} classes. Merge the rare ones, or for a numeric "
                'label pass a loss such as "squared".'
            )


def require_counts(loss: Loss, y: Floats) -> None:
    if loss.code == POISSON and (y < 0).any():
        raise DataError(f"The Poisson loss needs labels of zero or more, but one is {y.min():g}.")


class Sample:
    """The rows of smallest random key, as many as fit in a budget of entries."""

    def __init__(self, seed: tuple[int, ...], budget: int) -> None:
        self._random, self._budget = np.random.default_rng(seed), budget
        self._parts: list[tuple[Floats, Matrix, pa.Array, Floats]] = []
        self._threshold, self._held = 1.0, 0

    def add(self, x: Matrix, labels: pa.Array, weights: Floats | None) -> None:
        keys = self._random.random(x.shape[0])
        self._threshold = min(self._threshold, self._cut(keys, _costs(x)))
        self._keep(keys, x, labels, np.ones(len(keys)) if weights is None else weights)
        if self._held > 2 * self._budget:
            self._shrink()

    def merge(self, other: "Sample") -> "Sample":
        self._parts += other._parts
        self._threshold = min(self._threshold, other._threshold)
        self._shrink()
        return self

    def block(self) -> Block | None:
        self._shrink()
        if not self._parts:
            return None
        _, matrices, labels, weights = zip(*self._parts, strict=True)
        return Block(stack(matrices), pa.concat_arrays(labels), np.concatenate(weights))

    def __getstate__(self) -> dict[str, Any]:
        self._shrink()
        return vars(self)

    def _keep(self, keys: Floats, x: Matrix, labels: pa.Array, weights: Floats) -> None:
        rows = np.flatnonzero(keys < self._threshold)
        if len(rows):
            self._parts.append((keys[rows], x[rows], labels.take(rows), weights[rows]))
            self._held += int(_costs(self._parts[-1][1]).sum())

    def _shrink(self) -> None:
        parts, self._parts, self._held = self._parts, [], 0
        if parts:
            keys = np.concatenate([part[0] for part in parts])
            costs = np.concatenate([_costs(part[1]) for part in parts])
            self._threshold = min(self._threshold, self._cut(keys, costs))
        for part in parts:
            self._keep(*part)

    def _cut(self, keys: Floats, costs: Any) -> float:
        """Return the smallest key that does not fit."""
        eligible = np.flatnonzero(keys < self._threshold)
        if costs[eligible].sum() <= self._budget:
            return 1.0
        order = eligible[np.argsort(keys[eligible])]
        return float(keys[order[np.searchsorted(np.cumsum(costs[order]), self._budget, "right")]])


def _costs(x: Matrix) -> Any:
    return _ROW_OVERHEAD + (np.diff(x.indptr) if is_sparse(x) else np.full(len(x), x.shape[1]))
