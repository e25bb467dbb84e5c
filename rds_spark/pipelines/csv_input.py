"""CSV as people save it. DuckDB sniffs the first lines, and Spark reads the rest wherever it is stored."""

import re
from collections.abc import Iterable, Mapping
from typing import Any

from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F
from pyspark.sql.types import StringType, StructField, StructType

from rds_spark.core.parameters import one_of
from rds_spark.engine import quoted
from rds_spark.errors import DataError, ParameterError
from rds_spark.pipelines import csv_types
from rds_spark.pipelines.csv_dialect import Dialect, sniff
from rds_spark.pipelines.csv_types import Cells, Census

OPTIONS = ("sep", "skip", "decimal", "dates", "text", "numbers", "encoding")
_SNIFFED_LINES = 500
_UNPARSED = "rds_unparsed_line"
_STRAY = "rds_stray_cell"


def check_options(options: Mapping[str, Any]) -> None:
    for key in options:
        if key not in OPTIONS:
            raise ParameterError(f"CSV has no read option {key!r}. It has {', '.join(OPTIONS)}.")
    if options.get("decimal", ".") not in (".", ","):
        raise ParameterError(f"The read option decimal must be '.' or ',', not {options['decimal']!r}.")
    one_of("The read option dates", options.get("dates", "day_first"), ("day_first", "month_first"))
    if not str(options.get("skip", 0)).isdecimal():
        raise ParameterError(f"The read option skip must be a number of lines, not {options['skip']!r}.")


def read_csv(spark: SparkSession, pattern: str, name: str, options: Mapping[str, Any]) -> DataFrame:
    """Return the typed rows of the files that match `pattern`. `name` stands for them in messages."""
    encoding = options.get("encoding")
    lines = spark.read.text(pattern)
    skip = int(options["skip"]) if "skip" in options else None
    separator = options.get("sep", "").replace("\\t", "\t")
    dialect = sniff(_first_lines(lines, name, encoding), name, separator, skip)
    cells = _read_cells(spark, pattern, name, lines, dialect, encoding)
    positions = [f"c{at}" for at in range(len(dialect.names))]
    is_filled = F.coalesce(*positions).isNotNull()

    *columns, unparsed = _take_census(cells.where(is_filled), [*positions, _UNPARSED])
    as_text, as_numbers = (_named(key, options.get(key, ()), dialect.names) for key in ("text", "numbers"))
    _refuse_damage(name, dialect, columns, unparsed, encoding, as_text)
    mark = options.get("decimal") or csv_types.decimal_mark(columns, dialect.separator)
    typed, strays, order = [], {}, options.get("dates")
    for position, title, census in zip(positions, dialect.names, columns, strict=True):
        if title in as_numbers:
            census = {"whole" if kind == "padded" else kind: cells for kind, cells in census.items()}
        if title not in as_text and (sql := csv_types.local_dates(position, title, census, order)):
            typed.append(sql)
            continue
        data_type = "string" if title in as_text else csv_types.type_of(census, mark)
        text = f"replace({position}, ',', '.')" if data_type == "double" and mark != "." else position
        if data_type == "double" and "missing" in census:
            text = f"nullif(lower({text}), 'nan')"
        typed.append(f"try_cast({text} AS {data_type})")
        if data_type == "string" and title not in as_text and (stray := csv_types.stray_cell(census, mark)):
            strays[title] = stray
    partitions = lines.columns[1:]
    # The titles stay out of the SQL, in which Spark would fill in ${env:NAME} even inside quotes.
    df = cells.where(is_filled).selectExpr(*typed, *map(quoted, partitions)).toDF(*dialect.names, *partitions)
    marked = {title: F.col(quoted(title)).alias(title, metadata={_STRAY: it}) for title, it in strays.items()}
    return df.select(*(marked.get(title, quoted(title)) for title in df.columns)) if marked else df


def require_clean_numbers(df: DataFrame, names: Iterable[str]) -> None:
    """Refuse a column that a few bad cells of a CSV file have turned into text."""
    wanted = {name.lower() for name in names}
    for field in df.schema:
        if _STRAY in field.metadata and field.name.lower() in wanted:
            stray = field.metadata[_STRAY]
            way_out = "Fix the cells"
            if re.fullmatch(r"0\d+", stray):
                way_out = f"Drop the zeros with --read numbers={field.name}"
            elif found := re.fullmatch(r"[-+]?\d+([.,])\d+", stray):
                way_out = f"Remove thousands separators, name the decimal mark with --read decimal={found[1]}"
                way_out += " if it is one"
            raise DataError(
                f"Column {field.name!r} looks like numbers, but {stray!r} is not a plain one. "
                f"{way_out}, or use the column as categories with --read text={field.name}."
            )


def _first_lines(lines: DataFrame, name: str, encoding: str | None) -> list[str]:
    rows = lines.select(F.col("value").cast("binary")).limit(_SNIFFED_LINES).collect()
    data = b"\n".join(row[0] for row in rows)
    try:
        text = data.decode(encoding or "utf-8", "replace" if encoding else "strict")
    except UnicodeDecodeError as error:
        raise _not_utf8(
            name, data[max(0, error.start - 10) : error.end + 10].decode(errors="replace")
        ) from None
    except LookupError:
        raise ParameterError(f"There is no encoding {encoding!r}. Try iso-8859-1 or utf-16.") from None
    return text.split("\n")


