"""The cells of CSV files as text, wherever Spark can read them."""

import codecs
import functools
import re
from collections.abc import Mapping
from typing import Any

from pyspark.sql import Column, DataFrame, DataFrameReader, SparkSession
from pyspark.sql import functions as F

from rds_spark.engine import quoted
from rds_spark.errors import DataError, ParameterError
from rds_spark.pipelines.csv_dialect import Dialect, quoting, sniff

FORMULA = r"(?!([-+]|[-+]?[\d.,]+([eE][-+]?\d+)?)$)(?='*[-+=@\t\r])"
"""Matches before text that a spreadsheet would run, with any apostrophes that guard it already."""
LISTING = ("recursiveFileLookup", "pathGlobFilter")

_SNIFFED_LINES, _LONGEST_SNIFFED = 200, 1 << 18
_FILE, _ROW, _UNPARSED = "_metadata.file_path", "rds_row", "rds_unparsed"
_HIGH_BYTES = bytes(range(128, 256))


def charset(encoding: str) -> tuple[str, str]:
    """Return the charset for Spark, which knows few, and for a code page what its high bytes stand for."""
    try:
        name = codecs.lookup(encoding).name.removesuffix("-sig")
        if re.fullmatch("utf-(8|16|16-[bl]e|32)", name):
            return re.sub("-(?=[bl]e)", "", name), ""
        name = "cp1252" if name == "iso8859-1" else name  # as browsers do: it only adds characters, such as €
        high = [codecs.getincrementaldecoder(name)("replace").decode(bytes([it])) for it in _HIGH_BYTES]
        if all(high) and b'a,"'.decode(name) == 'a,"':
            return "iso-8859-1", "".join(high)
    except (LookupError, TypeError, ValueError):
        pass
    raise ParameterError(
        f"Cannot read the encoding {encoding!r}. Name utf-16 or a single-byte one, such as cp1252, or save "
        "the file as UTF-8."
    )


def read_cells(
    spark: SparkSession, pattern: str, name: str, options: Mapping[str, Any]
) -> tuple[DataFrame, str]:
    """Return the rows of the files that match `pattern`, and their separator. `name` is for messages."""
    encoding, high = charset(options.get("encoding", "utf-8"))
    is_wide = encoding.startswith(("utf-16", "utf-32"))  # such a file cannot be split among tasks

    def reader() -> DataFrameReader:
        return spark.read.options(encoding=encoding, **{it: options[it] for it in LISTING if it in options})

    def decoded(text: Column) -> Column:
        return F.translate(text, _HIGH_BYTES.decode("latin-1"), high) if high else text

    if encoding == "utf-8":
        files = reader().text(pattern)
    else:
        files = reader().csv(pattern, "value string", sep="\uffff", quote="", multiLine=is_wide)
    lines = files.select(decoded(F.col("value")).alias("value"), F.col(_FILE).alias("file"))
    groups = _files_by_header(lines) if len(files.inputFiles()) > 1 else [[]]
    separator = options.get("sep", "").replace("\\t", "\t")
    skip = int(options["skip"]) if "skip" in options else None
    tables: list[DataFrame] = []
    for paths in groups:
        ours = lines.where(F.col("file").isin(paths)) if len(groups) > 1 else lines
        label = paths[0] if len(groups) > 1 else name
        dialect = sniff(_first_lines(ours, label), label, separator, skip)
        if len(paths) > 1 and not dialect.starts_with_header:
            raise DataError(
                f"The files of {name} have lines above the header. Remove those, or read one file."
            )
        quote = options.get("quote")
        escape, spans_lines = ('"', quote == "double") if quote else quoting(ours, label, dialect)
        positions = [f"c{at}" for at in range(len(dialect.names))]
        cells = reader().csv(
            pattern,
            ", ".join(f"rds_{it} string" for it in [*positions, "unparsed"]),
            sep=dialect.separator,
            quote="" if quote == "none" else '"',
            escape=escape,
            header=dialect.starts_with_header,
            multiLine=spans_lines or is_wide or not dialect.starts_with_header,
            ignoreLeadingWhiteSpace=dialect.is_spaced,
            columnNameOfCorruptRecord=_UNPARSED,
        )
        cells = cells.where(F.col(_FILE).isin(paths)) if len(groups) > 1 else cells
        texts = cells.columns[: len(positions)]
        cells = cells.where(f"concat_ws('', {', '.join(texts)}) RLIKE '[^ \t]'")
        cells = cells.withColumn(_ROW, F.monotonically_increasing_id())
        cells = cells if dialect.starts_with_header else cells.where(F.col(_ROW) > dialect.titles)
        has_guards = _inspect(cells, texts, label, dialect, options)

        columns: list[Any] = [decoded(F.col(it)) for it in texts] if high else texts
        names = dialect.names
        if str(options.get("formula_guard", True)).lower() == "true":
            columns = [F.regexp_replace(it, f"^'{FORMULA}", "") for it in columns] if has_guards else columns
            names = [re.sub(f"^'{FORMULA}", "", it) for it in names]
        folders = [it for it in files.columns[1:] if it.lower() not in map(str.lower, names)]
        tables.append(cells.select(*columns, *map(quoted, folders)).toDF(*names, *folders))
        first, last = ({it.lower() for it in tables[at].columns} - {"column0"} for at in (0, -1))
        if first != last:
            raise DataError(
                f"Only one of {groups[0][0]} and {label} has the column {min(first ^ last)!r}. Give them the "
                "same columns, or choose files with a pattern, such as *.csv."
            )
    return functools.reduce(
        lambda a, b: a.unionByName(b, allowMissingColumns=True), tables
    ), dialect.separator


