"""Reading a job's input: the options of each format, and its reader."""

import difflib
import re
from collections.abc import Mapping
from typing import Any

from pyspark.sql import DataFrame, SparkSession

from rds_spark.core.parameters import one_of
from rds_spark.errors import DataError, ParameterError
from rds_spark.pipelines.csv_input import LISTING, charset, read_csv
from rds_spark.pipelines.datasets import Dataset
from rds_spark.pipelines.json_input import read_json
from rds_spark.pipelines.uses import Uses

_FILES = " ".join(
    [*LISTING, "basePath modifiedBefore modifiedAfter timeZone ignoreCorruptFiles ignoreMissingFiles"]
)
_TYPES = "text numbers typed dates decimal"
_DELTA = (
    "versionAsOf timestampAsOf readChangeFeed startingVersion startingTimestamp endingVersion endingTimestamp"
)
_PARQUET = f"mergeSchema datetimeRebaseMode int96RebaseMode {_FILES}"
_OPTIONS = {  # Spark ignores a key that it does not know
    "csv": f"sep skip quote encoding formula_guard {_TYPES} {' '.join(LISTING)}",
    "json": f"{_TYPES} multiLine encoding lineSep mode columnNameOfCorruptRecord primitivesAsString "
    "prefersDecimal inferTimestamp dateFormat timestampFormat timestampNTZFormat locale samplingRatio "
    "dropFieldIfAllNull allowComments allowSingleQuotes allowUnquotedFieldNames allowUnquotedControlChars "
    f"allowNumericLeadingZeros allowNonNumericNumbers allowBackslashEscapingAnyCharacter {_FILES}",
    "delta": _DELTA,
    "table": f"{_DELTA} {_PARQUET}",
    "parquet": _PARQUET,
    "orc": f"mergeSchema {_FILES}",
    "libsvm": f"numFeatures vectorType {_FILES}",
}
_CHOICES = {
    "decimal": (".", ","),
    "dates": ("day_first", "month_first"),
    "quote": ("none", "double"),
    "formula_guard": ("true", "false"),
}


def check_options(format: str, options: Mapping[str, Any]) -> None:
    """Refuse a read option that the format does not have, or a wrong value. It needs no Spark."""
    known = _OPTIONS[format].split()
    any_case = [] if format == "csv" else [it.lower() for it in known if it not in _TYPES.split()]
    for key, value in options.items():
        is_hadoops = format != "csv" and str(key).startswith(("fs.", "dfs."))
        if key not in known and str(key).lower() not in any_case and not is_hadoops:
            close = difflib.get_close_matches(str(key), known, 1, 0.75)
            advice = f"Did you mean {close[0]}?" if close else f"It has {', '.join(known)}."
            raise ParameterError(f"The format {format} has no read option {key!r}. {advice}")
        if key in _CHOICES:
            spelled = str(value).lower() if isinstance(value, bool) else value
            one_of(f"The read option {key}", spelled, _CHOICES[key])
    lowered = {str(key).lower(): str(it).lower() for key, it in options.items()}
    if lowered.get("readchangefeed") != "true" and any(re.match("starting|ending", it) for it in lowered):
        raise ParameterError("Delta ignores a starting or ending version without --read readChangeFeed=true.")
    if not str(options.get("skip", 0)).isdecimal():
        raise ParameterError(f"The read option skip must be a number of lines, not {options['skip']!r}.")
    if len(str(options.get("sep", ",")).replace("\\t", "\t")) != 1:
        raise ParameterError(f"The read option sep must be one character, not {options['sep']!r}.")
    if format == "csv":
        charset(options.get("encoding", "utf-8"))


def read(spark: SparkSession, source: Dataset, options: Mapping[str, Any], uses: Uses) -> DataFrame:
    """Return the rows at `source`. In CSV and JSON, only the columns that `uses` names get a type."""
    if source.is_transactional:
        reader = spark.read.options(**options)
        return reader.table(source.name) if source.format == "table" else reader.load(source.name, "delta")
    if "recursivefilelookup" not in map(str.lower, options):
        _require_all_files(spark, source, options)
    if source.format in ("csv", "json"):
        return (read_csv if source.format == "csv" else read_json)(spark, source, options, uses)
    return spark.read.options(**options).load(source.pattern, source.format)


def _require_all_files(spark: SparkSession, source: Dataset, options: Mapping[str, Any]) -> None:
    """Spark passes over a subfolder unless it is named KEY=VALUE, and over the files beside such folders."""

    def listed(**more: Any) -> set[str]:
        files = spark.read.load(source.pattern, "binaryFile", **options, **more)
        is_partitioned = files.columns[-1] != "content"
        return {it for it in files.inputFiles() if not is_partitioned or "=" in it.split("/")[-2]}

    if left_out := listed(recursiveFileLookup=True) - listed():
        raise DataError(
            f"{source} has files at several depths, and Spark would leave out {min(left_out)}. "
            "Pass --read recursiveFileLookup=true to read them all, or false to leave those out."
        )
