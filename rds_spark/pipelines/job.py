"""What a job is: one typed function, whose keyword parameters are its flags and its YAML keys."""

import contextlib
import inspect
import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, TypeAlias

from rds_spark.errors import ParameterError

Summary: TypeAlias = dict[str, Any]

_QUOTED_OR_MARK = re.compile(r"""(?<!\w)'(?:\\.|[^'\\])*'|"[^"]*"|`[^`]*`|[(),\[\]]""")


@dataclass(frozen=True)
class Job:
    """`function` takes a `Run`. Its `**options` are the keyword options of the `library` functions."""

    function: Callable[..., Summary]
    library: tuple[Callable[..., Any], ...]
    reads_other: bool
    writes: bool


def job(
    *library: Callable[..., Any], reads_other: bool = False, writes: bool = True
) -> Callable[[Callable[..., Summary]], Job]:
    """Make a job that also offers the options of these library functions, with their defaults and help.

    It has the options of a second input if it `reads_other`, and those of an output if it `writes`.
    """
    return lambda function: Job(function, library, reads_other, writes)


class Names(tuple[str, ...]):
    """A YAML list, or text with commas between its items. Commas in brackets or quotes do not count.

    >>> Names.parse("day, substr(url, 1, 8), `a,b`")
    ('day', 'substr(url, 1, 8)', '`a,b`')
    """

    @classmethod
    def parse(cls, given: object) -> "Names":
        items = (
            _split(given) if isinstance(given, str) else given if isinstance(given, list | tuple) else [given]
        )
        names = []
        for item in items:
            if not isinstance(item, str):
                raise ParameterError(f"YAML read an item as {item!r}, not as text. Put it in quotes.")
            if not item.strip():
                raise ParameterError(f"The list {given!r} has an empty item. Fill it in, or take it out.")
            names.append(item.strip())
        return cls(names)


def check_options(function: Callable[..., Any], *arguments: Any, **options: Any) -> None:
    """Have a library function check its options, which it does before it looks at its DataFrame."""
    with contextlib.suppress(_Touched):
        function(_NoRowsYet(), *arguments, **options)


def require_known(function: Callable[..., Any], options: Iterable[str], subject: str) -> None:
    """Refuse an option that belongs to another of a job's library functions."""
    known = list(inspect.signature(function).parameters)[1:]
    for name in options:
        if name not in known:
            raise ParameterError(f"{subject} has no option {name!r}. It has {', '.join(known)}.")


class _Touched(Exception):
    pass


class _NoRowsYet:
    def __getattr__(self, name: str) -> Any:
        raise _Touched


def _split(text: str) -> Iterable[str]:
    depth = start = 0
    for mark in _QUOTED_OR_MARK.finditer(text):
        depth += (mark[0] in ("(", "[")) - (mark[0] in (")", "]"))
        if mark[0] == "," and depth <= 0:
            yield text[start : mark.start()]
            start = mark.end()
    yield text[start:]
