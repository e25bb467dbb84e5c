"""The `replaceWhere` predicate that covers the touched groups, so that Delta rewrites only their files."""

import datetime
import re

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F
from pyspark.sql import types as T

from rds_spark.engine import quoted

NOTHING = "false"
_MOST_LISTED = 200
_LONGEST_STRING = 200
_PLAIN = re.compile(rb"[\w ./:@+=-]*")
_EPOCH = datetime.datetime(1970, 1, 1, tzinfo=datetime.timezone.utc)
_FORMS = {
    T.IntegralType: "{}",
    T.BooleanType: "{}",
    T.DecimalType: "{}BD",
    T.DateType: "DATE'{}'",
    T.TimestampNTZType: "TIMESTAMP_NTZ'{}'",
}


def covering_predicate(groups: DataFrame) -> str | None:
    """Return a condition that every row of `groups` meets, or None if no column narrows the table down.

    Each column is limited to its values or, if they are many, to their range.
    """
    conditions = []
    for field in groups.schema:
        if isinstance(field.dataType, (*_FORMS, T.StringType, T.TimestampType)) and "${" not in field.name:
            condition = _of_column(groups.select(F.col(quoted(field.name)).alias("value")), field)
            if condition == NOTHING:
                return NOTHING
            conditions.append(condition)
    return " AND ".join(filter(None, conditions)) or None


def _of_column(values: DataFrame, field: T.StructField) -> str | None:
    name, kind = quoted(field.name), field.dataType
    some = values.distinct().limit(_MOST_LISTED + 1)
    texts = [row[0] for row in some.select(_text("value", kind)).collect()]
    is_listed, has_null = len(texts) <= _MOST_LISTED, None in texts
    if not is_listed:
        ends = values.agg(F.min("value").alias("low"), F.max("value").alias("high"), F.max(F.isnull("value")))
        *texts, has_null = ends.select(_text("low", kind), _text("high", kind), ends[2]).collect()[0]
    try:
        literals = [_literal(text, kind) for text in texts if text is not None]
    except OverflowError:
        return None
    options = [f"{name} IS NULL"] if has_null else []
    if not is_listed:
        options.append(f"{name} >= {literals[0]} AND {name} <= {literals[1]}")
    elif literals:
        options.append(f"{name} IN ({', '.join(sorted(literals))})")
    return f"({' OR '.join(options)})" if options else NOTHING


def _text(name: str, kind: T.DataType) -> Column:
    """Return the value as text that depends on neither time zone nor encoding."""
    if isinstance(kind, T.StringType):
        return F.hex(F.substring(F.col(name).cast("binary"), 1, _LONGEST_STRING + 1))
    return (F.unix_micros(name) if isinstance(kind, T.TimestampType) else F.col(name)).cast("string")


def _literal(text: str, kind: T.DataType) -> str:
    """Raise `OverflowError` for a value that is too large for a literal."""
    if isinstance(kind, T.TimestampType):
        return f"TIMESTAMP_LTZ'{_EPOCH + datetime.timedelta(microseconds=int(text))}'"
    if isinstance(kind, T.StringType):
        data = bytes.fromhex(text)
        if len(data) > _LONGEST_STRING:
            raise OverflowError
        return f"'{data.decode()}'" if _PLAIN.fullmatch(data) else f"CAST(X'{text}' AS STRING)"
    return next(form for base, form in _FORMS.items() if isinstance(kind, base)).format(text)
