"""The options of a fit, checked before any row is read."""

from dataclasses import dataclass
from typing import Any, Literal, get_args

from rds_spark.core.optim.constraints import Constraint, as_constraint
from rds_spark.core.optim.losses import Loss
from rds_spark.core.parameters import fraction, non_negative, one_of, positive, random_seed, whole_number
from rds_spark.errors import ParameterError

Method = Literal["auto", "gd", "constant", "averaged", "adagrad"]
Sampling = Literal["uniform", "lipschitz", "leverage"]
_STOCHASTIC = ("constant", "averaged", "adagrad")
_METHODS_OF = {
    "step_size": ("gd", "constant", "adagrad"),
    "steps": ("gd", *_STOCHASTIC),
    "radius": ("averaged", "adagrad"),
    "lipschitz": ("averaged",),
    "batch_size": _STOCHASTIC,
}


@dataclass(frozen=True, kw_only=True)
class SolverOptions:
    """See `rds.sgd`."""

    loss: str = "squared"
    intercept: bool = True
    l2: float = 0.0
    l1: float = 0.0
    constraint: Constraint | None = None
    huber_delta: float = 1.0
    tol: float | None = None
    max_passes: int = 200
    method: str = "auto"
    step_size: float | None = None
    steps: int | None = None
    radius: float | None = None
    lipschitz: float | None = None
    batch_size: int | None = None
    sampling: str = "uniform"
    seed: int = 0

    def __post_init__(self) -> None:
        checked: dict[str, Any] = {
            "loss": Loss(self.loss).name,
            "intercept": bool(self.intercept),
            "l2": non_negative("l2", self.l2),
            "l1": non_negative("l1", self.l1),
            "constraint": as_constraint(self.constraint),
            "huber_delta": positive("huber_delta", self.huber_delta),
            "tol": None if self.tol is None else fraction("tol", self.tol),
            "max_passes": whole_number("max_passes", self.max_passes, 2),
            "method": one_of("method", self.method, get_args(Method)),
            "sampling": one_of("sampling", self.sampling, get_args(Sampling)),
            "seed": random_seed(self.seed),
        }
        for name, methods in _METHODS_OF.items():
            if (value := getattr(self, name)) is not None:
                self._require_method(name, methods)
                checked[name] = (whole_number if name in ("steps", "batch_size") else positive)(name, value)
        if self.sampling != "uniform":
            self._require_method("sampling", _STOCHASTIC)
        if self.method == "averaged" and self.steps is None:
            raise ParameterError('method="averaged" sets its step from the number of steps. Pass steps=.')
        for name, value in checked.items():
            object.__setattr__(self, name, value)

    @property
    def as_loss(self) -> Loss:
        return Loss(self.loss, self.huber_delta)

    def _require_method(self, name: str, methods: tuple[str, ...]) -> None:
        if self.method not in methods:
            raise ParameterError(
                f"{name} has no meaning for method={self.method!r}. "
                f"Leave it out, or choose among the methods {', '.join(map(repr, methods))}."
            )
