"""Sharing files out among tasks by bytes, without reading a footer.

The files are laid end to end and cut into equal ranges. A row group goes to the range that holds its middle.
"""

import math
import pickle
import zlib
from collections.abc import Sequence
from typing import NamedTuple

from rds_spark.engine.jvm import File

_OPENING_BYTES = 32 << 10  # opening a file takes about as long as reading this much
_SMALLEST_TASK_BYTES = 256 << 10
_UNCUT_FILE_BYTES = 4 << 20  # a file has few row groups, and more tasks than those would find nothing
_LARGEST_TASK_BYTES = 128 << 20


class Piece(NamedTuple):
    """The row groups of a file whose middle lies in [start, stop), as shares of all its row groups' bytes."""

    file: File
    start: float
    stop: float

    def row_groups(self, sizes: Sequence[int]) -> list[int]:
        total, before, mine = sum(sizes) + 1, 0, []
        for number, size in enumerate(sizes):
            if self.start <= (before + size / 2) / total < self.stop:
                mine.append(number)
            before += size
        return mine


def split(files: Sequence[File], max_tasks: int) -> list[list[Piece]]:
    """Return the pieces of each task. There is at least one task."""
    total = sum(file.size + _OPENING_BYTES for file in files)
    # The number of tasks and their size grow together, so the split does not depend on the cluster.
    growing = math.isqrt(total // _SMALLEST_TASK_BYTES)
    useful = sum(math.isqrt(file.size // _UNCUT_FILE_BYTES) + 1 for file in files)
    wanted = max(min(growing, useful), -(-total // _LARGEST_TASK_BYTES))
    tasks: list[list[Piece]] = [[] for _ in range(max(1, min(wanted, max_tasks)))]
    share, before = -(-total // len(tasks)), 0
    for file in files:
        weight = file.size + _OPENING_BYTES
        for task in range(before // share, (before + weight - 1) // share + 1):
            start, stop = task * share - before, (task + 1) * share - before
            tasks[task].append(Piece(file, max(start / weight, 0), min(stop / weight, 1)))
        before += weight
    return tasks


def pack(pieces: list[Piece]) -> bytes:
    """Return a task's pieces as bytes, which the other tasks need not decode."""
    return zlib.compress(pickle.dumps(pieces, protocol=5), 1)


def unpack(packed: bytes) -> list[Piece]:
    return pickle.loads(zlib.decompress(packed))
