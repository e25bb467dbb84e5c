"""A time zone's offsets from the JVM, whose tz database may differ from a worker's."""

import datetime
import re
from typing import Any, NamedTuple

import numpy as np

from rds_spark.core.arrays import Longs

_TRANSITION = re.compile(r"at (\S+) to ([^\]]+)\]")
_CYCLE_YEARS = 400
_zones: dict[str, "Zone"] = {}


class Zone(NamedTuple):
    """`offsets[i]` holds until the instant `transitions[i]`, all in seconds.

    From `periodic_from` on, they repeat with the Gregorian calendar's cycle.
    """

    transitions: Longs
    offsets: Longs
    periodic_from: int


def zone_of(jvm: Any, zone_id: Any) -> Zone:
    name = zone_id.getId()
    if name not in _zones:
        rules = zone_id.getRules()
        changes = _parsed(rules.getTransitions().toString())
        last_year = changes[-1][0].year if changes else 0
        for rule in rules.getTransitionRules() if changes else ():
            years = range(last_year + 1, last_year + _CYCLE_YEARS + 4)
            changes += _parsed("".join(rule.createTransition(year).toString() for year in years))
        changes.sort()
        _zones[name] = Zone(
            np.array([moment.timestamp() for moment, _ in changes], np.int64),
            np.array(
                [rules.getOffset(jvm.java.time.Instant.MIN).getTotalSeconds(), *(it for _, it in changes)]
            ),
            int(datetime.datetime(last_year + 2, 1, 1, tzinfo=datetime.timezone.utc).timestamp()),
        )
    return _zones[name]


def _parsed(text: str) -> list[tuple[datetime.datetime, int]]:
    """Read each "Transition[Gap at 1918-03-31T02:00-05:00 to -04:00]" as its moment and the new offset."""
    parse = datetime.datetime.fromisoformat
    return [
        (parse(moment), -int(parse(f"1970-01-01T00:00{offset}").timestamp()))
        for moment, offset in _TRANSITION.findall(text.replace("Z", "+00:00"))
    ]
