"""Whether one stored sketch may be of all the rows of another."""

from rds_spark.core.sketches.column import sketch_from_bytes
from rds_spark.core.sketches.count_min import CountMinSketch
from rds_spark.core.sketches.frequent_items import FrequentItems
from rds_spark.errors import IncompatibleError


def contains(whole: bytes | None, part: bytes | None) -> bool:
    """Return False if `part` shows a row that `whole` cannot have been given. None is a sketch of no rows.

    >>> few, more = CountMinSketch(), CountMinSketch()
    >>> few.update(["a", "b"]), more.update(["a", "b", "b"])
    (None, None)
    >>> contains(more.to_bytes(), few.to_bytes()), contains(few.to_bytes(), more.to_bytes())
    (True, False)
    """
    if part is None or whole is None or whole == part:
        return part is None or whole is not None
    larger, smaller = sketch_from_bytes(memoryview(whole)), sketch_from_bytes(memoryview(part))
    try:
        larger._joined(smaller)
    except IncompatibleError:
        return False
    if isinstance(larger, CountMinSketch) and isinstance(smaller, CountMinSketch):
        return bool((larger._table.cells >= smaller._table.cells).all())
    if isinstance(larger, FrequentItems) and isinstance(smaller, FrequentItems):
        most = {repr(item): count.upper for item, count in larger.top()}  # by repr, since NaN is a key too
        return larger.total >= smaller.total and all(
            most.get(repr(item), larger.error_bound) >= count.lower for item, count in smaller.top()
        )
    before = larger.to_bytes()
    larger._merge_in(smaller)
    return larger.to_bytes() == before
