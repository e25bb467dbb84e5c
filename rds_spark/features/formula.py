"""The text of a feature: a column's name, a SQL expression, or a product of these, as in "a:b"."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

from pyspark.errors import AnalysisException
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F
from pyspark.sql.types import StructType

from rds_spark import engine
from rds_spark.core.features.terms import split_product
from rds_spark.errors import ParameterError

_PATH = re.compile(r"(?:\w+|`(?:``|[^`])+`)(?:\.(?:\w+|`(?:``|[^`])+`))*")
_ALIAS = re.compile(r"\sAS\s+(?:\w+|`[^`]+`)\s*$", re.IGNORECASE)
_CALLS_JAVA = re.compile(r"\b(?:(?:try_)?reflect|java_method|identifier)`?\s*(?:\(|/\*|--)", re.IGNORECASE)


def listed_features(features: Any) -> list[str]:
    """Return the features as a list of texts, none of them twice."""
    names: list[Any] = list(features) if hasattr(type(features), "__len__") else [features]
    names = [features] if isinstance(features, str) else names
    if not names or not all(isinstance(name, str) for name in names):
        raise ParameterError(
            f"features must be one column name or a list of them, not {features!r}. "
            'A model stores its features, so give a computed one as SQL text, such as "ln(price)".'
        )
    if len(set(names)) < len(names):
        raise ParameterError(f"features names {Counter(names).most_common(1)[0][0]!r} twice. Name it once.")
    return names


def parse(df: DataFrame, features: Any) -> tuple[list[list[str]], list[str]]:
    """Return the factors of each feature, and those that are expressions. A column's name is never parsed."""
    texts = listed_features(features)
    terms, known = factors_of(df, texts), _names(df)
    seen: dict[frozenset[str], str] = {}
    for text, term in zip(texts, terms, strict=True):
        if len(term) > 1 and (len(set(term)) < len(term) or not all(term)):
            raise ParameterError(
                f"The feature {text!r} repeats or lacks a factor. "
                'Write a product as "a:b", and a square as "a * a".'
            )
        if (other := seen.setdefault(frozenset(term), text)) != text:
            raise ParameterError(f"The features {other!r} and {text!r} are one product. Name it once.")
    factors = dict.fromkeys(name for term in terms for name in term)
    return terms, [name for name in factors if name.lower() not in known and _is_expression(df, name)]


def factors_of(df: DataFrame, texts: Sequence[str]) -> list[list[str]]:
    """Split each text that is no column's name at its colons."""
    known = _names(df)
    return [[text] if text.lower() in known else list(split_product(text)) for text in texts]


def resolved(df: DataFrame, column: engine.ColumnLike) -> engine.ColumnLike:
    """Return a label or a weight, which may be SQL text, as a name or a Column."""
    if not isinstance(column, str) or column.lower() in _names(df):
        return column
    return expression(column) if _is_expression(df, column) else column


def expression(text: str) -> Column:
    """Return the column of a feature's SQL, which may come from a stored model."""
    if _CALLS_JAVA.search(text):
        raise ParameterError(f"The feature {text!r} may call Java. Add its values with withColumn first.")
    return F.expr(text)


def _names(df: DataFrame) -> set[str]:
    """Return the columns and the paths into structs, in lower case."""

    def paths(struct: StructType, prefix: str) -> Iterator[str]:
        for field in struct:
            yield (path := prefix + field.name.lower())
            if isinstance(field.dataType, StructType):
                yield from paths(field.dataType, f"{path}.")

    engine.require_table(df)
    return set(paths(df.schema, ""))


def _is_expression(df: DataFrame, text: str) -> bool:
    """Say False for a path into a struct, and raise for SQL that is not a function of one row."""
    if _PATH.fullmatch(text):
        return False
    bracketed = f"({_ALIAS.sub('', text)}\n)"  # Without brackets, SQL reads "x y" as x with an alias.
    try:  # A filter refuses aggregates, windows and generators.
        _ = df.where(expression(text).isNull() & F.expr(bracketed).isNull()).schema
        return True
    except AnalysisException as error:
        reason = str(error).strip().splitlines()[0]
    try:
        engine.select(df, [text])
        return False
    except ParameterError as error:
        raise ParameterError(f"{error} Nor is {text!r} a SQL expression of one row: {reason}") from None
