"""The separator, header and quoting of a CSV file."""

import csv
import itertools
import statistics
from collections import Counter
from typing import NamedTuple

from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from rds_spark.errors import DataError

_MOST_TITLE_LINES = 20


class Dialect(NamedTuple):
    separator: str
    names: list[str]
    titles: int  # the rows above the header, blank ones aside
    starts_with_header: bool
    is_spaced: bool  # spaces follow the separators: in the header, or before a quoted cell


def sniff(lines: list[str], name: str, separator: str = "", titles: int | None = None) -> Dialect:
    """Return the dialect of the file that starts with `lines`. What the user gave is not guessed."""
    lines = [line.removeprefix("\ufeff") + "\n" for line in lines if line]
    lines[1:] = [line for line in lines[1:] if '\\"' not in line]  # `quoting` decides what that means
    csv.field_size_limit(max(csv.field_size_limit(), sum(map(len, lines))))
    tables = {it: list(csv.reader(lines, delimiter=it, skipinitialspace=True)) for it in separator or ",\t;|"}
    filled = {it: [row for row in rows if "".join(row).strip()][titles or 0 :] for it, rows in tables.items()}
    separator = max(filled, key=lambda it: _regularity(filled[it]))
    if not (rows := filled[separator]):
        raise DataError(f"{name} is empty: it has no header row.")
    at = _header_row(rows) if titles is None else 0
    names: list[str] = []
    for position, title in enumerate(rows[at]):
        title = title.strip() or f"column{position}"
        taken = {it.lower() for it in names}
        spellings = itertools.chain([title], (f"{title}_{it}" for it in itertools.count(1)))
        names.append(next(it for it in spellings if it.lower() not in taken))
    position = next(it for it, row in enumerate(tables[separator]) if row is rows[at])
    is_spaced = lines[position].count(f"{separator} ") >= len(names) - 1 > 0
    is_spaced |= any(
        it.lstrip(" ")[:1] == '"' != it[0] for row in csv.reader(lines, delimiter=separator) for it in row
    )
    return Dialect(separator, names, titles or at, position == 0, is_spaced)


def _regularity(rows: list[list[str]]) -> tuple[int, int]:
    """Return how many rows have the commonest width above 1, and that width."""
    widths = Counter(len(row) for row in rows)
    best = max(((count, width) for width, count in widths.items() if width > 1), default=(0, 0))
    return best if len(rows[0] if rows else ()) > 1 or 2 * best[0] >= len(rows) else (0, 0)


def _header_row(rows: list[list[str]]) -> int:
    """The header is the first row to name most of the columns that most rows fill. A title fills fewer."""
    width = statistics.mode(len(row) for row in reversed(rows))
    fills = Counter(at for row in rows if len(row) == width for at, it in enumerate(row) if it.strip())
    columns = [at for at, count in fills.items() if 2 * count > max(fills.values())]
    candidates = [
        position
        for position, row in enumerate(rows[: _MOST_TITLE_LINES + 1])
        if 2 * sum(at == 0 or bool(row[at].strip()) for at in columns if at < len(row)) > len(columns)
    ]
    for position in candidates:
        has_words = [any(map(str.isalpha, it)) for it in rows[position] if it.strip()]
        if len(rows[position]) > max(columns):  # a shorter one is a title only above a row of words
            if (any if position == candidates[0] else all)(has_words):
                return position
            break
    return 0


def quoting(lines: DataFrame, name: str, dialect: Dialect, escape: str = '"') -> tuple[str, bool]:
    """Return what escapes a quote, and whether a cell spans lines. Refuse quotes that would swallow rows.

    Each line is matched against the grammar of RFC 4180 twice, as if it began outside a quoted cell and
    inside one, so that tasks need not know what came before.
    """
    sep, value = f"\\x{{{ord(dialect.separator):x}}}", F.col("value")
    line = F.regexp_replace(value, r"\\.", "x") if escape == "\\" else value
    spaces = " *+" if dialect.is_spaced else ""
    cell = rf'{spaces}(?:"(?:[^"]++|"")*+" *+|(?!")[^{sep}]*+)'
    start = rf"^\uFEFF?+(?:{cell}{sep})*+"
    whole, opening = rf"{start}{cell}\z", rf'{start}{spaces}"(?:[^"]++|"")*+\z'
    inside, has_quotes = F.concat(F.lit('"'), line), value.contains('"')
    opens, closes = has_quotes & line.rlike(opening), has_quotes & inside.rlike(whole)
    is_odd = has_quotes & (F.length(F.regexp_replace(line, '[^"]+', "")) % 2 == 1)
    is_stray = has_quotes & ~(line.rlike(whole) | opens | closes | inside.rlike(opening))
    is_row = F.size(F.split(value, sep)) == len(dialect.names)
    if dialect.separator != "\t" and not dialect.is_spaced:
        is_row &= ~(has_quotes & value.contains(f"{dialect.separator} "))  # as in prose
    is_piece = (is_odd | ~has_quotes) & ~is_row & (F.trim(value) != "")
    ((stray, opener, ends, pieces),) = lines.agg(
        F.min(F.when(is_stray, F.substring(value, 1, 10_000))),
        F.min(F.when(opens, F.substring(value, 1, 10_000))),
        F.count_if(is_odd & (opens | closes)),
        F.count_if(is_piece),
    ).collect()
    if stray:
        cause = "ends before its cell does"
    elif opener and ends % 2:
        cause = "is never closed"
    elif opener and pieces <= dialect.titles and len(dialect.names) > 1:
        cause = "joins lines that each look like a row (--read quote=double accepts that)"
    else:
        return escape, bool(opener)
    if escape == '"' and '\\"' in (stray or opener):  # as Spark itself writes
        return quoting(lines, name, dialect, "\\")
    raise DataError(
        f"A quote in {name} {cause}, perhaps in the line {(stray or opener)[:80]!r}. Fix it or, if quotes "
        "are ordinary text in this file, pass --read quote=none."
    )