def _files_by_header(lines: DataFrame) -> list[list[str]]:
    place = F.struct("_metadata.file_block_start", F.monotonically_increasing_id())
    firsts = lines.select("*", place.alias("place")).where("value != ''").groupBy("file")
    headers = firsts.agg(F.min_by("value", "place").alias("header")).groupBy("header")
    return sorted(sorted(row[1]) for row in headers.agg(F.collect_list("file")).collect()) or [[]]


def _first_lines(lines: DataFrame, name: str) -> list[str]:
    start = F.substring(F.col("value").cast("binary"), 1, _LONGEST_SNIFFED)
    rows = lines.select(start).limit(_SNIFFED_LINES).collect()
    text = [it.decode(errors="replace") for (it,) in rows if it and len(it) < _LONGEST_SNIFFED]
    if text and "\0" in text[0]:
        raise _not_utf8(name, text[0][:20])
    return text


def _inspect(
    cells: DataFrame, texts: list[str], name: str, dialect: Dialect, options: Mapping[str, Any]
) -> bool:
    """Refuse a damaged file, and say whether a cell may have the apostrophe that guards a formula."""
    row = F.expr(f"concat_ws(' ', {', '.join(texts)})")
    is_total = F.col(texts[0]).rlike(r"(?i)^\s*(grand )?totals?:?\s*$")
    ((garbled, unparsed, totals, ends_in_total, has_guards),) = cells.agg(
        F.min(F.when(row.contains("\ufffd"), F.regexp_extract(row, ".{0,10}\ufffd.{0,10}", 0))),
        F.min(F.substring(_UNPARSED, 1, 80)),
        F.count(F.when(is_total, 1)),
        F.max_by(is_total, _ROW),
        F.max(row.rlike(r"'[-+=@\t\r]")),
    ).collect()
    garbled = garbled or next((it for it in dialect.names if "\ufffd" in it), None)
    if garbled and "encoding" not in options:
        raise _not_utf8(name, garbled)
    if unparsed is not None:
        raise DataError(
            f"The header of {name} splits into {len(texts)} at {dialect.separator!r}, but the row "
            f"{unparsed!r} does not. Fix it, or pass --read sep=CHARACTER, skip=TITLE_LINES or quote=none."
        )
    if totals == 1 and ends_in_total and dialect.names[0].lower() not in str(options.get("text", "")).lower():
        raise DataError(
            f"The last row of {name} is a total, so it seems to sum up the others. "
            f"Delete it or, if it is data, pass --read text={dialect.names[0]}."
        )
    return bool(has_guards)


def _not_utf8(name: str, sample: str) -> DataError:
    return DataError(
        f"{name} is not UTF-8 text, near {sample!r}. Name its encoding, as in --read encoding=cp1252 or "
        "encoding=utf-16. With encoding=utf-8, damaged characters are accepted."
    )
