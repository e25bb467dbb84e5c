"""Choices that several matrix algorithms offer."""

from typing import Any, Literal, TypeAlias, get_args

from rds_spark.core.parameters import one_of

Missing: TypeAlias = Literal["error", "drop", "impute"]
Unseen: TypeAlias = Literal["null", "zero"]
EmbeddingKind: TypeAlias = Literal["sparse", "gaussian", "srht"]


def choice(name: str, value: str, literal: Any) -> str:
    """Return `value`, which must be one of those of a Literal type."""
    return one_of(name, value, get_args(literal))
