"""CSV files, read by Spark as text wherever it can reach them."""

import codecs
import functools
import re
from collections.abc import Mapping
from typing import Any

from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F

from rds_spark.engine import quoted
from rds_spark.errors import DataError, ParameterError
from rds_spark.pipelines.cell_types import named_columns, with_types
from rds_spark.pipelines.csv_dialect import Dialect, quoting, sniff
from rds_spark.pipelines.datasets import Dataset
from rds_spark.pipelines.uses import Uses

FORMULA = r"(?!([-+]|[-+]?[\d.,]+([eE][-+]?\d+)?)$)(?='*[-+=@\t\r])"
"""Matches before text that a spreadsheet would run, with any apostrophes that guard it already."""
LISTING = ("recursiveFileLookup", "pathGlobFilter")

_SNIFFED_LINES, _LONGEST_SNIFFED = 200, 1 << 18
_FILE, _ROW, _UNPARSED = "_metadata.file_path", "rds_row", "rds_unparsed"
_PARTITION_STRIDE = 1 << 33  # of monotonically_increasing_id
_HIGH_BYTES = bytes(range(128, 256))


def charset(encoding: str) -> tuple[str, str]:
    """Return the charset for Spark, which has no code pages, and a code page's characters 128 to 255."""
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


def read_csv(spark: SparkSession, source: Dataset, options: Mapping[str, Any], uses: Uses) -> DataFrame:
    """Read the files that share a first line in one dialect, and unite those tables by column name."""
    load = functools.partial(_load, spark, source, options)
    if "encoding" in options:  # Spark's text reader, which is three times as fast, knows only UTF-8
        all_lines = load(["value"], sep="\uffff", quote="")
    else:
        all_lines = spark.read.text(source.pattern, **{it: options[it] for it in LISTING if it in options})
    quote, separator = options.get("quote"), options.get("sep", "").replace("\\t", "\t")
    skip, tables = int(options["skip"]) if "skip" in options else None, []
    groups = _files_by_header(all_lines) if len(all_lines.inputFiles()) > 1 else [[]]
    for paths in groups:
        name, is_ours = (paths[0], F.col(_FILE).isin(paths)) if groups[1:] else (str(source), F.lit(True))
        lines = all_lines.where(is_ours)
        dialect = sniff(_first_lines(lines, name), name, separator, skip)
        if paths[1:] and not dialect.starts_with_header:
            raise DataError(f"Files in {source} have lines above the header. Remove those, or read one file.")
        escape, spans_lines = ('"', quote == "double") if quote else quoting(lines, name, dialect)
        cells = load(
            [*(f"rds_c{at}" for at in range(len(dialect.names))), _UNPARSED],
            multiLine=spans_lines or not dialect.starts_with_header,
            sep=dialect.separator,
            quote="" if quote == "none" else '"',
            escape=escape,
            header=dialect.starts_with_header,
            ignoreLeadingWhiteSpace=dialect.is_spaced,
            columnNameOfCorruptRecord=_UNPARSED,
        )
        tables.append(_data_rows(cells.where(is_ours), name, len(paths) or 1, dialect, options))
        first, last = ({it.lower() for it in tables[at].columns} - {"column0"} for at in (0, -1))
        if first != last:
            raise DataError(
                f"Only one of {groups[0][0]} and {name} has the column {min(first ^ last)!r}. Give them the "
                "same columns, or choose files with a pattern, such as *.csv."
            )
    rows = functools.reduce(lambda a, b: a.unionByName(b, allowMissingColumns=True), tables)
    return with_types(rows, uses, options, dialect.separator)


def _load(
    spark: SparkSession, source: Dataset, options: Mapping[str, Any], columns: list[str], **layout: Any
) -> DataFrame:
    """Return the cells as text, and behind them the columns of KEY=VALUE folders."""
    encoding, high = charset(options.get("encoding", "utf-8"))
    if encoding.startswith(("utf-16", "utf-32")):  # such a file cannot be split among tasks
        layout["multiLine"] = True
    layout |= {it: options[it] for it in LISTING if it in options}
    df = spark.read.csv(source.pattern, " string, ".join(columns) + " string", encoding=encoding, **layout)
    latin = _HIGH_BYTES.decode("latin-1")
    return df.withColumns({it: F.translate(it, latin, high) for it in columns}) if high else df


