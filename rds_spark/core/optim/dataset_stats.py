"""The first pass: moments, the classes, and a uniform sample of the rows."""

from typing import Any

import numpy as np
import pyarrow as pa

from rds_spark.core.arrays import Longs
from rds_spark.core.blocks import Block, is_sparse
from rds_spark.core.features.decoding import python_values
from rds_spark.core.features.moments import Moments
from rds_spark.core.optim.examples import stack
from rds_spark.core.optim.losses import Loss
from rds_spark.core.optim.preprocessor import plain_labels
from rds_spark.core.sampling import BottomKSample
from rds_spark.errors import DataError, LimitError

SAMPLE_ENTRIES = 1 << 19
MAX_CLASSES = 1000
_ROW_OVERHEAD = 16  # a row's cost in the sample, beside its entries


class DatasetStats:
    def __init__(self, width: int, loss: Loss, seed: tuple[int, ...], budget: int) -> None:
        self.moments, self.label_moments = Moments(width), Moments(1)
        self.class_weights: dict[Any, float] = {}
        self._sample = BottomKSample(budget, _take)
        self._loss, self._random = loss, np.random.default_rng(seed)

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
            self._loss.check_labels(y)
            self.label_moments.add(y[:, None], block.weights)
            labels = pa.array(y)
        x, count = block.x, len(block)
        entries = np.diff(x.indptr) if is_sparse(x) else np.full(count, x.shape[1])
        rows = Block(x, labels, np.ones(count) if block.weights is None else block.weights)
        self._sample.add(rows, self._random.random(count), _ROW_OVERHEAD + entries)

    def sample(self) -> Block | None:
        if not (blocks := self._sample.batches()):
            return None
        matrices, labels, weights = zip(*((it.x, it.label, it.weights) for it in blocks), strict=True)
        return Block(stack(matrices), pa.concat_arrays(labels), np.concatenate(weights))

    def merge(self, other: "DatasetStats") -> "DatasetStats":
        self.moments.merge(other.moments)
        self.label_moments.merge(other.label_moments)
        self._count(other.class_weights)
        self._sample.merge(other._sample)
        return self

    def _count(self, weights: dict[Any, float]) -> None:
        for label, weight in weights.items():
            self.class_weights[label] = self.class_weights.get(label, 0.0) + weight
        if len(self.class_weights) > 2 and self._loss.traits.link != "softmax":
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


def _take(block: Any, rows: Longs) -> Block:
    return Block(block.x[rows], block.label.take(rows), block.weights[rows])
