"""Types for the columns of a text file that a job computes on, decided by every cell.

Spark's own inference reads the id 007 as 7 and a long id as a rounded double, knows no decimal comma, and
makes text of a column of numbers for one bad cell, which a fit would then take for categories.
"""

import math
import re
from collections.abc import Collection, Iterable, Mapping
from typing import Any, NamedTuple

from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from rds_spark.errors import DataError, ParameterError
from rds_spark.pipelines.job import Names
from rds_spark.pipelines.uses import Role, Uses

WRITTEN = "__rds_written_"
"""Before a column's name: the same cells as the output takes them. `as_written` swaps them in."""

_WHOLE = r"[-+]?(0|[1-9]\d*)"
_LONG = r"(0|[1-9]\d{0,17}|[1-8]\d{18}|9[01]\d{17})"
_EXPONENT = r"[eE][-+]?\d+"
_DAY, _MONTH, _LATE_DAY = r"(0?[1-9]|[12]\d|3[01])", r"(0?[1-9]|1[0-2])", r"(1[3-9]|2\d|3[01])"
_MONTH_NAME = "(?i:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)"
_ISO_CLOCK = r"([T ]\d\d:\d\d(:\d\d(\.\d+)?)?( ?(Z|UTC|[-+]\d\d(:?\d\d)?))?)?"
_CLOCK = r"( \d\d?:\d\d(:\d\d)?( [AP]M)?)?"
_KINDS = {  # the first that matches
    "whole": rf"-?{_LONG}",
    "plus": rf"\+{_LONG}",  # as in a phone number
    "point": rf"{_WHOLE}\.(\d{{0,2}}|\d{{4,}})|[-+]?(0?|[1-9]\d{{3,}})\.\d+",
    "point or thousands": rf"{_WHOLE}\.\d{{3}}",
    "comma or thousands": r"[-+]?[1-9]\d{0,2},\d{3}",
    "comma": rf"{_WHOLE},\d+({_EXPONENT})?",
    "scientific": rf"{_WHOLE}(\.\d*)?{_EXPONENT}|(?i:[-+]?inf(inity)?)",
    "padded": r"0\d{1,17}",
    "long id": r"[-+]?\d+",
    "missing": r"(?i)na|n/a|nan|null|#n/a|\\N",
    "boolean": r"(?i)true|false",
    "iso": rf"\d{{4}}-(?=\d\d-\d\d){_MONTH}-{_DAY}{_ISO_CLOCK}",
    "day_first": rf"({_DAY}\.{_MONTH}\.|{_LATE_DAY}[-/]{_MONTH}[-/])\d{{4}}{_CLOCK}",
    "month_first": rf"{_MONTH}[-/]{_LATE_DAY}[-/]\d{{4}}{_CLOCK}",
    "day or month first": rf"{_MONTH}[-/]{_MONTH}[-/]\d{{4}}{_CLOCK}",
    "year first": rf"\d{{4}}/{_MONTH}/{_DAY}{_CLOCK}",
    "month name": rf"{_DAY}[- ]{_MONTH_NAME}[- ]\d{{4}}{_CLOCK}",
    "other date": rf"(\d\d?[-./]\d\d?[-./]|"
    rf"(\w+,? |\d\d?-)?{_MONTH_NAME}\p{{L}}*[-. ]+(\d\d?,? )?)\d\d(\d\d)?( .*)?",
    "dressed number": r"(?U)\W*\d[\d\W]*(\p{L}{1,4}\W*)?",  # (12), 1 234, $5, 12 kg
}
_DATE_PATTERNS = {
    "day_first": "d/M/yyyy",
    "month_first": "M/d/yyyy",
    "year first": "yyyy/M/d",
    "month name": "d/MMM/yyyy",
}
_LOCAL_DATES = {*_DATE_PATTERNS, "day or month first"}
_WITH_POINT = {"whole", "plus", "point", "point or thousands", "scientific"}
_WITH_COMMA = {"whole", "plus", "comma", "comma or thousands", "scientific"}
_TYPES = ("bigint", "double", "boolean", "date", "timestamp")
_NUMBER_LIKE = _WITH_POINT | _WITH_COMMA | {"padded", "long id", "dressed number"}
_LONGEST_DATE = len("31 Jan 2024")
# What a double or a timestamp would round: 16 digits before the mark, 18 in all, or nanoseconds.
_ROUNDED = r"^[-+]?(\d{16}|[0.,]*+(\d[.,]?){17}0*[1-9])|:\d\d\.\d{6}0*[1-9]"


class KindStats(NamedTuple):
    """The cells of one kind in one column."""

    rows: int
    distinct: int
    example: str  # a longest one
    shortest: int
    rounded: str | None


ColumnProfile = dict[str, KindStats]


