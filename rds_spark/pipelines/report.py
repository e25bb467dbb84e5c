"""A job's summary and its failure, for a person and for a scheduler."""

import contextlib
import json
import math
import re
import warnings
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from pyspark.errors import AnalysisException, PySparkException

from rds_spark.engine import Explanation, JavaError, deliberate_cause
from rds_spark.errors import ParameterError
from rds_spark.io import mask_passwords
from rds_spark.pipelines.session import SECRET

_MOST_LINES = 40
_SECRET_SETTING = re.compile(rf"""((?:{SECRET.pattern})[\w.-]*(?:=|['"]: ['"]?))[^\s'"&;]+""", re.I)
_SECRET_CONF = re.compile(  # also as in a properties file, with a space or a colon for the equals sign
    rf"""(\b(?:spark|fs)\.[\w.-]*(?:{SECRET.pattern}|\bkey\b|apikey)[\w.-]*['"]?[\s:=]+['"]?)[^\s'"]+""", re.I
)
_MISUSES = ("PARSE_", "UNRESOLVED_COLUMN", "UNRESOLVED_ROUTINE", "DATATYPE_MISMATCH", "WRONG_NUM_ARGS")
_JAVA_CAUSE = re.compile(r"^(?:Caused by: )?[\w.$]+(?:Exception|Error): (.+)$", re.MULTILINE)


def sources(passes: Iterable[Explanation], input_format: str) -> list[dict[str, Any]]:
    """Return which source read the rows, why, and how many times."""
    if input_format not in ("delta", "parquet", "table"):
        passes = [
            Explanation(it.source, f"the input is {input_format}, not Parquet or Delta") for it in passes
        ]
    return [{"source": it.source, "reason": it.reason, "passes": n} for it, n in Counter(passes).items()]


def our_warnings(caught: Iterable[warnings.WarningMessage]) -> list[str]:
    """Return what the library warned of, and not Spark's or NumPy's notes to programmers."""
    return [
        without_secrets(_with_flags(str(it.message)))
        for it in caught
        if it.category.__module__.startswith("rds_spark")
        or (it.category in (UserWarning, RuntimeWarning) and re.search("rds_spark.pipelines", it.filename))
    ]


def without_secrets(text: str) -> str:
    """Hide the password in a URL, and the value of a setting whose name says that it is secret.

    >>> without_secrets("s3a://AKIA:wJ/al@lake/t, sc://host:443/;token=dapi1;use_ssl=true")
    's3a://AKIA:***@lake/t, sc://host:443/;token=***;use_ssl=true'
    """
    return _SECRET_CONF.sub(r"\1***", _SECRET_SETTING.sub(r"\1***", mask_passwords(text)))


def as_json(summary: Mapping[str, Any]) -> str:
    """Return one line of strict JSON, in which a number that is not finite is null."""
    return json.dumps(_plain(summary), allow_nan=False)


def as_text(summary: Mapping[str, Any]) -> str:
    return re.sub(r"\n{3,}", "\n\n", "\n".join(_lines(_plain(summary))))


def table(header: Sequence[str], rows: Iterable[Sequence[Any]]) -> Iterator[str]:
    """Yield aligned lines: text to the left, numbers to the right."""
    cells = [list(header), *([_shown(value) for value in row] for row in rows)]
    columns = list(zip(*cells, strict=True))
    widths = [max(map(len, column)) for column in columns]
    are_numbers = [all(re.match(r"[-+]?\d|-?$", cell) for cell in column[1:]) for column in columns]
    for row in cells:
        padded = (
            cell.rjust(width) if is_number else cell.ljust(width)
            for cell, width, is_number in zip(row, widths, are_numbers, strict=True)
        )
        yield "  ".join(padded).rstrip()


def foreseen_failure(error: Exception) -> str | None:
    """Return the cause in one line, or None for a bug, which is shown with its traceback."""
    ours = deliberate_cause(error)
    if ours is not None:
        return _with_flags(str(ours))
    if isinstance(error, OSError):
        return str(error)
    if not isinstance(error, PySparkException | JavaError) or "Traceback (most" in str(error):
        return None
    text = str(error).strip()
    is_wrapped = isinstance(error, JavaError) or "Job aborted" in text
    causes = _JAVA_CAUSE.findall(str(error).replace("\n: ", "\n")) if is_wrapped else []
    return re.sub(r" SQLSTATE: .*|;$", "", causes[-1] if causes else text.splitlines()[0])


def is_misuse(error: Exception) -> bool:
    """Say whether the options are at fault, their SQL included, so that a retry cannot help."""
    if isinstance(error, AnalysisException):
        return str(error).lstrip("\n [").startswith(_MISUSES)
    return isinstance(error, ParameterError)


def silence_repeated_errors() -> None:
    """Spark 4 logs each failed query as a page of JSON, and then raises the same."""
    with contextlib.suppress(ImportError):
        from pyspark.logger import PySparkLogger

        for name in ("SQLQueryContextLogger", "DataFrameQueryContextLogger"):
            PySparkLogger.getLogger(name).disabled = True


def _with_flags(message: str) -> str:
    """Spell the library's advice as the command line does."""
    message = re.sub(r'\b(missing|method|loss|embedding|cov|unseen)="(\w+)"', r"--\1 \2", message)
    message = re.sub(r'\bon_delete="(\w+)"', r"--on-delete \1", message)
    message = re.sub(r"\b(l2|start|stream|scratch|cluster|absorb|weight)=(?=[ .])", r"--\1", message)
    return message.replace("overwrite=True", "--overwrite").replace(" as output=", " as --output-column")


def _plain(value: Any) -> Any:
    if hasattr(value, "tolist"):
        return _plain(value.tolist())
    if hasattr(value, "_asdict") or hasattr(value, "asDict"):
        return _plain(value._asdict() if hasattr(value, "_asdict") else value.asDict())
    if isinstance(value, Mapping):
        return {str(key): _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    if isinstance(value, float):
        return value if math.isfinite(value) else None
    if isinstance(value, bytes | bytearray):
        return value.hex()
    return value if value is None or isinstance(value, str | int) else str(value)


def _lines(summary: Mapping[str, Any]) -> Iterator[str]:
    shown = {key: value for key, value in summary.items() if value not in (None, [], {})}
    width = max(map(len, shown), default=0)
    for key, value in shown.items():
        if isinstance(value, dict):
            alike = {
                name: it for name, it in shown.items() if isinstance(it, dict) and list(it) == list(value)
            }
            if key != next(iter(alike)):
                continue  # it is a column of the first one's table
            body = list(table(["", *alike], ([name, *(it[name] for it in alike.values())] for name in value)))
        elif isinstance(value, list) and isinstance(value[0], dict):
            body = list(table(list(value[0]), (row.values() for row in value)))
        else:
            yield f"{key:<{width}}  {_shown(value)}"
            continue
        yield ""
        is_cut = len(body) > _MOST_LINES + 1 and key != "results"  # --limit bounds those
        yield from body[:_MOST_LINES] if is_cut else body
        if is_cut:
            yield f"... and {len(body) - _MOST_LINES:,} more lines, which --json prints"
        yield ""


def _shown(value: Any) -> str:
    if isinstance(value, list):
        return ", ".join(map(_shown, value))
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, float):
        return f"{value:.0f}" if 1e6 <= abs(value) < 1e15 else f"{value:.6g}"
    # Values come from the data, and must not move the terminal's cursor.
    return "-" if value is None else re.sub(r"[\x00-\x1f\x7f-\x9f]", lambda it: repr(it[0])[1:-1], str(value))
