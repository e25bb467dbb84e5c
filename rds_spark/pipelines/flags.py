"""A job's flags and YAML keys, derived from the signatures and docstrings of the functions behind it."""

import argparse
import functools
import inspect
import json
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
from rds_spark.pipelines.values import SETTINGS, checked_flags, read_config, setting

_OF_OUTPUT = ("output", "output_format", "append", "replace_where", "formula_guard")
_RESPELLED = {  # options of the library that every job calls by one name
    "output": "output_column",
    "other_col": "other_column",
    "query_col": "other_column",
    "query_id": "other_id",
}
_HELP = {  # of options that mean the same in many jobs
    "features": "Columns, patterns such as x*, SQL expressions, or products such as a:b.",
    "label": "The column to predict. Classes may be numbers, booleans or text.",
    "keep": "The input's columns to write beside the new ones. By default, all.",
    "constraint": "Where the coefficients must lie: non_negative, simplex, ball:RADIUS, l1_ball:RADIUS or "
    "box:LOWER,UPPER, of which one may be left out.",
    "id": "A column that names each row once.",
    "column": "The column to compare: text, an array of tokens, or a vector.",
    "other_id": "The id in --other, if its name differs.",
    "other_column": "The column to compare in --other, if its name differs.",
    "output_column": "What to call the new column.",
    "threshold": "The least similarity that counts.",
    "metric": "The measure of similarity.",
    "recall": "The chance of finding a pair that is exactly at the threshold.",
    "unit": "What a text's shingles are made of.",
    "ngram": "Words or characters in a shingle. By default 3 words, or 5 characters.",
    "normalize": "Ignore case, and differences of Unicode form.",
    "seed": "Fixes the random choices.",
}
_STRAY_VALUE = "A value stands behind no flag. Put quotes around a value with spaces, and commas in a list"
_PLAIN = (str, int, float, bool, Names)
_REQUIRED = inspect.Parameter.empty

register_type(Names, serializer=list, deserializer=Names.parse)


class Option(NamedTuple):
    name: str
    hint: Any
    default: Any
    help: str

    @property
    def key(self) -> str:
        """The name in a YAML file, of an option of a job or of the library."""
        return _RESPELLED.get(self.name, self.name)


def parse(name: str, job: Job, arguments: Sequence[str]) -> tuple[Run, dict[str, Any]]:
    """Return the run and the job's own options. A flag overrides the YAML file, wherever it stands."""
    common, own = _common_options(job), _own_options(job)
    pairs = [key for key in SETTINGS if key in common]
    early = argparse.ArgumentParser(add_help=False, allow_abbrev=False, exit_on_error=False)
    for key in (*pairs, "config"):
        early.add_argument(_flag(key), action="append", default=[])
    arguments = [re.sub(r"^--(\w+)", lambda it: _flag(it[1]), argument) for argument in arguments]
    try:
        repeated, others = early.parse_known_args(arguments)
        settings = {key: dict(setting(_flag(key), it) for it in getattr(repeated, key)) for key in pairs}
        files = [f"--config={json.dumps(read_config(path))}" for path in repeated.config]
        values = _parser(name, job, own, common).parse_args([*files, *checked_flags(others)]).as_dict()
    except argparse.ArgumentError as error:
        raise ParameterError(f"{_in_one_line(str(error))}. See rds-spark {name} --help.") from None
    given = {key: value for key, value in values.items() if value is not None}
    given |= {key: given.get(key, {}) | flags for key, flags in settings.items()}
    run = Run(**{key: given[key] for key in common if key in given})
    return run, {option.name: given[key] for key, option in own.items() if key in given}


def _common_options(job: Job) -> dict[str, Option]:
    return {
        it.name: it
        for it in _options_of(Run)
        if (job.reads_other or not it.name.startswith("other")) and (job.writes or it.name not in _OF_OUTPUT)
    }


def _own_options(job: Job) -> dict[str, Option]:
    """Return the job's options and then the library's, each with the help that is closest to the job."""
    own = {option.key: option for option in _options_of(job.function)}
    helps: dict[str, str] = {}
    for function in job.library:
        helps = _described(function) | helps
        for option in _plain_options(function):
            if option.key not in Run.__dataclass_fields__:
                own.setdefault(option.key, option)
    helps = _HELP | helps | {key: _HELP[key] for key in ("features", "constraint")} | _described(job.function)
    return {key: option._replace(help=helps.get(key, "")) for key, option in own.items()}


def _parser(
    name: str, job: Job, own: dict[str, Option], common: dict[str, Option]
) -> jsonargparse.ArgumentParser:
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
    for title, options in ((f"The {name} job", own), ("Input, output and Spark", common)):
        group = parser.add_argument_group(title)
        for key, option in options.items():
            _add(group, option._replace(name=key))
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
        _flag(option.name),
        type=option.hint | None,
        required=option.default is _REQUIRED,
        help=" ".join([option.help, *notes]).replace("%", "%%"),
        metavar=_metavar(option.name, members),
        **({"nargs": "?", "const": True} if bool in members else {}),
    )


def _flag(key: str) -> str:
    return "--" + key.replace("_", "-")


def _metavar(name: str, members: list[Any]) -> str:
    if name in SETTINGS:
        return "KEY=VALUE"
    shapes = {bool: "false", Names: "A,B", int: "N", float: "X"}
    return next((shape for hint, shape in shapes.items() if hint in members), name.rpartition("_")[2].upper())


def _options_of(function: Callable[..., Any]) -> Iterator[Option]:
    described = _described(function)
    hints = typing.get_type_hints(function.__init__ if inspect.isclass(function) else function)
    for name, parameter in inspect.signature(function).parameters.items():
        if parameter.kind is parameter.KEYWORD_ONLY or parameter.default is not _REQUIRED:
            yield Option(
                name, hints[name], {} if name in SETTINGS else parameter.default, described.get(name, "")
            )


def _described(function: Callable[..., Any]) -> dict[str, str]:
    parameters = docstring_parser.parse(function.__doc__ or "").params
    return {it.arg_name: " ".join((it.description or "").split()) for it in parameters}


def _plain_options(function: Callable[..., Any]) -> Iterator[Option]:
    """Yield the options that text can express: not a Column, a callable or a model."""
    for option in _options_of(function):
        members = _members(option.hint)
        plain = [it for it in members if it in _PLAIN or typing.get_origin(it) is Literal]
        if int in plain:
            plain.append(float)  # for 1e6; the library refuses a fraction
        if plain:
            yield option._replace(hint=functools.reduce(operator.or_, plain))


def _members(hint: Any) -> list[Any]:
    is_union = typing.get_origin(hint) in (typing.Union, types.UnionType)
    return list(typing.get_args(hint)) if is_union else [hint]


def _in_one_line(message: str) -> str:
    """Keep what jsonargparse says of the cause and its place, without the trials of each type."""
    if unknown := re.match(r"(?is)unrecognized arguments: (.*)", message):  # a value may be a secret
        flags = re.findall(r"(?<!\S)--[\w-]+", unknown[1])
        return f"There is no option {', '.join(flags)}" if flags else _STRAY_VALUE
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
    line = line.replace("type: Names", "a list of text with no empty item; put on, no and numbers in quotes")
    return line[:1].upper() + line[1:]