def _files_by_header(lines: DataFrame) -> list[list[str]]:
    place = F.struct("_metadata.file_block_start", F.monotonically_increasing_id())
    placed = lines.where("value != ''").select("value", F.col(_FILE).alias("file"), place.alias("place"))
    headers = placed.groupBy("file").agg(F.min_by("value", "place").alias("header")).groupBy("header")
    return sorted(sorted(row[1]) for row in headers.agg(F.collect_list("file")).collect()) or [[]]


def _first_lines(lines: DataFrame, name: str) -> list[str]:
    starts = lines.select(F.substring(F.col("value").cast("binary"), 1, _LONGEST_SNIFFED)).head(
        _SNIFFED_LINES
    )
    text = [it.decode(errors="replace") for (it,) in starts if it and len(it) < _LONGEST_SNIFFED]
    if text and "\0" in text[0]:
        raise _not_utf8(name, text[0][:20])
    return text


def _data_rows(
    cells: DataFrame, name: str, files: int, dialect: Dialect, options: Mapping[str, Any]
) -> DataFrame:
    """Drop the title rows and the blank ones, check the others in one pass, and name the columns."""
    names, width = dialect.names, len(dialect.names)
    columns, folders = cells.columns[:width], cells.columns[width + 1 :]
    row = F.expr(f"concat_ws(' ', {', '.join(columns)})")
    cells = cells.where(row.rlike("[^ \t]")).withColumn(_ROW, F.monotonically_increasing_id())
    if not dialect.starts_with_header:  # one unsplit file, in any partition
        cells = cells.where(F.col(_ROW) % _PARTITION_STRIDE > dialect.titles)
    is_total = F.col(columns[0]).rlike(r"(?i)^\s*(grand )?totals?:?\s*$")
    ((garbled, unparsed, totals, ends_in_total, has_guards),) = cells.agg(
        F.min(F.when(row.contains("\ufffd"), F.regexp_extract(row, ".{0,10}\ufffd.{0,10}", 0))),
        F.min(F.substring(_UNPARSED, 1, 80)),
        F.count_if(is_total),
        F.max_by(is_total, _ROW),
        F.max(row.rlike(r"'[-+=@\t\r]")),
    ).collect()
    garbled = garbled or next((it for it in names if "\ufffd" in it), None)
    if garbled and "encoding" not in options:
        raise _not_utf8(name, garbled)
    if unparsed is not None:
        raise DataError(
            f"The header of {name} splits into {width} at {dialect.separator!r}, but the row "
            f"{unparsed!r} does not. Fix it, or pass --read sep=CHARACTER, skip=TITLE_LINES or quote=none."
        )
    if totals <= files and ends_in_total and names[0] not in named_columns("text", options, names + folders):
        raise DataError(
            f"The last row of {name} is a total, so it seems to sum up the others. "
            f"Delete it or, if it is data, pass --read text={names[0]}."
        )
    if str(options.get("formula_guard", True)).lower() == "true":
        names = [re.sub(f"^'{FORMULA}", "", it) for it in names]
        if has_guards:
            cells = cells.withColumns({it: F.regexp_replace(it, f"^'{FORMULA}", "") for it in columns})
    folders = [it for it in folders if it.lower() not in map(str.lower, names)]
    return cells.select(*columns, *map(quoted, folders)).toDF(*names, *folders)


def _not_utf8(name: str, sample: str) -> DataError:
    return DataError(
        f"{name} is not UTF-8 text, near {sample!r}. Name its encoding, as in --read encoding=cp1252 or "
        "encoding=utf-16. With encoding=utf-8, damaged characters are accepted."
    )
