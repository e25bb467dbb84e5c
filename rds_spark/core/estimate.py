"""A point estimate with its confidence interval."""

from typing import NamedTuple


class Estimate(NamedTuple):
    """A best guess, and an interval that holds the truth with the confidence that was asked for.

    >>> print(Estimate(4012.3, 3850.0, 4177.9), Estimate(0.25, 0.25, 0.25), sep="; ")
    4,012 (3,850 to 4,178); 0.25 (exact)
    """

    value: float
    lower: float
    upper: float

    def __float__(self) -> float:
        return float(self.value)

    def __str__(self) -> str:
        value, lower, upper = (f"{x:,.0f}" if abs(x) >= 1000 else f"{x:.4g}" for x in self)
        return f"{value} (exact)" if self.lower == self.upper else f"{value} ({lower} to {upper})"