def with_types(
    df: DataFrame, uses: Uses, options: Mapping[str, Any], separator: str = "", numbers: Collection[str] = ()
) -> DataFrame:
    """Convert the text columns that `uses` names.

    Without a `separator` they are from JSON, where `numbers` had no quotes and all others did.
    """
    titles = [name for name, data_type in df.dtypes if data_type == "string"]
    as_text, unpadded, asked = (named_columns(it, options, df.columns) for it in ("text", "numbers", "typed"))
    roles, asked = uses.roles(titles), asked | unpadded
    stored = {name.lower(): it for name, it in (uses.written or {}).items()}
    written = {it: stored.get(it.lower(), stored.get("*")) for it in titles}
    kept = {it for it in numbers if uses.written is not None and written[it] != "string"}
    wanted = [it for it in titles if it in roles or it in asked or it in kept or written[it] in _TYPES]
    # The titles stay out of the SQL, in which Spark would fill in ${env:NAME} even inside quotes.
    raw = {title: f"c{at}" for at, title in enumerate(df.columns)}
    cells = df.toDF(*raw.values())
    clean = {it: f"nullif(btrim({raw[it]}, ' \t'), '')" if separator else raw[it] for it in titles}
    found = _profile_columns(cells, {it: clean[it] for it in wanted if it not in as_text})
    if separator not in ("", ",") and any("thousands" in kind for it in found.values() for kind in it):
        found = _profile_columns(cells, clean)  # any column may show the decimal mark
    mark = options.get("decimal") or _decimal_mark(found.values(), separator or ",")

    columns, twins = dict(raw), {}
    for title in wanted:
        used, profile = roles.get(title, set()), found.get(title, {})
        if separator:
            profile.pop("missing", None)
        if title in unpadded and "padded" in profile:
            profile["whole"] = profile.pop("padded")
        column = _Column(cells, title, clean[title], profile, mark, options.get("dates"))
        if title in as_text or "text" in used:
            columns[title] = clean[title] if used else raw[title]
        elif title in numbers:  # one that is only written keeps its digits, as text
            if used or not column.rounded({"key"}):
                column.require_exact("double", used)
                columns[title] = f"try_cast(replace({raw[title]}, '\"') AS double)"
        elif title in asked or (used and (separator or "feature" in used or "key" not in used)):
            columns[title] = column.converted(column.type_for(used), used)
        if uses.written is None or title in kept:
            continue
        if written[title] in _TYPES and title not in as_text:
            twins[WRITTEN + title] = column.converted(str(written[title]), {"key"})
        elif written[title] or columns[title] == clean[title] or not (separator or title in asked):
            twins[WRITTEN + title] = raw[title]
    return cells.selectExpr(*columns.values(), *twins.values()).toDF(*columns, *twins)


