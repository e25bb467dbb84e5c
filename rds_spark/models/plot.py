"""The convergence plot of a fit."""

import math
from typing import TYPE_CHECKING, Any

from rds_spark.errors import ParameterError

if TYPE_CHECKING:
    from rds_spark.models.sgd import SgdFit

_SMALLEST = 1e-16


def relative_gap(entry: dict[str, Any]) -> float:
    return max(entry["gap"] / entry["objective"], _SMALLEST) if entry["objective"] > 0 else _SMALLEST


def plot_convergence(fit: "SgdFit", axes: Any) -> Any:
    try:
        from matplotlib import pyplot, ticker
    except ImportError:
        raise ParameterError('The plot needs Matplotlib. Run pip install "rds_spark[plot]".') from None
    axes = axes or pyplot.subplots(figsize=(6.4, 4), layout="constrained")[1]
    history = fit.history
    by_pass = len({entry["passes"] for entry in history}) == len(history) > 1
    places = [entry["passes"] for entry in history] if by_pass else range(1, len(history) + 1)
    best = min(entry["objective"] for entry in history)
    excess = [(entry["objective"] - best) / (entry["objective"] or 1.0) or math.nan for entry in history]
    axes.semilogy(places, [relative_gap(entry) for entry in history], "o-", label="gap, as estimated then")
    axes.semilogy(places, excess, "x:", label="excess over the best objective found")
    axes.axhline(fit.options["tol"], color="gray", linestyle="--", linewidth=1, label="tol")
    axes.xaxis.set_major_locator(ticker.MaxNLocator(integer=True, min_n_ticks=1))
    axes.set_xlabel("passes over the table" if by_pass else "rounds")
    axes.set_ylabel("fraction of the objective")
    axes.set_title(f"{fit.loss} loss: {fit.status}, objective {fit.objective:.6g}")
    axes.grid(alpha=0.3)
    axes.legend()
    return axes.figure
