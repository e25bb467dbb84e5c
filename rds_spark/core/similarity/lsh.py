"""Parameters of banded locality-sensitive hashing (LSH).

If one hash of two rows agrees with probability p, they collide in some of b bands of r hashes with
probability 1 - (1 - p^r)^b. For MinHash p is the Jaccard similarity, and for SimHash 1 - angle / pi.
"""

import math
from dataclasses import dataclass
from numbers import Real
from typing import NamedTuple

from rds_spark.core.parameters import fraction, one_of, random_seed
from rds_spark.core.similarity.shingles import Shingling
from rds_spark.errors import ParameterError

MAX_BANDS = 1024
_MOST_PER_BAND = 32
_MINHASHES = 128


class Banding(NamedTuple):
    """Two rows are compared if all `per_band` hashes of any of the `bands` agree."""

    bands: int
    per_band: int

    def recall(self, agreement: float) -> float:
        """Return the chance that a pair is compared, given the chance that one hash agrees."""
        return 1 - (1 - agreement**self.per_band) ** self.bands


@dataclass(frozen=True)
class LshOptions:
    """The checked options of a similarity join. An index fixes its banding, which otherwise follows."""

    threshold: float
    metric: str
    recall: float
    shingling: Shingling
    seed: int
    fixed_banding: Banding | None = None

    @classmethod
    def of(
        cls,
        threshold: object = 0.8,
        metric: str = "jaccard",
        recall: float = 0.99,
        unit: str = "word",
        ngram: int | None = None,
        normalize: bool = True,
        seed: int = 0,
    ) -> "LshOptions":
        if isinstance(threshold, bool) or not isinstance(threshold, Real) or not 0 < float(threshold) <= 1:
            raise ParameterError(f"threshold must be a number above 0 and at most 1, not {threshold!r}.")
        metric, recall = one_of("metric", metric, ("jaccard", "cosine")), fraction("recall", recall)
        options = cls(
            float(threshold), metric, recall, Shingling.of(unit, ngram, normalize), random_seed(seed)
        )
        options.banding()  # refuses a recall that is out of reach
        return options

    @property
    def agreement(self) -> float:
        """The probability that one hash agrees for a pair at the threshold."""
        return self.threshold if self.metric == "jaccard" else hyperplane_agreement(self.threshold)

    def banding(self, rows: int = 1, width: int = 1) -> Banding:
        """Only that for cosine depends on the size of the table."""
        if self.metric == "jaccard":
            return self.fixed_banding or jaccard_banding(self.threshold, self.recall)
        return cosine_banding(self.threshold, self.recall, rows, width)


def jaccard_banding(threshold: float, recall: float) -> Banding:
    """Return the most selective banding within 128 hashes, or else the shortest one.

    >>> jaccard_banding(0.8, 0.99)
    Banding(bands=16, per_band=6)
    """
    choices = _choices(threshold, threshold, recall)
    return ([choices[0]] + [it for it in choices if it.bands * it.per_band <= _MINHASHES])[-1]


def cosine_banding(threshold: float, recall: float, rows: int, width: int) -> Banding:
    """Return the cheapest banding, supposing that unrelated vectors are orthogonal."""

    def nanoseconds(banding: Banding) -> float:
        collisions, size = rows / 2**banding.per_band, min(width, 1024)
        shipping, comparing = min(collisions, 1) * (100 + 8 * size), collisions * (3 + size / 16)
        return banding.bands * (100 + shipping + comparing)

    return min(_choices(hyperplane_agreement(threshold), threshold, recall), key=nanoseconds)


def hyperplane_agreement(cosine: float) -> float:
    return 1 - math.acos(cosine) / math.pi


def _choices(agreement: float, threshold: float, recall: float) -> list[Banding]:
    """Return, for each r, the least b that reaches the recall: log(1 - recall) / log(1 - p^r)."""
    choices = []
    for per_band in range(1, _MOST_PER_BAND + 1):
        hit = agreement**per_band
        bands = 1 if hit == 1 else math.log1p(-recall) / math.log1p(-hit)
        if bands > MAX_BANDS:
            break
        choices.append(Banding(math.ceil(bands), per_band))
    if not choices:
        raise ParameterError(
            f"A recall of {recall} at threshold {threshold} needs more than {MAX_BANDS:,} bands. "
            "Raise the threshold, or lower the recall."
        )
    return choices
