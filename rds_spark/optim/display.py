"""Showing how a fit goes: a bar while it runs, and a plot afterwards."""

import math
import sys
from typing import TYPE_CHECKING, Any

from rds_spark.errors import ParameterError

if TYPE_CHECKING:
    from rds_spark.optim.model import SgdFit

_BAR_WIDTH = 24
_SMALLEST = 1e-16


def relative_gap(entry: dict[str, Any]) -> float:
    return max(entry["gap"] / entry["objective"], _SMALLEST) if entry["objective"] > 0 else _SMALLEST


def bar(entry: dict[str, Any], tol: float, done: float = 0.0) -> str:
    """Return a bar of the digits of accuracy gained out of those wanted, or of `done` if that is more."""
    gap = relative_gap(entry)
    filled = int(_BAR_WIDTH * min(max(math.log(gap) / math.log(tol), done), 1.0))
    return f"[{'#' * filled:-<{_BAR_WIDTH}}] objective {entry['objective']:.6g}, gap {gap:.0e} of it"


def show(line: str, is_last: bool) -> None:
    """Redraw in place on a terminal; a log gets one line each time."""
    text = f"\r{line}\x1b[K" + "\n" * is_last if sys.stderr.isatty() else f"{line}\n"
    print(text, end="", file=sys.stderr, flush=True)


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
