"""The separator, escape and header of a CSV file, as DuckDB's sniffer finds them in its first lines."""

import itertools
import re
import tempfile
from dataclasses import dataclass
from pathlib import Path

from rds_spark.errors import DataError

_MOST_TITLE_LINES = 20
_BLANK = re.compile(r'([\s,;|]|"")*')


@dataclass(frozen=True)
class Dialect:
    separator: str
    escape: str
    names: list[str]
    titles: int
    """How many lines stand above the header, blank ones aside."""
    starts_with_header: bool


def sniff(lines: list[str], name: str, separator: str | None = None, titles: int | None = None) -> Dialect:
    """Return the dialect of the file that starts with `lines`. What the user gave is not guessed."""
    import duckdb  # slow to import, and only CSV needs it

    filled = [line for line in lines if not _BLANK.fullmatch(line)]
    quotes = itertools.accumulate(line.count('"') for line in filled)
    whole_rows = max((at for at, count in enumerate(quotes, 1) if count % 2 == 0), default=len(filled))
    filled = filled[:whole_rows]  # the sample may end inside a quoted cell
    if len(filled) <= (titles or 0):
        raise DataError(f"{name} is empty: it has no header row.")
    with tempfile.TemporaryDirectory() as folder, duckdb.connect() as database:
        sample = Path(folder, "sample.csv")

        def sniffed(skipped: int, lenient: bool = True) -> Dialect:
            sample.write_text("\n".join(filled[skipped:]) + "\n", encoding="utf-8")
            ((delimiter, escape, columns),) = database.execute(
                "SELECT Delimiter, Escape, Columns FROM sniff_csv(?, header = true, skip = 0, quote = '\"', "
                f"comment = '', all_varchar = true, ignore_errors = ?{', delim = ?' if separator else ''})",
                [str(sample), lenient, *([separator] if separator else [])],
            ).fetchall()
            names = [column["name"] for column in columns]
            is_first = filled[skipped] == next(filter(None, lines))
            return Dialect(delimiter, "\\" if escape == "\\" else '"', names, skipped, is_first)

        try:
            first = sniffed(titles or 0)
        except duckdb.Error as error:
            raise DataError(f"Cannot read {name} as CSV. {str(error).splitlines()[0]}") from None
        if titles is not None or _is_header(first.names):
            return first
        for skipped in range(1, min(_MOST_TITLE_LINES + 1, len(filled) - 1)):
            try:
                below = sniffed(skipped)
                has_words = any(re.search(r"[^\W\d]", it) for it in below.names)
                if has_words and _is_header(below.names) and sniffed(skipped, lenient=False) == below:
                    return below
            except duckdb.Error:
                continue
        return first


def _is_header(names: list[str]) -> bool:
    """A title fills one cell, or a few. DuckDB calls the empty ones column1, column2 and so on."""
    unnamed = sum(re.fullmatch(f"column0*{at}", name) is not None for at, name in enumerate(names) if at)
    return len(names) > 1 and 2 * unnamed < len(names)
