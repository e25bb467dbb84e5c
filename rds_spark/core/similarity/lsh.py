"""How many bands, of how many hashes each, find a pair at the threshold as surely as was asked."""

import math
from typing import NamedTuple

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
        strangers, size = rows / 2**banding.per_band, min(width, 1024)
        shipping, comparing = min(strangers, 1) * (100 + 8 * size), strangers * (3 + size / 16)
        return banding.bands * (100 + shipping + comparing)

    return min(_choices(hyperplane_agreement(threshold), threshold, recall), key=nanoseconds)


def hyperplane_agreement(cosine: float) -> float:
    return 1 - math.acos(cosine) / math.pi


def _choices(agreement: float, threshold: float, recall: float) -> list[Banding]:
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
