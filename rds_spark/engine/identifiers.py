"""Spark's multi-part names, as of a struct's field or a catalog's table."""

import re

_PART = r"`((?:``|[^`])+)`(?![^.])|([^.]+)"


def name_parts(name: str) -> list[str]:
    """Split at the dots outside backticks, and unquote each part. A name with an empty part is not split.

    >>> name_parts("events.`user.id`"), name_parts("No.")
    (['events', 'user.id'], ['No.'])
    """
    found = list(re.finditer(_PART, name))
    if not name or ".".join(part[0] for part in found) != name:
        return [name]
    return [part[2] or part[1].replace("``", "`") for part in found]
