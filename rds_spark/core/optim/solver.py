"""What `loop.rounds` needs of an optimization method."""

import math
from typing import Any, Protocol

from rds_spark.core.optim.oracle import Iterate


class Solver(Protocol):
    """To add one, name it in `options.Method` and construct it in `loop.rounds`."""

    current: Iterate
    gap: float = math.inf  # an estimate of the objective at `current` less the optimum
    is_trusted: bool = True  # whether `gap` may end the fit
    move: str = "start"  # the step that led to `current`, for the history
    ending: str | None = None  # the fit's status, once the method cannot go on

    def advance(self) -> None:
        """Run one round, usually of one pass, and update the attributes."""

    def state(self) -> dict[str, Any]:
        """Return what a checkpoint holds beside the model. The key "width" is the oracle's `mu`."""