class _Column(NamedTuple):
    """A column of text, and the SQL that converts it."""

    cells: DataFrame
    title: str
    sql: str
    profile: ColumnProfile
    mark: str
    order: str | None

    def misfits(self, data_type: str) -> list[KindStats]:
        """Return the cells that the type cannot hold. Without a known mark, the column must show its own."""
        mark = self.mark or ("," if "comma" in self.profile else "." if "point" in self.profile else "")
        kinds = {
            "bigint": {"whole", "plus"},
            "double": {",": _WITH_COMMA, ".": _WITH_POINT, "": _WITH_COMMA & _WITH_POINT}[mark],
            "boolean": {"boolean"},
        }.get(data_type, {"iso"} if "iso" in self.profile else _LOCAL_DATES)
        longest = _LONGEST_DATE if data_type == "date" else math.inf
        return [it for kind, it in self.profile.items() if kind not in kinds or len(it.example) > longest]

    def type_for(self, used: set[Role]) -> str:
        """Return the first type that holds every cell, or else text."""
        kinds = set(self.profile)
        if not kinds or (used == {"key"} and "plus" in kinds):
            return "string"
        if fitting := next((it for it in _TYPES if not self.misfits(it)), None):
            return fitting
        lengths = {length for it in self.profile.values() for length in (it.shortest, len(it.example))}
        is_code = "feature" not in used and len(lengths) == 1 and kinds <= _NUMBER_LIKE  # as zip codes
        if is_code or not used & {"feature", "compared"}:
            return "string"
        # Text would be fitted as categories, and sort 10 before 9. So `converted` names the stray cell.
        if self.is_mostly(_NUMBER_LIKE):
            return "double"
        is_dates = "compared" in used and self.is_mostly({*_LOCAL_DATES, "iso", "other date"})
        return "timestamp" if is_dates else "string"

    def is_mostly(self, kinds: set[str]) -> bool:
        """Say whether these kinds make up half of the rows, or half of the distinct values."""
        votes = [(1 if kind in kinds else -1, it) for kind, it in self.profile.items()]
        return sum(v * it.rows for v, it in votes) >= 0 or sum(v * it.distinct for v, it in votes) >= 0

    def converted(self, data_type: str, used: set[Role]) -> str:
        """Return the SQL of the conversion, or name a cell that would not convert exactly."""
        if data_type == "string":
            return self.sql
        self.require_fit(data_type)
        self.require_exact(data_type, used)
        text = self.sql
        if data_type == "double":
            return f"try_cast(nullif(lower(replace({text}, ',', '.')), 'nan') AS double)"
        if data_type in ("bigint", "boolean") or not self.profile:
            return f"try_cast({text} AS {data_type})"
        if "iso" in self.profile:  # Spark knows no zone after a time without seconds
            time = f"regexp_replace({text}, '^(.{{13}}:..)(?!:)', '$1:00')"
        else:
            slashed = f"regexp_replace({text}, '^([^-./ ]+).([^-./ ]+).', '$1/$2/')"
            time = f"try_to_timestamp({slashed}, '{self.date_pattern()}[ h:mm[:ss] a][ H:mm[:ss]]')"
        sql = f"try_cast({time} AS {data_type})"
        if failed := self.cells.where(f"{sql} IS NULL AND {text} RLIKE '[0-9]'").selectExpr(text).first():
            raise self.error(f"{failed[0]!r}, which is no date or time that exists")
        return sql

    def date_pattern(self) -> str:
        shown = {it for it in self.profile if it in _DATE_PATTERNS} or {self.order or ""}
        if len(shown) > 1 or shown == {""}:
            example = self.profile[min(self.profile)].example
            raise self.error(
                f"dates such as {example!r}, whose order of day and month is in doubt",
                "Write them in one form" if len(shown) > 1 else "Pass --read dates=day_first or month_first",
            )
        return _DATE_PATTERNS[shown.pop()]

    def require_fit(self, data_type: str) -> None:
        if not (misfits := self.misfits(data_type)):
            return
        stray, way_out = min(misfits, key=lambda it: it.rows).example, "Fix the cells"
        if re.fullmatch(r"0\d+", stray):
            way_out = f"Drop the zeros with --read numbers={self.title}"
        elif data_type == "double" and (mark := re.fullmatch(r"[-+]?\d+([.,])\d+", stray)):
            way_out = (
                f"Remove thousands separators, pass --read decimal={mark[1]} if that is the decimal mark"
            )
        kind = {"bigint": "whole number", "double": "number", "timestamp": "date"}.get(data_type, data_type)
        raise self.error(f"{stray!r}, which is not a plain {kind}", way_out)

    def rounded(self, used: set[Role]) -> str | None:
        """Return a cell whose last digits would be lost and would matter: any of a key, or an integer's."""
        matter = "" if "key" in used or not used else r"[-+]?\d{16}" if "compared" in used else "(?!)"
        cells = (it.rounded for it in self.profile.values())
        return next((it for it in cells if it and re.match(matter, it)), None)

    def require_exact(self, data_type: str, used: set[Role]) -> None:
        if data_type != "bigint" and (cell := self.rounded(used)):
            others = [it.example for kind, it in self.profile.items() if kind != "whole"]
            beside = f" beside {others[0]!r}" if others and others[0] != cell else ""
            raise self.error(f"{cell!r}{beside}, and a {data_type} cannot hold all its digits")

    def error(self, cells: str, way_out: str = "Fix the cells") -> DataError:
        return DataError(
            f"Column {self.title!r} has {cells}. {way_out}, or take the column as text, in a new output, "
            f"with --read text={self.title}."
        )


def _profile_columns(cells: DataFrame, columns: Mapping[str, str]) -> dict[str, ColumnProfile]:
    """Count the kinds of cell in each column, in one pass whose plan does not grow with the width."""
    titles, cell, kind = list(columns), F.col("col"), F.when(F.lit(False), "")
    found: dict[str, ColumnProfile] = {title: {} for title in titles}
    if not titles:
        return found
    for name, pattern in _KINDS.items():
        kind = kind.when(cell.rlike(rf"\A(?:{pattern})\z"), name)
    start = F.substring(cell, 1, 80)
    length = F.length(start)
    facts = [F.count("*"), F.approx_count_distinct(start, 0.1), F.max_by(start, length), F.min(length)]
    groups = (
        cells.selectExpr(f"posexplode(array({', '.join(columns.values())}))")
        .where(cell.isNotNull())
        .groupBy("pos", kind.otherwise("text"))
        .agg(*facts, F.max(F.when((length > 15) & cell.rlike(_ROUNDED), start)))
    )
    for position, name, *values in groups.collect():
        found[titles[position]][name] = KindStats(*values)
    return found


def _decimal_mark(columns: Iterable[ColumnProfile], separator: str) -> str:
    """Return the file's decimal mark, or "" if 1.234 might as well have a thousands separator."""
    numeric = [kinds for profile in columns if (kinds := set(profile) - {"missing"}) <= _NUMBER_LIKE]
    has_comma, has_point = (any(mark in kinds for kinds in numeric) for mark in ("comma", "point"))
    if separator == "," or (not has_comma and (has_point or separator != ";")):
        return "."
    return "," if has_comma and not has_point else ""


def named_columns(option: str, options: Mapping[str, Any], names: list[str]) -> set[str]:
    """Return the columns that a read option lists."""
    spelled, wanted = {name.lower(): name for name in names}, Names.parse(options.get(option) or ())
    for name in wanted:
        if name.lower() not in spelled and name != "*":
            raise ParameterError(f"The read option {option} names {name!r}, which is not a column.")
    return set(names) if "*" in wanted else {spelled[name.lower()] for name in wanted}
