"""Small parts of a stream gathered into batches of bounded size."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any, TypeVar

T = TypeVar("T")

_BATCH_BYTES = 32 << 20


def buffered(parts: Iterable[T], weigh: Callable[[Any], int] = lambda part: part.nbytes) -> Iterator[list[T]]:
    """Yield lists of consecutive parts of about 32 MB, which amortize the cost of a message or a merge."""
    waiting, held = [], 0
    for part in parts:
        waiting.append(part)
        held += weigh(part)
        if held >= _BATCH_BYTES:
            yield waiting
            waiting, held = [], 0
    if waiting:
        yield waiting