def _read_cells(
    spark: SparkSession, pattern: str, name: str, lines: DataFrame, dialect: Dialect, encoding: str | None
) -> DataFrame:
    """Return the rows below the header as text, in columns c0, c1 and so on."""
    several_files = len(lines.inputFiles()) > 1
    if several_files and not dialect.starts_with_header:
        raise DataError(f"The files of {name} have lines above the header. Remove those, or read one file.")
    # Only a file without line breaks inside quotes can be split among tasks.
    is_one_piece = (
        bool(encoding) or _has_quoted_line_breaks(lines, name, dialect) or not dialect.starts_with_header
    )
    schema = StructType([StructField(title, StringType()) for title in [*dialect.names, _UNPARSED]])
    cells = spark.read.csv(
        pattern,
        schema,
        sep=dialect.separator,
        escape=dialect.escape,
        encoding=encoding,
        header=dialect.starts_with_header,
        enforceSchema=not several_files,  # False makes Spark compare each file's header
        multiLine=is_one_piece,
        ignoreLeadingWhiteSpace=True,
        ignoreTrailingWhiteSpace=True,
        columnNameOfCorruptRecord=_UNPARSED,
    )
    positions = [f"c{at}" for at in range(len(dialect.names))]
    cells = cells.toDF(*positions, *cells.columns[len(positions) :])
    if dialect.starts_with_header:
        return cells
    filled = cells.where(F.coalesce(*positions).isNotNull())
    numbered = filled.withColumn("rds_row", F.monotonically_increasing_id())
    return numbered.where(F.col("rds_row") > dialect.titles).drop("rds_row")


def _has_quoted_line_breaks(lines: DataFrame, name: str, dialect: Dialect) -> bool:
    """Also refuse a quote that is never closed, which would swallow the rows below it."""
    line = F.regexp_replace("value", r"\\.", "") if dialect.escape == "\\" else F.col("value")
    unbalanced = lines.where(line.contains('"') & (F.length(F.regexp_replace(line, '[^"]+', "")) % 2 == 1))
    opens = line.rlike(rf'(^|\Q{dialect.separator}\E)\s*"([^"]|"")*+$')
    ((count, opening),) = unbalanced.agg(
        F.count("*"), F.min(F.when(opens, F.substring(line, 1, 80)))
    ).collect()
    if count % 2 and opening is not None:
        raise DataError(f"A quote in {name} is never closed, perhaps in the line {opening!r}. Close it.")
    return opening is not None


def _take_census(cells: DataFrame, columns: list[str]) -> list[Census]:
    """Count the kinds of cell in each column, in one pass whose plan does not grow with the width."""
    rows = cells.select(F.monotonically_increasing_id().alias("row"), F.array(*columns).alias("cells"))
    groups = (
        rows.select("row", F.posexplode("cells").alias("position", "cell"))
        .groupBy("position", csv_types.kind_of(F.col("cell")))
        .agg(F.count("*"), F.min(F.substring("cell", 1, 80)), F.max("row"), F.max(F.length("cell")))
    )
    found: list[dict[str, Cells]] = [{} for _ in columns]
    for position, kind, *facts in groups.collect():
        found[position][kind] = Cells(*facts)
    return list(found)


def _refuse_damage(
    name: str, dialect: Dialect, columns: list[Census], unparsed: Census, encoding: str | None, text: set[str]
) -> None:
    for census in columns:
        if "garbled" in census and not encoding:
            raise _not_utf8(name, census["garbled"].example)
    for cells in unparsed.values():
        if cells.example is not None:
            raise DataError(
                f"The header of {name} splits into {len(columns)} at {dialect.separator!r}, but the row "
                f"{cells.example!r} does not. Fix it, or pass --read sep=CHARACTER or skip=TITLE_LINES."
            )
    total = None if dialect.names[0] in text else columns[0].get("total")
    if total and total.count == 1 and total.last_row == max(it.last_row for it in columns[0].values()):
        raise DataError(
            f"The last row of {name} starts with {total.example!r}, so it seems to sum up the others. "
            f"Delete it or, if it is data, pass --read text={dialect.names[0]}."
        )


def _named(option: str, given: str | Iterable[str], names: list[str]) -> set[str]:
    spelled = {name.lower(): name for name in names}
    wanted = [str(name).strip() for name in (given.split(",") if isinstance(given, str) else given)]
    for name in wanted:
        if name.lower() not in spelled:
            raise ParameterError(f"The read option {option} names {name!r}, which is not in the header.")
    return {spelled[name.lower()] for name in wanted}


def _not_utf8(name: str, sample: str) -> DataError:
    return DataError(
        f"{name} is not UTF-8 text, near {sample!r}. Save it as UTF-8, or name its encoding, "
        "as in --read encoding=iso-8859-1 or encoding=utf-16."
    )
