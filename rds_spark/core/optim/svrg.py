"""Preconditioned minibatch steps on the workers, with the SVRG correction."""

from dataclasses import dataclass

import numpy as np

from rds_spark.core.arrays import Floats
from rds_spark.core.optim.examples import Examples, add_gradients, margins_of
from rds_spark.core.optim.losses import Loss, Smoothing
from rds_spark.core.optim.oracle import from_workers, to_workers
from rds_spark.core.summary import TransientState

_LEAST_BATCH = 2048  # rows; fewer would spend the time in Python
_RELAXATION_ROWS = 6  # per parameter: the rows over which a chain forgets where it was


@dataclass(frozen=True, eq=False)
class SvrgPlan:
    loss: Loss
    corner: Smoothing
    ridge: Floats  # l2 for each parameter
    offset: Floats
    mean_weight: float
    inverse: Floats  # of the metric
    start: Floats
    anchor: Floats
    anchor_gradient: Floats  # exact, over all partitions

    def begin(self, partition: int) -> "LocalSvrg":
        return LocalSvrg(self)


class LocalSvrg(TransientState):
    """One partition's steps. Merged chains hold the average of their iterates, weighted by rows.

    Each step follows the exact gradient at the anchor, plus the minibatch's change of gradient since then.
    So a partition that is unlike the others bends the steps, but does not move the point where they rest.
    """

    def __init__(self, plan: SvrgPlan) -> None:
        self._plan, self._point = plan, plan.start
        self._anchor = to_workers(plan.anchor, plan.offset)
        self.total, self.rows = np.zeros(len(plan.start)), 0

    @property
    def average(self) -> Floats:
        return self.total / self.rows

    def add(self, rows: Examples) -> None:
        count = -(-len(rows.y) // max(_LEAST_BATCH, len(self._point)))
        for batch in range(count):
            self._step(rows.take(slice(batch * len(rows.y) // count, (batch + 1) * len(rows.y) // count)))

    def merge(self, other: "LocalSvrg") -> "LocalSvrg":
        self.total, self.rows = self.total + other.total, self.rows + other.rows
        return self

    def _step(self, batch: Examples) -> None:
        plan, size = self._plan, len(batch.y)
        models = np.hstack([to_workers(self._point, plan.offset), self._anchor])
        margins = margins_of(batch.x, models).reshape(size, 2, -1)
        slopes = plan.loss.score(margins, batch.y, batch.weights, plan.corner)[1]
        change = np.zeros(self._anchor.shape)
        add_gradients(change, batch.x, slopes[:, 0] - slopes[:, 1])
        gradient = from_workers(change, plan.offset) / (size * plan.mean_weight)
        gradient += plan.anchor_gradient + plan.ridge * (self._point - plan.anchor)
        # In the metric's units the Hessian is near the identity, so the step size needs no tuning.
        self._point = self._point - size / (size + _RELAXATION_ROWS * len(gradient)) * (
            plan.inverse @ gradient
        )
        self.total += size * self._point
        self.rows += size
