"""The convergence plot of a fit."""

import math
from typing import Any

from rds_spark.errors import ParameterError

_SMALLEST = 1e-16


def relative_gap(entry: dict[str, Any]) -> float:
    return max(entry["gap"] / entry["objective"], _SMALLEST) if entry["objective"] > 0 else _SMALLEST


def plot_convergence(history: list[dict[str, Any]], tolerance: float, title: str, axes: Any) -> Any:
    try:
        from matplotlib import pyplot, ticker
    except ImportError:
        raise ParameterError('The plot needs Matplotlib. Run pip install "rds_spark[plot]".') from None
    axes = axes or pyplot.subplots(figsize=(6.4, 4), layout="constrained")[1]
    by_pass = len({entry["passes"] for entry in history}) == len(history) > 1
    places = [entry["passes"] for entry in history] if by_pass else range(1, len(history) + 1)
    best = min(entry["objective"] for entry in history)
    excess = [(entry["objective"] - best) / (entry["objective"] or 1.0) or math.nan for entry in history]
    axes.semilogy(places, [relative_gap(entry) for entry in history], "o-", label="gap, as estimated then")
    axes.semilogy(places, excess, "x:", label="excess over the best objective found")
    axes.axhline(tolerance, color="gray", linestyle="--", linewidth=1, label="tol")
    axes.xaxis.set_major_locator(ticker.MaxNLocator(integer=True, min_n_ticks=1))
    axes.set_xlabel("passes over the table" if by_pass else "rounds")
    axes.set_ylabel("fraction of the objective")
    axes.set_title(title)
    axes.grid(alpha=0.3)
    axes.legend()
    return axes.figure
