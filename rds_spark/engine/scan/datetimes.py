"""Calendar arithmetic on days and seconds since 1970, as java.time does it."""

import numpy as np

from rds_spark.core.arrays import Longs
from rds_spark.engine.jvm import Zone

DAY = 86_400
_CYCLE = 146_097 * DAY  # 400 Gregorian years
_MONTHS = {"year": 12, "yyyy": 12, "yy": 12, "quarter": 3, "month": 1, "mon": 1, "mm": 1}
_SECONDS = {"day": DAY, "dd": DAY, "hour": 3600, "minute": 60}
DATE_UNITS = {*_MONTHS, "week"}
TIMESTAMP_UNITS = {*DATE_UNITS, *_SECONDS}


def local(instants: Longs, zone: Zone) -> Longs:
    """Return the seconds that the zone's clocks show."""
    return instants + zone.offsets[_interval(instants - _cycles(instants, zone), zone.transitions)]


def start_of_day(days: Longs, zone: Zone) -> Longs:
    """Return the first instant of each day, which is the end of a gap that skips its midnight."""
    clock, cycles = days * DAY, _cycles(days * DAY, zone)
    interval = _clock_interval(clock - cycles, zone)
    ends = np.append(zone.transitions, np.iinfo(np.int64).max)[interval]
    return np.minimum(clock - cycles - zone.offsets[interval], ends) + cycles


def months(days: Longs) -> Longs:
    """Return the months since January 1970."""
    return days.view("M8[D]").astype("M8[M]").view(np.int64)


def truncated_days(days: Longs, unit: str) -> Longs:
    if unit == "week":
        return days - (days + 3) % 7  # 1970 began on a Thursday
    return (months(days) // _MONTHS[unit] * _MONTHS[unit]).view("M8[M]").astype("M8[D]").view(np.int64)


def truncated_instants(instants: Longs, unit: str, zone: Zone) -> Longs:
    """Up to a day, a truncated time keeps its offset if that is valid, and else takes the earlier one."""
    clock = local(instants, zone)
    if unit in DATE_UNITS:
        return start_of_day(truncated_days(clock // DAY, unit), zone)
    excess = clock % _SECONDS[unit]
    kept, clock = instants - excess, clock - excess
    earlier = clock - zone.offsets[_clock_interval(clock - _cycles(clock, zone), zone)]
    return np.where(local(kept, zone) == clock, kept, earlier)


def _clock_interval(clock: Longs, zone: Zone) -> Longs:
    """A clock time in a gap or an overlap belongs to the interval before it."""
    return _interval(clock, zone.transitions + np.maximum(zone.offsets[:-1], zone.offsets[1:]))


def _interval(seconds: Longs, bounds: Longs) -> Longs:
    """Return each value's place among `bounds`: just one, to broadcast, if all have the same."""
    first, last = np.searchsorted(bounds, [seconds.min(), seconds.max()], "right") if len(bounds) else (0, 0)
    return (
        np.array([first]) if first == last else first + np.searchsorted(bounds[first:last], seconds, "right")
    )


def _cycles(seconds: Longs, zone: Zone) -> Longs | int:
    """Return the whole cycles to subtract, so that the zone's table covers the rest."""
    if not len(zone.transitions) or seconds.max() < zone.periodic_from + _CYCLE:
        return 0
    return np.maximum(seconds - zone.periodic_from, 0) // _CYCLE * _CYCLE
