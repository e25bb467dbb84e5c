"""The check that a job makes of an iterative method's result before it writes anything."""

import inspect
from collections.abc import Callable
from typing import Any

from rds_spark.errors import LimitError


def require_convergence(fit: Any, function: Callable[..., Any], options: dict[str, Any]) -> None:
    """A model or report may fall short of its tolerance only where the user's own budget ends it."""
    status = getattr(fit, "status", "max_passes")  # of sgd; "max_passes" and "steps" name an option
    if fit.converged or status == "separable" or options.get(status) is not None:
        return
    known = inspect.signature(function).parameters
    easier = " or ".join(f"--{name}" for name in ("tol", "tolerance", "l2") if name in known)
    ways = [f"raise {easier}"] if easier else []
    if status in known:
        ways.append(f"set --{status.replace('_', '-')} to take the fit that it reaches")
    raise LimitError(
        f"The fit has not converged after {fit.passes:,} passes, so nothing was written. "
        f"{', or '.join(ways).capitalize()}."
    )
