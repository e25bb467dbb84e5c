"""A bottom-k sample of rows: a mergeable uniform sample without replacement, bounded by size."""

import math
from collections.abc import Callable
from typing import Any, Generic, TypeVar

import numpy as np
from numpy.typing import NDArray

from rds_spark.core.arrays import Longs

Rows = TypeVar("Rows")


class BottomKSample(Generic[Rows]):
    """The rows with the smallest keys, as many as have a total cost of at most `budget`.

    With random or hashed keys the sample is uniform, and the same for any order of `add` and `merge`.
    ``take(rows, positions)`` selects from a batch of rows. It is pickled with the sample.
    """

    def __init__(self, budget: int, take: Callable[[Rows, Longs], Rows]) -> None:
        self._budget, self._take = budget, take
        self._batches: list[tuple[Rows, NDArray[Any], Longs]] = []
        self._threshold: Any = math.inf  # the smallest key known not to fit
        self._held = 0

    def add(self, rows: Rows, keys: NDArray[Any], costs: Longs) -> None:
        self._lower_threshold(keys, costs)
        self._keep(rows, keys, costs)
        if self._held > 2 * self._budget:  # amortizes the copies
            self._evict()

    def merge(self, other: "BottomKSample[Rows]") -> "BottomKSample[Rows]":
        self._batches += other._batches
        self._threshold = min(self._threshold, other._threshold)
        self._evict()
        return self

    def batches(self) -> list[Rows]:
        """Return the sampled rows, in order of arrival. No batch is empty."""
        self._evict()
        return [rows for rows, _, _ in self._batches]

    def __getstate__(self) -> dict[str, Any]:
        self._evict()
        return vars(self)

    def _lower_threshold(self, keys: NDArray[Any], costs: Longs) -> None:
        eligible = np.flatnonzero(keys < self._threshold)
        if costs[eligible].sum() > self._budget:
            order = eligible[np.argsort(keys[eligible])]
            self._threshold = keys[order[np.searchsorted(np.cumsum(costs[order]), self._budget, "right")]]

    def _keep(self, rows: Rows, keys: NDArray[Any], costs: Longs) -> None:
        kept = np.flatnonzero(keys < self._threshold)
        if len(kept):
            self._batches.append((self._take(rows, kept), keys[kept], costs[kept]))
            self._held += int(costs[kept].sum())

    def _evict(self) -> None:
        batches, self._batches, self._held = self._batches, [], 0
        if batches:
            _, keys, costs = zip(*batches, strict=True)
            self._lower_threshold(np.concatenate(keys), np.concatenate(costs))
        for batch in batches:
            self._keep(*batch)
