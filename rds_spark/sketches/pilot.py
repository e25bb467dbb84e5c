"""A look at a table's first rows, to choose a route. A wrong guess costs time, and changes no guarantee."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from pyspark.sql import DataFrame

ROWS = 1 << 14
_GROWTH = 64  # the table has at least so many times the rows, or any route is fast


@dataclass(frozen=True)
class Sample:
    """The hashes of one column in the first rows, in their order."""

    hashes: Sequence[int]

    @property
    def distinct(self) -> int:
        return len(set(self.hashes))

    @property
    def has_repeats(self) -> bool:
        return self.distinct < 0.9 * len(self.hashes)

    @property
    def is_interleaved(self) -> bool:
        """Whether there are several values, and the later rows bring no new one."""
        return 1 < len(self._halves[0]) == self.distinct

    def population(self) -> float:
        """Guess the table's distinct values, erring low.

        Chao's estimator (1984) allows for unequal frequencies. Capture and recapture between the halves
        allows for rows that are clustered by value. Many repeats beside many values seen once mean a power
        law, whose values grow as rows^b (Heaps' law), where b is the share seen once.
        """
        frequencies = Counter(Counter(self.hashes).values())
        early, late = self._halves
        chao = self.distinct + frequencies[1] ** 2 / (2 * frequencies[2] + 2)
        once = frequencies[1] / max(self.distinct, 1)
        is_power_law = once > 0.7 and len(self.hashes) > 2 * self.distinct
        heaps = self.distinct * _GROWTH**once if is_power_law else 0
        return max(chao, len(early) * len(late) / (len(early & late) + 1), heaps, 1)

    @property
    def _halves(self) -> tuple[set[int], set[int]]:
        middle = len(self.hashes) // 2
        return set(self.hashes[:middle]), set(self.hashes[middle:])


def joint_hash(names: Sequence[str]) -> str:
    """Return SQL that hashes columns of plain types together. Spark's hash alone would skip the nulls."""
    return f"xxhash64({', '.join(f'{name}, isnull({name})' for name in names) or 0})"


def first_rows(df: DataFrame, columns: Sequence[Sequence[str]]) -> list[Sample]:
    """Return a sample of each list of columns, taken together. Spark reads only the partitions it needs."""
    rows = df.selectExpr(*map(joint_hash, columns)).take(ROWS)
    return [Sample([row[at] for row in rows]) for at in range(len(columns))]
