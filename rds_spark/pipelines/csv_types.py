"""The types of CSV columns, decided by every cell.

Spark's own inference reads the id 007 as 7 and a long id as a rounded double, knows no decimal comma, and
makes text of a column of numbers for one bad cell, which a fit would then take for categories.
"""

from collections.abc import Collection, Mapping
from dataclasses import dataclass

from pyspark.sql import Column
from pyspark.sql import functions as F

from rds_spark.errors import DataError

_WHOLE = r"[-+]?(0|[1-9]\d*)"
_EXPONENT = r"[eE][-+]?\d+"
_DATE = r"\d{4}-\d\d-\d\d"
_DAY, _MONTH, _LATE_DAY = r"(0?[1-9]|[12]\d|3[01])", r"(0?[1-9]|1[0-2])", r"(1[3-9]|2\d|3[01])"
_CLOCK = r"( \d\d?:\d\d(:\d\d)?( [AP]M)?)?"
_KINDS = {  # the first that matches
    "whole": r"[-+]?(0|[1-9]\d{0,17}|[1-8]\d{18}|9[01]\d{17})",
    "point": rf"{_WHOLE}\.(\d{{0,2}}|\d{{4,}})|[-+]?(0?|[1-9]\d{{3,}})\.\d+",
    "point or thousands": rf"{_WHOLE}\.\d{{3}}",
    "comma or thousands": r"[-+]?[1-9]\d{0,2},\d{3}",
    "comma": rf"{_WHOLE},\d+({_EXPONENT})?",
    "scientific": rf"{_WHOLE}(\.\d*)?{_EXPONENT}|(?i:[-+]?inf(inity)?)",
    "padded": r"0\d{1,17}",
    "long id": r"\d+",
    "missing": r"(?i)na|n/a|nan|null|#n/a|\\N",
    "boolean": r"(?i)true|false",
    "date": _DATE,
    "timestamp": rf"{_DATE}[T ]\d\d:\d\d(:\d\d(\.\d+)?)?( ?(Z|UTC|[-+]\d\d(:?\d\d)?))?",
    "day_first": rf"({_DAY}\.{_MONTH}\.|{_LATE_DAY}[-/]{_MONTH}[-/])\d{{4}}{_CLOCK}",
    "month_first": rf"{_MONTH}[-/]{_LATE_DAY}[-/]\d{{4}}{_CLOCK}",
    "day or month first": rf"{_MONTH}[-/]{_MONTH}[-/]\d{{4}}{_CLOCK}",
    "year first": rf"\d{{4}}/{_MONTH}/{_DAY}{_CLOCK}",
    "month name": rf"{_DAY}[- ](?i:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[- ]\d{{4}}{_CLOCK}",
    "garbled": r"(?s).*\uFFFD.*",
    "total": r"(?i)(grand )?totals?:?",
    "dressed number": r"(?U)\W*\d[\d\W]*(\p{L}{1,4}\W*)?",  # (12), 1 234, $5, 12 kg
}
_DATE_PATTERNS = {
    "day_first": "d/M/yyyy",
    "month_first": "M/d/yyyy",
    "year first": "yyyy/M/d",
    "month name": "d/MMM/yyyy",
}
_LONGEST_DATE = len("31 Jan 2024")
_WITH_POINT = frozenset({"whole", "point", "point or thousands", "scientific"})
_WITH_COMMA = frozenset({"whole", "comma", "comma or thousands", "scientific"})
_NUMBER_LIKE = _WITH_POINT | _WITH_COMMA | {"padded", "dressed number"}


@dataclass(frozen=True)
class Cells:
    """The cells of one kind in one column."""

    count: int
    example: str
    last_row: int
    longest: int


Census = Mapping[str, Cells]
"""The kinds of cell that a column has."""


def kind_of(cell: Column) -> Column:
    kind = F.when(cell.isNull(), "missing")
    for name, pattern in _KINDS.items():
        kind = kind.when(cell.rlike(rf"\A(?:{pattern})\z"), name)
    return kind.otherwise("text")


def decimal_mark(columns: Collection[Census], separator: str) -> str:
    """Return the file's decimal mark, or "" if 1.234 might as well have a thousands separator."""
    numeric = [kinds for census in columns if (kinds := set(census) - {"missing"}) <= _NUMBER_LIKE]
    has_comma, has_point = (any(mark in kinds for kinds in numeric) for mark in ("comma", "point"))
    if separator == "," or (not has_comma and (has_point or separator != ";")):
        return "."
    return "," if has_comma and not has_point else ""


def type_of(census: Census, mark: str) -> str:
    """Return the SQL type that holds every cell of a column."""
    kinds = set(census) - {"missing"}
    if kinds <= {"whole"}:
        return "bigint" if kinds else "string"
    if kinds <= _numbers(mark, kinds):
        return "double"
    if kinds in ({"boolean"}, {"date"}):
        return kinds.pop()
    return "timestamp" if kinds <= {"date", "timestamp"} else "string"


def local_dates(cell: str, title: str, census: Census, order: str | None) -> str | None:
    """If a column holds dates that are not in ISO form, return the SQL that reads them.

    Left as text, they would compare and sort by their first digits.
    """
    kinds = set(census) - {"missing"}
    if not kinds or not kinds <= {*_DATE_PATTERNS, "day or month first"}:
        return None
    shown: set[str | None] = {it for it in kinds if it != "day or month first"} or {order}
    if shown == {None} or len(shown) > 1:
        way_out = "Write them in one form" if len(shown) > 1 else "Pass --read dates=day_first or month_first"
        raise DataError(
            f"Column {title!r} has dates such as {census[min(kinds)].example!r}, whose order of day and "
            f"month is in doubt. {way_out}, or keep them as text with --read text={title}."
        )
    slashed = f"regexp_replace({cell}, '^([^-./ ]+).([^-./ ]+).', '$1/$2/')"
    time = f"try_to_timestamp({slashed}, '{_DATE_PATTERNS[str(*shown)]}[ h:mm[:ss] a][ H:mm[:ss]]')"
    return time if max(census[kind].longest for kind in kinds) > _LONGEST_DATE else f"date({time})"


def stray_cell(census: Census, mark: str) -> str | None:
    """If a column of text is mostly numbers, return a cell that keeps it from being read as numbers."""
    counts = {kind: cells.count for kind, cells in census.items() if kind != "missing"}
    if 2 * sum(counts.get(kind, 0) for kind in _NUMBER_LIKE) < sum(counts.values()):
        return None
    strays = [kind for kind in counts if kind not in _numbers(mark, set(counts))]
    return census[min(strays, key=counts.__getitem__)].example if strays else None


def _numbers(mark: str, kinds: set[str]) -> frozenset[str]:
    """Return the kinds that are numbers. Where the file's mark is in doubt, each column must show its own."""
    if mark == "," or (not mark and "comma" in kinds):
        return _WITH_COMMA
    return _WITH_POINT if mark or "point" in kinds else frozenset({"whole", "scientific"})
