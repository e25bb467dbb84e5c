"""A job's flags and YAML keys, derived from the signatures and docstrings of the functions behind it."""

import argparse
import dataclasses
import functools
import inspect
import operator
import re
import types
import typing
from collections.abc import Callable, Iterator, Sequence
from typing import Any, Literal, NamedTuple

import docstring_parser
import jsonargparse
from jsonargparse.typing import register_type

from rds_spark.errors import ParameterError
from rds_spark.pipelines.job import Job, Names
from rds_spark.pipelines.run import Run

_PAIRS = ("read", "conf")  # a mapping in YAML; on the command line, KEY=VALUE as often as needed
_REQUIRED = inspect.Parameter.empty

register_type(Names, serializer=list, deserializer=Names.parse)


class Option(NamedTuple):
    name: str
    hint: Any
    default: Any
    help: str


def parse(name: str, job: Job, arguments: Sequence[str]) -> tuple[Run, dict[str, Any]]:
    """Return the run and the job's own options. A flag overrides the YAML file, wherever it stands."""
    early = argparse.ArgumentParser(add_help=False, allow_abbrev=False, exit_on_error=False)
    for flag in (*_PAIRS, "config"):
        early.add_argument(f"--{flag}", action="append", default=[])
    try:
        repeated, others = early.parse_known_args(arguments)
        others = [re.sub(r"^--\w+", lambda flag: flag[0].replace("_", "-"), it) for it in others]
        files = [f"--config={path}" for path in repeated.config]
        values = parser_for(name, job).parse_args([*files, *others]).as_dict()
    except argparse.ArgumentError as error:
        raise ParameterError(f"{_in_one_line(str(error))}. See rds-spark {name} --help.") from None
    given = {
        key: value for key, value in values.items() if value is not None and key not in ("config", "json")
    }
    for flag in _PAIRS:
        given[flag] = {**given.get(flag, {}), **dict(_pair(flag, it) for it in getattr(repeated, flag))}
    common = {field.name: given.pop(field.name) for field in dataclasses.fields(Run) if field.name in given}
    return Run(**common), given


def parser_for(name: str, job: Job) -> jsonargparse.ArgumentParser:
    """Return the parser. It leaves out what was not given, so that each default stays where it is defined."""
    doc = docstring_parser.parse(job.function.__doc__ or "")
    parser = jsonargparse.ArgumentParser(
        prog=f"rds-spark {name}",
        usage="%(prog)s --input PATH [options], or %(prog)s --config FILE.yaml [options]",
        description=f"{doc.short_description} {doc.long_description or ''}",
        formatter_class=_Help,
        print_config=None,
        allow_abbrev=False,
        exit_on_error=False,
    )
    parser.add_argument("--config", action="config", metavar="FILE", help="A YAML file of these options.")
    _add(parser, Option("json", bool, False, "Print the summary as JSON, and nothing else."))
    common = {option.name: option for option in _options_of(Run)}
    own = {option.name: option for option in _options_of(job.function)}
    for option in _library_options(job):
        if option.name not in common:
            own.setdefault(option.name, option)
    for title, options in ((f"The {name} job", own), ("Input, output and Spark", common)):
        group = parser.add_argument_group(title)
        for option in options.values():
            _add(group, option)
    return parser


class _Help(jsonargparse.DefaultHelpFormatter):
    """Shows the help as `_add` wrote it. The defaults that jsonargparse would add are all None."""

    def _get_help_string(self, action: argparse.Action) -> str:
        return action.help or ""


def _add(group: Any, option: Option) -> None:
    members = _members(option.hint)
    choices = [
        str(value) for it in members if typing.get_origin(it) is Literal for value in typing.get_args(it)
    ]
    notes = [f"One of {', '.join(choices)}."] if choices else []
    if option.default is _REQUIRED:
        notes.append("Required.")
    elif option.default not in (None, (), {}) and option.default is not False:
        shown = ",".join(option.default) if isinstance(option.default, tuple) else str(option.default).lower()
        notes.append(f"Default: {shown}.")
    group.add_argument(
        f"--{option.name.replace('_', '-')}",
        type=option.hint | None,
        required=option.default is _REQUIRED,
        help=" ".join([option.help, *notes]).replace("%", "%%"),
        metavar=_metavar(option.name, members),
        **({"nargs": "?", "const": True} if bool in members else {}),
    )


def _metavar(name: str, members: list[Any]) -> str:
    if name in _PAIRS:
        return "KEY=VALUE"
    shapes = {bool: "false", Names: "A,B", int: "N", float: "X"}
    return next((shape for hint, shape in shapes.items() if hint in members), name.rpartition("_")[2].upper())


def _options_of(function: Callable[..., Any]) -> Iterator[Option]:
    described, hints = _described(function), typing.get_type_hints(function)
    for name, parameter in inspect.signature(function).parameters.items():
        if parameter.kind is parameter.KEYWORD_ONLY or parameter.default is not _REQUIRED:
            yield Option(
                name, hints[name], {} if name in _PAIRS else parameter.default, described.get(name, "")
            )


def _described(function: Callable[..., Any]) -> dict[str, str]:
    parameters = docstring_parser.parse(function.__doc__ or "").params
    return {it.arg_name: " ".join((it.description or "").split()) for it in parameters}


def _library_options(job: Job) -> Iterator[Option]:
    """Yield the options that text can express: not a Column, a callable or a model."""
    reworded = _described(job.function)
    for function in job.library:
        for option in _options_of(function):
            members = _members(option.hint)
            plain = [
                it for it in members if it in (str, int, float, bool) or typing.get_origin(it) is Literal
            ]
            if int in plain:
                plain.append(float)  # for 1e6; the library refuses a fraction
            if plain:
                yield option._replace(
                    hint=functools.reduce(operator.or_, plain), help=reworded.get(option.name, option.help)
                )


def _members(hint: Any) -> list[Any]:
    is_union = typing.get_origin(hint) in (typing.Union, types.UnionType)
    return list(typing.get_args(hint)) if is_union else [hint]


def _pair(flag: str, text: str) -> tuple[str, str]:
    key, equals, value = text.partition("=")
    if not key or not equals:
        raise ParameterError(f"--{flag} takes KEY=VALUE, not {text!r}.")
    return key, value


def _in_one_line(message: str) -> str:
    """Keep what jsonargparse says of the cause and its place, without the trials of each type."""
    kept = [
        line.strip().rstrip(".")
        for line in message.splitlines()
        if not re.match(r"\s*(- |Subtype|\d+ \|)", line)
    ]
    line = (
        ". ".join(filter(None, kept))
        .replace(":. ", ": ")
        .replace("Parser key", "Option")
        .replace(" | null", "")
    )
    line = re.sub(r"type: Optional\[Literal\[(.*?)\]\]", r"one of \1", line)
    line = line.replace("type: Names", "a list of text; put on, no and numbers in quotes")
    return line[:1].upper() + line[1:]
